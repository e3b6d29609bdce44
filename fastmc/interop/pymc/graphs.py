"""A PyMC model as PyTensor graphs of one flat vector, with its data frozen."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from scipy.sparse import issparse

from fastmc._common.extras import import_extra
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc.interop.likelihoods import LIKELIHOODS
from fastmc.interop.lowered import Parts, Prior
from fastmc.interop.pymc.coordinates import for_sampling, is_angle
from fastmc.interop.pymc.lowering import evaluate, made_by

Shape = tuple[int, ...]

# The families that can be re-centred, by their operation's name: fastmc.dist's name, and those of their arguments.
_FAMILIES = {name.lower(): (name, "loc", "scale") for name in ("Normal", "Cauchy", "Laplace", "Logistic", "LogNormal")}
_FAMILIES |= {"t": ("StudentT", "df", "loc", "scale"), "studentt": ("StudentT", "df", "loc", "scale")}  # type: ignore[dict-item]
_FAMILIES["multivariate_normal"] = ("MultivariateNormal", "mean", "cov")


class Job(NamedTuple):
    """Graphs of one flat vector."""

    vector: Any
    outputs: list[Any]

    @property
    def n_in(self) -> int:
        return self.vector.type.shape[0]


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


def _as_our_likelihood(rv: Any) -> tuple[str, list[Any]]:
    """Its name among LIKELIHOODS and, if we compute it ourselves, its arguments after the data."""
    op = rv.owner.op
    if op.name == "categorical" and (chances := op.dist_params(rv.owner)[0]).ndim > 1:
        return "chances", [chances]
    if op.name == "beta":
        return "beta", list(op.dist_params(rv.owner))
    if op.name != "negative_binomial":
        return "as given", []
    shape, chance = op.dist_params(rv.owner)
    quotient = made_by(chance, Elemwise, "TrueDiv")
    total = quotient and made_by(quotient.inputs[1], Elemwise, "Add")
    if total and len(total.inputs) == 2 and equal_computations(total.inputs[1:], quotient.inputs[:1]):
        return "counts", [shape * total.inputs[0] / quotient.inputs[0], shape]  # PyMC made the chance from the mean
    return "counts", [shape * (1 - chance) / chance, shape]


class Graphs(Rebuilt):
    """Builds each function that fastmc needs. Unconstrained points are offsets from `origin`.

    Attributes
    ----------
    data : dict
        Each mutable input of the PyMC model, and the value at which it was frozen.
    """

    def __init__(self, model: Any, deterministics: Sequence[Any]) -> None:
        free, given_transforms, model = model.free_RVs, model.rvs_to_transforms, for_sampling(model)
        values = [model.rvs_to_values[rv] for rv in free]
        reported = model.replace_rvs_by_values([*free, *deterministics])
        terms = model.logp(sum=False)
        for variable, graph in zip([*free, *deterministics], reported, strict=True):
            if is_random(graph):
                raise ValueError(f"{variable.name!r} is random given the parameters. Leave it out of deterministics=.")
        owners = [*free, *model.observed_RVs, *model.potentials]
        if names := ", ".join(repr(owner.name) for owner, term in zip(owners, terms, strict=True) if is_random(term)):
            raise ValueError(f"The log density of {names} is random, as with a Minibatch or Simulator. Use all data.")

        # A transform's limits may be other variables, so the inverse is written in terms of all of them.
        self.thetas = [rv.type() for rv in free]
        inverses = [
            theta if (transform := model.rvs_to_transforms[rv]) is None else transform.forward(theta, *rv.owner.inputs)
            for rv, theta in zip(free, self.thetas, strict=True)
        ]
        given = dict(zip(free, self.thetas, strict=True)) | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        inverses = replace_rvs_by_values(inverses, rvs_to_values=given)

        transforms = [model.rvs_to_transforms[rv] for rv in free]
        jacobians = [t.log_jac_det(v, *rv.owner.inputs) for rv, v, t in zip(free, values, transforms, strict=True) if t]
        # With another transform, such as an ordering, a prior is not the distribution that would be drawn from.
        is_usual = [type(given_transforms[rv]) is type(_default_transform(rv.owner.op, rv)) for rv in free]
        self.families = [_FAMILIES.get(rv.owner.op.name) if ok else None for rv, ok in zip(free, is_usual, strict=True)]
        arguments = [
            x for rv, f in zip(free, self.families, strict=True) if f for x in rv.owner.op.dist_params(rv.owner)
        ]

        groups = [terms, inverses, reported, *map(model.replace_rvs_by_values, (jacobians, arguments))]
        groups.append(list(free) if all(is_usual) else [])
        ours = [_as_our_likelihood(rv) for rv in model.observed_RVs]
        for rv, (_, own), term in zip(model.observed_RVs, ours, terms[len(free) :], strict=False):
            groups.append(model.replace_rvs_by_values([model.rvs_to_values[rv], *own]) if own else [term])
        graphs = [graph for group in groups for graph in group]
        shared = shared_inputs(graphs)
        self.data = {each: each.get_value() for each in shared if not isinstance(each.type, RandomType)}
        replacements = {each: _constant(each, self.data[each]) if each in self.data else each.type() for each in shared}
        self.values = [value.type() for value in values]  # free of any reference to the PyMC model
        frozen = iter(clone_replace(graphs, replacements | dict(zip(values, self.values, strict=True))))
        self.terms, self.inverses, self.reported, self.jacobians, self.arguments, self.priors, *inputs = (
            [next(frozen) for _ in group] for group in groups
        )
        # For each observed variable, its name among LIKELIHOODS and that function's arguments.
        self.observed = {rv.name: (name, x) for rv, (name, _), x in zip(model.observed_RVs, ours, inputs, strict=True)}
        self.check_bounds = model.check_bounds

        initial = make_initial_point_fn(model=model)(0).values()  # in the variables' order
        self.shapes = [value.shape for value in initial]
        flat = np.concatenate([value.ravel() for value in initial]).astype(np.float64)
        self.origin: FloatArray = np.nan_to_num(flat, posinf=0, neginf=0)
        edges = pairwise(np.cumsum([0, *map(math.prod, self.shapes)]).tolist())
        self.angles = {
            rv.name: range(*at) for rv, at in zip(free, edges, strict=True) if is_angle(given_transforms[rv])
        }
        for places in self.angles.values():  # the circles take these coordinates as they are
            self.origin[places] = 0

    def __getstate__(self) -> Any:
        return cloudpickle.dumps(super().__getstate__() | {"data": {}})  # graphs may hold users' local functions

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _of_point(self, graphs: Sequence[Any]) -> Job:
        vector, pieces = _split(self.shapes)
        pieces = [
            piece + origin if origin.any() else piece for piece, origin in zip(pieces, self._origins, strict=True)
        ]
        return Job(vector, _as_tensors(_substitute(graphs, self.values, pieces)))

    @cached_property
    def _origins(self) -> list[FloatArray]:
        pieces = np.split(self.origin, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def run(self, job: Job, vector: Any) -> list[Any]:
        """For a plain vector or a traced one."""
        with np.errstate(all="ignore"):
            return evaluate(job.outputs, {job.vector: vector}, self.check_bounds)

    def compile(self, job: Job, n_out: int = 1, *, with_gradient: bool = False) -> Any:
        """With numba. A gradient follows the value, unless some operation has none."""
        import_extra("numba", "pymc")
        from fastmc.interop.pymc.compiled import VectorFunction

        outputs = job.outputs
        if with_gradient:
            outputs = [rewrite_pregrad(outputs[0])]
            with suppress(NotImplementedError, NullTypeGradError):
                outputs.append(pt.grad(outputs[0], job.vector, disconnected_inputs="ignore"))
                n_out += job.n_in
        return VectorFunction.compile(job.vector, _join(outputs), n_out, self.check_bounds)

    def parts(self, point: Any) -> Parts:
        n_free, inputs = len(self.shapes), [x for _, own in self.observed.values() for x in own]
        terms, potentials = self.terms[:n_free], self.terms[n_free + len(self.observed) :]
        results = self.run(self._of_point([*terms, *self.arguments, *inputs, *potentials]), point)
        values, priors, first = iter(results[n_free:]), [], 0
        for term, origin, family in zip(results, self._origins, self.families, strict=False):
            name, *names = family or [""]
            priors.append(Prior(term, first, origin, name, {each: next(values) for each in names}))
            first += origin.size
        likelihoods = {y: LIKELIHOODS[name](*islice(values, len(own))) for y, (name, own) in self.observed.items()}
        return Parts(priors, likelihoods, list(values))

    def draw_prior(self, rng: np.random.Generator) -> FloatArray:
        """The free variables, end to end."""
        streams = [each for each in graph_inputs(self.priors) if isinstance(each.type, RandomType)]
        given = {stream: np.random.default_rng(rng.integers(2**63)) for stream in streams}
        return np.concatenate([np.ravel(value) for value in evaluate(self.priors, given, self.check_bounds)])

    def can_draw_prior(self) -> bool:
        try:
            with np.errstate(all="ignore"):
                return bool(self.priors) and np.isfinite(self.draw_prior(np.random.default_rng(0))).all().item()
        except (NotImplementedError, ValueError, TypeError, RuntimeError):  # an improper prior, or one with no sampler
            return False

    @cached_property
    def density(self) -> Job:
        """point -> the log density with its Jacobian."""
        return self._of_point([_total(self.terms)])

    @cached_property
    def constrain(self) -> Job:
        """point -> the free variables, then the deterministics."""
        return self._of_point(self.reported)

    @cached_property
    def reported_shapes(self) -> list[Shape]:
        return [np.shape(value) for value in self.run(self.constrain, np.zeros(len(self.origin)))]

    @cached_property
    def log_jacobian(self) -> Job:
        return self._of_point([_total(self.jacobians)])

    @cached_property
    def _inverse(self) -> Job:
        vector, pieces = _split(self.reported_shapes[: len(self.shapes)])
        return Job(vector, _as_tensors(_substitute(self.inverses, self.thetas, pieces)))

    @cached_property
    def unconstrain(self) -> Job:
        """The free variables -> a point."""
        return Job(self._inverse.vector, [_join(self._inverse.outputs) - self.origin])

    @cached_property
    def users_density(self) -> Job:
        """The free variables -> the log density without a Jacobian."""
        value = _total(self.terms) - _total(self.jacobians)
        return Job(self._inverse.vector, _as_tensors(_substitute([value], self.values, self._inverse.outputs)))


def _total(terms: Sequence[Any]) -> Any:
    return sum((as_tensor(term).sum() for term in terms), pt.constant(0.0, dtype="float64"))


def _substitute(graphs: Sequence[Any], variables: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    pairs = {variable: _like(variable, tensor) for variable, tensor in zip(variables, tensors, strict=True)}
    return clone_replace(list(graphs), pairs)


def _as_tensors(graphs: Sequence[Any]) -> list[Any]:
    """With no named dimensions inside them either."""
    tensors = [as_tensor(graph) for graph in graphs]
    # Only where needed: asking for this rewrite before it is registered makes a later import of pymc.dims fail.
    if any(type(variable.type).__name__ == "XTensorType" for variable in ancestors(tensors)):
        return list(rewrite_graph(tensors, include=("lower_xtensor",), clone=False))
    return tensors
