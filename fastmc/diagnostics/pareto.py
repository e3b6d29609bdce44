"""Pareto smoothing of importance weights, and the tail index k that says whether they can be trusted."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc._core.diagnostics.pareto import fit_tails, smooth_tails

MIN_TAIL = 5
_NO_MEAN, _NO_SD = 0.7, 0.5  # values of k: no run of practical length finds the mean; the variance is infinite


def pareto_threshold(n: int) -> float:
    """The largest Pareto k at which smoothed weights are reliable.

    Parameters
    ----------
    n : int
        The number of weights.

    Returns
    -------
    float

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    n = check_count("n", n, minimum=0)
    return min(0.7, 1 - 1 / math.log10(max(n, 2)))


def check_log_weights(log_weights: ArrayLike, axis: int = -1) -> FloatArray:
    """A contiguous copy with the draws on the last axis, and a largest value of zero along it."""
    values = as_floats("log_weights", log_weights)
    if values.ndim == 0 or values.shape[axis] == 0:
        raise ValueError(f"log_weights has shape {values.shape}, but needs at least one draw.")
    largest = values.max(axis=axis, keepdims=True)
    if not np.isfinite(largest).all():
        check_each("log_weights", values, values < np.inf, "a log weight must be finite or -inf")
        raise ValueError("Every log weight is -inf: no draw fell where the target is positive. Widen the proposal.")
    with np.errstate(over="ignore"):  # to -inf, which is a weight of zero
        return np.subtract(np.moveaxis(values, axis, -1), np.moveaxis(largest, axis, -1), order="C")


def pareto_smooth(log_weights: ArrayLike, *, axis: int = -1, r_eff: ArrayLike = 1.0) -> tuple[FloatArray, FloatArray]:
    """Replace the largest weights by the quantiles of a generalised Pareto distribution fitted to them.

    Parameters
    ----------
    log_weights : array
        Known up to a constant. Every slice along `axis` is treated by itself. A draw at -inf keeps a weight of
        zero, and is not counted.
    axis : int
        The axis of the draws. A contiguous one is fastest.
    r_eff : float, or an array without `axis`
        The effective sample size over the number of draws, for draws from a Markov chain.

    Returns
    -------
    weights : array shaped like `log_weights`
        Smoothed, and summing to one along `axis`. These are weights, not their logarithms.
    k : array without `axis`
        The tail index; compare it with `pareto_threshold`. It is -inf when the largest weights are all
        equal, and +inf when there is no fit: under 21 draws, or a tail that is largely tied. It is never
        NaN. The weights are left unsmoothed in both cases.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    weights = check_log_weights(log_weights, axis)
    n, efficiency = weights.shape[-1], np.broadcast_to(as_floats("r_eff", r_eff), weights.shape[:-1]).ravel()
    check_each("r_eff", efficiency, (efficiency > 0) & (efficiency < np.inf), "it must be positive and finite")
    possible = n if weights.min(initial=0) > -np.inf else np.count_nonzero(weights > -np.inf, axis=-1).ravel()
    lengths = np.ceil(np.minimum(possible / 5, 3 * np.sqrt(possible / efficiency))).astype(np.int64)
    k = _smooth_rows(np.exp(weights, out=weights).reshape(-1, n), lengths)
    weights /= weights.sum(axis=-1, keepdims=True)
    return np.moveaxis(weights, -1, axis), k.reshape(weights.shape[:-1])[()]


def pareto_k(log_weights: ArrayLike, *, axis: int = -1, r_eff: ArrayLike = 1.0) -> FloatArray:
    """The tail index of importance weights: the `k` that `pareto_smooth` returns.

    Parameters
    ----------
    log_weights, axis, r_eff
        As for `pareto_smooth`.

    Returns
    -------
    array
        Of the shape of `log_weights` without `axis`.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    return pareto_smooth(log_weights, axis=axis, r_eff=r_eff)[1]


def _smooth_rows(weights: FloatArray, lengths: np.ndarray) -> FloatArray:
    """Smooth in place the tails, of these lengths, of rows whose largest entry is one, and return their k."""
    lengths[lengths < MIN_TAIL] = 0
    count = weights.shape[1] if not lengths.all() else lengths.max(initial=0) + 1
    rows = np.arange(len(weights))[:, None]
    top = np.argpartition(weights, -count, axis=1)[:, -count:]
    top = top[rows, np.argsort(weights[rows, top], axis=1)]
    k = smooth_tails(tails := weights[rows, top], lengths)
    weights[rows, top] = tails
    return k


def hill_indices(descending_logs: FloatArray) -> FloatArray:
    """Hill's (1975) estimates of the tail index, from the 1, 2, ... largest values over the next."""
    ranks = np.arange(1, len(descending_logs))
    return np.cumsum(ranks * -np.diff(descending_logs)) / ranks


def pareto_shape(exceedances: FloatArray) -> float:
    """The k of a generalised Pareto distribution fitted to these ascending values, or inf if they are too few."""
    return float(fit_tails(exceedances[None])[0, 0]) if len(exceedances) >= MIN_TAIL else np.inf


def lacks_moments(draws: FloatArray) -> tuple[bool, bool]:
    """Whether these equally weighted draws have tails too heavy to give a mean, and to give an sd."""
    distances = np.abs(draws - np.median(draws))
    if not 0 < distances.max() < np.inf:
        return False, False
    squares = np.square(distances / distances.max())
    if not rests_on_few(squares.sum() ** 2 / (squares @ squares), len(draws)):
        return False, False
    with np.errstate(divide="ignore"):
        k = pareto_k(np.log(distances))
    return bool(_NO_MEAN < k < np.inf), bool(_NO_SD < k < np.inf)


def rests_on_few(n_carrying: FloatArray, n_draws: int) -> np.ndarray:
    """Whether a variance that this many draws carry, in effect, is in doubt. A normal's rests on a third of them."""
    return n_carrying < min(20, n_draws / 50)
