"""Diagnostics for chains of sets, whose draws are 0 or 1."""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.diagnostics.series import r_hats
from fastmc.diagnostics.chains import (
    MIN_DRAWS,
    QUANTILES,
    VALUES_PER_BATCH,
    ess_of_halves,
    split_chains,
)


def describe_indicators(draws: np.ndarray, independent: bool) -> dict[str, FloatArray]:
    """The columns of `describe_chains` for bool draws (chain, draw, item), without its sorting.

    Ranks and tails of an indicator are the indicator again, so one ESS serves for all. An item that never
    changes counts every draw, and has no R-hat; nor has any item when the draws are `independent`.
    """
    n_chains, n_draws, n_items = draws.shape
    total = n_chains * n_draws
    mean = draws.sum(axis=(0, 1)) / total
    sd = np.sqrt(mean * (1 - mean) * total / max(total - 1, 1))
    ess, r_hat = np.full(n_items, float(total)), np.full(n_items, np.nan)
    if not independent and n_draws < MIN_DRAWS:
        ess[:] = np.nan
    elif not independent:
        varying, batch = np.flatnonzero(sd), max(8, VALUES_PER_BATCH // total)
        with np.errstate(all="ignore"):
            for start in range(0, len(varying), batch):
                items = varying[start : start + batch]
                halves = split_chains(np.array(np.moveaxis(draws[:, :, items], 2, 0), np.float64, order="C"))
                ess[items], r_hat[items] = ess_of_halves(halves), r_hats(halves)
    quantiles = {name: (mean > 1 - share).astype(float) for name, share in QUANTILES.items()}
    checks = {"mcse": sd / np.sqrt(ess), "ess_bulk": ess, "ess_tail": ess, "r_hat": r_hat}
    return {"mean": mean, "sd": sd, **quantiles, **checks}
