"""The confidence sampler."""

from functools import partial

from fastmc._common.checks import check_count, check_positive
from fastmc._core.chains.kernel import Kernel
from fastmc._core.tall.confidence import ConfidenceKernel
from fastmc.chains import Plan, Request
from fastmc.models.base import Model
from fastmc.tall.bounds import survey_rows
from fastmc.tall.common import Walk, WalkPlan, WalkSampler, first_zs, linear_of

_EVERYWHERE = 1e100  # a radius at which a bound is at its peak


class Confidence(WalkSampler):
    """Random-walk Metropolis that decides each step from a growing subsample. Approximate.

    A second-order Taylor proxy stands in for the rows, and their remainders are sampled until a concentration
    bound settles the decision. One high-leverage row can make every step read all rows. It covers the families
    that `Subsampling` does.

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
        linear = linear_of(model, "Confidence", request.threads, "density", "remainders")
        assert linear.family.remainder is not None
        expansion, is_global = linear.expand(request.threads), linear.family.remainder.has_peak
        starts = first_zs(linear, expansion, request)
        survey = survey_rows(linear.design, linear.response, expansion, _EVERYWHERE * is_global, request.threads)
        build = partial(self._kernel, linear, survey.bounds.max(), 0 if is_global else survey.reaches.max())
        return WalkPlan(model, self, request, expansion.whitening, starts, build, exact=False)

    def _kernel(self, model: Model, largest_bound: float, growth: float, walk: Walk) -> Kernel:
        return ConfidenceKernel(*walk, model, largest_bound, growth, self.delta, self.refresh or 0)
