"""Control variates: an expansion at the mode, and which rows matter most to what it leaves out.

The first order is that of Baker, Fearnhead, Fox and Nemeth (2019).
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.models.density import RowDensity
from fastmc._core.sgmcmc.gradient import RowSampler
from fastmc._core.sgmcmc.slopes import row_slopes
from fastmc.geometry.newton import Expansion
from fastmc.linear.leverage import leverages
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel

_EXACT_ABOVE = 0.01  # a row that adds this much to the whitened gradient is read at every step
_UNIFORM_SHARE = 0.2  # so that a row whose size was underrated is still drawn, with a bounded scale
_REACH = 2.0  # posterior sds
_MAX_PROBES = 6


@dataclass(frozen=True)
class ControlVariates(Rebuilt):
    """The gradient at `centre`, the Hessian if the order is two, and how rows are drawn if not uniformly."""

    centre: FloatArray
    gradient: FloatArray
    hessian: FloatArray | None = None
    shares: FloatArray | None = None  # zero for the rows that are always read

    @cached_property
    def sampler(self) -> RowSampler | None:
        return None if self.shares is None else RowSampler(self.shares, np.flatnonzero(self.shares == 0))


def make_variates(
    model: ContinuousModel, expansion: Expansion, threads: int, rng: np.random.Generator
) -> ControlVariates | None:
    """None if so many rows must always be read that a batch saves nothing."""
    rows = model.rows
    assert rows is not None
    if (linear := model.linear) is not None:
        sizes, hessian = _linear_sizes(linear, expansion, threads), _linear_hessian(linear, rows, expansion)
    else:
        sizes, hessian = _probed_sizes(rows, expansion, threads, rng), None
    sampled = sizes <= _EXACT_ABOVE
    if sampled.mean() < 0.5:
        return None
    floor = _UNIFORM_SHARE / (1 - _UNIFORM_SHARE) * sizes[sampled].mean() or 1.0
    gradient = rows.evaluate(expansion.point)[1]
    return ControlVariates(expansion.point, gradient, hessian, np.where(sampled, sizes + floor, 0))


def _linear_hessian(model: Linear, rows: RowDensity, expansion: Expansion) -> FloatArray:
    hessian = -expansion.root.T @ expansion.root
    if model.dim > model.design.n_coefficients:  # the expansion has no cross terms for the family's own parameter
        step = np.zeros(model.dim)
        step[-1] = 1e-4
        ahead, behind = (rows.evaluate(expansion.point + sign * step)[1] for sign in (1, -1))
        hessian[-1] = hessian[:, -1] = (ahead - behind) / (2 * step[-1])
    return hessian


def _linear_sizes(model: Linear, expansion: Expansion, threads: int) -> FloatArray:
    """The length of each row's second-order remainder in the whitened gradient, some sds from the mode."""
    response, has_extra = model.response, model.dim > model.design.n_coefficients
    eta, norms = leverages(model.design, response, expansion.whitening, threads)
    log_extra, extra_sd = expansion.point[-1], 1 / expansion.root[-1, -1]

    def block_sizes(start: int, stop: int) -> FloatArray:
        rows = slice(start, stop)
        at, reach = partial(row_slopes, response.kind, log_extra, y=response.y[rows]), _REACH * norms[rows]
        slope, curvature = at(eta[rows])
        left = [np.abs(at(eta[rows] + move)[0] - slope + move * curvature) for move in (-reach, reach)]
        sizes = np.maximum(*left) * norms[rows]
        if has_extra:  # its third derivatives are about as large as the second
            own_curvature = 1 + slope**2 / np.maximum(curvature, curvature.mean())
            sizes += _REACH**2 * extra_sd * (curvature * norms[rows] ** 2 + own_curvature * extra_sd**2)
        return sizes if response.weights is None else sizes * response.weights[rows]

    with np.errstate(all="ignore"):
        return np.concatenate(list(map_blocks(block_sizes, model.n_rows, 1 << 14, 1)))


def _probed_sizes(density: RowDensity, expansion: Expansion, threads: int, rng: np.random.Generator) -> FloatArray:
    """How much each row's whitened gradient changes between the mode and a few typical points."""
    factor, dim = expansion.factor, density.dim
    directions = np.linalg.qr(rng.standard_normal((dim, min(dim, _MAX_PROBES))))[0]
    probes = expansion.point + np.sqrt(dim) * (factor @ directions).T

    def block_sizes(start: int, stop: int) -> FloatArray:
        rows, squares = np.arange(start, stop), np.zeros(stop - start)
        at_mode = density.evaluate_each(expansion.point, rows)[1]
        for probe in probes:
            if np.isfinite(density.evaluate_prior(probe)[0]):
                change = (density.evaluate_each(probe, rows)[1] - at_mode) @ factor
                squares += np.einsum("ij,ij->i", change, change)
        return np.sqrt(squares / len(probes))

    return np.concatenate(list(map_blocks(block_sizes, density.n_rows, max((1 << 16) // dim, 64), threads)))
