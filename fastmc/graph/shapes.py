"""NumPy's functions that only move elements, which do the same to references."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc.graph.array import FUNCTIONS, Traced, lift
from fastmc.graph.trace import Trace

_OF_ONE = """reshape ravel transpose matrix_transpose swapaxes moveaxis squeeze expand_dims broadcast_to atleast_1d
atleast_2d tile repeat roll flip fliplr flipud take take_along_axis delete copy diag diagflat diagonal tril triu split
array_split unstack"""
_OF_SEVERAL = "concatenate stack hstack vstack column_stack dstack"


def _of_one(name: str) -> Callable[..., Any]:
    def function(g: Trace, x: Any, *args: Any, **options: Any) -> Any:
        for other in (*args, *options.values()):
            if isinstance(other, Traced):
                other.__index__()
        moved = getattr(np, name)(x.references, *args, **options)
        return list(map(x.rearranged, moved)) if isinstance(moved, list | tuple) else x.rearranged(moved)

    return function


def _joined(g: Trace, join: Callable[[list[np.ndarray]], np.ndarray], values: Any) -> Traced:
    parts = [lift(g, value) for value in values]
    references = join([part.references if isinstance(part, Traced) else part.astype(int) for part in parts])
    return Traced(g, references, references.shape, all(part.dtype == bool for part in parts))


def _of_several(name: str) -> Callable[..., Any]:
    return lambda g, values, *args, **options: _joined(
        g, lambda parts: getattr(np, name)(parts, *args, **options), values
    )


def _filled(g: Trace, x: Traced, value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return np.broadcast_to(lift(g, value).astype(float), x.shape if shape is None else shape).copy()


def _pad(g: Trace, x: Traced, widths: Any, mode: str = "constant") -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        g.refuse(f"it pads with mode={mode!r}", "Use np.concatenate.")
    return x.rearranged(np.pad(x.references, widths, mode))  # type: ignore[call-overload]


FUNCTIONS |= {name: _of_one(name) for name in _OF_ONE.split()}
FUNCTIONS |= {name: _of_several(name) for name in _OF_SEVERAL.split()}
FUNCTIONS |= {
    "append": lambda g, x, more, axis=None: _joined(g, lambda parts: np.append(parts[0], parts[1], axis), [x, more]),
    "insert": lambda g, x, at, more, axis=None: _joined(g, lambda p: np.insert(p[0], at, p[1], axis), [x, more]),
    "broadcast_arrays": lambda g, *xs: [np.broadcast_to(x, np.broadcast_shapes(*map(np.shape, xs))) for x in xs],
    "pad": _pad,
    "diag_indices_from": lambda g, x: np.diag_indices_from(x.references),
    "fill_diagonal": lambda g, x, values: x.__setitem__(np.diag_indices_from(x), values),
    "linspace": lambda g, start, stop, num=50: start + (stop - start) * np.linspace(0, 1, num),
    "item": lambda g, x: x.ravel()[0],
    "shape": lambda g, x: x.shape,
    "ndim": lambda g, x: x.ndim,
    "size": lambda g, x: x.size,
    "asarray": lambda g, x, dtype=None: lift(g, x),
    "array": lambda g, x, dtype=None: lift(g, x).copy(),
    "full_like": _filled,
    "zeros_like": lambda g, x, *args, **options: _filled(g, x, 0.0, *args, **options),
    "empty_like": lambda g, x, *args, **options: _filled(g, x, 0.0, *args, **options),
    "ones_like": lambda g, x, *args, **options: _filled(g, x, 1.0, *args, **options),
}
