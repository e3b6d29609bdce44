"""A PyMC model as PyTensor graphs of one flat vector, with its data frozen."""

import math
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable
from pytensor.compile.mode import get_mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from scipy.sparse import issparse

from fastmc._common.types import FloatArray
from fastmc.interop.compiled import VectorFunction

Shape = tuple[int, ...]


def shared_inputs(graphs: Sequence[Any]) -> list[Any]:
    """The mutable data, dimension lengths and random generators that the graphs read."""
    return [variable for variable in graph_inputs(graphs) if isinstance(variable, SharedVariable)]


def is_random(graph: Any) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in shared_inputs([graph]))


def as_tensor(graph: Any) -> Any:
    """Drop the named dimensions of a variable from pymc.dims."""
    return graph if isinstance(graph.type, pt.TensorType) else graph.values


def _like(variable: Any, tensor: Any) -> Any:
    tensor = tensor.astype(variable.dtype)
    if isinstance(variable.type, pt.TensorType):
        return tensor
    from pytensor.xtensor import as_xtensor  # only for models that use it, since importing it warns

    return as_xtensor(tensor, dims=variable.dims)


def _constant(shared: Any, value: Any) -> Any:
    return shared.type.make_constant(value) if issparse(value) else _like(shared, pt.constant(value))


def _join(graphs: Sequence[Any]) -> Any:
    return pt.concatenate([as_tensor(graph).astype("float64").ravel() for graph in graphs])


def _split(shapes: Sequence[Shape]) -> tuple[Any, list[Any]]:
    """A new vector, and its consecutive pieces in these shapes."""
    edges = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    vector = pt.tensor("vector", shape=(edges[-1],), dtype="float64")
    pieces = zip(edges, edges[1:], shapes, strict=False)
    return vector, [vector[start:stop].reshape(shape) if shape else vector[start] for start, stop, shape in pieces]


class Graphs:
    """Builds each function that fastmc needs. Unconstrained points are offsets from `origin`.

    Attributes
    ----------
    data : dict
        Each mutable input of the PyMC model, and the value at which it was frozen.
    """

    def __init__(self, model: Any, deterministics: Sequence[Any]) -> None:
        free = model.free_RVs
        values = [model.rvs_to_values[rv] for rv in free]
        reported = model.replace_rvs_by_values([*free, *deterministics])
        logps = [model.logp(), model.logp(jacobian=False)]
        for variable, graph in zip([*free, *deterministics], reported, strict=True):
            if is_random(graph):
                raise ValueError(f"{variable.name!r} is random given the parameters. Leave it out of deterministics=.")
        if is_random(logps[0]):
            terms = zip(model.basic_RVs + model.potentials, model.logp(sum=False), strict=True)
            names = ", ".join(repr(variable.name) for variable, term in terms if is_random(term))
            raise ValueError(f"The log density of {names} is random, as with a Minibatch or Simulator. Use all data.")

        # A transform's limits may be other variables, so the inverse is written in terms of all of them.
        self.thetas = [rv.type() for rv in free]
        inverses = [
            theta if (transform := model.rvs_to_transforms[rv]) is None else transform.forward(theta, *rv.owner.inputs)
            for rv, theta in zip(free, self.thetas, strict=True)
        ]
        given = dict(zip(free, self.thetas, strict=True)) | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        inverses = replace_rvs_by_values(inverses, rvs_to_values=given)

        graphs = [*logps, *inverses, *reported]
        self.data = {shared: shared.get_value() for shared in shared_inputs(graphs)}
        constants = {shared: _constant(shared, value) for shared, value in self.data.items()}
        self.values = [value.type() for value in values]  # free of any reference to the PyMC model
        self.logp, self.users_logp, *rest = clone_replace(
            graphs, constants | dict(zip(values, self.values, strict=True))
        )
        self.inverses, self.reported = rest[: len(free)], rest[len(free) :]
        self.check_bounds = model.check_bounds

        initial = model.initial_point(random_seed=0)
        self.shapes = [initial[value.name].shape for value in values]
        flat = np.concatenate([initial[value.name].ravel() for value in values]).astype(np.float64)
        self.origin: FloatArray = np.nan_to_num(flat, posinf=0, neginf=0)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self) | {"data": {}})  # graphs may hold users' local functions

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _compile(self, vector: Any, outputs: Sequence[Any], n_out: int) -> VectorFunction:
        return VectorFunction.compile(vector, _join(outputs), n_out, self.check_bounds)

    def _of_point(self, graphs: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        """A point, the tensors that stand for PyMC's value variables in it, and the graphs in terms of those."""
        vector, pieces = _split(self.shapes)
        origins = np.split(self.origin, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        pieces = [
            piece + origin.reshape(shape) if origin.any() else piece
            for piece, origin, shape in zip(pieces, origins, self.shapes, strict=True)
        ]
        return vector, pieces, _substitute(graphs, self.values, pieces)

    def reported_shapes(self) -> list[Shape]:
        vector, _, reported = self._of_point(self.reported)
        lengths = _join([as_tensor(graph).shape for graph in reported])
        flat = iter(lengths.eval({vector: np.zeros(len(self.origin))}, mode="FAST_COMPILE", on_unused_input="ignore"))
        return [tuple(int(next(flat)) for _ in range(graph.ndim)) for graph in reported]

    def check_indices(self) -> None:
        """Index once with NumPy, which raises IndexError where the compiled code would read past an array's end."""
        vector, _, graphs = self._of_point([self.logp, *self.reported])
        indexed = [v for v in ancestors(graphs) if v.owner and "Subtensor" in type(v.owner.op).__name__]
        if indexed:
            mode = get_mode("FAST_COMPILE").including("local_remove_check_parameter")
            _join(indexed).eval({vector: np.zeros(len(self.origin))}, mode=mode, on_unused_input="ignore")

    def density(self) -> VectorFunction:
        """point -> the log density with its Jacobian, then its gradient if every operation has one."""
        # Differentiating by separate variables, and not by the vector, spares a scatter for each of them.
        inputs = [pt.tensor(shape=shape, dtype="float64") for shape in self.shapes]
        outputs = _with_gradient(_substitute([self.logp], self.values, inputs)[0], inputs)
        vector, pieces, _ = self._of_point([])
        outputs = _substitute(outputs, inputs, pieces)
        return self._compile(vector, outputs, 1 + len(self.origin) * (len(outputs) > 1))

    def constrain(self, width: int) -> VectorFunction:
        """point -> the free variables, then the deterministics."""
        vector, _, reported = self._of_point(self.reported)
        return self._compile(vector, reported, width)

    def unconstrain(self, free_shapes: Sequence[Shape]) -> VectorFunction:
        """The free variables -> a point."""
        vector, pieces = _split(free_shapes)
        point = _join(_substitute(self.inverses, self.thetas, pieces)) - self.origin
        return self._compile(vector, [point], len(self.origin))

    def users_density(self, free_shapes: Sequence[Shape]) -> VectorFunction:
        """The free variables -> the log density without a Jacobian, then any gradient."""
        vector, pieces = _split(free_shapes)
        inverses = [as_tensor(graph) for graph in _substitute(self.inverses, self.thetas, pieces)]
        outputs = _with_gradient(_substitute([self.users_logp], self.values, inverses)[0], [vector])
        return self._compile(vector, outputs, 1 + vector.type.shape[0] * (len(outputs) > 1))


def _substitute(graphs: Sequence[Any], variables: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    pairs = {variable: _like(variable, tensor) for variable, tensor in zip(variables, tensors, strict=True)}
    return clone_replace(list(graphs), pairs)


def _with_gradient(logp: Any, inputs: Sequence[Any]) -> list[Any]:
    # Only where needed: asking for this rewrite before it is registered makes a later import of pymc.dims fail.
    if any(type(variable.type).__name__ == "XTensorType" for variable in ancestors([logp])):
        logp = rewrite_graph(logp, include=("lower_xtensor",))
    logp = rewrite_pregrad(logp)
    try:
        return [logp, *pt.grad(logp, list(inputs), disconnected_inputs="ignore")]
    except (NotImplementedError, NullTypeGradError):
        return [logp]
