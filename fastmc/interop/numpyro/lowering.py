"""Running a jaxpr on traced arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from scipy import special

from fastmc.dist.special import log_scaled_bessel
from fastmc.graph.array import Traced
from fastmc.interop.lowered import NotLowered, added_at, rearranged

_MAX_UNROLLED = 10_000

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "pow": np.power,
    "abs": np.abs, "max": np.maximum, "min": np.minimum, "logistic": special.expit, "lgamma": special.gammaln,
    "atan2": np.arctan2, "atan": np.arctan, "asin": np.arcsin, "acos": np.arccos, "asinh": np.arcsinh,
    "atanh": np.arctanh, "is_finite": np.isfinite, "eq": np.equal, "ne": np.not_equal, "lt": np.less,
    "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "and": np.logical_and, "or": np.logical_or,
    "xor": np.logical_xor, "not": np.logical_not,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rem": lambda a, b: a - b * np.sign(a / b) * np.floor(np.abs(a / b)),
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "bessel_i0e": lambda x: np.exp(log_scaled_bessel(np.abs(x))),
    "stop_gradient": lambda x: x,  # the gradient must be that of the value
    "copy": lambda x: x,
}  # fmt: skip
_SAME_NAMES = "add exp exp2 expm1 log log1p sqrt cbrt square sign floor ceil sin cos tan sinh cosh tanh"
_ELEMENTWISE |= {name: getattr(np, name) for name in _SAME_NAMES.split()} | {"erf": special.erf, "erfc": special.erfc}
# JAX's own functions of these names are built to suit its derivatives, and ours are quicker.
_BY_NAME: dict[str, Callable[..., Any]] = {
    "logaddexp": np.logaddexp,
    "softplus": lambda x: np.logaddexp(x, 0.0),
    "log_sigmoid": special.log_expit,
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "log_ndtr": special.log_ndtr,
    "betaln": special.betaln,
}


def _broadcast(x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    lengths = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    return np.broadcast_to(np.reshape(x, [lengths.get(axis, 1) for axis in range(len(shape))]), shape)


def _dot(a: Any, b: Any, dimension_numbers: Any, **_: Any) -> Any:
    (a_inner, b_inner), (a_batch, b_batch) = dimension_numbers

    def arranged(x: Any, batch: Any, inner: Any) -> tuple[Any, list[int]]:
        outer = [axis for axis in range(x.ndim) if axis not in (*batch, *inner)]
        shape = [*(x.shape[axis] for axis in batch), -1, int(np.prod([x.shape[axis] for axis in inner]))]
        return np.transpose(x, [*batch, *outer, *inner]).reshape(shape), [x.shape[axis] for axis in outer]

    (left, rows), (right, columns) = arranged(a, a_batch, a_inner), arranged(b, b_batch, b_inner)
    return (left @ np.swapaxes(right, -1, -2)).reshape([*left.shape[:-2], *rows, *columns])


def _solve(a: Any, b: Any, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: Any) -> Any:
    a = np.tril(a, -unit_diagonal) if lower else np.triu(a, int(unit_diagonal))
    a = a + np.eye(a.shape[-1]) if unit_diagonal else a
    a = np.swapaxes(a, -1, -2) if transpose_a == left_side else a
    return np.linalg.solve(a, b) if left_side else np.swapaxes(np.linalg.solve(a, np.swapaxes(b, -1, -2)), -1, -2)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, **_: function(x, axis=tuple(axes)) if axes else x


def _running(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, reverse: np.flip(function(np.flip(x, axis), axis), axis) if reverse else function(x, axis)


def _select(which: Any, *cases: Any) -> Any:
    if which.dtype == bool:
        return np.where(which, cases[1], cases[0])
    return functools.reduce(lambda rest, k: np.where(which == k, cases[k], rest), range(1, len(cases)), cases[0])


# These take the equation's parameters too, and are right for plain arrays of any type.
_WHOLE: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "squeeze": lambda x, dimensions: np.squeeze(x, tuple(dimensions)),
    "reshape": lambda x, new_sizes, dimensions, **_: np.reshape(
        np.transpose(x, dimensions or range(x.ndim)), new_sizes
    ),
    "transpose": lambda x, permutation: np.transpose(x, permutation),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "select_n": _select,
    "integer_pow": lambda x, y: x**y,
    "dot_general": _dot,
    "cholesky": np.linalg.cholesky,
    "triangular_solve": _solve,
    "cumsum": _running(np.cumsum),
    "cumprod": _running(np.cumprod),
}
_WHOLE |= {f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min")}
_WHOLE |= {"reduce_and": _reduction(np.all), "reduce_or": _reduction(np.any)}
# The places of the arrays among the inputs of the operations that only move elements. The other inputs are indices.
_MOVES = {"gather": [0], "dynamic_slice": [0], "rev": [0], "tile": [0], "pad": [0, 1], "scatter": [0, 2]}
_MOVES |= {"dynamic_update_slice": [0, 1]}


def _scan(
    inputs: Sequence[Any], jaxpr: Any, length: int, reverse: bool, num_consts: int, num_carry: int, **_: Any
) -> Any:
    if length > _MAX_UNROLLED:
        raise NotLowered(f"a scan of over {_MAX_UNROLLED:,} steps")
    constants, carry, rows = inputs[:num_consts], inputs[num_consts : num_consts + num_carry], {}
    for step in range(length)[:: -1 if reverse else 1]:
        results = evaluate(jaxpr, [*constants, *carry, *(x[step] for x in inputs[num_consts + num_carry :])])
        carry, rows[step] = results[:num_carry], results[num_carry:]
    return [*carry, *(np.stack(column) for column in zip(*map(rows.get, range(length)), strict=True))]


def _moved(name: str, bind: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    places = _MOVES.get(name, [0, 2])
    if any(isinstance(x, Traced) for k, x in enumerate(inputs) if k not in places):
        raise NotLowered("an index that depends on the parameters")
    if name == "scatter-add":  # its derivative reads each update's place, from 1, or 0 if the update is dropped
        x, indices, updates = inputs
        read = jax.vjp(lambda values: bind(np.zeros(x.shape), indices, values), np.zeros(updates.shape))[1]
        targets = np.array(read(1.0 + np.arange(x.size).reshape(x.shape))[0], int)
        return added_at(x, np.maximum(targets - 1, 0), np.where(targets > 0, updates, 0.0))

    def move(*arrays: np.ndarray) -> Any:
        floats = dict(zip(places, (array.astype(float) for array in arrays), strict=True))
        return np.nan_to_num(bind(*(floats.get(k, x) for k, x in enumerate(inputs))), nan=-1)

    return rearranged([inputs[k] for k in places], move)


def _apply(equation: Any, inputs: Sequence[Any]) -> Any:
    name, options, kind = equation.primitive.name, equation.params, equation.outvars[0].aval.dtype.kind
    bind, is_traced = functools.partial(equation.primitive.bind, **options), any(isinstance(x, Traced) for x in inputs)
    if name in ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
        inner = options.get("jaxpr") or options["call_jaxpr"]
        source = (inner.jaxpr.debug_info.func_src_info or "").replace("\\", "/")
        if "/jax/_src/" in source and (function := _BY_NAME.get(source.split()[0].lstrip("_"))):
            return function(*inputs)
        return evaluate(inner, inputs)
    if name == "cond" and not isinstance(inputs[0], Traced):
        return evaluate(options["branches"][int(inputs[0])], inputs[1:])
    if name == "scan":
        return _scan(inputs, **options)
    if name in _WHOLE:
        return _WHOLE[name](*inputs, **options)
    if name == "convert_element_type" and (kind == "f" or not is_traced or inputs[0].is_bool):
        return inputs[0].astype(float if kind == "f" else options["new_dtype"]) if kind != "b" else inputs[0] != 0
    if name in _ELEMENTWISE and (is_traced or kind in "fb"):
        return _ELEMENTWISE[name](*inputs)
    if not is_traced:
        return bind(*(np.asarray(x, v.aval.dtype) for x, v in zip(inputs, equation.invars, strict=True)))
    if name in _MOVES or name == "scatter-add":
        return _moved(name, bind, inputs)
    raise NotLowered(f"the operation {name}")


def evaluate(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    """The outputs of a closed jaxpr. Whatever does not depend on a traced array comes out as a plain one."""
    jaxpr, values = closed.jaxpr, dict[Any, Any]()

    def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
        values.update(zip(variables, (x if isinstance(x, Traced) else np.asarray(x) for x in results), strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [np.asarray(x.val, x.aval.dtype) if isinstance(x, Literal) else values[x] for x in variables]

    write([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments])
    for equation in (equation for equation in jaxpr.eqns if equation.outvars):
        result = _apply(equation, read(equation.invars))
        write(equation.outvars, result if isinstance(result, list | tuple) else [result])
    return read(jaxpr.outvars)
