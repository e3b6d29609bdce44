"""Random variables as weighted points, and functions of them."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, as_vector, check_each
from fastmc._common.checks import check_count, check_memory, check_rng
from fastmc._common.checksums import checksum
from fastmc._common.labels import align_rows, column_names
from fastmc._common.pages import empty_on_huge_pages
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import Variable, flat_names, select
from fastmc.embedding.origins import GridFactor, are_shuffled, digest, with_ancestors
from fastmc.embedding.tables import Layout, Selection, join
from fastmc.quadrature.draws import Draws, as_draws, check_draws, read_draws
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.points import MAX_DIM, distinct_rows, normalise, spread, stratified_rows
from fastmc.quadrature.rule import design
from fastmc.results.plots import MAX_TRACES, density_plot
from fastmc.results.posterior import Posterior
from fastmc.results.problems import warn_of
from fastmc.results.weighted import WeightedSample

MIN_EFFECTIVE_POINTS = 20
_NUMBERS_PER_BLOCK = 1 << 15
_WIDTH = 1021  # a prime, so that it falls into step with no pattern in the draws

# Events are held as zeros and ones, on which & | ^ ~ should be logical.
_LOGICAL: dict[np.ufunc, np.ufunc] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}


class RandomVariable(NDArrayOperatorsMixin):
    """A distribution held as weighted points, on which operators and NumPy ufuncs work. Results are approximate.

    Variables made separately are independent, and a function of them is evaluated on the product grid of their
    points. Variables with an origin in common stay paired in it, so ``X - X`` is zero. A grid of more than 16,384
    points is reduced to a Latin hypercube sample of that many, or of as many as the longest input has.

    Parameters
    ----------
    points : array, DataFrame, Posterior or WeightedSample
        An array has shape (m,), (m, dim) or (chain, draw, dim). ``X[0]`` or ``X["name"]`` is a column, paired
        with the others. All variables made from one result are paired.
    weights : array of shape (m,), optional
        Such as importance weights. They are scaled to sum to one, and points of weight zero are dropped.
        Negative weights, as a quadrature rule has, work on full grids and in `expect`, `reduce` and `mmd`.
    rng : int or numpy.random.Generator, optional
        For the samples that stand in for large grids.

    References
    ----------
    Schölkopf, Muandet, Fukumizu, Harmeling and Peters (2015), "Computing functions of random variables via
    reproducing kernel Hilbert space representations".
    """

    exact: ClassVar[bool] = False
    _unreduced: "RandomVariable | None" = None
    _scenarios: FloatArray | None = None  # of a long input of single numbers: its points in shuffled order

    def __init__(self, points: Any, weights: ArrayLike | None = None, *, rng: Seed = None) -> None:
        if isinstance(points, RandomVariable):
            raise TypeError("points is a RandomVariable already. For an independent copy, pass X.points, X.weights.")
        points, weights = align_rows(points=points, weights=weights)
        is_result = isinstance(points, Posterior | WeightedSample)
        if weights is not None and is_result:
            raise ValueError("A result has its own weights. Use RandomVariable(result).reweight(...) to change them.")
        if is_result:
            values, shares = (draws := as_draws("points", points)).points, draws.weights
        else:
            values, fingerprint = _read_and_identify(points)
            shares = np.broadcast_to(1 / len(values), len(values))
        if weights is not None:
            shares = normalise("weights", as_vector("weights", weights, len(shares)))
        if is_result or weights is not None:
            values, shares = values[shares != 0], shares[shares != 0]
        if is_result:  # equal results are one origin
            key = seed = digest(values, shares)
        else:  # equal arrays are independent; with the points in the seed, so are variables that share one rng=
            key = uuid.uuid4().bytes
            seed = digest(*fingerprint, shares[:1] if weights is None else shares) + check_rng(rng).bytes(16)
        is_dealt = np.ndim(points) == 1 and not is_result and are_shuffled(shares)
        values = values if is_dealt else np.array(values, order="C")
        origin = GridFactor(shares, np.empty(0) if is_dealt else values[:, 0], key, seed)
        if not is_result and np.ndim(points) == 3:
            origin.chain_shape = np.shape(points)[:2]
        self._layout = Layout((origin,), len(values))
        names = column_names(points) if np.ndim(points) == 2 else None
        self._variables = tuple(points.variables if is_result else map(Variable, names or ()))
        if is_dealt:
            self._scenarios = origin.shuffled(values[:, 0], len(values))
        else:
            self._points = values if is_result or np.ndim(points) > 1 else values[:, 0]

    @classmethod
    def _on(cls, layout: Layout, points: FloatArray, variables: Sequence[Variable] = ()) -> "RandomVariable":
        variable = cls.__new__(cls)
        variable._layout, variable._points, variable._variables = layout, points, tuple(variables)
        return variable

    def _at(self, layout: Layout) -> FloatArray:
        """The values at the rows of a table that this one is part of."""
        factor, *others = self._layout.factors
        is_input = layout.is_sampled and not (self._layout.is_sampled or others or self.shape)
        if not (is_input and factor.key in layout.keys and factor.is_shuffled):
            return self._points[layout.rows_in(self._layout)]
        if self._scenarios is None or len(self._scenarios) < layout.size:  # the same with no array of rows
            self._scenarios = factor.shuffled(self._points, layout.size)
        return self._scenarios[: layout.size]

    @cached_property
    def _points(self) -> FloatArray:
        """A long input is copied straight into shuffled order, since many are never needed in their own."""
        assert self._scenarios is not None
        return self._layout.factors[0].unshuffled(self._scenarios)

    def __getstate__(self) -> dict[str, Any]:
        # With the oldest factors first, pickle has already met each one's parents, and need not recurse into them.
        oldest_first = list(with_ancestors(self._layout.factors))[::-1]
        return {"_oldest_first": oldest_first, **vars(self), "_points": self._points, "_scenarios": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "_oldest_first"})

    @property
    def points(self) -> FloatArray:
        """A read-only array of shape (m, ...). A grid's are not independent draws, so they give no standard error."""
        return np.broadcast_to(self._points, self._points.shape)

    @property
    def weights(self) -> FloatArray:
        """A read-only array of shape (m,) that sums to one."""
        return np.broadcast_to(self._layout.weights, self._layout.size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return self._points.shape[1:] if self._scenarios is None else ()

    @property
    def _rows(self) -> FloatArray:
        return self._points.reshape(len(self._points), -1)

    @property
    def _names(self) -> Sequence[str]:
        return flat_names(self._variables or [Variable("x", self.shape)])

    def __repr__(self) -> str:
        mean, sd = (np.array2string(np.array(x), precision=4, threshold=6) for x in (self.mean(), self.std()))
        return f"<RandomVariable: {len(self._points):,} points, mean {mean}, sd {sd}>"

    def __bool__(self) -> bool:
        raise TypeError("A random variable is neither true nor false. For a probability, use (X > 0).mean().")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(
            "A RandomVariable is not an array. Use its points and weights, or fastmc.embedding.apply(f, X) for a "
            "function that is not a ufunc."
        )

    def __getitem__(self, index: Any) -> "RandomVariable":
        if not self.shape:
            raise TypeError("This variable is a single number, and has no columns.")
        if isinstance(index, str):
            part = self._on(self._layout, select(self._variables, self._points, index))
        else:
            part = self._on(self._layout, self._rows[:, np.arange(self._rows.shape[1]).reshape(self.shape)[index]])
        part._unreduced = None if self._unreduced is None else self._unreduced[index]
        return part

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature or ufunc.nout != 1:
            return NotImplemented
        operands = [x if isinstance(x, RandomVariable) else as_floats("An operand", x) for x in inputs]
        rank = max(len(x.shape) for x in operands)

        def elementwise(*arrays: FloatArray) -> FloatArray:
            # The axis of points stays first, and the values broadcast against each other as arrays would.
            aligned = [
                array[:, *[None] * (1 + rank - array.ndim)] if isinstance(x, RandomVariable) else array
                for x, array in zip(operands, arrays, strict=True)
            ]
            out = empty_on_huge_pages(np.broadcast(*aligned).shape)
            with np.errstate(all="ignore"):  # a value that is not finite is refused, with its inputs
                return _LOGICAL.get(ufunc, ufunc)(*aligned, out=out)

        return _evaluate(elementwise, ufunc.__name__, operands, copy=False)

    def _rebind(self, other: Any) -> Any:
        """Variables never change, so Python should read X += Y as X = X + Y."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebind
    __iand__ = __ior__ = __ixor__ = _rebind

    def expect(self, f: Callable[[FloatArray], ArrayLike] | None = None) -> Any:
        """The expectation of f, which maps all the points at once to shape (m,) or (m, ...).

        Parameters
        ----------
        f : callable, optional
            By default the identity.
        """
        return self.mean() if f is None else apply(f, self).mean()

    def _weighted_sum(self, f: Callable[[FloatArray], FloatArray]) -> Any:
        """Of f at the points, in blocks that stay in the cache."""
        weights, step = self.weights, max(_NUMBERS_PER_BLOCK // self._points[0].size, 1)
        blocks = (slice(start, start + step) for start in range(0, len(weights), step))
        return sum(np.einsum("i,i...->...", weights[block], f(self._points[block])) for block in blocks)

    def mean(self) -> Any:
        """The weighted mean. For an event such as ``X > 0``, its probability."""
        return self._mean.copy()

    @cached_property
    def _mean(self) -> Any:
        first = self._points[0] / 2  # differences of halves cannot overflow, and a constant's are zero
        return 2 * (first + self._weighted_sum(lambda block: block / 2 - first))

    def var(self) -> Any:
        """The weighted variance of each element."""
        return self.std() ** 2

    def std(self) -> Any:
        """The weighted standard deviation of each element."""
        with np.errstate(all="ignore"):
            variance = self._weighted_sum(lambda block: np.square(block - self._mean))
        if np.all((variance > 1e-250) & (variance < np.inf)):
            return np.sqrt(variance)
        # The squares may have left the range of a float.
        unit = np.maximum(self._points.max(axis=0) / 2 - self._points.min(axis=0) / 2, np.finfo(float).tiny)
        variance = self._weighted_sum(lambda block: np.square((block / 2 - self._mean / 2) / unit))
        return unit * np.sqrt(np.maximum(variance, 0)) * 2

    def quantile(self, q: ArrayLike) -> Any:
        """The weighted quantiles of each element.

        Parameters
        ----------
        q : float or array
            From 0 to 1.
        """
        weights, shares = self._probabilities("quantile"), as_floats("q", q)
        check_each("q", (flat := shares.ravel()), (flat >= 0) & (flat <= 1), "must lie between 0 and 1")
        return np.quantile(self._points, shares, axis=0, weights=weights, method="inverted_cdf")

    def _probabilities(self, action: str) -> FloatArray:
        if (weights := self._layout.weights).min() < 0:
            raise ValueError(f"{action}() needs weights that are not negative. reduce(n) gives such weights.")
        return weights

    def _select(self, rows: np.ndarray, weights: FloatArray, same_distribution: bool) -> "RandomVariable":
        selection = Selection(self._layout, rows, weights, self._rows[rows, 0])
        variable = self._on(Layout((selection,), len(rows)), self._points[rows], self._variables)
        if same_distribution:
            variable._unreduced = self if self._unreduced is None else self._unreduced
        return variable

    def reduce(
        self,
        n: int,
        *,
        kernel: CovarianceFunction | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> "RandomVariable":
        """At most n of the points, with positive weights that come closest in MMD. Each keeps its origins.

        Parameters
        ----------
        n : int
            At most 1,000. For more, use `resample`.
        kernel, threads, progress, rng
            As for `fastmc.quadrature.design`, which chooses the points. The default kernel compares both their
            values and their ranks, so that moments and quantiles are both kept.
        """
        if check_count("n", n) >= len(self._points) and self.weights.min() >= 0:
            return self
        # By their values alone, all but the tail of a skewed variable's points would look alike.
        rows = self._rows if kernel is not None else np.column_stack([self._rows, *self._ranks()])
        draws = Draws(rows, self.weights)
        rule = design(draws, n, kernel=kernel, weights="non_negative", threads=threads, progress=progress, rng=rng)
        # Of rows with the same value take a random one, or the origins of an event's rows would all be alike.
        order = check_rng(rng).permutation(len(self._points))
        first, inverse = distinct_rows(np.concatenate([rows[order], rule.nodes]))
        chosen, weights = order[first[inverse[len(order) :]]], rule.weights
        if kernel is None:  # a far tail has too little mass to show in the MMD, but it moves the mean
            weights = _with_mean(self._rows[chosen], weights, np.ravel(self.mean()))
        return self._select(chosen, weights, same_distribution=True)

    def _ranks(self) -> Iterator[FloatArray]:
        """For each element, the share of the weight below each point."""
        for column in self._rows.T:
            inverse = np.unique(column, return_inverse=True)[1]
            masses = np.bincount(inverse, np.abs(self.weights))
            yield (np.cumsum(masses) - masses / 2)[inverse]

    def resample(self, n: int, *, rng: Seed = None) -> "RandomVariable":
        """n points of equal weight in random order, by stratified resampling. Each keeps its origins.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional
        """
        n, generator = check_count("n", n), check_rng(rng)
        check_memory(n * (40.0 + self._rows[0].nbytes), f"{n:,} points", "Ask for fewer.")
        rows = generator.permutation(stratified_rows(self._probabilities("resample"), generator.random(n)))
        return self._select(rows, np.full(n, 1 / n), same_distribution=True)

    def reweight(self, log_weights: Callable[[FloatArray], ArrayLike] | ArrayLike) -> "RandomVariable":
        """The distribution tilted by importance weights. Variables that are later combined with it are tilted too.

        Parameters
        ----------
        log_weights : callable or array of shape (m,)
            The log of the new density over the old, up to a constant: at each point, or as a function of all
            the points. -inf drops a point.
        """
        logs = as_floats("log_weights", log_weights(self._points.copy()) if callable(log_weights) else log_weights)
        if logs.shape not in (self.weights.shape, (len(self.weights), 1)):
            raise ValueError(f"log_weights has shape {logs.shape}, but must have shape {self.weights.shape}.")
        logs = logs.ravel()
        check_each("log_weights", logs, logs < np.inf, "must be finite or -inf")
        if logs.max() == -np.inf:
            raise ValueError("log_weights is -inf at every point, so no distribution is left.")
        with np.errstate(over="ignore"):  # to -inf, which is a weight of zero
            weights = normalise("The new weights", self.weights * np.exp(logs - logs.max()))
        rows = np.flatnonzero(weights)
        before, after = (1 / (shares**2).sum() for shares in (self.weights, weights))
        if after < min(MIN_EFFECTIVE_POINTS, before / 10):
            warn_of(
                [f"Reweighting leaves about {after:.1f} effective points of {before:.0f}. Start nearer the target."]
            )
        return self._select(rows, weights[rows], same_distribution=False)

    def plot(self) -> Any:
        """Draw the density of each element, or its probabilities if it has few values. Returns the figure."""
        if len(self._names) > MAX_TRACES:
            raise ValueError(f"A plot shows at most {MAX_TRACES} elements. Choose some, as in X[:4].plot().")
        return density_plot(self._rows, self._probabilities("plot"), self._names)


def _read_and_identify(source: Any) -> tuple[FloatArray, list[np.ndarray]]:
    """Finite draws of shape (draw, dim), which may be the caller's; and what depends on each and on its place."""
    array = read_draws("points", source)
    values = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    flat, n_left = values.ravel(), values.size % _WIDTH
    sums = [checksum(flat[n_left:].reshape(-1, _WIDTH))] if n_left < len(flat) else []
    if not _has_finite_sum(flat) or values.shape[1] > MAX_DIM:
        check_draws("points", source)  # which says where any fault is
    return values, [flat[:n_left], np.array(sums, np.uint64)]


def _has_finite_sum(values: FloatArray) -> bool:
    """The quickest test, which fails if any value is not finite."""
    return bool(np.isfinite(np.einsum("i->", values.ravel())))


def _with_mean(points: FloatArray, weights: FloatArray, mean: FloatArray) -> FloatArray:
    """The weights, tilted towards this mean by no more than half of any one."""
    centre, scale, roots = weights @ points, spread(points, weights), np.sqrt(weights)
    tilts = np.linalg.lstsq(((points - centre) / scale).T * roots, (mean - centre) / scale, rcond=1e-6)[0] / roots
    return normalise("The new weights", weights * (1 + tilts / max(1, 2 * np.abs(tilts).max())))


def apply(f: Callable[..., ArrayLike], *variables: Any) -> RandomVariable:
    """The distribution of a function of random variables. It is approximate, as their points are.

    Parameters
    ----------
    f : callable
        It is called once, with an array of shape (m, ...) for each variable, and returns shape (m,) or (m, ...).
        The rows are a product grid over independent variables, and are paired where they share an origin.
    *variables : RandomVariable
        Other arguments are passed to f as they are.

    Returns
    -------
    RandomVariable

    References
    ----------
    Schölkopf, Muandet, Fukumizu, Harmeling and Peters (2015), "Computing functions of random variables via
    reproducing kernel Hilbert space representations".
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not {type(f).__name__}.")
    if not any(isinstance(x, RandomVariable) for x in variables):
        raise TypeError("apply needs at least one RandomVariable after f.")
    return _evaluate(f, "f", variables, copy=True)


def _evaluate(f: Callable[..., ArrayLike], name: str, operands: Sequence[Any], copy: bool) -> RandomVariable:
    given = {place: x for place, x in enumerate(operands) if isinstance(x, RandomVariable)}
    variables = {place: _best_version(x, list(given.values())) for place, x in given.items()}
    layout = join([x._layout for x in variables.values()])
    # A ufunc cannot tell in what order it gets the points, so those of one long input may as well stay shuffled.
    stays_shuffled = not (copy or layout.factors[1:]) and all(x._scenarios is not None for x in variables.values())
    stays_shuffled &= not any(np.ndim(x) for place, x in enumerate(operands) if place not in given)
    rows = replace(layout, is_sampled=True) if stays_shuffled else layout
    columns = {place: x._at(rows) for place, x in variables.items()}
    arguments = list(operands)
    for place, column in columns.items():
        arguments[place] = column.copy() if copy else column
    values = np.array(as_floats(f"The result of {name}", f(*arguments)), copy=copy or None)
    if values.ndim == 0 or len(values) != layout.size or values.size == 0:
        raise ValueError(f"{name} must give a value or row for each of {layout.size} points, not shape {values.shape}.")
    if not _has_finite_sum(values) and not (finite := np.isfinite(values)).all():
        index = tuple(np.argwhere(~finite)[0])
        inputs = " and ".join(str(column[index[0]].tolist()) for column in columns.values())
        raise ValueError(f"{name} is {values[index]} at {inputs}. It must be finite at every point of its inputs.")
    result = RandomVariable._on(layout, values)
    if stays_shuffled:
        result._scenarios = vars(result).pop("_points")
    return result


def _best_version(variable: RandomVariable, operands: Sequence[RandomVariable]) -> RandomVariable:
    """Reduced points were chosen for their own values, and say little of how those vary with a relative's."""
    if variable._unreduced is None:
        return variable
    (selection,) = variable._layout.factors
    lineages = (x._layout.lineage for x in operands)
    has_relative = any(selection.key not in keys and not selection.lineage.isdisjoint(keys) for keys in lineages)
    return variable._unreduced if has_relative else variable
