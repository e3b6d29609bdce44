"""The response distributions of a GLM: what they accept, and the constants of their likelihoods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, logit, logsumexp, ndtri

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.types import FloatArray
from fastmc._core.models.glm_base import Dispersion

# In the order of the enum in _core/models/glm.pxd.
FAMILIES = ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"]
BINOMIAL = ("logistic", "probit")
COUNTS = ("poisson", "negative_binomial")
EXTRA_PARAMETERS = {"negative_binomial": "shape", "gamma": "shape", "gaussian": "sigma"}
NO_DATA = "Every row has zero weight or zero trials, so there are no data."
# Below these, no sum over the rows overflows.
_MAX_VALUE, _MAX_WEIGHT = 1e150, 1e100


@dataclass(frozen=True)
class Response:
    """Everything known about the rows apart from their predictors, as the model's own copies.

    For binomial families `y` is a proportion, and `weights` are the frequencies times the trials.
    """

    family: str
    y: FloatArray
    weights: FloatArray | None
    offset: FloatArray | None
    constant: float  # the terms of the log likelihood that involve no parameter

    @property
    def kind(self) -> int:
        return FAMILIES.index(self.family)

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    def mean(self, values: FloatArray) -> float:
        return _weighted_sum(values, self.weights) / self.total_weight

    def sd(self) -> float:
        """The sd of y, or 1 if it is constant."""
        shifted = self.y - self.y[0 if self.weights is None else np.argmax(self.weights)]
        return math.sqrt(self.mean((shifted - self.mean(shifted)) ** 2)) or 1.0

    def null_intercept(self) -> float:
        """The link of the mean response, allowing for the offset and kept half an event off the boundary."""
        mean, total = self.mean(self.y), self.total_weight
        mean_offset = 0.0 if self.offset is None else self.mean(self.offset)
        if self.family == "gaussian":
            return mean - mean_offset
        if self.family in BINOMIAL:
            margin = min(0.5 / total, 0.5)
            link = logit if self.family == "logistic" else ndtri
            return float(link(min(max(mean, margin), 1 - margin, math.nextafter(1, 0)))) - mean_offset
        return math.log(mean if self.family == "gamma" else max(mean, 0.5 / total)) - self._log_mean_exposure()

    def _log_mean_exposure(self) -> float:
        return 0.0 if self.offset is None else logsumexp(self.offset, b=self.weights) - math.log(self.total_weight)

    def condensed(self) -> "Response":
        """One row that has the same total weight, constant and `null_intercept`, alone or joined to others."""
        offset = None
        if self.offset is not None:
            is_log = self.family not in (*BINOMIAL, "gaussian")
            offset = np.array([self._log_mean_exposure() if is_log else self.mean(self.offset)])
        return Response(
            self.family, np.array([self.mean(self.y)]), np.array([self.total_weight]), offset, self.constant
        )

    @staticmethod
    def join(parts: "Sequence[Response]") -> "Response":
        weights = offset = None
        if any(part.weights is not None for part in parts):
            weights = np.concatenate([np.ones(len(part.y)) if part.weights is None else part.weights for part in parts])
        if offsets := [part.offset for part in parts if part.offset is not None]:
            offset = np.concatenate(offsets)
        y, constant = np.concatenate([part.y for part in parts]), sum(part.constant for part in parts)
        return Response(parts[0].family, y, weights, offset, constant)

    def log_y_sum(self) -> float:
        """Zero unless the family needs it."""
        return _weighted_sum(np.log(self.y), self.weights) if self.family == "gamma" else 0.0

    def dispersion(self, log_y_sum: float | None = None) -> Dispersion:
        """Condensed rows must be given the `log_y_sum` of the originals."""
        if self.family == "gamma":
            return Dispersion(self.kind, 0, self.total_weight, self.log_y_sum() if log_y_sum is None else log_y_sum)
        if self.family == "negative_binomial":
            counts, inverse = np.unique(self.y, return_inverse=True)
            return Dispersion(self.kind, self.constant, 0, 0, counts, np.bincount(inverse, self.weights))
        return Dispersion(self.kind, self.constant, self.total_weight)


def _weighted_sum(values: FloatArray, weights: FloatArray | None) -> float:
    # einsum does not use BLAS, whose threads would change the last bits.
    return float(values.sum() if weights is None else np.einsum("i,i", values, weights))


def _is_count(values: FloatArray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def _read_column(name: str, values: Any, n_rows: int, limit: float) -> FloatArray:
    column = as_vector(name, values, n_rows, broadcast=name != "y").copy()
    check_each(name, column, (column > -limit) & (column < limit), f"sizes from {limit:g} would overflow. Rescale it")
    return column


def make_response(family: str, n_rows: int, y: Any, weights: Any, offset: Any, trials: Any) -> Response:
    """Check a user's response against the family."""
    response = read_response(family, n_rows, y, weights, offset, trials)
    if response.weights is not None and not response.weights.any():
        raise ValueError(NO_DATA)
    return response


def read_response(family: str, n_rows: int, y: Any, weights: Any, offset: Any, trials: Any) -> Response:
    """`make_response` for some of the rows, which may all have weight zero."""
    y = _read_column("y", y, n_rows, _MAX_VALUE)
    if offset is not None:
        offset = _read_column("offset", offset, n_rows, _MAX_VALUE)
    if weights is not None:
        weights = _read_column("weights", weights, n_rows, _MAX_WEIGHT)
        check_each("weights", weights, weights >= 0, "weights are frequencies and cannot be negative")
    constant = 0.0
    if trials is not None:
        if family not in BINOMIAL:
            raise ValueError(f"trials applies to the logistic and probit families, not to {family!r}.")
        trials = _read_column("trials", trials, n_rows, _MAX_WEIGHT)
        check_each("trials", trials, _is_count(trials), "it must be a whole number, 0 or more")
        check_each("y", y, _is_count(y) & (y <= trials), "it must be a whole number from 0 to its trials")
        constant = _weighted_sum(gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1), weights)
        y /= np.maximum(trials, 1)
        weights = trials * (1 if weights is None else weights)
    elif family in BINOMIAL:
        remedy = "Recode it, or pass trials= for counts of successes"
        check_each("y", y, (y == 0) | (y == 1), f"a {family} response must be 0 or 1. {remedy}")
    elif family in COUNTS:
        check_each("y", y, _is_count(y), f"a {family} response must be a whole number, 0 or more")
        constant = -_weighted_sum(gammaln(y + 1), weights)
    elif family == "gamma":
        check_each("y", y, y > 0, "a gamma response must be positive")
    return Response(family, y, None if weights is None or (weights == 1).all() else weights, offset, constant)
