"""Exact sampling of a posterior from a few rows a step."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc.chains import Plan, Request, Sampler
from fastmc.chains.started import StartedPlan
from fastmc.chains.starts import Start, pull_in, read_init
from fastmc.mcmc import NUTS
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require
from fastmc.results import Posterior
from fastmc.tall.common import SubsamplingError, first_zs, linear_of
from fastmc.tall.splitters import bounded_form, has_own_bound, make_splitter
from fastmc.tall.streams import StreamedCorrection
from fastmc.tall.surrogate import TiltedNormal
from fastmc.tall.traced import is_worth_trying
from fastmc.tall.tuning import AnyCorrection, Trajectories, misses_mass, try_kernel, tune_trajectories

DEFAULT_WARMUP = 25  # the pilots have done the tuning, and a start is forgotten in a few iterations
MIN_ROWS = 1000  # with fewer, or under ten a parameter, the default is NUTS
_LONGEST_STAY = 30
_BATCH_ROW_COST = 4  # of a traced row in a batch, over one in a full gradient


@dataclass(frozen=True)
class Rules:
    """Where the line between exact and subsampled rows lies. Any values give the same posterior."""

    max_rates: tuple[float, ...] = (0.1, 0.01, 0.001)  # tried in turn; see choose_exact_rows
    min_kept: float = 0.6  # a rate will do if the correction accepts this share of moves
    max_skew: float = 0.15
    margin: float = 2.0  # the bounds hold without growth up to |z| = sqrt(dim) + margin


class _ChecksAtStarts(Sampler):
    def checked_plan(self, model: Any, request: Request) -> Plan:
        """One run of a user's function on tall data is much of the fit, so the one that checks the starts serves."""
        if not (model.offers("real") and model.terms and model.terms.has_excerpt):
            return super().checked_plan(model, request)
        try:
            plan = self.plan(model, request)
        except ValueError:
            model.check_data()  # which has the likelier cause
            raise
        if not isinstance(plan, SubsamplingPlan):
            model.check_data()
        return plan


class Subsampling(_ChecksAtStarts):
    """Sample a posterior while reading a few rows a step. Exact.

    It covers GLMs of the logistic, probit, Poisson, gamma and negative binomial families, and any traced
    likelihood whose rows each read their own data: that of a `Program`, a `DataTarget` with grad="auto", or a PyMC
    or NumPyro model. ``sample`` chooses it wherever it beats NUTS. It has no settings: pilot runs tune it. It is the
    one method for a model on Dask collections, which it never gathers.

    Each transition moves on a surrogate, which is the Laplace approximation with the most influential rows kept
    exact. A Poisson number of the other rows, drawn in proportion to bounds on their departure from the
    quadratic, then accepts or rejects the move so that the posterior itself is invariant. That number falls as
    the data grow. A row that breaks its bound raises RuntimeError.

    The result's ``stats`` count, for each draw, the transitions ("n_steps"), "rows_read", the subsampled rows
    among those ("rows_drawn") and "full_passes".

    References
    ----------
    The combination is fastmc's own. The factorised bound follows Cornish, Vanetti, Bouchard-Côté, Deligiannidis
    and Doucet (2019), the Poisson rule Prado, Nemeth and Sherlock (2024), and the surrogate's moves the split HMC
    of Shahbaba, Lan, Johnson and Neal (2014).
    """

    _rules = Rules()

    def plan(self, model: Model, request: Request) -> Plan:
        try:
            return make_plan(model, request, self._rules, must_beat_nuts=False)
        except SubsamplingError as error:
            remedy = "Leave method= out to use NUTS." if model.offers("density") else "NUTS needs the rows in memory."
            raise ValueError(f"{error} {remedy}") from None


def may_subsample(model: Any) -> bool:
    """Whether `SubsamplingOrNUTS` is the default."""
    return model.offers("linear") or (model.offers("real") and (not model.offers("density") or is_worth_trying(model)))


class SubsamplingOrNUTS(_ChecksAtStarts):
    """The default for a GLM without groups, and for many traced rows. docs/tall.md states the rule."""

    def plan(self, model: Model, request: Request) -> Plan:
        is_linear, least = model.offers("linear"), max(MIN_ROWS, 10 * model.dim)
        is_bounded = not is_linear or model.offers("remainders")
        if not model.offers("density"):  # on Dask, where Gaussian rows reduce to a factor that fits in memory
            if is_bounded:
                return Subsampling().plan(model, request)
            return NUTS().plan(linear_of(model, "sample", request.threads), request)
        has_enough = not is_linear or linear_of(model, "sample", request.threads).n_rows >= least
        if is_bounded and has_enough:
            with suppress(SubsamplingError):
                return make_plan(model, request, Rules(), must_beat_nuts=True)
        return NUTS().plan(model, request)


class SubsamplingPlan(StartedPlan):
    def __init__(
        self,
        model: Model,
        prepared: ContinuousModel,
        surrogate: TiltedNormal,
        correction: AnyCorrection,
        tuning: Trajectories,
        starts: FloatArray,
        warmup: int,
        problems: Sequence[str],
    ) -> None:
        start = Start(prepared, surrogate.whitening.place(starts), None)
        super().__init__(model, start, "Subsampling", warmup, problems)
        self.surrogate, self.correction, self.tuning, self.starts = surrogate, correction, tuning, starts
        prepared.check_draws(start.points[:2])

    def check_draws(self, draws: np.ndarray) -> None:
        """The starts were as good as any draws for this."""

    def kernel(self, chain: int) -> Kernel:
        return self.tuning.kernel(self.surrogate, self.correction, self.starts[chain])

    def serve(self, kernels: Mapping[int, Kernel], threads: int) -> None:
        assert isinstance(self.correction, StreamedCorrection)
        self.correction.supply.serve(kernels)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        posterior = super().result(draws, stats, kernels)
        moved = np.pad(stats["acceptance_rate"] > 0, ((0, 0), (1, 1)), constant_values=True)
        # Rarer stays are part of any long run, and weigh too little to matter.
        if (stay := np.diff(np.flatnonzero(moved)).max()) > max(_LONGEST_STAY, draws.shape[1] / 100):
            posterior.problems.append(
                f"A chain stayed at one point for {stay:,} draws, so the posterior may have a heavier tail than "
                "the proposals. Compare with method=fastmc.mcmc.NUTS()."
            )
        return posterior


def make_plan(given: Model, request: Request, rules: Rules, *, must_beat_nuts: bool) -> SubsamplingPlan:
    """Raises SubsamplingError where NUTS should run instead."""
    if request.init is not None:
        read_init(require(given, "Subsampling", "real"), request.init, request.chains)  # before any pass
    model = bounded_form(given, "Subsampling", request.threads)
    splitter = make_splitter(model, request, rules.margin, must_beat_nuts)
    starts = first_zs(model, splitter.expansion, request)
    for max_rate in (*rules.max_rates, 0):  # at 0 every row is exact, and the correction keeps every move
        surrogate, correction = splitter.split(max_rate, rules.max_skew)
        trial = try_kernel(surrogate, correction, tune_trajectories(surrogate, request.rng), request.rng)
        if trial.kept >= rules.min_kept:
            break
    if must_beat_nuts and not trial.beats_nuts(splitter.pass_cost, 1 if has_own_bound(model) else _BATCH_ROW_COST):
        raise SubsamplingError("A draw would read the data too many times.")
    if not model.linear and misses_mass(surrogate, trial.tuning):
        raise SubsamplingError("The posterior has mass far beyond its peak, where Subsampling would not reach it.")

    warmup = DEFAULT_WARMUP if request.warmup is None else request.warmup
    # Without warm-up, a start may be a draw from the posterior, and must then stay where it is.
    # From far out, every long proposal would be rejected.
    least = -surrogate.energy(origin := np.zeros(model.dim)) - model.dim - (2 if warmup else 15)
    near = np.array([pull_in(lambda z: -surrogate.energy(z), origin, start, least) for start in starts])
    if warmup == 0 and request.init is not None and not np.array_equal(near, starts):
        raise SubsamplingError("init lies far out in the posterior's tail, which Subsampling leaves only in warm-up.")
    return SubsamplingPlan(given, model, surrogate, correction, trial.tuning, near, warmup, splitter.problems)
