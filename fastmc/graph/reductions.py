"""NumPy's reductions and running totals, on traced arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastmc.graph.array import FUNCTIONS, SHORT_AXIS, Traced, lift, short_axis
from fastmc.graph.sequences import recurrence
from fastmc.graph.trace import Trace


def _is_sliced(x: Traced) -> bool:
    """Whether it was computed one slice of its last axis at a time."""
    return x.shape[-1] <= SHORT_AXIS and (x.shape[-1] == 1 or short_axis(x.shape) is not None)


def _sum_last(x: Traced) -> Any:
    g, (*shape, n) = x.tracing, x.shape
    if _is_sliced(x):
        return functools.reduce(np.add, (x[..., k] for k in range(n)))
    if shape and short_axis(x.shape) is not None:
        return np.stack([_sum_last(part) for part in x])
    count = math.prod(shape)
    return Traced(g, g.sum(x.node) if count == 1 else g.scatter(x.node, np.arange(x.size) // n, count), tuple(shape))


def _by_halves(combine: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def reduce_last(x: Any) -> Any:
        while not _is_sliced(x):
            half = x.shape[-1] // 2
            x = np.concatenate([combine(x[..., :half], x[..., half : 2 * half]), x[..., 2 * half :]], axis=-1)
        return functools.reduce(combine, (x[..., k] for k in range(x.shape[-1])))

    return reduce_last


def _reduction(reduce_last: Callable[[Any], Any]) -> Callable[..., Any]:
    def function(g: Trace, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        x = lift(g, x).astype(float)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
        if len(axes) == x.ndim > 1 and (short := short_axis(x.shape)) is not None:  # each slice is whole
            x = reduce_last(np.stack([function(g, part) for part in np.moveaxis(x, short, 0)]))
        elif len(axes) == x.ndim:
            x = reduce_last(x if x.ndim == 1 else x.ravel())
        else:
            for k in sorted(axes, reverse=True):
                x = reduce_last(np.moveaxis(x, k, -1))
        return x.reshape(kept) if keepdims else x

    return function


_sum = _reduction(_sum_last)


def _mean(g: Trace, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _sum(g, x, axis, keepdims=keepdims)
    return total / (np.size(x) // total.size)


def _variance(g: Trace, x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    total = _sum(g, (x - _mean(g, x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (x.size // total.size - ddof)


def _average(g: Trace, x: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(g, x, axis)
    x, weights = lift(g, x), lift(g, weights)
    if weights.shape != x.shape:
        x, axis = np.moveaxis(x, axis, -1), -1
    return np.sum(x * weights, axis) / np.sum(weights, axis)


def _running(is_product: bool) -> Callable[..., Any]:
    def function(g: Trace, x: Any, axis: int | None = None) -> Any:
        x = x.astype(float)
        along = np.moveaxis(x, axis, -1) if axis is not None else x.ravel()
        if along.shape[-1] <= SHORT_AXIS:
            parts = [along[..., 0]]
            for k in range(1, along.shape[-1]):
                parts.append(parts[-1] * along[..., k] if is_product else parts[-1] + along[..., k])
            totals = np.stack(parts, -1)
        else:
            totals = recurrence(along, 0.0, 1.0) if is_product else recurrence(1.0, along)
        return totals if axis is None else np.moveaxis(totals, -1, axis)

    return function


def _trapezoid(g: Trace, y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    y = lift(g, y)
    return np.sum((y[..., 1:] + y[..., :-1]) * (dx if x is None else np.diff(x)), axis=-1) / 2


def _interpolate(g: Trace, x: Any, knots: Any, values: Any) -> Any:
    if isinstance(x, Traced) or isinstance(knots, Traced):  # a sum of ramps, since no index can be traced
        knots = lift(g, knots)
        shares = np.clip((np.expand_dims(lift(g, x), -1) - knots[:-1]) / np.diff(knots), 0, 1)
        return np.sum(shares * np.diff(values), axis=-1) + lift(g, values)[0]
    places = np.interp(x, knots, np.arange(len(values)))
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    return values[below] + (places - below) * (values[above] - values[below])


def _convolve(g: Trace, a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted((lift(g, a), lift(g, v)), key=len)
    n, m = len(long), len(short)
    start, length = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[mode]
    padded = np.pad(long, m - 1)
    return sum(weight * padded[start + m - 1 - k :][:length] for k, weight in enumerate(short))


def _difference(g: Trace, x: Any, n: int = 1, axis: int = -1, prepend: Any = None) -> Any:
    x = np.moveaxis(x, axis, -1)
    if prepend is not None:
        first = np.moveaxis(prepend, axis, -1) if np.ndim(prepend) else np.broadcast_to(prepend, (*x.shape[:-1], 1))
        x = np.concatenate([first, x], -1)
    for _ in range(n):
        x = x[..., 1:] - x[..., :-1]
    return np.moveaxis(x, -1, axis)


def _count_by_index(g: Trace, indices: Any, weights: Any, minlength: int = 0) -> Any:
    size = len(np.bincount(indices, minlength=minlength))
    if np.shape(indices) != weights.shape:
        raise ValueError("The weights and list don't have the same length.")
    return Traced(g, g.scatter(weights.node, np.asarray(indices), size), (size,))


def _add_at(g: Trace, x: Traced, index: Any, values: Any) -> None:
    if not isinstance(x, Traced):
        values.__float__()
    places = np.arange(x.size).reshape(x.shape)[index]
    spread = np.broadcast_to(lift(g, values), places.shape).ravel()
    x += _count_by_index(g, places.ravel(), spread, x.size).reshape(x.shape)


FUNCTIONS |= {
    "sum": _sum,
    "prod": _reduction(_by_halves(np.multiply)),
    "max": _reduction(_by_halves(np.maximum)),
    "min": _reduction(_by_halves(np.minimum)),
    "logsumexp": _reduction(_by_halves(np.logaddexp)),
    "any": lambda g, x, *args, **options: _sum(g, x if x.is_bool else x != 0, *args, **options) > 0,
    "all": lambda g, x, *args, **options: _sum(g, np.logical_not(x), *args, **options) == 0,
    "mean": _mean,
    "average": _average,
    "var": _variance,
    "std": lambda g, *args, **options: np.sqrt(_variance(g, *args, **options)),
    "cumsum": _running(is_product=False),
    "cumprod": _running(is_product=True),
    "nansum": lambda g, x, *args, **options: _sum(g, np.where(np.isnan(x), 0.0, x), *args, **options),
    "trapezoid": _trapezoid,
    "interp": _interpolate,
    "convolve": _convolve,
    "diff": _difference,
    "bincount": _count_by_index,
    "add.at": _add_at,
    "trace": lambda g, x: np.diagonal(x).sum(axis=-1),
}
FUNCTIONS |= {"amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"]}
