"""Results in ArviZ's layout."""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.source import Source
from fastmc._common.variables import Variable
from fastmc._common.warn import warn_caller

_SAMPLE_DIMS = ("chain", "draw")


def to_arviz(
    variables: Sequence[Variable],
    draws: np.ndarray,
    stats: Mapping[str, np.ndarray],
    method: str,
    exact: bool,
    source: Source | None,
    more: Mapping[str, tuple[Variable, np.ndarray]] | None = None,
) -> Any:
    """`more` has further groups of one variable, with a value for each draw or for none."""
    xarray = import_extra("xarray", "arviz")
    is_old = importlib.util.find_spec("arviz") is not None and importlib.metadata.version("arviz").startswith("0.")
    rename: Callable[[str], str] = str if is_old and source else _allowed
    source = source or Source({}, {}, {}, ())
    if source.withheld:
        warn_caller(
            f"This result was saved without its data. PyMC will take {', '.join(map(repr, source.withheld))} to have "
            "changed, and its posterior predictive will draw from the prior whatever depends on them. For that use, "
            "save the result with data=True."
        )

    def dataset(entries: Iterable[tuple[Variable, np.ndarray]], leading: Mapping[str, np.ndarray]) -> Any:
        arrays, coords = {}, dict[str, Any](leading)
        for variable, values in entries:
            arrays[rename(variable.name)] = (*leading, *map(rename, variable.axis_names)), values
            for dim, n in zip(variable.axis_names, variable.shape, strict=True):
                coords[rename(dim)] = source.coords.get(dim, list(variable.coords.get(dim, range(n))))
        return xarray.Dataset(arrays, coords)

    samples = {dim: np.arange(n) for dim, n in zip(_SAMPLE_DIMS, draws.shape, strict=False)}
    columns = np.split(draws, np.cumsum([variable.size for variable in variables])[:-1], axis=2)
    shaped = [
        (v, values.reshape(draws.shape[:2] + v.shape).astype(source.dtypes.get(v.name, draws.dtype), copy=False))
        for v, values in zip(variables, columns, strict=True)
    ]
    groups = {
        "posterior": dataset(shaped, samples).assign_attrs(inference_library="fastmc", method=method, exact=int(exact)),
        "sample_stats": xarray.Dataset({name: (_SAMPLE_DIMS, values) for name, values in stats.items()}, samples),
        **{name: dataset(entries, {}) for name, entries in source.groups.items() if entries},
        **{name: dataset([(v, x)], samples if x.ndim > len(v.shape) else {}) for name, (v, x) in (more or {}).items()},
    }
    return import_extra("arviz", "arviz").InferenceData(**groups) if is_old else xarray.DataTree.from_dict(groups)


def _allowed(name: str) -> str:
    """A DataTree takes "/" for a path, and keeps "chain" and "draw" for its axes."""
    return f"{name}_" if name in _SAMPLE_DIMS else name.replace("/", "\N{DIVISION SLASH}")
