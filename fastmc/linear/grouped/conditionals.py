"""The Gaussian approximation of a grouped GLM given its scales, as a chain of conditionals.

The scales are the group sds and the family's own parameter. The other parameters form blocks: groupings with few
levels, then the coefficients, then groupings with many. Each block is approximated given the earlier ones, with
the later ones integrated out. Its value is origin + basis @ (mean + sd * z), where, elementwise,

    noise = shares' (1, each variance / its reference value)
    q = information + noise * prior_precision / (own variance / its reference value)
    mean = (pull - coupling @ earlier values) / q,    sd = sqrt(noise / q).

An effect with little information is thus non-centred, and one with much is centred, at every value of its sd
(compare Papaspiliopoulos, Roberts and Sköld 2007). Chains move z under the true density, so an error in these
constants costs speed alone.
"""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fastmc._common.linalg import invert_upper, triangular_root
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._core.models.grouped import row_curvatures
from fastmc.linear.design import Design
from fastmc.linear.terms import MANY_LEVELS

if TYPE_CHECKING:
    from fastmc.linear.grouped.model import Grouped

_MAX_DENSE_LEVELS = 300
_MAX_SOLVER_STEPS = 300
# Rows of `shares` while they are built. The grouping's follow.
_FIXED, _LIKELIHOOD, _FIRST_GROUPING = range(3)


@storable
@dataclass(frozen=True)
class Conditional:
    """One block. Couplings multiply earlier blocks' values less their origins: dense blocks', then the rest."""

    place: int  # of its first parameter
    own_scale: int  # which scale is its prior sd, or -1
    origin: FloatArray
    basis: Any  # a square matrix, or None for the identity
    information: FloatArray
    prior_precision: FloatArray
    shares: FloatArray
    dense_coupling: FloatArray
    sparse_coupling: Any
    pull: FloatArray

    @property
    def span(self) -> slice:
        return slice(self.place, self.place + len(self.origin))

    @property
    def fitted(self) -> FloatArray:
        """The share of each coordinate's precision that comes from the data."""
        return self.information / (self.information + self.prior_precision)

    def rotated(self, points: FloatArray) -> FloatArray:
        values = points[..., self.span] - self.origin
        return values if self.basis is None else np.linalg.solve(self.basis, values.T).T


class Elimination:
    """Block elimination of a grouped GLM's Hessian, from the last block to the first."""

    def __init__(self, model: "Grouped") -> None:
        self.design, self.response, groups = model.merged
        self.sizes = sizes = [len(term.levels) for term in groups]
        self.p, self.has_extra, self.places = self.design.n_coefficients, model.n_own, [s.start for s in model.spans]
        self.sds = slice(self.p + model.n_own, model.space.positive.stop)
        self.fixed_sds = [term.fixed_sd for term in groups if term.fixed_sd]
        self.n_free, self.n_angles = len(groups) - len(self.fixed_sds), self.places[0] - self.sds.stop
        self.prior_root, self.prior_mean = model.priors.root(self.design)
        n = len(self.response.y)
        order = sorted(range(len(sizes)), key=lambda k: (k >= self.n_free, groups[k].codes is not None, sizes[k]))

        def is_cheap(k: int) -> bool:  # as a dense block, beside one pass over the rows
            if k >= self.n_free or groups[k].codes is None:
                return k < self.n_free  # a smooth's effects all share the rows
            if k == order[-1] and sizes[k] >= MANY_LEVELS:  # given all else, its levels are independent anyway
                return False
            cost = sizes[k] * sum(sizes[later] for later in order[order.index(k) :])
            return sizes[k] <= _MAX_DENSE_LEVELS and cost <= max(4 * n, 10_000)

        self.small = list(takewhile(is_cheap, order))
        self.large = order[len(self.small) :]
        self.n_small = sum(sizes[k] for k in self.small)
        self.effects = np.concatenate([self.places[k] + np.arange(sizes[k]) for k in order])
        self.indicators = model.effects_matrix[:, self.effects - self.places[0]]
        self._products: tuple[Any, FloatArray, FloatArray] | None = None

    def at(self, point: FloatArray, gradient: FloatArray) -> tuple[list[Conditional], FloatArray]:
        """The conditionals around `point`, and the Newton step to their mode with the scales held."""
        p, s = self.p, self.n_small
        within, across, fixed, scaled_share = self._information(point)
        precisions = np.append(np.exp(point[self.sds]), self.fixed_sds) ** -2
        self.curvatures = np.zeros(len(point))
        self.curvatures[self.effects] = within.diagonal()
        top = np.concatenate([self.effects[:s], np.arange(p)])
        rest = self.effects[s:]

        # The information on the dense blocks, split by the source of the noise that limits it.
        parts = np.zeros((_FIRST_GROUPING + len(self.sizes), s + p, s + p))
        parts[_LIKELIHOOD] = np.block([[within[:s, :s].toarray(), across[:s]], [across[:s].T, fixed]])
        cross, inner = np.hstack([within[s:, :s].toarray(), across[s:]]), within[s:, s:]
        rest_precision = np.repeat(precisions[self.large], [self.sizes[k] for k in self.large])
        solved = solve_sparse(inner, rest_precision, np.column_stack([cross, gradient[rest]]))
        regression = solved[:, :-1]
        parts[_LIKELIHOOD] += regression.T @ (inner @ regression - cross) - cross.T @ regression
        for k, rows in self._large_rows():
            parts[_FIRST_GROUPING + k] = precisions[k] * regression[rows].T @ regression[rows]

        dense, top_step = self._dense_blocks(parts, precisions, gradient[top] - regression.T @ gradient[rest])
        step = np.zeros(len(point))
        step[top], step[rest] = top_step, solved[:, -1] - regression @ top_step
        blocks = dense + self._sparse_blocks(inner, regression, precisions)
        return self._finished(blocks, point + step, scaled_share), step

    def _information(self, point: FloatArray) -> tuple[Any, FloatArray, FloatArray, float]:
        """Z'WZ, Z'WX and X'WX, and the share of the likelihood's noise that the family's parameter scales."""
        design, response, p = self.design, self.response, self.p
        weights = np.ones(len(response.y)) if response.weights is None else response.weights
        if response.family.is_least_squares:  # the same at every point, but for sigma
            self._products = self._products or cross_products(design, self.indicators, weights)
            within, across, fixed = (np.exp(-2 * point[p]) * product for product in self._products)
            return within, across, fixed, 1.0
        eta = self.indicators @ point[self.effects] + (0 if response.offset is None else response.offset)
        for start in range(0, len(eta), design.block_rows):
            rows = slice(start, start + design.block_rows)
            eta[rows] += design.standardised(rows) @ point[:p]
        weights = weights * row_curvatures(response.kind, point[p], eta, response.y)
        share = np.average(response.family.noise_share(eta, point[p]), weights=weights + 1e-300)
        return *cross_products(design, self.indicators, weights), share

    def _large_rows(self) -> list[tuple[int, slice]]:
        edges = np.cumsum([0] + [self.sizes[k] for k in self.large]).tolist()
        return list(zip(self.large, map(slice, edges, edges[1:]), strict=False))

    def _dense_blocks(
        self, parts: FloatArray, precisions: FloatArray, gradient: FloatArray
    ) -> tuple[list[Conditional], FloatArray]:
        blocks: list[Conditional] = []
        for k in [None, *reversed(self.small)]:
            if k is None:
                place, own, source, origin, root = 0, -1, _FIXED, self.prior_mean, self.prior_root
            else:
                place, own, source = self.places[k], self.has_extra + k, _FIRST_GROUPING + k
                origin, root = np.zeros(self.sizes[k]), np.sqrt(precisions[k]) * np.eye(self.sizes[k])
            e = len(gradient) - len(origin)  # the earlier blocks' size
            total = parts.sum(axis=0)
            basis, information = _diagonalise(total[e:, e:], root)
            shares = ((parts[:, e:, e:] @ basis) * basis).sum(axis=1)
            coupling, pull = basis.T @ total[e:, :e], basis.T @ gradient[e:]
            prior = np.square(root @ basis).sum(axis=0)
            blocks.insert(0, Conditional(place, own, origin, basis, information, prior, shares, coupling, None, pull))
            lift = np.vstack([np.eye(e), -basis @ coupling])
            parts, gradient = lift.T @ parts @ lift, lift.T @ gradient
            parts[source] += (root @ lift[e:]).T @ (root @ lift[e:])
        step = np.empty(0)
        for block in blocks:
            step = np.append(step, block.basis @ (block.pull - block.dense_coupling @ step))
        return blocks, step

    def _sparse_blocks(self, inner: Any, regression: FloatArray, precisions: FloatArray) -> list[Conditional]:
        """Groupings too large for a basis: each level is taken as independent of the others in its grouping."""
        blocks, spans, alone = [], self._large_rows(), inner.diagonal()
        for index, (k, rows) in enumerate(spans):
            shares = np.zeros((_FIRST_GROUPING + len(self.sizes), self.sizes[k]))
            shares[_LIKELIHOOD] = 1
            for later, columns in spans[index + 1 :]:
                absorbed = inner[rows, columns].power(2) @ (1 / (alone[columns] + precisions[later]))
                absorbed = np.minimum(absorbed / np.maximum(alone[rows], 1e-300), 1 - 1e-15)
                shares[_FIRST_GROUPING + later] = absorbed / (1 - absorbed)
            kept = 1 / shares.sum(axis=0)
            information, prior = kept * alone[rows], np.full(len(kept), precisions[k])
            coupling = (information + prior)[:, None] * regression[rows]
            links = inner[rows, : rows.start].multiply(kept[:, None]).tocsr() if index else None
            if links is not None:
                coupling += links @ regression[: rows.start]
            zeros, own = np.zeros(len(kept)), self.has_extra + k if k < self.n_free else -1
            blocks.append(
                Conditional(self.places[k], own, zeros, None, information, prior, shares, coupling, links, zeros)
            )
        return blocks

    def _finished(self, blocks: list[Conditional], mode: FloatArray, scaled_share: float) -> list[Conditional]:
        """Aim each block's mean at the mode, and give its shares one row for each scale."""
        values = np.concatenate([mode[block.span] - block.origin for block in blocks])
        finished = []
        for block in blocks:
            n_dense = block.dense_coupling.shape[1]
            pull = (block.information + block.prior_precision) * block.rotated(mode)
            pull += block.dense_coupling @ values[:n_dense]
            if block.sparse_coupling is not None:
                pull += block.sparse_coupling @ values[n_dense : n_dense + block.sparse_coupling.shape[1]]
            shares = np.maximum(block.shares, 0)
            shares[_FIXED] += (1 - scaled_share) * shares[_LIKELIHOOD] + 1e-100
            shares[_LIKELIHOOD] *= scaled_share
            shares, of_fixed_sds = np.split(shares, [_FIRST_GROUPING + self.n_free])
            shares[_FIXED] += of_fixed_sds.sum(axis=0)
            shares = np.vstack([shares, np.zeros((self.n_angles, shares.shape[1]))])  # no variance depends on these
            shares = shares if self.has_extra else np.delete(shares, _LIKELIHOOD, axis=0)
            finished.append(replace(block, pull=pull, shares=shares / shares.sum(axis=0)))
        return finished


def cross_products(design: Design, effects: Any, weights: FloatArray) -> tuple[Any, FloatArray, FloatArray]:
    """Z'WZ, Z'WX and X'WX, where Z is the sparse matrix of the effects' columns."""
    (n, n_effects), p = effects.shape, design.n_coefficients
    across, fixed = np.zeros((n_effects, p)), np.zeros((p, p))
    block_rows = max(design.block_rows, min(n_effects, 8 * design.block_rows), 2**20 // p)
    for start in range(0, n, block_rows):
        rows = slice(start, start + block_rows)
        X = design.standardised(rows)
        weighted = X * weights[rows, None]
        fixed += X.T @ weighted
        across += (effects[rows] if n > block_rows else effects).T @ weighted
    entries = effects.data * np.repeat(weights, np.diff(effects.indptr))
    weighted = sparse.csr_array((entries, effects.indices, effects.indptr), effects.shape)
    return effects.T.tocsr() @ weighted, across, fixed


def coefficient_factor(blocks: list[Conditional]) -> FloatArray:
    """F such that F F' is the covariance of the standardised coefficients at the reference scales."""
    factor = np.empty((0, 0))
    for block in blocks:
        precision = (block.information + block.prior_precision)[:, None]
        own = block.basis @ np.hstack([-block.dense_coupling @ factor / precision, np.diagflat(precision**-0.5)])
        if block.own_scale < 0:
            break
        factor = np.vstack([np.pad(factor, ((0, 0), (0, len(own)))), own])
    return own


def _diagonalise(information: FloatArray, prior_root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A basis that whitens the posterior and makes the information diagonal, and that diagonal."""
    values, vectors = np.linalg.eigh(information)
    data_root = (vectors * np.sqrt(np.maximum(values, 0))).T
    whitener = invert_upper(triangular_root(prior_root, data_root))
    whitened = data_root @ whitener
    fitted, rotation = np.linalg.eigh(whitened.T @ whitened)
    return whitener @ rotation, np.maximum(fitted, 0)


def solve_sparse(matrix: Any, ridge: FloatArray, targets: FloatArray, tolerance: float = 1e-4) -> FloatArray:
    """(matrix + diag(ridge))^-1 targets by conjugate gradients, all columns at once. A factor would fill in."""
    diagonal = (matrix.diagonal() + ridge)[:, None]
    solution, residual = np.zeros_like(targets), targets.copy()
    direction = residual / diagonal
    size = (residual * direction).sum(axis=0)
    goal = max(tolerance * np.min(ridge / diagonal[:, 0], initial=1), 1e-14) * size  # the ridge's effect is what counts
    for _ in range(_MAX_SOLVER_STEPS):
        if not (active := size > goal).any():
            break
        image = matrix @ direction + ridge[:, None] * direction
        length = np.divide(size, (direction * image).sum(axis=0), out=np.zeros_like(size), where=active)
        solution += length * direction
        residual -= length * image
        previous, size = size, (residual * residual / diagonal).sum(axis=0)
        direction = residual / diagonal + np.divide(size, previous, out=np.zeros_like(size), where=active) * direction
    return solution
