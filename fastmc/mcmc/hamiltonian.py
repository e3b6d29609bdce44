"""Samplers that follow the gradient: NUTS and HMC."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_choice, check_count, check_positive
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.mcmc.hmc import HMCKernel
from fastmc._core.mcmc.nuts import NUTSKernel
from fastmc._core.models.density import Density
from fastmc._core.models.sharing import answer_together, ticket_for
from fastmc.chains import Plan, Request, Sampler
from fastmc.chains.started import StartedPlan
from fastmc.chains.starts import Start, find_start
from fastmc.geometry.curvature import is_nearly_normal
from fastmc.mcmc.metric import Metric, compact, diagonal
from fastmc.mcmc.tuning import Tuning
from fastmc.models.base import Model
from fastmc.models.needs import require
from fastmc.results import Posterior

SHORTEST_WARMUP, LONGEST_WARMUP = 400, 1000
WHITENED_WARMUP = 250
TARGET_ACCEPT = 0.85
ACCEPT_ON_A_BEND = 0.95  # a chain sticks in the narrow ends of a ridge, which warm-up seldom sees


class HamiltonianSampler(Sampler):
    max_depth = 0
    _may_rotate = False  # a fixed number of exact quarter turns could bring a chain back to where it was

    def __init__(self, step_size: float | None, target_accept: float | None, metric: str) -> None:
        self.step_size = None if step_size is None else check_positive("step_size", step_size)
        self.target_accept = None if target_accept is None else check_positive("target_accept", target_accept, below=1)
        self.metric = check_choice("metric", metric, ["auto", "diagonal", "dense", "fixed"])

    @abstractmethod
    def _kernel(self, density: Density, start: FloatArray, tuning: Tuning) -> Kernel: ...

    def plan(self, model: Model, request: Request) -> Plan:
        real = require(model, type(self).__name__, "real", "density", "gradient")
        chooses_units = self.metric != "fixed" and self.step_size is None  # a user's settings are for the model's own
        start = find_start(real, request, needs_gradient=True, may_straighten=chooses_units)
        is_scaled = start.peaks and chooses_units
        factor = guess.factor if (guess := start.guess) else start.peaks[0].scale if is_scaled else np.ones(model.dim)
        if factor.ndim == 2 and self.metric == "diagonal":
            factor = np.linalg.norm(factor, axis=1)
        metric: Metric = diagonal(factor) if factor.ndim == 1 else factor
        if guess is not None:
            is_whitened = guess.is_close and factor is guess.factor and is_nearly_normal(start.model.density, guess)
            default_warmup = WHITENED_WARMUP if is_whitened else LONGEST_WARMUP
        else:  # correlations need a last window of some multiple of the dimension
            fitted = None if self.metric == "diagonal" else start.normal  # it saves most of the warm-up
            metric, is_whitened = (metric, False) if fitted is None else (compact(fitted.factor), True)
            default_warmup = int(np.clip(200 + 8 * model.dim, SHORTEST_WARMUP, LONGEST_WARMUP))
            default_warmup = LONGEST_WARMUP if start.is_bent else default_warmup
        tuning = Tuning(
            model.dim,
            default_warmup if request.warmup is None else request.warmup,
            self.step_size,
            self.target_accept or (ACCEPT_ON_A_BEND if start.is_bent else TARGET_ACCEPT),
            metric,
            self.metric,
            is_whitened,
            may_end_early=request.warmup is None and (guess is None or is_whitened) and not start.is_bent,
            may_rotate=self._may_rotate and chooses_units,
            is_bent=start.is_bent,
        )
        return HamiltonianPlan(model, start, self, tuning, request, start.model.check_gradient(start.points))


class HamiltonianPlan(StartedPlan):
    def __init__(
        self,
        model: Model,
        start: Start,
        sampler: HamiltonianSampler,
        tuning: Tuning,
        request: Request,
        problems: Sequence[str],
    ) -> None:
        super().__init__(model, start, type(sampler).__name__, tuning.warmup, problems)
        self.sampler, self.tuning = sampler, tuning
        self.may_share = request.chains > 1 or request.threads > 1  # a lone chain only loses by pausing

    def kernel(self, chain: int) -> Kernel:
        density = self.start.model.density
        ticket = ticket_for(density) if self.may_share else None
        return self.sampler._kernel(ticket or density, self.start.points[chain], self.tuning)

    def serve(self, kernels: Mapping[int, Any], threads: int) -> None:
        answer_together([kernel.ticket for kernel in kernels.values()], threads)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        posterior = super().result(draws, stats, kernels)
        total = stats["diverging"].size
        if n_divergent := stats["diverging"].sum():
            posterior.problems.append(
                f"{n_divergent:,} of {total:,} draws had a divergent trajectory, so part of the posterior may be "
                "missed. Raise target_accept, declare any bounds, or reparameterise the model."
            )
        # The flag covers the iterations that thinning dropped too, but the depth is the kept one's.
        is_saturated = stats["reached_max_treedepth"] & (stats["tree_depth"] >= self.sampler.max_depth)
        if (n_saturated := is_saturated.sum()) > 0.01 * total:
            posterior.problems.append(
                f"{n_saturated:,} of {total:,} draws reached the maximum tree depth or trajectory length. "
                "Reparameterise the model, and check that the posterior is not improper."
            )
        return posterior


class NUTS(HamiltonianSampler):
    """The No-U-Turn sampler, with multinomial sampling. Exact.

    With a tuned step and metric, nine trajectories in ten stop after about a quarter turn of the widest coordinate,
    which is far enough for an independent draw. Their ``tree_depth`` is 0.

    Parameters
    ----------
    step_size : float, optional
        The leapfrog step, in the metric's whitened units. By default it is tuned during warm-up, and halved
        wherever it would change the energy too much. One that you give is never halved.
    target_accept : float, optional
        The mean acceptance that tuning aims for; by default 0.85, or 0.95 on a curved ridge. Raise it if trajectories
        diverge.
    max_depth : int
        A trajectory has at most ``2**max_depth - 1`` steps.
    metric : {"auto", "diagonal", "dense", "fixed"}
        What warm-up learns. "auto" uses correlations only if they fit held-out draws better. Above 256
        parameters "dense" means diagonal plus low rank. "fixed" keeps the starting metric: the curvature at
        the mode for a GLM, and otherwise the identity.

    References
    ----------
    Hoffman and Gelman (2014), The No-U-Turn sampler, Journal of Machine Learning Research 15.
    Betancourt (2017), A conceptual introduction to Hamiltonian Monte Carlo.
    """

    _may_rotate = True

    def __init__(
        self,
        step_size: float | None = None,
        *,
        target_accept: float | None = None,
        max_depth: int = 10,
        metric: str = "auto",
    ) -> None:
        super().__init__(step_size, target_accept, metric)
        self.max_depth = check_count("max_depth", max_depth, maximum=40)

    def _kernel(self, density: Density, start: FloatArray, tuning: Tuning) -> Kernel:
        return NUTSKernel(density, start, tuning, self.max_depth)


class HMC(HamiltonianSampler):
    """Hamiltonian Monte Carlo with a trajectory length chosen in advance. Exact.

    Parameters
    ----------
    step_size, target_accept, metric
        As for `NUTS`.
    n_steps : int, optional
        A fixed number of leapfrog steps. By default each trajectory's duration is random, which keeps it
        from resonating with the posterior, and it takes at most 1024 steps.
    length : float
        The mean of that duration, in whitened units.

    References
    ----------
    Neal (2011), MCMC using Hamiltonian dynamics, in the Handbook of Markov Chain Monte Carlo.
    """

    def __init__(
        self,
        step_size: float | None = None,
        *,
        n_steps: int | None = None,
        length: float = math.pi / 2,
        target_accept: float | None = None,
        metric: str = "auto",
    ) -> None:
        super().__init__(step_size, target_accept, metric)
        self.n_steps = None if n_steps is None else check_count("n_steps", n_steps)
        self.length = check_positive("length", length)

    def _kernel(self, density: Density, start: FloatArray, tuning: Tuning) -> Kernel:
        return HMCKernel(density, start, tuning, self.n_steps or 0, self.length)
