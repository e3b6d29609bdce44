"""The quadratic that stands in for a multilevel model's likelihood. Any quadratic leaves the sweeps exact."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from fastmc._common.types import FloatArray
from fastmc.linear.grouped.conditionals import cross_products, solve_sparse
from fastmc.multilevel.layout import Block, Layout

_LOSS = 0.2  # the share of its precision that a direction must lose to the other effects, to be given an axis
_MOST_AXES = 24  # for each term that is not all axes

Axes = list[tuple[int, FloatArray]]  # rows of vectors, each with the place in the parameters at which it begins


class Surrogate:
    """The rows' slopes and curvatures, averaged over `points`, about the mean of those.

    An average fits the whole posterior, and is accepted several times as often as an expansion at the centre.
    `directions` may be those of an earlier surrogate. The kernel reads the other attributes.
    """

    def __init__(self, layout: Layout, points: FloatArray, directions: Axes | None = None) -> None:
        model, rows = layout.model, layout.rows
        design, p, first = model.merged[0], model.design.n_coefficients, model.spans[0].start
        self.layout, self.origin, sums = layout, points.mean(axis=0), np.zeros((2, rows.n_padded))
        if layout.is_gaussian:
            points = self.origin[None].copy()
            points[0, p] = 0  # at a sigma of 1
        self.squares = -2 * sum(rows.add_derivatives(point, sums) for point in points)
        np.maximum(sums[1], 0, out=sums[1])  # for a family that is not log-concave
        slopes, curvatures = self.of_rows = sums[:, : rows.n_rows] / len(points)
        within, across, fixed = cross_products(design, model.effects_matrix, curvatures)
        self.slopes = np.zeros(model.dim)
        self.slopes[first:] = slopes @ model.effects_matrix
        for start in range(0, rows.n_rows, design.block_rows):
            part = slice(start, start + design.block_rows)
            self.slopes[:p] += slopes[part] @ design.standardised(part)

        self.blocks = [self._block(block, within, first) for block in layout.blocks]
        self.directions = directions or self._directions(within, across, fixed)
        self._set_axes(within, across, fixed)
        if layout.ridges is not None:
            ridges = layout.ridges[:, first:]
            of_scales = sparse.csr_array((ridges.shape[0], first - p))
            self.ridge_pushes = sparse.hstack([sparse.csr_array(ridges @ across), of_scales, ridges @ within], "csr")
            self.ridge_curvatures = np.maximum(self.ridge_pushes.multiply(layout.ridges).sum(axis=1), 0)

    def _block(self, block: Block, within: Any, first: int) -> tuple[FloatArray, FloatArray | None, Any, np.ndarray]:
        """Each level's curvature, the rotation that makes a smooth's diagonal, and the precision's columns."""
        q, m, start = block.q, block.m, block.place - first
        columns, rotation = within[:, start : start + q * m], None
        if self.layout.model.groups[block.first_term].codes is None:
            values, vectors = np.linalg.eigh(columns[start : start + m].toarray())
            curvatures, rotation = np.maximum(values, 0), vectors.T
        else:
            curvatures, own = np.empty((q, q, m)), columns[start : start + q * m]
            for a, b in zip(*np.tril_indices(q), strict=True):
                curvatures[a, b] = curvatures[b, a] = own.diagonal((b - a) * m)[b * m :][:m]
        lengths = np.diff(columns.indptr)  # in their order, the processor can predict where each row ends
        pushed = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
        return curvatures, rotation, columns[pushed], pushed + first

    def _directions(self, within: Any, across: FloatArray, fixed: FloatArray) -> Axes:
        """The axes of the coefficients and the small terms, and what best offsets those in each of the other terms."""
        layout, model, p = self.layout, self.layout.model, len(fixed)
        first, weight = model.spans[0].start, np.exp(-2 * self.origin[p]) if layout.is_gaussian else 1.0
        sds = np.exp(self.origin[model.space.positive][model.n_own :])
        sds = np.append(sds, [term.fixed_sd for term in model.groups if term.fixed_sd])
        ridge = sds[layout.term_of[first:]] ** -2 / weight
        is_large = np.array([block.moves_levels for block in layout.blocks for _ in range(block.q)])
        rest, top = (np.flatnonzero(is_large[layout.term_of[first:]] == kind) for kind in (True, False))
        directions = [(0, np.eye(p))]
        if len(rest):
            cross, precision = across[rest], fixed + layout.prior_root.T @ layout.prior_root / weight
            if len(top):
                of_top = within[top].toarray()
                cross = np.hstack([cross, of_top[:, rest].T])
                precision = np.block([[precision, across[top].T], [across[top], of_top[:, top] + np.diag(ridge[top])]])
                within = within[rest][:, rest]
            regression = solve_sparse(within, ridge[rest], cross, 0.01)
            precision += np.diag(1e-12 * precision.diagonal())
            losses, vectors = linalg.eigh(cross.T @ regression, precision, check_finite=False)
            offsets = np.zeros((model.dim, int((losses[-_MOST_AXES:] > _LOSS).sum())))
            offsets[first + rest] = regression @ vectors[:, ::-1][:, : offsets.shape[1]]
        for span, has_levels in zip(model.spans, is_large, strict=True):
            m = span.stop - span.start
            directions.append((span.start, _orthonormal([np.ones(m), *offsets[span].T]) if has_levels else np.eye(m)))
        return directions

    def _set_axes(self, within: Any, across: FloatArray, fixed: FloatArray) -> None:
        layout, p, dim = self.layout, len(fixed), len(self.origin)
        first, edges = dim - len(across), np.cumsum([0, *(len(rows) for _, rows in self.directions)])
        whole, self.axis_overlaps = np.zeros((edges[-1], dim)), np.zeros((edges[-1],) * 2)
        spans = [slice(*ends) for ends in pairwise(edges)]
        for span, (place, rows) in zip(spans, self.directions, strict=True):
            whole[span, place : place + rows.shape[1]] = rows
        self.axis_overlaps[:p, :p] = layout.prior_root.T @ layout.prior_root
        for block in layout.blocks:
            own = slice(1 + block.first_term, 1 + block.first_term + block.q)
            rows, span = np.vstack([rows for _, rows in self.directions[own]]), slice(edges[own.start], edges[own.stop])
            self.axis_overlaps[span, span] = rows @ rows.T
        self.axis_pushes = np.zeros_like(whole)
        self.axis_pushes[:p, :p], self.axis_pushes[:p, first:] = fixed, across.T
        self.axis_pushes[p:, :p], self.axis_pushes[p:, first:] = whole[p:, first:] @ across, whole[p:, first:] @ within
        self.axis_curvatures = whole @ self.axis_pushes.T
        self.axes = np.concatenate([rows.ravel() for _, rows in self.directions])
        places, lengths = np.array([(place, len(row)) for place, rows in self.directions for row in rows]).T
        self.axis_spans = np.column_stack([places, lengths, np.cumsum(lengths) - lengths])


def _orthonormal(vectors: Iterable[FloatArray]) -> FloatArray:
    """Rows that span them, but for directions in which they barely differ."""
    matrix = np.array([vector / length for vector in vectors if (length := np.linalg.norm(vector)) > 0])
    _, sizes, rows = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(rows[sizes > 1e-3])
