"""R-hat, effective sample size and Monte Carlo error of Markov chains."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fastmc._common.arrays import as_floats
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc._core.diagnostics.series import effective_sizes, rank_checks, sort_rows
from fastmc.diagnostics.pareto import lacks_moments, rests_on_few

MIN_DRAWS = 4
QUANTILES = {"q2.5": 0.025, "q50": 0.5, "q97.5": 0.975}
COLUMNS = ["mean", "sd", *QUANTILES, "mcse", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"]
VALUES_PER_BATCH = 1 << 16  # keeps a batch's temporaries in cache


def describe_chains(draws: ArrayLike) -> dict[str, FloatArray]:
    """Estimates and diagnostics for every parameter.

    Parameters
    ----------
    draws : array of shape (chain, draw, ...)
        A 1-D array is one chain. With more chains than draws, a warning asks whether the axes are swapped.

    Returns
    -------
    dict
        "mean", "sd", "q2.5", "q50", "q97.5", "mcse" (of the mean), "mcse_sd", "ess_bulk", "ess_tail"
        and "r_hat", each of shape (...). The diagnostics are NaN with fewer than four draws, for a
        constant or non-finite parameter, and for a floating-point one on which any chain is stuck.
        A mean or sd is NaN if a tail is too heavy for the draws to give it.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and localization: an
    improved R-hat for assessing convergence of MCMC, Bayesian Analysis 16.
    """
    columns, shape = chain_columns(draws), np.shape(draws)
    if len(shape) > 1 and shape[0] > shape[1]:
        warn_caller(
            f"draws was read as {shape[0]:,} chains of {shape[1]:,} draws. If the first axis counts the draws of one "
            "chain, pass np.asarray(draws)[None]."
        )
    return columns


def chain_columns(draws: ArrayLike) -> dict[str, FloatArray]:
    """`describe_chains` for draws whose axes are known to be in order."""
    array = draws if isinstance(draws, np.ndarray) and draws.dtype == bool else as_floats("draws", draws)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"draws must have shape (chain, draw, ...), not {array.shape}.")
    continuous = np.asarray(draws).dtype.kind == "f"
    array = np.atleast_2d(array)
    n_chains, n_draws, *shape = array.shape
    flat = array.reshape(n_chains, n_draws, -1)
    n_ranked = n_chains * (n_draws - n_draws % 2)
    scores = ndtri((np.arange(2 * n_ranked) / 2 + 5 / 8) / (n_ranked + 1 / 4))

    table = {name: np.full(flat.shape[2], np.nan) for name in COLUMNS}
    batch = max(1, VALUES_PER_BATCH // (n_chains * n_draws))
    with np.errstate(all="ignore"):
        for start in range(0, flat.shape[2], batch):
            series = np.array(np.moveaxis(flat[:, :, start : start + batch], 2, 0), np.float64, order="C")
            for name, values in _describe_batch(series, scores, continuous).items():
                table[name][start : start + batch] = values
    return {name: values.reshape(shape)[()] for name, values in table.items()}


def _describe_batch(series: FloatArray, scores: FloatArray, continuous: bool) -> dict[str, FloatArray]:
    """series has shape (parameter, chain, draw), and is overwritten."""
    n_series, _, n_draws = series.shape
    lowest, highest = series.min(axis=2), series.max(axis=2)
    # Dividing by a power of two is exact, and keeps fourth powers in range at any scale.
    unit = np.ldexp(1.0, np.frexp(np.maximum(-lowest, highest).max(axis=1))[1] - 1)
    series /= unit[:, None, None]

    halves = split_chains(series)
    pooled, ranked = series.reshape(n_series, -1), halves.reshape(n_series, -1)
    mean = pooled.mean(axis=1)
    squares = series - mean[:, None, None]
    squares *= squares
    variance = squares.mean(axis=(1, 2))
    sd = np.sqrt(variance * pooled.shape[1] / (pooled.shape[1] - 1))
    table = {"mean": unit * mean, "sd": unit * sd}
    if n_draws < MIN_DRAWS:
        return table | _quantiles(np.sort(pooled, axis=1), unit)

    ranks, order = sort_rows(ranked)
    ascending = np.sort(pooled, axis=1) if n_draws % 2 else ranks
    table |= _quantiles(ascending, unit)
    tails = np.column_stack([_quantile(ascending, share) for share in (0.05, 0.95)])
    squares -= variance[:, None, None]
    variance_of_squares = np.vecdot(excess := squares.reshape(n_series, -1), excess) / excess.shape[1]
    checks = dict(zip(("ess_bulk", "ess_tail", "r_hat"), rank_checks(halves, ranks, order, scores, tails), strict=True))
    checks["mcse"] = unit * sd / np.sqrt(ess_of_halves(halves))
    checks["mcse_sd"] = unit * np.sqrt(variance_of_squares / ess_of_halves(split_chains(squares)) / (4 * variance))
    n_carrying = pooled.shape[1] / (1 + variance_of_squares / variance**2)
    for row in np.flatnonzero(continuous & rests_on_few(n_carrying, pooled.shape[1])):
        no_mean, no_sd = lacks_moments(pooled[row])
        if no_mean:
            table["mean"][row] = checks["mcse"][row] = np.nan
        if no_sd:
            table["sd"][row] = checks["mcse_sd"][row] = np.nan
    usable = np.isfinite(mean) & (highest.max(axis=1) > lowest.min(axis=1))
    if continuous:
        usable &= (highest > lowest).all(axis=1)
    return table | {name: np.where(usable, values, np.nan) for name, values in checks.items()}


def split_chains(series: FloatArray) -> FloatArray:
    """Each chain as two, which exposes drift. An odd chain loses its middle draw."""
    n_series, n_chains, n_draws = series.shape
    even = np.delete(series, n_draws // 2, axis=2) if n_draws % 2 else series
    return even.reshape(n_series, 2 * n_chains, n_draws // 2)


def _quantile(ascending: FloatArray, share: float) -> FloatArray:
    last = ascending.shape[1] - 1
    below = int(share * last)
    low, high = ascending[:, below], ascending[:, min(below + 1, last)]
    return low + (high - low) * (share * last - below)


def _quantiles(ascending: FloatArray, unit: FloatArray) -> dict[str, FloatArray]:
    return {name: unit * _quantile(ascending, share) for name, share in QUANTILES.items()}


def ess_of_halves(halves: np.ndarray) -> FloatArray:
    return effective_sizes(np.ascontiguousarray(halves, np.float64))


def r_hat(draws: ArrayLike) -> FloatArray:
    """Rank-normalised split R-hat. Above 1.01, the chains disagree.

    Parameters
    ----------
    draws : array of shape (chain, draw, ...)

    Returns
    -------
    array of shape (...)
        NaN where `describe_chains` says.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
    """
    return describe_chains(draws)["r_hat"]


def ess_bulk(draws: ArrayLike) -> FloatArray:
    """The effective sample size of the draws' normal scores.

    Parameters
    ----------
    draws : array of shape (chain, draw, ...)

    Returns
    -------
    array of shape (...)
        NaN where `describe_chains` says.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
    """
    return describe_chains(draws)["ess_bulk"]


def ess_tail(draws: ArrayLike) -> FloatArray:
    """The lesser effective sample size of the 5% and 95% quantiles.

    Parameters
    ----------
    draws : array of shape (chain, draw, ...)

    Returns
    -------
    array of shape (...)
        NaN where `describe_chains` says.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
    """
    return describe_chains(draws)["ess_tail"]


def mcse(draws: ArrayLike) -> FloatArray:
    """The Monte Carlo standard error of the mean.

    Parameters
    ----------
    draws : array of shape (chain, draw, ...)

    Returns
    -------
    array of shape (...)
        NaN where `describe_chains` says.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
    """
    return describe_chains(draws)["mcse"]
