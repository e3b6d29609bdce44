"""A rewrite that wins back some of what fast-math would give, and changes no value."""

from hashlib import sha256
from typing import Any

import numpy as np
import pytensor
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import basic as dispatch
from pytensor.scalar import get_scalar_type
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum


class RowLoop(Op):
    """An elementwise operation in one loop with the indexing before it and the sums after it.

    Each of `reads` is "row", the place of one element, or "indexed", which takes an array and then its indices. Each
    of `writes` is a result's number and "row", "sum" or "indexed", which takes the array to add to and its indices.
    """

    __props__ = ("scalar_op", "n_rows", "reads", "writes", "types")

    def __init__(self, scalar_op: Any, n_rows: int, reads: Any, writes: Any, types: Any) -> None:
        self.scalar_op, self.n_rows = scalar_op, n_rows
        self.reads, self.writes, self.types = tuple(reads), tuple(writes), tuple(types)

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [kind() for kind in self.types])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("A RowLoop runs only under numba.")

    def source(self) -> str:
        arguments, before, operands, updates, results = [], [], [], [], []
        for k, read in enumerate(self.reads):
            arguments += [f"x{k}", f"from{k}"] if read == "indexed" else [f"x{k}"]
            before += [f"one{k} = x{k}[{read}]"] * isinstance(read, int)
            operands.append({"row": f"x{k}[i]", "indexed": f"x{k}[from{k}[i]]"}.get(read, f"one{k}"))
        for k, ((number, write), kind) in enumerate(zip(self.writes, self.types, strict=True)):
            arguments += [f"base{k}", f"to{k}"] * (write == "indexed")
            start, update = {
                "row": (f"np.empty({self.n_rows}, np.dtype('{kind.dtype}'))", f"y{k}[i] ="),
                "sum": ("0.0", f"y{k} +="),
                "indexed": (f"base{k}.copy()", f"y{k}[to{k}[i]] +="),
            }[write]
            before.append(f"y{k} = {start}")
            updates.append(f"    {update} values" + f"[{number}]" * (self.scalar_op.nout > 1))
            results.append(f"np.full({kind.shape}, y{k})" if write == "sum" else f"y{k}")
        loop = [f"for i in range({self.n_rows}):", f"    values = scalar({', '.join(operands)})", *updates]
        return "\n    ".join([f"def row_loop({', '.join(arguments)}):", *before, *loop, f"return {', '.join(results)}"])


@dispatch.register_funcify_and_cache_key(RowLoop)
def _compile_row_loop(op: RowLoop, node: Any, **options: Any) -> tuple[Any, str | None]:
    inputs, operands = iter(node.inputs), []
    for read in op.reads:
        operands.append(get_scalar_type(next(inputs).dtype)())
        if read == "indexed":
            next(inputs)
    scalar, key = dispatch.numba_funcify_and_cache_key(op.scalar_op, node=op.scalar_op.make_node(*operands), **options)
    loop = compile_numba_function_src(op.source(), "row_loop", {"np": np, "scalar": scalar})
    return dispatch.numba_njit(loop), key and sha256((key + op.source()).encode()).hexdigest()


def _made_by(variable: Any, kind: type) -> Any:
    """The inputs of the operation that made this variable, if it is of this kind."""
    return variable.owner.inputs if variable.owner and isinstance(variable.owner.op, kind) else None


def _is_within(array: Any, places: Any) -> bool:
    """A RowLoop checks no index, so it takes only those that are known to fit."""
    length = array.type.shape[0]
    return array.ndim == 1 and length is not None and bool(np.all((-length <= places) & (places < length)))


def _how_read(vector: Any) -> tuple[int | str, list[Any]]:
    if vector.type.shape != (1,):
        match _made_by(vector, subtensor.AdvancedSubtensor1):
            case [array, Constant() as places] if _is_within(array, places.data):
                return "indexed", [array, places]
        return "row", [vector]
    match _made_by(vector, DimShuffle):
        case [number] if number.ndim == 0:
            match _made_by(number, subtensor.Subtensor):
                case [array, Constant(data=place)] if _is_within(array, place):
                    return int(place), [array]
    return 0, [vector]


def _as_used(graph: Any, variable: Any) -> Any:
    """A sum that is only ever made into a vector of one is written as that."""
    match graph.clients[variable]:
        case [(client, _)] if isinstance(client.op, DimShuffle) and (variable.ndim, client.outputs[0].ndim) == (0, 1):
            return client.outputs[0]
    return variable


def _how_written(result: Any, client: Any) -> str:
    if result.dtype != "float64" or not client.outputs or client.outputs[0].dtype != "float64":
        return "row"
    if isinstance(client.op, Sum) and client.outputs[0].ndim == 0:
        return "sum"
    if isinstance(client.op, subtensor.AdvancedIncSubtensor1) and not client.op.set_instead_of_inc:
        base, _, places = client.inputs
        fits = base.ndim == 1 and isinstance(places, Constant) and places.type.shape == result.type.shape
        if fits and not any(variable.owner is result.owner for variable in ancestors([base])):
            return "indexed"
    return "row"


@node_rewriter([Elemwise])
def fuse_rows(graph: Any, node: Any) -> dict[Any, Any] | None:
    """Spares an array, and a pass over it, for each vector that is only indexed out, summed or added in by index."""
    shape = node.outputs[0].type.shape
    if len(shape) != 1 or shape[0] is None or any(x.type.shape not in (shape, (1,)) for x in node.inputs):
        return None
    reads, sources = zip(*map(_how_read, node.inputs), strict=True)
    inputs = [variable for source in sources for variable in source]
    writes, replaced = [], []
    for number, result in enumerate(node.outputs):
        clients = {client: _how_written(result, client) for client, _ in graph.clients[result]}
        for client, write in clients.items():
            if (old := result if write == "row" else _as_used(graph, client.outputs[0])) not in replaced:
                writes.append((number, write))
                replaced.append(old)
                inputs += client.inputs[::2] if write == "indexed" else []
    loop = RowLoop(node.op.scalar_op, shape[0], reads, writes, [old.type for old in replaced])
    return dict(zip(replaced, loop(*inputs, return_list=True), strict=True))


# Just after PyTensor's fusion of elementwise operations, at 49. Its later versions fuse such loops themselves.
REWRITES = [(in2out(fuse_rows), 49.3)] if pytensor.__version__.startswith("2.") else []
