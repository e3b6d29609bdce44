"""Set-up that the tall-data samplers share."""

from collections.abc import Callable, Sequence

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc.chains import Request, Sampler
from fastmc.chains.blocks import Serve, run_blocks
from fastmc.chains.started import StartedPlan
from fastmc.chains.starts import Start, read_init
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.design import Design
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require

WALK_WARMUP = 100

# What every walk's kernel takes first: point, factor, start, steps per draw and warm-up.
Walk = tuple[FloatArray, FloatArray, FloatArray, int, int]


class SubsamplingError(ValueError):
    """Subsampling would be wrong or slow here."""


def linear_of(model: Model, method: str, threads: int, *needs: str) -> Linear:
    return require(model, method, "linear", *needs).prepare(threads).linear


def first_zs(model: ContinuousModel, expansion: Expansion, request: Request) -> FloatArray:
    """Each chain's z: the user's init, or a draw from the expansion's Gaussian."""
    if request.init is None:
        return expansion.shift + request.rng.standard_normal((request.chains, model.dim))
    return (read_init(model, request.init, request.chains) - expansion.point) @ expansion.root.T


def whitened_prior(model: Linear, expansion: Expansion) -> FloatArray:
    """The precision of the coefficients' prior, in z."""
    p = model.design.n_coefficients
    root = model.priors.root(model.design)[0] @ expansion.factor[:p, :p]
    return root.T @ root


def whitened_gram(design: Design, factor: FloatArray, weights: FloatArray, threads: int) -> FloatArray:
    """The sum of weight * a a' over the whitened rows a. Rows of weight zero are not read."""

    def block_sum(start: int, stop: int) -> FloatArray:
        rows = start + np.flatnonzero(weights[start:stop])
        scaled = design.standardised(rows) @ factor * np.sqrt(weights[rows], dtype=float)[:, None]
        return scaled.T @ scaled

    return sum(map_blocks(block_sum, len(weights), design.block_rows, threads), np.zeros_like(factor))


def run_pilot(
    kernel: Kernel, rng: np.random.Generator, count: int, warmup: int = 0, serve: Serve | None = None
) -> tuple[FloatArray, dict]:
    """Draws from one chain, and the mean of each of its statistics. `serve` is called whenever the kernel pauses."""
    draws, stats = np.zeros((1, count, kernel.width)), np.zeros((1, count, len(kernel.stat_types)))
    iterations, last = np.zeros(1, np.int64), warmup + count
    for _ in run_blocks([kernel], [rng], iterations, draws, stats, warmup=warmup, last=last, serve=serve):
        pass
    return draws[0], dict(zip(kernel.stat_types, stats[0].mean(axis=0), strict=True))


class WalkSampler(Sampler):
    """A sampler that proposes by a whitened random walk."""

    def __init__(self, steps_per_draw: int | None) -> None:
        self.steps_per_draw = None if steps_per_draw is None else check_count("steps_per_draw", steps_per_draw)


class WalkPlan(StartedPlan):
    """`build` makes a chain's kernel. Like the rest of a plan, it must pickle."""

    def __init__(
        self,
        model: Model,
        prepared: ContinuousModel,
        sampler: WalkSampler,
        request: Request,
        whitening: MultiNormal,
        starts: FloatArray,
        build: Callable[[Walk], Kernel],
        *,
        exact: bool = True,
        problems: Sequence[str] = (),
    ) -> None:
        warmup = WALK_WARMUP if request.warmup is None else request.warmup
        start = Start(prepared, whitening.place(starts), None)
        super().__init__(model, start, type(sampler).__name__, warmup, problems)
        self.steps_per_draw = sampler.steps_per_draw or 2 * model.dim + 4
        self.whitening, self.starts, self.build, self.exact = whitening, starts, build, exact

    def kernel(self, chain: int) -> Kernel:
        return self.build(
            (self.whitening.mean, self.whitening.factor, self.starts[chain], self.steps_per_draw, self.warmup)
        )
