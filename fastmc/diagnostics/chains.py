"""R-hat, effective sample size and Monte Carlo error of Markov chains."""

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc._core.diagnostics.ranks import BATCH, FIELDS, Describer
from fastmc._core.diagnostics.series import effective_sizes
from fastmc.diagnostics.pareto import lacks_moments, rests_on_few

MIN_DRAWS = 4
QUANTILES = {"q2.5": 0.025, "q50": 0.5, "q97.5": 0.975}
COLUMNS = ["mean", "sd", *QUANTILES, "mcse", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"]
VALUES_PER_BATCH = 1 << 15  # keeps a batch's temporaries in cache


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
    describer, table = Describer(n_chains, n_draws), np.full((flat.shape[2], len(FIELDS)), np.nan)
    batch = BATCH if n_chains * n_draws <= VALUES_PER_BATCH else 1
    for start in range(0, len(table), batch):
        describer.describe(np.asarray(flat[:, :, start : start + batch], float), table[start : start + batch])
    columns = dict(zip(FIELDS, table.T.copy(), strict=True))
    if continuous:
        for j in np.flatnonzero(rests_on_few(columns["n_carrying"], n_chains * n_draws)):
            series = flat[:, :, j].ravel()
            no_mean, no_sd = lacks_moments(series / np.abs(series).max())
            for name in ["mean", "mcse"] * bool(no_mean) + ["sd", "mcse_sd"] * bool(no_sd):
                columns[name][j] = np.nan
        for name in COLUMNS[COLUMNS.index("mcse") :]:
            columns[name][columns["n_stuck"] > 0] = np.nan
    return {name: columns[name].reshape(shape)[()] for name in COLUMNS}


def split_chains(series: FloatArray) -> FloatArray:
    """Each chain as two, which exposes drift. An odd chain loses its middle draw."""
    n_series, n_chains, n_draws = series.shape
    even = np.delete(series, n_draws // 2, axis=2) if n_draws % 2 else series
    return even.reshape(n_series, 2 * n_chains, n_draws // 2)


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
