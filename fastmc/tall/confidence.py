"""The confidence sampler."""

from functools import partial

from fastmc._common.checks import check_count, check_positive
from fastmc._core.chains.kernel import Kernel
from fastmc._core.tall.confidence import ConfidenceKernel
from fastmc.chains import Plan, Request
from fastmc.models import Model
from fastmc.optimize import expand
from fastmc.tall.bounds import survey_rows
from fastmc.tall.common import Walk, WalkPlan, WalkSampler, require_glm, whitened_starts

_EVERYWHERE = 1e100  # a radius at which the logistic family's bound is its global one


class Confidence(WalkSampler):
    """Random-walk Metropolis that decides each step from a growing subsample. Approximate.

    A second-order Taylor proxy stands in for the rows, and their remainders are sampled until a concentration
    bound settles the decision. One high-leverage row can make every step read all rows. It covers the logistic and
    gamma families.

    Parameters
    ----------
    delta : float
        Each decision differs from that of full-data Metropolis with at most this probability.
    refresh : int, optional
        Expand the proxy again, at the chain's position, after every this many steps. Each refresh reads all rows.
        By default the proxy stays at the mode.
    steps_per_draw : int, optional
        By default ``2 * dim + 4``.

    References
    ----------
    Bardenet, Doucet and Holmes (2017), "On Markov chain Monte Carlo methods for tall data".
    """

    def __init__(self, delta: float = 0.1, *, refresh: int | None = None, steps_per_draw: int | None = None) -> None:
        super().__init__(steps_per_draw)
        self.delta = check_positive("delta", delta, below=1)
        self.refresh = None if refresh is None else check_count("refresh", refresh)

    def plan(self, model: Model, request: Request) -> Plan:
        model = require_glm(model, "Confidence", ["logistic", "gamma"])
        expansion, is_global = expand(model, request.threads), model.family == "logistic"
        starts = whitened_starts(model, expansion, request)
        survey = survey_rows(model.design, model.response, expansion, _EVERYWHERE * is_global, request.threads)
        build = partial(self._kernel, model, survey.bounds.max(), 0 if is_global else survey.reaches.max())
        return WalkPlan(model, self, request, (expansion.point, expansion.factor), starts, build, exact=False)

    def _kernel(self, model: Model, largest_bound: float, growth: float, walk: Walk) -> Kernel:
        return ConfidenceKernel(*walk, model, largest_bound, growth, self.delta, self.refresh or 0)
