"""A model written as a NumPy function of its priors and observations."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.arrays import describe_place
from fastmc._common.checks import check_count, check_memory, check_rng
from fastmc._common.labels import align_rows, is_other_table, labels_on
from fastmc._common.source import Source
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import make_variables, select
from fastmc._core.models.density import Density
from fastmc.dist.supports import Shape
from fastmc.graph.array import Traced
from fastmc.graph.compiled import Function, compile_density
from fastmc.graph.errors import ModelError
from fastmc.graph.trace import Trace
from fastmc.graph.tracing import trace
from fastmc.models.chunked import takes_dask
from fastmc.models.graphed import Graph, GraphedModel
from fastmc.models.statements import Evaluation, Simulation, total
from fastmc.models.traced import cut


@takes_dask()
class Program(GraphedModel):
    """A model written as a function ``function(m, *data)`` in plain NumPy. It is traced, and runs without Python.

    The function calls ``m.param``, ``m.observe``, ``m.keep`` and ``m.add``; see docs/programs.md.

    Parameters
    ----------
    function : callable
    *data, **named_data
        Passed on to it. Pandas columns of one length are aligned by their labels, and arrive as arrays.
        Dask collections are never gathered, and only `sample` takes such a model; see docs/dask.md.

    Attributes
    ----------
    n_free : int
        The leading columns of a draw, which hold the parameters. The quantities that are kept follow.
    """

    def __init__(self, function: Callable[..., Any], /, *data: Any, **named_data: Any) -> None:
        if not callable(function):
            raise TypeError(f"function must be a function, such as model(m, y), not {function!r}.")
        self.function, self.arguments = function, _read_arguments(function, data, named_data)
        run, _ = self._trace
        self.variables = tuple(run.variables[name] for name in [*run.values, *run.kept])
        make_variables(self.variables, sum(variable.size for variable in self.variables))
        self.n_parameters, self.has_prior, self._has_added = len(run.values), run.is_normalised, bool(run.added)
        self._declare_angles(run.periodic)
        self.source = Source({}, {}, {}, tuple(run.variables))  # in each, an element may be constant
        self._refuse_missing_data()

    def __repr__(self) -> str:
        return f"<Program: {getattr(self.function, '__name__', 'function')}, {self.dim} parameters>"

    def _run(self, statements: Any, arguments: inspect.BoundArguments | None = None) -> Any:
        arguments = arguments or self.arguments
        with np.errstate(all="ignore"):
            self.function(statements, *arguments.args[1:], **arguments.kwargs)
        return statements

    def _on_numbers(self, point: FloatArray | None, arguments: inspect.BoundArguments | None = None) -> Evaluation:
        place = 0

        def take(shape: Shape) -> Any:
            nonlocal place
            place += (size := math.prod(shape))
            return (np.full(size, 0.1) if point is None else point[place - size : place]).reshape(shape)[()]

        return self._run(Evaluation(take), arguments)

    def _traced(self, outputs: Callable[[Evaluation], Mapping[str, Any]], on_users_scale: bool) -> Any:
        """One run's statements, the outputs merged over every path, and the number of inputs."""
        runs: list[tuple[Evaluation, int]] = []

        def function(g: Trace) -> Mapping[str, Any]:
            place = 0

            def take(shape: Shape) -> Traced:
                nonlocal place
                place += (size := math.prod(shape))
                g.check_size(place)
                return Traced(g, g.input(place - size, size), shape)

            run = self._run(Evaluation(take, on_users_scale=on_users_scale, is_traced=True))
            if not run.values:
                raise ModelError("The function declares no parameter. Call m.param(name, prior) in it.")
            if runs and run.variables != runs[0][0].variables:
                raise ModelError("The variables depend on an `if`. To reject a point, m.add(np.where(ok, 0, -np.inf)).")
            runs.append((run, place))
            return outputs(run)

        merged = trace(
            function, lambda: self._on_numbers(None), [*self.arguments.args, *self.arguments.kwargs.values()]
        )
        first, dim = runs[0]
        # An effect must have one prior on every path.
        shared = set.intersection(*({effect.term.node for effect in run.effects} for run, _ in runs))
        first.effects = [effect for effect in first.effects if effect.term.node in shared]
        return first, merged, dim

    @cached_property
    def _trace(self) -> tuple[Evaluation, dict[str, Any]]:
        def outputs(run: Evaluation) -> dict[str, Any]:
            values = np.concatenate([np.ravel(value) for value in [*run.values.values(), *run.kept.values()]])
            parts = {"prior": total(run.priors), "jacobian": total(run.log_jacobians), "added": total(run.added)}
            return parts | {"values": values} | {f"terms {name}": terms for name, terms in run.likelihoods.items()}

        run, merged, self.dim = self._traced(outputs, on_users_scale=False)
        return run, merged

    @cached_property
    def _graph(self) -> Graph:
        run, parts = self._trace
        terms = [terms for name in run.likelihoods if isinstance(terms := parts[f"terms {name}"], Traced)]
        return Graph(parts["prior"], parts["added"], terms, run.effects)

    def _real(self, point: FloatArray) -> float:
        return self._on_numbers(point).log_density

    def _cut_arguments(self, rows: slice | np.ndarray) -> inspect.BoundArguments:
        args, named = self.arguments.args, self.arguments.kwargs
        values = cut([*args, *named.values()], self.count_rows(), rows)
        return self.arguments.signature.bind(*values[: len(args)], **dict(zip(named, values[len(args) :], strict=True)))

    def _real_in_part(self, point: FloatArray, rows: slice | np.ndarray) -> float:
        return self._on_numbers(point, self._cut_arguments(rows)).log_density

    def _prior_points(self, n: int, rng: np.random.Generator) -> FloatArray:
        excerpt = self._replay.excerpt
        arguments = self._cut_arguments(excerpt.few) if excerpt else None  # which then have the same prior
        runs = (self._run(Simulation(rng, None, observes=False), arguments) for _ in range(n))
        pairs = (zip(run.supports, run.values.values(), strict=True) for run in runs)
        return np.array([np.concatenate([np.ravel(each.unconstrain(x)) for each, x in pair]) for pair in pairs])

    def _refuse_missing_data(self) -> None:
        """Only if they spoil the density, since a function may mask them out itself."""
        if self._replay.first is None:
            for name, values in _named_arrays(self.arguments):
                if (missing := ~np.isfinite(values)).any():
                    place = describe_place(np.argwhere(missing)[0].tolist())
                    raise ValueError(f"{name!r} is {values[missing][0]} at {place}. Drop or fill such rows.")

    @cached_property
    def _forward(self) -> Function:
        parts = self._trace[1]
        return Function([parts["jacobian"].node, parts["values"].node], self.dim)

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        return self._forward(points, slice(1, None if is_whole else 1 + self.n_free))

    def _log_jacobians(self, points: FloatArray) -> FloatArray:
        return self._forward(points, slice(1))[:, 0]

    def _points(self, thetas: FloatArray) -> FloatArray:
        return self._from_users_scale[0](thetas)

    @cached_property
    def _from_users_scale(self) -> tuple[Function, Callable[[], Density]]:
        def outputs(run: Evaluation) -> dict[str, Any]:
            return {"free": np.concatenate([np.ravel(free) for free in run.free]), "value": run.log_density}

        parts = self._traced(outputs, on_users_scale=True)[1]
        return Function([parts["free"].node], self.n_free), lambda: compile_density(parts["value"].node, self.n_free)

    @cached_property
    def _users_density(self) -> Density:
        return self._from_users_scale[1]()

    def _on_users_scale(self, theta: FloatArray) -> tuple[float, FloatArray | None]:
        return self._users_density.evaluate(theta)

    def check_data(self) -> None:
        self._replay.check_data()

    def check_draws(self, points: FloatArray) -> None:
        self._replay.check(points)

    def log_likelihoods(self) -> tuple[Mapping[str, Any], Function]:
        """The observed data by name, one row each; and all their log likelihoods, from unconstrained points."""
        run, terms = self._trace[0], [terms.node for terms in self._graph.terms]
        if not terms:
            raise ValueError("This Program has no m.observe statement, so it has no rows to leave out.")
        rows = {
            name: np.reshape(run.observed[name], (terms.size, -1))
            for name, terms in run.likelihoods.items()
            if terms.size
        }
        return rows, Function(terms, self.dim)

    def simulate(self, n: int, *, rng: Seed = None) -> dict[str, np.ndarray]:
        """Draw parameters from the prior, and then observations.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        dict
            From the name of each parameter, kept quantity and observation to an array of shape (n, ...).
        """
        if self._has_added:
            raise ValueError("The terms of m.add cannot be drawn from. Write them with m.param or m.observe.")
        n, generator = check_count("n", n), check_rng(rng)
        runs = (self._run(Simulation(generator, None)) for _ in range(n))
        return _stacked(n, (run.values | run.kept | run.observed for run in runs))

    def predict(self, posterior: Any, /, *data: Any, rng: Seed = None, **named_data: Any) -> dict[str, np.ndarray]:
        """Draw new observations, one set for each of the posterior's draws.

        Parameters
        ----------
        posterior : Posterior, WeightedSample or Approximation
        *data, **named_data
            New arguments for the function. Any that are left out keep their old values. What is to be predicted may
            be None.
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        dict
            From the name of each observation and kept quantity to an array of shape (draw, ...).
        """
        generator, draws = check_rng(rng), self.draws_of(posterior).reshape(-1, self.n_free)
        arguments = _read_arguments(self.function, data, named_data, self.arguments)
        parameters = self.variables[: self.n_parameters]
        columns = [(variable, select(parameters, draws, variable.name)) for variable in parameters]
        given = ({v.name: (v, values[k]) for v, values in columns} for k in range(len(draws)))
        runs = (self._run(Simulation(generator, each), arguments) for each in given)
        return _stacked(len(draws), (run.observed | run.kept for run in runs))


def _read_arguments(
    function: Callable[..., Any], data: Any, named: Mapping[str, Any], old: inspect.BoundArguments | None = None
) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    try:
        bound = (signature.bind_partial if old else signature.bind)(None, *data, **named)
    except TypeError as error:
        raise TypeError(f"The data do not fit the function, which takes m and then {error}.") from None
    given = bound.arguments
    columns = {name: x for name, x in given.items() if labels_on(x) is not None}
    for length in {len(column) for column in columns.values()}:
        alike = {name: column for name, column in columns.items() if len(column) == length}
        given |= dict(zip(alike, align_rows(**alike), strict=True))
    for name, value in given.items():
        if hasattr(value, "to_numpy") and not (hasattr(value, "columns") or is_other_table(value)):
            given[name] = np.asarray(value.to_numpy())
        elif isinstance(value, list) and value and all(isinstance(x, int | float) for x in value):
            given[name] = np.array(value)
    before = old.arguments if old else {}
    lengths = {name: np.shape(x)[0] for name, x in before.items() if getattr(x, "ndim", 0)}
    changed = {
        n for name, n in lengths.items() if getattr(given.get(name), "ndim", 0) and np.shape(given[name])[0] != n
    }
    if stale := [name for name, n in lengths.items() if n in changed and name not in given]:
        raise ValueError(f"The new data have other rows, so pass {stale[0]!r} too; as None if it is to be predicted.")
    bound.arguments = before | given
    return bound


def _named_arrays(arguments: inspect.BoundArguments) -> Iterator[tuple[str, FloatArray]]:
    for name, value in arguments.arguments.items():
        parts = value.items() if hasattr(value, "iloc") or isinstance(value, Mapping) else [(name, value)]
        for label, part in parts:
            if np.ndim(part) and np.asarray(part).dtype.kind == "f":
                yield label, np.asarray(part)


def _stacked(n: int, runs: Iterator[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for k, values in enumerate(runs):
        if k == 0:
            check_memory(8.0 * n * sum(map(np.size, values.values())), f"{n:,} sets of values", "Use fewer draws.")
            arrays = {name: np.empty((n, *np.shape(value)), np.result_type(value)) for name, value in values.items()}
        for name, value in values.items():
            arrays[name][k] = value
    return arrays
