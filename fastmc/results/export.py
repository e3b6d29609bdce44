"""Results in ArviZ's layout."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.variables import Variable

_SAMPLE_DIMS = ("chain", "draw")


def to_datatree(
    variables: Sequence[Variable],
    draws: np.ndarray,
    stats: Mapping[str, np.ndarray],
    method: str,
    exact: bool,
) -> Any:
    xarray = import_extra("xarray", "arviz")
    coords: dict[str, Any] = {dim: np.arange(n) for dim, n in zip(_SAMPLE_DIMS, draws.shape, strict=False)}
    sample_stats = xarray.Dataset({name: (_SAMPLE_DIMS, values) for name, values in stats.items()}, coords)
    arrays, start = {}, 0
    for variable in variables:
        values = draws[:, :, start : start + variable.size].reshape(draws.shape[:2] + variable.shape)
        arrays[_allowed(variable.name)] = (_SAMPLE_DIMS + tuple(map(_allowed, variable.axis_names)), values)
        for dim, n in zip(variable.axis_names, variable.shape, strict=True):
            coords[_allowed(dim)] = list(variable.coords.get(dim, range(n)))
        start += variable.size
    attrs = {"inference_library": "fastmc", "method": method, "exact": int(exact)}
    posterior = xarray.Dataset(arrays, coords, attrs)
    return xarray.DataTree.from_dict({"posterior": posterior, "sample_stats": sample_stats})


def _allowed(name: str) -> str:
    """A DataTree takes "/" for a path, and keeps "chain" and "draw" for its axes."""
    return f"{name}_" if name in _SAMPLE_DIMS else name.replace("/", "\N{DIVISION SLASH}")
