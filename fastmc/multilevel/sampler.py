"""The sampler, its pilot, and the choice between it and NUTS."""

import math
from functools import partial

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.multilevel.sweeps import SweepKernel
from fastmc.chains import Plan, Request, Sampler
from fastmc.chains.starts import starting_points
from fastmc.diagnostics.chains import ess_of_halves, split_chains
from fastmc.linear.grouped.model import Grouped
from fastmc.linear.modes import Overlay, choose
from fastmc.mcmc import NUTS
from fastmc.models.base import Model
from fastmc.models.needs import require
from fastmc.multilevel.layout import Layout
from fastmc.multilevel.surrogate import Surrogate
from fastmc.multilevel.thinning import Tables, can_thin

DEFAULT_WARMUP = 25  # the chains start from the pilot
_LEAST_ACCEPTED = 0.5  # below this, chains stick for long enough that NUTS gives more
_SWEEPS_PER_ESS = 3.0  # what one sweep a draw may leave; a slower chain takes more
_SLOWEST = 20.0  # sweeps for an effective draw, beyond which NUTS is the default; more where they read no rows
_MOST_REPEATS = 16
_THINS_BELOW = 0.1  # of the rows that passes would read: a drawn row costs about ten of theirs
_FEWEST_THINNED = 20_000  # rows
_MOST_ROUNDS, _SETTLED = 5, 0.75  # of averaging; and the acceptance, a third of it free, that ends them
_LONG_PILOT = 150  # sweeps
_LEVELS_WATCHED = 32
_GRADIENTS_PER_DRAW = 30  # of NUTS, with its warm-up


class Sweeps(Sampler):
    """Sample a model with varying effects or smooths by blocks. Exact.

    It is what ``sample`` chooses for such a model wherever a pilot run shows it to mix well. It has no settings.

    A quadratic stands in for the likelihood. Under it, each term's sds and correlations are drawn with its effects
    integrated out, and the coefficients are drawn jointly with the effects that they trade off against. The Gaussian
    family is its own quadratic, so its sweeps read no rows. For the others, one pass accepts or rejects those moves,
    and one more for each large grouping moves every level. With many binary rows, a few rows drawn at random stand in
    for each pass, which is still exact. The result's ``stats`` have "rows_read", and the first pass's
    "acceptance_rate".

    References
    ----------
    The combination is fastmc's own. It builds on the collapsed samplers of Papaspiliopoulos, Roberts and Zanella
    (2020), and the slice sampler of Neal (2003).
    """

    def plan(self, model: Model, request: Request) -> Plan:
        grouped = require(model, "Sweeps", "multilevel").multilevel(request.threads)
        if not _has_levels(grouped):
            raise ValueError("Sweeps needs the sparse columns of X to be in one-hot blocks. Leave method= out.")
        return SweepsPlan(model, Layout(grouped), request)


class SweepsOrNUTS(Sampler):
    """The default for a model with varying effects or smooths."""

    def plan(self, model: Model, request: Request) -> Plan:
        grouped = require(model, "sample", "multilevel").multilevel(request.threads)
        if _has_levels(grouped) and _is_cheap(layout := Layout(grouped)):
            plan = SweepsPlan(model, layout, request)
            if plan.accepted >= _LEAST_ACCEPTED and plan.sweeps_per_ess <= _SLOWEST * (1 + 1.5 * layout.is_gaussian):
                return plan
        return NUTS().plan(model, request)


def _has_levels(model: Grouped) -> bool:
    return all(term.codes is not None or not term.fixed_sd for term in model.groups)


def _is_cheap(layout: Layout) -> bool:
    """Whether the factorisation in each sweep costs less than a draw of NUTS."""
    n_dense = layout.model.design.n_coefficients + sum(b.q * b.m for b in layout.blocks if not b.moves_levels)
    return bool(n_dense**3 / 6 < _GRADIENTS_PER_DRAW * (layout.rows.n_padded * layout.rows.n_dense + n_dense**2))


class SweepsPlan(Plan):
    def __init__(self, given: Model, layout: Layout, request: Request) -> None:
        super().__init__(given, "Sweeps", DEFAULT_WARMUP if request.warmup is None else request.warmup)
        model, rng = layout.model, request.rng
        starts = None if request.init is None else starting_points(model, request, None)
        draws = model.typical_point[None]
        self.surrogate, self.tables = Surrogate(layout, draws), None
        self.jump = partial(_jump, Overlay(model.modes, model.space.scales)) if model.modes else None

        def pilot(n_sweeps: int, n_uncorrected: int) -> tuple[FloatArray, float, float]:
            kernel = SweepKernel(self.surrogate, self.tables, self.jump, draws[-1], n_sweeps, n_uncorrected, 1)
            accepted, rows_read = kernel.run(rng, out := np.empty((n_sweeps, model.dim)))
            return out[n_sweeps // 8 :], accepted, rows_read

        n = int(np.clip(1e6 / (layout.rows.n_rows + 10 * model.dim), 24, 200))
        for turn in range(0 if layout.is_gaussian else _MOST_ROUNDS):
            draws, accepted, by_passes = pilot(n if turn else n // 3, n // 3)
            self.surrogate = Surrogate(layout, draws, self.surrogate.directions)
            if turn and accepted > _SETTLED:
                break
        if can_thin(model) and layout.rows.n_rows >= _FEWEST_THINNED:
            self.tables = Tables(self.surrogate)
            self.tables = self.tables if pilot(4, 0)[2] < _THINS_BELOW * by_passes else None
        draws, self.accepted, _ = pilot(2 * n + 100 * layout.is_gaussian, 0)
        self.sweeps_per_ess = _sweeps_per_ess(model, draws)
        self.repeats = min(math.ceil(self.sweeps_per_ess / _SWEEPS_PER_ESS - 0.5) or 1, _MOST_REPEATS)
        if starts is None:  # apart, so that R-hat has something to detect
            starts = draws[rng.integers(len(draws), size=request.chains)]
            scales = model.space.scales
            starts[:, scales] += draws[:, scales].std(axis=0) * rng.standard_normal(starts[:, scales].shape)
        self.starts = starts

    def users_draws(self, draws: np.ndarray) -> np.ndarray:
        return draws if self.surrogate.layout.is_plain else super().users_draws(draws)  # see SweepKernel.record

    def kernel(self, chain: int) -> Kernel:
        n_sweeps, start = self.warmup * self.repeats, self.starts[chain]
        return SweepKernel(self.surrogate, self.tables, self.jump, start, n_sweeps, n_sweeps // 4, self.repeats)


def _jump(overlay: Overlay, point: FloatArray, first: float, second: float) -> bool:
    """A Gibbs draw of the mode, from two uniforms, with the place in the overlay held. Says if it moved the point."""
    model, normal, _ = overlay.modes[old := choose(overlay.log_shares(point)[0], first)]
    z = normal.whiten(model.space.from_base(point[None])[0] - normal.mean)
    if (new := choose(overlay.log_chances(z), second)) != old:
        model, normal, _ = overlay.modes[new]
        point[:] = model.space.to_base(normal.place(z[None]))[0][0]
    return new != old


def _sweeps_per_ess(model: Grouped, draws: FloatArray) -> float:
    """The most for any coefficient or scale, or for a term's typical level."""
    first = model.spans[0].start
    watched = [np.arange(s.start, s.stop, max((s.stop - s.start) // _LEVELS_WATCHED, 1)) for s in model.spans]
    series = draws[:, np.concatenate([np.arange(first), *watched])].T[:, None]
    sizes = ess_of_halves(split_chains(series))
    if len(draws) < _LONG_PILOT:  # the worst of such noisy estimates would be far too low
        halves = split_chains(series) - series.mean(axis=2, keepdims=True)
        with np.errstate(invalid="ignore"):
            lagged = (halves[..., 1:] * halves[..., :-1]).sum(axis=(1, 2)) / np.square(halves).sum(axis=(1, 2))
        lagged -= (1 - lagged**2) / np.sqrt(len(draws))
        sizes = np.maximum(sizes, len(draws) * (1 - lagged) / (1 + np.maximum(lagged, 0)))
    sizes = np.nan_to_num(sizes, nan=1e-3)
    scalars, *levels = np.split(sizes, np.cumsum([first, *map(len, watched[:-1])]))
    return float(len(draws) / min(scalars.min(), *map(np.median, levels)))
