"""All that is known of a GLM's rows apart from their predictors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.labels import labels_on
from fastmc._common.pages import empty_on_huge_pages
from fastmc._common.types import FloatArray
from fastmc.linear.families import Family, is_count, log_choose

NO_DATA = "Every row has zero weight or zero trials, so there are no data."
# Below these, no sum over the rows overflows.
_MAX_VALUE, _MAX_WEIGHT = 1e150, 1e100


@dataclass(frozen=True)
class Response:
    """The model's own copies. With trials, `y` is a proportion and `weights` are the frequencies times the trials."""

    family: Family
    y: FloatArray
    weights: FloatArray | None
    offset: FloatArray | None
    constant: float = 0.0  # the terms of the log likelihood that involve no parameter
    are_precisions: bool = False  # a weight divides its row's variance, and the row counts once

    @property
    def kind(self) -> int:
        return self.family.kernel

    @cached_property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @property
    def n_observed(self) -> float:
        if self.are_precisions and self.weights is not None:
            return float(np.count_nonzero(self.weights))
        return self.total_weight

    def sum(self, values: FloatArray) -> float:
        # einsum does not use BLAS, whose threads would change the last bits.
        return float(values.sum() if self.weights is None else np.einsum("i,i", values, self.weights))

    def mean(self, values: FloatArray) -> float:
        return self.sum(values) / self.total_weight

    @cached_property
    def unit(self) -> float:
        """The size of an ordinary change in the predictor: 1, or if it has y's units, the sd of y - offset."""
        if not self.family.is_least_squares:
            return 1.0
        left = self.y if self.offset is None else self.y - self.offset
        left = left - left[0 if self.weights is None else np.argmax(self.weights)]
        left -= self.mean(left)
        return math.sqrt(self.mean(np.square(left, out=left))) or 1.0

    def _pooled_offset(self) -> float:
        return 0.0 if self.offset is None else self.family.pool_offsets(self.offset, self.weights)

    @cached_property
    def null_intercept(self) -> float:
        """The link of the mean response, allowing for the offset and kept half an event off the boundary."""
        return self.family.link(self.mean(self.y), 0.5 / self.total_weight) - self._pooled_offset()

    def condensed(self) -> "Response":
        """One row that has the same total weight, constant and `null_intercept`, alone or joined to others.

        For least squares there are two, which keep `unit` as well. A family that tallies its counts keeps a row for
        each distinct one.
        """
        if self.family.is_least_squares:
            left = self.y if self.offset is None else self.y - self.offset
            sd = math.sqrt(self.mean(np.square(left - (mean := self.mean(left)))))
            return replace(
                self, y=np.array([mean - sd, mean + sd]), weights=np.full(2, self.total_weight / 2), offset=None
            )
        if self.family.tallies_counts:
            y, places = np.unique(self.y, return_inverse=True)
            weights = np.bincount(places, self.weights).astype(float)
        else:
            y, weights = np.array([self.mean(self.y)]), np.array([self.total_weight])
        offset = None if self.offset is None else np.full(len(y), self._pooled_offset())
        return replace(self, y=y, weights=weights, offset=offset)

    def take(self, rows: np.ndarray) -> "Response":
        """A copy of some rows, without the constant."""
        weights, offset = (None if values is None else values[rows] for values in (self.weights, self.offset))
        return replace(self, y=self.y[rows], weights=weights, offset=offset, constant=0.0)

    @staticmethod
    def join(parts: "Sequence[Response]") -> "Response":
        weights = offset = None
        if any(part.weights is not None for part in parts):
            weights = np.concatenate([np.ones(len(part.y)) if part.weights is None else part.weights for part in parts])
        if offsets := [part.offset for part in parts if part.offset is not None]:
            offset = np.concatenate(offsets)
        y, constant = np.concatenate([part.y for part in parts]), sum(part.constant for part in parts)
        return Response(parts[0].family, y, weights, offset, constant)


class _Column:
    """A user's vector, which errors call by a Series' own name and labels."""

    def __init__(self, argument: str, values: Any, n_rows: int, limit: float) -> None:
        self.rows, own_name = labels_on(values), getattr(values, "name", None)
        self.name = repr(own_name) if self.rows is not None and isinstance(own_name, str) else argument
        self.values = empty_on_huge_pages((n_rows,))
        self.values[:] = as_vector(argument, values, n_rows, broadcast=argument != "y")
        if max(-self.values.min(initial=0), self.values.max(initial=0)) >= limit:
            self.check(np.abs(self.values) < limit, f"sizes from {limit:g} would overflow. Rescale it")

    def check(self, valid: np.ndarray, requirement: str) -> None:
        check_each(self.name, self.values, valid, requirement, self.rows)


def read_response(
    family: Family, n_rows: int, y: Any, weights: Any, offset: Any, trials: Any, *, are_precisions: bool = False
) -> Response:
    """Check a user's response against the family. The rows may all have weight zero."""
    outcome = _Column("y", y, n_rows, _MAX_VALUE)
    y, offset = outcome.values, None if offset is None else _Column("offset", offset, n_rows, _MAX_VALUE).values
    if weights is not None:
        given = _Column("weights", weights, n_rows, _MAX_WEIGHT)
        given.check((weights := given.values) >= 0, "weights cannot be negative")
    frequencies = Response(family, y, weights, offset)
    if trials is None:
        outcome.check(*family.support(y))
        constants = family.constants(y)
    elif family.takes_trials:
        totals = _Column("trials", trials, n_rows, _MAX_WEIGHT)
        totals.check(is_count(trials := totals.values), "trials must be a whole number, 0 or more")
        outcome.check(is_count(y) & (y <= trials), "it must be a whole number from 0 to its trials")
        constants, y = log_choose(trials, y), y / np.maximum(trials, 1)
        weights = trials * (1 if weights is None else weights)
    else:
        raise ValueError(f"trials applies to the logistic and probit families, not to {family.name!r}.")
    weights = None if weights is None or (weights == 1).all() else weights
    constant = 0.0 if constants is None else frequencies.sum(constants)
    return Response(family, y, weights, offset, constant, are_precisions and weights is not None)
