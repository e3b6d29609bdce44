"""A distribution's log density on many rows, with temporary arrays that stay in the cache."""

import copy
from typing import Any

import numpy as np

from fastmc.dist.base import Distribution

_BLOCK = 2**15


def logpdf_by_blocks(distribution: Distribution, x: Any) -> Any:
    """`distribution.logpdf(x)`. It takes blocks if x is a long vector, and the distribution only arrays like it."""
    held = {name: value for name, value in vars(distribution).items() if name not in ("_arguments", "batch_shape")}
    is_plain = all(isinstance(v, np.ndarray | np.float64) and v.shape in ((), x.shape) for v in [x, *held.values()])
    if not (is_plain and x.ndim == 1 and len(x) > _BLOCK and not distribution.event_shape):
        return distribution.logpdf(x)
    values, part = np.empty(len(x)), copy.copy(distribution)
    for rows in (slice(start, start + _BLOCK) for start in range(0, len(x), _BLOCK)):
        vars(part).update({name: value[rows] for name, value in held.items() if value.ndim}, batch_shape=x[rows].shape)
        values[rows] = part.logpdf(x[rows])
    return values
