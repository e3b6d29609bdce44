"""Running a PyTensor graph on traced arrays. On plain ones it runs each operation's own Python code."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import special

from fastmc.dist.special import log1m_exp, log_scaled_bessel
from fastmc.graph.array import FUNCTIONS, Traced
from fastmc.interop.lowered import NotLowered, added_at, rearranged


def _chain(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


def _scaled_erfc(x: Any) -> Any:
    return 2 * np.exp(x * x + special.log_ndtr(-math.sqrt(2) * x))


# By the name of the scalar operation's class. The rest have the lower-case name in NumPy or SciPy, or are lacking.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _chain(lambda a, b: 1.0 * a + b if a.dtype == bool else a + b),
    "Mul": _chain(np.multiply),
    "Sub": np.subtract,
    "Neg": np.negative,
    "TrueDiv": np.divide,
    "IntDiv": np.floor_divide,
    "Mod": np.remainder,
    "Pow": np.power,
    "Sqr": np.square,
    "Abs": np.abs,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0.0),
    "Log1mexp": log1m_exp,
    "Erfcx": _scaled_erfc,
    "I0": lambda x: np.exp(np.abs(x) + log_scaled_bessel(np.abs(x))),
    "Switch": np.where,
    "Second": lambda like, x: np.broadcast_to(x, np.broadcast_shapes(like.shape, x.shape)),
    "Identity": lambda x: x,
    "ScalarMaximum": np.maximum,
    "ScalarMinimum": np.minimum,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "EQ": np.equal,
    "NEQ": np.not_equal,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "Invert": np.logical_not,
}
_REDUCTIONS: dict[str, Any] = {"Add": np.sum, "Mul": np.prod, "AND": np.all, "OR": np.any, "Maximum": np.max}
_REDUCTIONS |= {"Minimum": np.min, "ScalarMaximum": np.max, "ScalarMinimum": np.min}


def _solve(op: Any, a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b[..., None])[..., 0] if op.b_ndim == 1 else np.linalg.solve(a, b)


def _solve_triangular(op: Any, a: Any, b: Any) -> Any:
    if op.unit_diagonal:
        raise NotLowered("a solve with a unit diagonal")
    return _solve(op, np.tril(a) if op.lower else np.triu(a), b)


def _solve_by_factor(op: Any, factor: Any, b: Any) -> Any:
    lower = np.tril(factor if op.lower else np.swapaxes(factor, -1, -2))
    return _solve(op, np.swapaxes(lower, -1, -2), _solve(op, lower, b))


def _log_softmax(op: Any, x: Any) -> Any:
    return x - np.logaddexp.reduce(x, axis=op.axis, keepdims=True)


# By the name of the operation's class. Each takes the operation, and then its inputs.
_WHOLE: dict[str, Callable[..., Any]] = {
    "DimShuffle": lambda op, x: np.transpose(x, op.transposition).reshape(
        [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
    ),
    "Reshape": lambda op, x, shape: x.reshape(tuple(shape)),
    "Alloc": lambda op, x, *shape: np.broadcast_to(x, tuple(map(int, shape))),
    "MakeVector": lambda op, *parts: np.stack(parts),
    "Join": lambda op, axis, *parts: np.concatenate(parts, int(axis)),
    "Split": lambda op, x, axis, sizes: np.split(x, np.cumsum(sizes)[:-1], int(axis)),
    "Shape": lambda op, x: np.array(x.shape, np.int64),
    "Shape_i": lambda op, x: np.array(x.shape[op.i], np.int64),
    "CumOp": lambda op, x: (np.cumsum if op.mode == "add" else np.cumprod)(x, axis=op.axis),
    "Softmax": lambda op, x: np.exp(_log_softmax(op, x)),
    "LogSoftmax": _log_softmax,
    "Dot": lambda op, a, b: a @ b,
    "StructuredDot": lambda op, a, b: a @ b,
    "Cholesky": lambda op, a: np.linalg.cholesky(a) if op.lower else np.swapaxes(np.linalg.cholesky(a), -1, -2),
    "Solve": _solve,
    "SolveTriangular": _solve_triangular,
    "CholeskySolve": _solve_by_factor,
    "MatrixInverse": lambda op, a: np.linalg.inv(a),
    "Det": lambda op, a: np.linalg.det(a),
    "SLogDet": lambda op, a: list(np.linalg.slogdet(a)),
}
_UNCHANGED = {"SpecifyShape", "ViewOp", "DeepCopyOp", "ScalarFromTensor", "TensorFromScalar", "TransformedValue"}
_WHOLE |= dict.fromkeys(_UNCHANGED, lambda op, x, *_: x)
_CARRIERS = {"MakeVector", "ScalarFromTensor"}  # of a check's conditions
_PICKS = {"Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "ExtractDiag", "Repeat"}
_READERS = {"IncSubtensor": "Subtensor", "AdvancedIncSubtensor": "AdvancedSubtensor"}
_READERS |= {"AdvancedIncSubtensor1": "AdvancedSubtensor1"}


def _performed(node: Any, inputs: Sequence[Any]) -> list[Any]:
    results: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.prepare_node(node, None, None, "py")
    node.op.perform(node, list(inputs), results)
    return [result for (result,) in results]


def _elementwise(node: Any, name: str, inputs: Sequence[Any]) -> Any:
    if name == "Cast" and (inputs[0].is_bool or node.outputs[0].dtype.startswith("float")):
        return inputs[0] if node.outputs[0].dtype == "bool" else inputs[0].astype(float)
    if name not in _ELEMENTWISE and name.lower() not in FUNCTIONS:
        raise NotLowered(f"the operation {name}")
    return (_ELEMENTWISE.get(name) or getattr(np, name.lower(), None) or getattr(special, name.lower()))(*inputs)


def _lowered(node: Any, inputs: Sequence[Any]) -> Any:
    op = getattr(node.op, "core_op", node.op)  # NumPy's functions broadcast over leading axes as Blockwise does
    name = type(op).__name__
    if isinstance(op, Elemwise):
        return _elementwise(node, type(op.scalar_op).__name__, inputs)
    if isinstance(op, CAReduce) and (reduce := _REDUCTIONS.get(type(op.scalar_op).__name__)):
        return reduce(inputs[0], axis=op.axis) if op.axis != () and inputs[0].ndim else inputs[0]
    if name in _WHOLE and (op is node.op or "Solve" in name or name in ("Dot", "Cholesky", "MatrixInverse", "Det")):
        return _WHOLE[name](op, *inputs)
    n_arrays = 1 if name in _PICKS else 2
    if op is not node.op or name not in {*_PICKS, *_READERS} or any(isinstance(x, Traced) for x in inputs[n_arrays:]):
        raise NotLowered(f"the operation {name}")
    if name in _PICKS or op.set_instead_of_inc:
        return rearranged(inputs[:n_arrays], lambda *arrays: _performed(node, [*arrays, *inputs[n_arrays:]])[0])
    reader = getattr(subtensor, _READERS[name])(*([op.idx_list] if hasattr(op, "idx_list") else []))
    places = np.arange(inputs[0].size).reshape(inputs[0].shape)
    places = _performed(reader.make_node(node.inputs[0], *node.inputs[2:]), [places, *inputs[2:]])[0]
    return added_at(inputs[0], np.asarray(places), inputs[1])


def made_by(variable: Any, kind: Any, name: str) -> Any:
    node = variable.owner
    return node if node and isinstance(node.op, kind) and type(node.op.scalar_op).__name__ == name else None


def _log_of_exps(node: Any, values: Mapping[Any, Any]) -> Any:
    """PyMC writes log(sum(exp(x))) as it is, and counts on a rewrite to keep it finite. None for anything else."""
    if not made_by(node.outputs[0], Elemwise, "Log"):
        return None
    total = made_by(node.inputs[0], CAReduce, "Add") or made_by(node.inputs[0], Elemwise, "Add")
    if not (total and all(exps := [made_by(term, Elemwise, "Exp") for term in total.inputs])):
        return None
    logs = [values[exp.inputs[0]] for exp in exps]
    return np.logaddexp.reduce(logs[0], axis=total.op.axis) if len(logs) == 1 else _chain(np.logaddexp)(*logs)


def _by_row(condition: Any, values: Mapping[Any, Any], shape: tuple[int, ...]) -> list[Any]:
    """PyMC fails every row if one is invalid. Here each fails alone, so that its term reads no other row."""
    node = condition.owner
    is_conjunction = node and (made_by(condition, CAReduce, "AND") or type(node.op).__name__ in _CARRIERS)
    if is_conjunction and all(x in values for x in node.inputs):
        return [part for x in node.inputs for part in _by_row(x, values, shape)]
    value = values[condition]
    n_kept = len(shape) if np.shape(value)[: len(shape)] == shape else 0
    return [np.all(value, axis=tuple(range(n_kept, np.ndim(value)))) if np.ndim(value) > n_kept else value != 0]


def evaluate(outputs: Sequence[Any], given: Mapping[Any, Any], check_bounds: bool) -> list[Any]:
    """The outputs, given values for all the inputs that are not constants. A check that fails gives -inf."""
    values = dict(given)
    for node in toposort(outputs, blockers=list(given)):
        inputs = [values.setdefault(x, x.data) if isinstance(x, Constant) else values[x] for x in node.inputs]
        is_traced = any(isinstance(x, Traced) for x in inputs)
        if isinstance(node.op, OpFromGraph):
            results = evaluate(
                node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs, strict=True)), check_bounds
            )
        elif isinstance(node.op, CheckAndRaise) and (is_traced or hasattr(node.op, "can_be_replaced_by_ninf")):
            conditions = [part for x in node.inputs[1:] for part in _by_row(x, values, np.shape(inputs[0]))]
            holds = functools.reduce(np.logical_and, conditions, np.True_) if check_bounds else np.True_
            is_met = not isinstance(holds, Traced) and holds.all()
            results = inputs[:1] if is_met else [np.where(holds, inputs[0], -np.inf)]
        elif (stable := _log_of_exps(node, values)) is not None:
            results = [stable if is_traced else np.asarray(stable)]
        elif is_traced:
            results = result if isinstance(result := _lowered(node, inputs), list) else [result]
        else:
            results = _performed(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
    return [x.data if isinstance(x, Constant) else values[x] for x in outputs]
