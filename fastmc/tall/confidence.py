"""The confidence sampler."""

from functools import partial

from fastmc._common.checks import check_count, check_positive
from fastmc._core.chains.kernel import Kernel
from fastmc._core.tall.confidence import ConfidenceKernel, TracedConfidenceKernel
from fastmc.chains import Plan, Request
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require
from fastmc.tall.bounds import survey_rows
from fastmc.tall.common import Walk, WalkPlan, WalkSampler, first_zs
from fastmc.tall.splitters import bounded_form, has_own_bound
from fastmc.tall.subsampling import Rules
from fastmc.tall.traced import TracedCorrection, TracedSplitter, TracedSurrogate

_EVERYWHERE = 1e100  # a radius at which a bound is at its peak


class Confidence(WalkSampler):
    """Random-walk Metropolis that decides each step from a growing subsample. Approximate.

    A second-order Taylor proxy stands in for the rows, and their remainders are sampled until a concentration
    bound settles the decision. One high-leverage row can make every step read all rows. It covers the models
    that `Subsampling` does.

    Parameters
    ----------
    delta : float
        Each decision differs from that of full-data Metropolis with at most this probability.
    refresh : int, optional
        Expand the proxy again, at the chain's position, after every this many steps. Each refresh reads all rows.
        By default the proxy stays at the mode, as it must for a traced or negative binomial model.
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
        prepared = bounded_form(require(model, "Confidence", "real", "density"), "Confidence", request.threads)
        if not has_own_bound(prepared):
            return self._traced_plan(model, prepared, request)
        linear = prepared.linear
        expansion, is_global = linear.expand(request.threads), linear.family.remainder.has_peak
        starts = first_zs(linear, expansion, request)
        survey = survey_rows(linear.design, linear.response, expansion, _EVERYWHERE * is_global, request.threads)
        build = partial(self._kernel, linear, survey.bounds.max(), 0 if is_global else survey.reaches.max())
        return WalkPlan(model, linear, self, request, expansion.whitening, starts, build, exact=False)

    def _traced_plan(self, given: Model, model: ContinuousModel, request: Request) -> Plan:
        if self.refresh:
            raise ValueError("refresh= needs a logistic, probit, Poisson or gamma GLM. Leave it out.")
        splitter = TracedSplitter(model, request, Rules.margin, must_beat_nuts=False)
        surrogate, correction = splitter.split(Rules.max_rates[0], Rules.max_skew)
        starts = first_zs(model, splitter.expansion, request)
        build = partial(self._traced_kernel, surrogate, correction)
        whitening, problems = surrogate.whitening, splitter.problems
        return WalkPlan(given, model, self, request, whitening, starts, build, exact=False, problems=problems)

    def _traced_kernel(self, surrogate: TracedSurrogate, correction: TracedCorrection, walk: Walk) -> Kernel:
        return TracedConfidenceKernel(walk, surrogate, correction, self.delta)

    def _kernel(self, model: Model, largest_bound: float, growth: float, walk: Walk) -> Kernel:
        return ConfidenceKernel(walk, model, largest_bound, growth, self.delta, self.refresh or 0)
