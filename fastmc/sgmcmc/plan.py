"""A stochastic-gradient sampler set up for one model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc.chains import Plan
from fastmc.models.base import Model
from fastmc.results import Posterior
from fastmc.results.stored import restore
from fastmc.results.timed import TimedPosterior
from fastmc.sgmcmc.bias import bias_problems
from fastmc.sgmcmc.estimator import Estimator
from fastmc.sgmcmc.settings import Pace

if TYPE_CHECKING:
    from fastmc.sgmcmc.base import StochasticGradientSampler


def durations(stats: dict[str, np.ndarray]) -> FloatArray:
    """The time that each draw stands for, which is the same in every chain."""
    return stats["step_size"][0] * stats["n_steps"][0]


class DiffusionPlan(Plan):
    exact = False

    def __init__(
        self,
        model: Model,
        dynamics: "StochasticGradientSampler",
        estimator: Estimator,
        starts: FloatArray,
        pace: Pace,
        warmup: int,
        rng: np.random.Generator,
        problems: Sequence[str] = (),
    ) -> None:
        super().__init__(model, type(dynamics).__name__, warmup, problems)
        self.dynamics, self.estimator, self.starts, self.pace = dynamics, estimator, starts, pace
        self.check_seed = rng.integers(2**63)  # so that an extended run is checked as a longer one would be

    def kernel(self, chain: int) -> Kernel:
        return self.dynamics._kernel(self.estimator.gradient, self.starts[chain], self.pace)

    def constrain(self, draws: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):  # a chain that has run away is reported as such
            return self.estimator.model.space.constrain(self.estimator.to_model(draws))

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        posterior = super().result(draws, stats, kernels)
        if self.pace.exponent:
            weights = np.tile(durations(stats), (len(draws), 1))
            posterior = restore(TimedPosterior, vars(posterior) | {"weights": weights / weights.sum()})
        return posterior

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray], **strictness: float) -> list[str]:
        times, rng = durations(stats), np.random.default_rng(self.check_seed)
        heating = self.dynamics._heating(np.average(stats["step_size"][0], weights=times))
        return bias_problems(self.estimator, draws, times, heating, rng, **strictness)
