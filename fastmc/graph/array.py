"""The array that a function is given in place of its parameters. It records what is done to it."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fastmc._common.checks import check_memory
from fastmc.graph.nodes import Node
from fastmc.graph.trace import Trace

SHORT_AXIS = 8  # an axis up to this long is taken one slice at a time, so that a mixture's columns stay whole
_FEW = 4  # an array of up to this many elements is computed as scalars
_LONG = 32
_NUMBERS = (float, int, np.float64)

FILL_REMEDY = "To fill an array, np.stack a list, or make it with np.zeros(n, like=theta) for an array of parameters."
FUNCTIONS: dict[str, Callable[..., Any]] = {}  # NumPy's and SciPy's, by name; functions.py fills it
REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logical_and": "all"}
REDUCTIONS |= {"logical_or": "any", "logaddexp": "logsumexp"}
_METHODS = "sum prod mean var std max min any all dot cumsum cumprod clip trace diagonal swapaxes squeeze repeat take"
_METHODS += (
    " ravel item copy exp expm1 log log1p log2 log10 sqrt sin cos tan tanh arctan"  # which np.array([...]) calls
)


class Traced(NDArrayOperatorsMixin):
    """Its elements are a node's until it is indexed. From then on they are `references`, which views share."""

    __pandas_priority__ = 5000  # so that pandas leaves the arithmetic to this class
    _caused_refusal = False

    def __init__(self, trace: Trace, content: Node | np.ndarray, shape: tuple[int, ...], is_bool: bool = False) -> None:
        self.tracing, self._content, self.shape, self.is_bool = trace, content, shape, is_bool

    @property
    def node(self) -> Node:
        content = self._content
        return content if isinstance(content, Node) else self.tracing.resolve(content.ravel())

    @property
    def references(self) -> np.ndarray:
        if isinstance(node := self._content, Node):
            if node.op == "broadcast":
                references = np.full(self.shape, self.tracing.first_reference(node.args[0]))
            else:
                first = self.tracing.first_reference(node)
                references = np.arange(first, first + node.size).reshape(self.shape)
            self._content = references
        assert isinstance(self._content, np.ndarray)
        return self._content

    def rearranged(self, references: Any) -> Any:
        """These elements, as an array of the same type."""
        if not isinstance(references, np.ndarray):
            return Traced(self.tracing, self.tracing.element(int(references)), (), self.is_bool)
        if references.size == 0:
            return np.zeros(references.shape, self.dtype)
        return Traced(self.tracing, references, references.shape, self.is_bool)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool if self.is_bool else float)

    @property
    def T(self) -> Any:
        return self.transpose()

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.rearranged(self.references[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.references[index] = lift(self.tracing, value).references if np.size(value) else 0

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return self.rearranged(self.references.reshape(*shape, order=order))

    def transpose(self, *axes: Any) -> Any:
        return self.rearranged(self.references.transpose(*axes))

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__

    def flatten(self) -> Any:
        return self.rearranged(self.references.flatten())

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        if not (np.dtype(dtype) == float or (self.is_bool and np.dtype(dtype).kind in "iu")):
            self.tracing.refuse(f"it converts a parameter to {np.dtype(dtype)}", "Keep it a float64.")
        return Traced(self.tracing, self.node, self.shape)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return lambda *args, **options: call(self.tracing, name, self, *args, **options)
        raise AttributeError(f"A traced array has no attribute {name!r}")

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError("The truth value of an array with more than one element is ambiguous. Use any() or all().")
        return self.tracing.decide((self if self.is_bool else self != 0).node)

    def __float__(self) -> NoReturn:
        self.tracing.refuse(
            "it needs a parameter as a plain number",
            f"Use np.exp and its like, not math.exp or float(). {FILL_REMEDY}",
        )

    def __index__(self) -> NoReturn:
        self._caused_refusal = self.tracing.refusal is None
        self.tracing.refuse(
            "it uses a parameter as a whole number, an index or a mask",
            "Choose with np.where(condition, a, b), and sum over discrete choices with np.logaddexp.",
        )

    __int__ = __index__

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse"):
            return np.array(None)  # SciPy's only cue to leave `matrix @ self` to this class
        if dtype is not None and np.dtype(dtype) != object:
            if not self.shape:
                self.__float__()
            self.tracing.refuse("it converts parameters to a plain array", "Leave out any np.asarray. " + FILL_REMEDY)
        self.tracing.note_objects()
        objects = np.empty(self.size, object)
        for place, reference in enumerate(self.references.flat):
            objects[place] = self.rearranged(reference)
            self.tracing.check_size()
        return objects.reshape(self.shape)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ in ("zeros", "ones", "empty", "full", "eye", "identity"):  # with like=
            return lift(self.tracing, (np.zeros if function is np.empty else function)(*args, **options))
        return call(self.tracing, function.__name__, *args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if name == "power" and self._caused_refusal:  # older NumPy first asks if an exponent is a whole number
            self.tracing.refusal, self._caused_refusal = None, False
        if method == "reduce" and name in REDUCTIONS:
            name, options = REDUCTIONS[name], {"axis": 0} | options
        elif method == "outer":
            args = np.reshape(args[0], np.shape(args[0]) + (1,) * np.ndim(args[1])), args[1]
        elif method != "__call__":
            name += f".{method}"
        result = call(self.tracing, name, *args, **options)
        if out is not None and not isinstance(out[0], Traced):
            self.tracing.refuse(
                "it writes a parameter into a plain array", "Write a = a + b in place of a += b or out=."
            )
        if out is None or not (target := out[0]).shape:
            return result
        if isinstance(target._content, Node) and result.shape == target.shape:
            target._content = result.node
        else:
            target[...] = result
        return target

    # Short cuts past NumPy's dispatch, for the scalars of Python loops.
    def _arithmetic(self, name: str, a: Any, b: Any) -> Any:
        other, g = b if a is self else a, self.tracing
        if self.shape or self.is_bool or not (type(other) in _NUMBERS or (type(other) is Traced and not other.shape)):
            return call(g, name, a, b)
        first, second = (x.node if type(x) is Traced else g.number(x) for x in (a, b))
        g.check_size()
        return Traced(g, g.sub(first, second) if name == "subtract" else g.apply(name[:3], first, second), ())

    def __add__(self, other: Any) -> Any:
        return self._arithmetic("add", self, other)

    def __radd__(self, other: Any) -> Any:
        return self._arithmetic("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self._arithmetic("subtract", self, other)

    def __mul__(self, other: Any) -> Any:
        return self._arithmetic("multiply", self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._arithmetic("multiply", other, self)


def call(trace: Trace, name: str, *args: Any, **options: Any) -> Any:
    if name not in FUNCTIONS:
        trace.refuse(f"{name} is not among the functions that can be traced")
    return FUNCTIONS[name](trace, *args, **options)


def operand(trace: Trace, value: Any) -> Any:
    """A traced array, or a plain one if it holds nothing that is traced."""
    if type(value) is Traced:
        if value.tracing is not trace:
            trace.refuse("it keeps a parameter from an earlier call", "Compute everything from its arguments.")
        return value
    if np.ma.is_masked(value):
        trace.refuse("it uses a masked array", "Drop the masked entries first.")
    if isinstance(value, list | tuple) and any(isinstance(part, Traced | list | tuple) for part in value):
        return np.stack([operand(trace, part) for part in value])
    array = np.asarray(value)
    if array.dtype == object and any(type(part) is Traced for part in array.flat):
        references = np.reshape([lift(trace, part).references for part in array.flat], array.shape)
        return Traced(trace, references, array.shape)
    if array.dtype.kind not in "biufO":
        trace.refuse(f"it mixes parameters with values of type {array.dtype}", "Use real numbers.")
    return array.astype(float) if array.dtype == object else array


def lift(trace: Trace, value: Any) -> Any:
    """As a traced array, unless it is empty."""
    if type(value := operand(trace, value)) is Traced or value.size == 0:
        return value
    return Traced(trace, trace.constant(value), value.shape, value.dtype == bool)


def elementwise(trace: Trace, build: Callable[..., Node], *values: Any, is_bool: bool = False) -> Any:
    """`build` takes a node for each value, broadcast as in NumPy."""
    values = tuple([operand(trace, value) for value in values])
    shapes = {value.shape for value in values if value.shape}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop() if shapes else ()
    trace.check_size(size := math.prod(shape))
    if size == 0:
        return np.zeros(shape, bool if is_bool else float)
    if size > 10**6:
        check_memory(24.0 * size, f"Tracing an array of shape {shape}", "Check that it does not broadcast by mistake.")
    values = tuple([v if v.size == 1 or v.shape == shape else np.broadcast_to(v, shape) for v in values])
    if size > 1 and (axis := short_axis(shape)) is not None:
        before = (slice(None),) * axis
        slices = [[v.reshape(()) if v.size == 1 else v[*before, k] for v in values] for k in range(shape[axis])]
        return np.stack([elementwise(trace, build, *part, is_bool=is_bool) for part in slices], axis)
    node = build(*[value.node if type(value) is Traced else trace.constant(value) for value in values])
    return Traced(trace, trace.broadcast(node, size), shape, is_bool)


def short_axis(shape: tuple[int, ...]) -> int | None:
    """An axis along which to compute one slice at a time."""
    length, axis = min(((n, axis) for axis, n in enumerate(shape) if n > 1), default=(0, None))
    size = math.prod(shape)
    return axis if size <= _FEW or (length <= SHORT_AXIS and size >= _LONG * length) else None
