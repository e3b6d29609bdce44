"""The sampler for models with no gradient."""

import numpy as np

from fastmc._common.checks import check_count
from fastmc._core.chains.kernel import Kernel
from fastmc._core.mcmc.metropolis import MetropolisKernel
from fastmc.chains import Plan, Request, Sampler
from fastmc.chains.started import StartedPlan
from fastmc.chains.starts import Start, find_start
from fastmc.models.base import Model
from fastmc.models.needs import require

DEFAULT_WARMUP = 1000
MAX_DIM = 1000


class AdaptiveMetropolis(Sampler):
    """Random-walk Metropolis that learns its proposal's covariance and scale during warm-up. Exact.

    It needs no gradient, and suits up to some tens of parameters; it refuses more than 1,000.

    Parameters
    ----------
    steps_per_draw : int, optional
        Metropolis steps between draws. The default, ``2 * dim + 4``, gives about one effective sample
        for every two draws on a Gaussian.

    References
    ----------
    Haario, Saksman and Tamminen (2001); Andrieu and Thoms (2008).
    """

    def __init__(self, steps_per_draw: int | None = None) -> None:
        self.steps_per_draw = None if steps_per_draw is None else check_count("steps_per_draw", steps_per_draw)

    def plan(self, model: Model, request: Request) -> Plan:
        real = require(model, "AdaptiveMetropolis", "real", "density")
        if model.dim > MAX_DIM:
            raise ValueError(
                f"AdaptiveMetropolis takes at most {MAX_DIM:,} parameters, not {model.dim:,}. "
                "Give the model a gradient, and use NUTS."
            )
        return MetropolisPlan(
            model,
            find_start(real, request, needs_gradient=False),
            DEFAULT_WARMUP if request.warmup is None else request.warmup,
            self.steps_per_draw or 2 * model.dim + 4,
        )


class MetropolisPlan(StartedPlan):
    def __init__(self, model: Model, start: Start, warmup: int, steps_per_draw: int) -> None:
        super().__init__(model, start, "AdaptiveMetropolis", warmup)
        self.steps_per_draw, self.root = steps_per_draw, None
        if start.guess is not None:
            self.root = np.linalg.qr(start.guess.matrix.T, "r")
        self.scale = start.peaks[0].scale if start.peaks else np.ones(model.dim)

    def kernel(self, chain: int) -> Kernel:
        density, point = self.start.model.density, self.start.points[chain]
        return MetropolisKernel(density, point, self.root, self.scale, self.warmup, self.steps_per_draw)
