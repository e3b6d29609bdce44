"""The tables from which a correction draws a few rows, for families whose third derivative has a peak."""

import numpy as np

from fastmc.linear.grouped.model import Grouped
from fastmc.multilevel.surrogate import Surrogate

_MOST_COPIES = 20  # for each row


def can_thin(model: Grouped) -> bool:
    remainder, response = model.family.remainder, model.merged[1]
    coded = [term for term in model.groups if term.codes is not None]
    has_bound = remainder is not None and remainder.has_peak and not model.n_own
    is_light = response.total_weight <= _MOST_COPIES * len(response.y)
    return has_bound and is_light and bool(coded) and all(term.is_intercept for term in coded)


class Tables:
    """A weighted row is split into copies of weight 1 or less, so that one bound serves them all.

    A record has the predictor at the surrogate's origin, one copy's slope and curvature in the surrogate, its response
    and its weight; then the dense columns; then the place of each coded term's effect.
    """

    def __init__(self, surrogate: Surrogate) -> None:
        model, origin = surrogate.layout.model, surrogate.origin
        (design, response, groups), p = model.merged, model.design.n_coefficients
        assert model.family.remainder is not None
        n, first = len(response.y), model.spans[0].start
        weights = np.ones(n) if response.weights is None else response.weights
        copies = np.maximum(np.ceil(weights), 1)
        coded = [(term, span) for term, span in zip(groups, model.spans, strict=True) if term.codes is not None]
        dense = np.hstack([design.standardised(slice(None)), *(term.values for term in groups if term.codes is None)])
        eta = dense[:, :p] @ origin[:p] + model.effects_matrix @ origin[first:]
        eta += 0 if response.offset is None else response.offset
        fitted, places = surrogate.of_rows / copies, [span.start + term.codes for term, span in coded]
        self.records = np.ascontiguousarray(
            np.column_stack([eta, *fitted, response.y, weights / copies, dense, *places])
        )

        exact = np.zeros((2, surrogate.layout.rows.n_padded))
        surrogate.layout.rows.add_derivatives(origin, exact)
        third = model.family.remainder.third(eta, np.inf, response.y, weights / copies, None)
        self.bounds = (*np.abs(exact[:, :n] / copies - fitted).max(axis=1), third.max())
        self.has_intercept, self.reaches = design.intercept, np.abs(dense).max(axis=0)
        self.reaches[: design.intercept] = 0

        self.spans = np.array([(span.start, span.stop) for _, span in coded])
        self.by_level = np.empty((len(coded), int(copies.sum())), np.int32)
        self.level_starts = np.zeros((len(coded), 1 + np.ptp(self.spans, axis=1).max()), np.int32)
        for k, (term, _) in enumerate(coded):
            m = len(term.levels)
            order = np.argsort(term.codes.astype(np.min_scalar_type(m)), kind="stable")  # narrow types sort by radix
            self.by_level[k] = np.repeat(order, copies[order].astype(np.int64))
            self.level_starts[k, 1 : m + 1] = np.cumsum(np.bincount(term.codes, copies, m))
