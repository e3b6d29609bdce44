"""What the stochastic-gradient samplers share: their arguments, and the choice of what the user left open."""

import copy
import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastmc._common.checks import check_count, check_flag, check_positive
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.sgmcmc.diffusion import DivergenceError
from fastmc._core.sgmcmc.gradient import Gradient
from fastmc.chains import Plan, Request, Sampler
from fastmc.chains.driver import Run
from fastmc.chains.search import whole_density
from fastmc.chains.starts import density_of, expand_near_mode, pull_in, starting_points
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.geometry.peaks import NOTABLE, are_parted
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require, require_batches
from fastmc.sgmcmc import pilot
from fastmc.sgmcmc.estimator import Estimator
from fastmc.sgmcmc.plan import DiffusionPlan
from fastmc.sgmcmc.settings import Decay, Pace
from fastmc.sgmcmc.variates import make_variates

PLAIN_BATCH = 128
PLAIN_WARMUP, TUNED_WARMUP = 1000, 100
EXCESS_VARIANCE = 0.01  # what gradient noise may add
_NONLINEAR = (0.03, 0.3)  # each of these that the pilot exceeds halves the step
_MAX_TRIALS = 4
_TRIAL_CHAINS, _TRIAL_DRAWS = 4, 500
_MAX_STEPS_PER_DRAW = 1000
_SEVERAL_MODES = (
    "The posterior has several modes that hold mass, and the chains start in one alone. Use fastmc.importance.smc, "
    "or constrain the model if the modes only swap labels."
)


class StochasticGradientSampler(Sampler):
    def __init__(
        self,
        step_size: float | None,
        batch_size: int | None,
        precondition: bool,
        schedule: Decay | None,
        steps_per_draw: int | None,
    ) -> None:
        self.precondition, self.schedule = check_flag("precondition", precondition), schedule
        if not (schedule is None or isinstance(schedule, Decay)):
            raise TypeError(f"schedule must be a fastmc.sgmcmc.Decay or None, not {schedule!r}.")
        if step_size is None and not (precondition and self._default_step()):
            reason = " when precondition=False" if self._default_step() else ""
            raise ValueError(f"{type(self).__name__} needs a step_size{reason}.")
        self.step_size = None if step_size is None else check_positive("step_size", step_size)
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.steps_per_draw = None if steps_per_draw is None else check_count("steps_per_draw", steps_per_draw)

    @abstractmethod
    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel: ...

    def _default_step(self) -> float | None:
        """A step with little bias on a standard normal, if the method knows of one."""
        return None

    def _time_per_draw(self) -> float:
        """How long the process takes to forget its position on a standard normal."""
        return 2.0

    def _noise_gain(self, h: float) -> float:
        """The variance that a standard normal's draws gain from each unit of variance in the gradient."""
        return h / 2

    def _heating(self, h: float) -> float:
        """The least share by which each unit of variance in the gradient widens any target's; 0 if unknown."""
        return 0.0

    def plan(self, model: Model, request: Request) -> Plan:
        if self.batch_size is not None:
            require_batches(model, type(self).__name__)
        given = require(model, type(self).__name__, "real", "density", "gradient", "mode")
        model = given.prepare(request.threads)
        starts = starting_points(model, request, None)
        problems = model.check_gradient(starts[:1])
        expansion = self._find_mode(model, starts[0], request.threads, problems) if self.precondition else None
        if expansion is not None and _has_rival(model, expansion, starts[1:], request.threads):
            problems.append(_SEVERAL_MODES)
        if expansion is None:
            n_rows, size = model.rows.n_rows if model.rows else 0, self.batch_size or PLAIN_BATCH
            estimator, step_size = Estimator(model, size if size < n_rows else None), self.step_size
        else:
            if request.init is None:
                starts = starting_points(model, request, expansion.whitening)
            else:  # the whitening and the control variates mislead far in the tails
                log_density, least = density_of(whole_density(model)), expansion.value - 2 * model.dim - 10
                starts = np.array([pull_in(log_density, expansion.point, point, least) for point in starts])
            starts = np.ascontiguousarray(expansion.whitening.whiten(starts - expansion.point))
            estimator, step_size = self._tune(model, expansion, starts, request)
        assert step_size is not None
        warmup = request.warmup
        if warmup is None:
            warmup = PLAIN_WARMUP if self.step_size or self.steps_per_draw else TUNED_WARMUP
        pace = self._pace(step_size, self.schedule, self.steps_per_draw)
        return DiffusionPlan(given, copy.copy(self), estimator, starts, pace, warmup, request.rng, problems)

    def _find_mode(
        self, model: ContinuousModel, start: FloatArray, threads: int, problems: list[str]
    ) -> Expansion | None:
        """None, perhaps with a new problem, if there is no mode but the user's step can do without."""
        if not model.has_one_mode:
            if self.step_size is not None:
                return None
            reason = f"A {type(model).__name__} has many."
        else:
            try:
                return expand_near_mode(model, start, threads, spacing=1.0)
            except ModeNotFoundError as error:
                reason = str(error)
        if self.step_size is None:
            raise ModeNotFoundError(
                " ".join([f"{type(self).__name__} has no usable mode to tune itself at.", reason, *problems])
                + " Pass a step_size, with precondition=False."
            )
        problems.append(
            f"There is no usable mode, so step_size was taken on the model's own scale, as with precondition=False. "
            f"{reason}"
        )
        return None

    def _pace(self, step_size: float, schedule: Decay | None, steps_per_draw: int | None) -> Pace:
        needed = 1 if self.step_size else min(math.ceil(self._time_per_draw() / step_size), _MAX_STEPS_PER_DRAW)
        exponent, delay = (0.0, 1.0) if schedule is None else (schedule.exponent, schedule.delay)
        return Pace(step_size, exponent, delay, steps_per_draw or needed)

    def _tune(
        self, model: ContinuousModel, expansion: Expansion, starts: FloatArray, request: Request
    ) -> tuple[Estimator, float]:
        """The estimator and the step."""
        rng = request.rng
        variates = make_variates(model, expansion, request.threads, rng) if model.rows else None
        whitened = Estimator(model, None, expansion.whitening, variates)
        noise = 0.0 if variates is None else pilot.row_noise(whitened, rng)
        step_size = self.step_size or self._default_step()
        assert step_size is not None
        estimator = self._with_batch(whitened, noise, step_size)
        if self.step_size is not None:
            return estimator, step_size
        if estimator.batch_size is not None and self.batch_size is not None:
            for _ in range(30):
                step_size /= 2 if self._noise_gain(step_size) * noise > 2 * EXCESS_VARIANCE * self.batch_size else 1
        departure = pilot.nonlinearity(self._with_batch(whitened, noise, step_size, ignore_user=True), rng)
        step_size /= 2 ** sum(departure > limit for limit in _NONLINEAR)
        for _ in range(_MAX_TRIALS):
            if self._passes_trial(estimator, starts, step_size, request):
                break
            step_size /= 2
        return estimator, step_size

    def _with_batch(self, estimator: Estimator, noise: float, h: float, ignore_user: bool = False) -> Estimator:
        """With the user's batch, or one whose noise adds little at this step; or with all rows if that is as cheap."""
        if estimator.variates is None or (shares := estimator.variates.shares) is None:
            return estimator
        if self.batch_size is not None and not ignore_user:
            return replace(estimator, batch_size=self.batch_size) if self.batch_size < len(shares) else estimator
        size = max(self._noise_gain(h) * noise / EXCESS_VARIANCE, pilot.MIN_BATCH)
        saves = size + np.count_nonzero(shares == 0) <= len(shares) / 4
        return replace(estimator, batch_size=math.ceil(size)) if saves else estimator

    def _passes_trial(self, estimator: Estimator, starts: FloatArray, step_size: float, request: Request) -> bool:
        """Whether short chains stay finite and show no bias. The checks are stricter, as failing costs only time."""
        starts, pace = np.resize(starts, (_TRIAL_CHAINS, starts.shape[1])), self._pace(step_size, None, None)
        plan = _Trial(estimator.model, self, estimator, starts, pace, TUNED_WARMUP // 2, request.rng)
        run = Run(plan, request.rng.spawn(_TRIAL_CHAINS), 1, request.threads, progress=False)
        try:
            run.sample(_TRIAL_DRAWS)
        except DivergenceError:
            return False
        if run.interrupted:
            raise KeyboardInterrupt
        return plan.passed


def _has_rival(model: ContinuousModel, found: Expansion, starts: FloatArray, threads: int) -> bool:
    """Whether one of these starts, which are spread over the modes, leads to another that holds mass."""
    density, least = whole_density(model), found.value - found.whitening.log_peak - NOTABLE
    for start in starts if model.linear is None else ():  # a GLM reports its own
        if are_parted(density, found.point, start):
            with suppress(ModeNotFoundError):
                other = expand_near_mode(model, start, threads, spacing=1.0)
                if other.value - other.whitening.log_peak > least and are_parted(density, found.point, other.point):
                    return True
    return False


class _Trial(DiffusionPlan):
    passed = False

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray], **strictness: float) -> list[str]:
        self.passed = not super().final_problems(draws, stats, false_alarm=0.05, tolerance=0.05)
        return []
