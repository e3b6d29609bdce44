"""A wide sparse X, as a few dense columns and terms with fixed priors."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, as_vector, check_each
from fastmc.linear.defaults import rounded
from fastmc.linear.priors import DEFAULT_SCALE
from fastmc.linear.terms import MOST_DENSE_LEVELS, Grouping

MAX_SPARSE_COLUMNS = 1_000_000
_FEW = 100  # columns, which may as well be dense, and have default priors that follow the data
_DENSE_BYTES = 2**28
_FULL = 0.25  # the share of a column's entries from which it is dense
_MOST_BLOCKS = 20


def stays_sparse(X: Any) -> bool:
    if not (hasattr(X, "tocsc") and X.ndim == 2 and X.shape[1] > _FEW):
        return False
    if X.shape[1] > MAX_SPARSE_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns, and a GLM takes at most {MAX_SPARSE_COLUMNS:,} sparse ones.")
    return bool(X.shape[1] > MOST_DENSE_LEVELS or 8 * X.shape[0] * X.shape[1] > _DENSE_BYTES)


def split_sparse(
    X: Any, names: list[str], means: dict[str, Any], sds: dict[str, Any], unit: float, intercept: bool
) -> tuple[Any, list[str], tuple[Grouping, ...]]:
    """The dense columns, their names, and the terms. The priors of the terms' columns are taken out of the dicts."""
    X = type(X.tocsc())(X, copy=True)
    X.data = as_floats("X", X.data)
    X.sum_duplicates()
    X.eliminate_zeros()
    if (bad := np.flatnonzero(~np.isfinite(X.data))).size:
        name = names[np.searchsorted(X.indptr, bad[0], "right") - 1]
        raise ValueError(f"Column {name!r} of X is {X.data[bad[0]]} at row {X.indices[bad[0]]}, but must be finite.")
    counts = np.diff(X.indptr)
    is_dense = (counts > _FULL * X.shape[0]) | (
        as_vector("prior_mean", [means.get(n, 0) for n in names], len(names)) != 0
    )
    is_dense[counts.argmax()] |= not (intercept or is_dense.any())  # a model needs one coefficient
    runs = sorted((run for run in _disjoint_runs(X) if len(run) > _FEW), key=len)[-_MOST_BLOCKS:]
    blocks = [run[~is_dense[run]] for run in sorted(runs, key=min)]
    rest = np.setdiff1d(np.flatnonzero(~is_dense), np.concatenate([np.empty(0, int), *blocks]))
    if len(rest) <= _FEW:
        is_dense[rest] = True
    else:  # only NUTS can sample these, and it has no use for blocks
        blocks = [np.flatnonzero(~is_dense)]

    terms = []
    for columns in filter(len, blocks):
        part, own = X[:, columns], [names[j] for j in columns]
        squares = np.bincount(np.repeat(np.arange(len(own)), counts[columns]), part.data**2, len(own))
        sizes = np.where(squares > 0, np.sqrt(squares / np.maximum(counts[columns], 1)), 1)
        defaults = [rounded(sd, sd) for sd in DEFAULT_SCALE * unit / sizes]
        scales = as_vector("prior_scale", [sds.pop(*pair) for pair in zip(own, defaults, strict=True)], len(own))
        check_each("prior_scale", scales, (scales > 1e-100) & (scales < 1e100), "it must be positive and not extreme")
        for name in own:
            means.pop(name, None)
        fixed_sd = float(scales.max())
        part.data *= np.repeat(scales / fixed_sd, counts[columns])
        codes, values = None, part.tocsr()
        if len(rest) <= _FEW:
            codes, values = np.zeros(X.shape[0], np.int64), np.zeros(X.shape[0])
            codes[part.indices], values[part.indices] = np.repeat(np.arange(len(own)), counts[columns]), part.data
            values = None if (values == 1).all() else values
        terms.append(Grouping(own[0], codes, own, values=values, fixed_sd=fixed_sd, multipliers=scales / fixed_sd))
    return X[:, np.flatnonzero(is_dense)], [names[j] for j in np.flatnonzero(is_dense)], tuple(terms)


def _disjoint_runs(X: Any) -> list[np.ndarray]:
    """Runs of neighbouring columns that share no row, as one factor's indicators do."""
    last_run, starts = np.full(X.shape[0], -1), [0]
    for j, (first, stop) in enumerate(pairwise(X.indptr.tolist())):
        if (last_run[rows := X.indices[first:stop]] == starts[-1]).any():
            starts.append(j)
        last_run[rows] = starts[-1]
    return [np.arange(*ends) for ends in pairwise([*starts, X.shape[1]])]
