"""From values at nodes to an estimate and its error bar."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.quadrature.draws import SUBSAMPLE, Draws, MonteCarloError
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.integral import Integral
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.measures import Measure, Uniform
from fastmc.quadrature.splines import spline_variances
from fastmc.quadrature.tails import Tail, tail_at_nodes
from fastmc.quadrature.trends import axial_powers, radial_powers, steepest_directions, trend_bias
from fastmc.results.problems import name_some

STRETCHES = 2.0 ** np.arange(-7, 5.5, 0.5)  # of the default length scales, among which the likelihood chooses
MIN_FREEDOM = 3
MIN_NODES = 8  # fewer can agree with each other by symmetry alone
RESOLVED = 0.03  # an sd below this share of f's mean deviation shows that the nodes follow even a heavy tail
MIN_EFFECTIVE_DRAWS = 20


@storable
class NodeSet(NamedTuple):
    """Nodes, and the measure for which they were chosen."""

    nodes: FloatArray
    measure: Measure
    stand_in: Measure  # the measure, or a subsample of it that had no part in choosing the nodes
    masses: FloatArray | None = None  # when the nodes are all the draws, their weights

    def least_squared_mmd(
        self, kernel: CovarianceFunction, system: GramSystem, means: FloatArray, threads: int
    ) -> float:
        total = self.stand_in.total(kernel, threads)
        if self.stand_in is self.measure or not isinstance(self.stand_in, Draws):
            return system.least_squared_mmd(means, total)
        # On average a subsample is further from the nodes' span than the draws are. But if the nodes are all
        # that it holds, draws too rare to be in it must still be counted.
        unseen = SUBSAMPLE**-2 if len(self.stand_in.support[0]) <= len(self.nodes) else 0
        return system.least_squared_mmd(self.stand_in.means(kernel, self.nodes, threads), total) + unseen


class Output(NamedTuple):
    """The integral of one output of f. The variance is the rule's alone, without the draws' own error."""

    value: float
    variance: float
    freedom: float
    weights: FloatArray
    lengthscale: FloatArray
    tail: Tail = Tail()
    monte_carlo: MonteCarloError = MonteCarloError()


def estimate(
    node_set: NodeSet, kernel: CovarianceFunction, fits: bool, values: FloatArray, threads: int, progress: bool | None
) -> Integral:
    """Integrate each output separately. If `fits`, the kernel's length scales are replaced."""
    n, shape, measure = len(values), values.shape[1:], node_set.measure
    columns = values.reshape(n, -1)
    # Centring on one of the values makes constants exact; scaling keeps squares in range.
    centres = np.quantile(columns, 0.5, axis=0, method="lower")
    units = np.abs(columns - centres).max(axis=0)
    standard = (columns - centres) / np.where(units > 0, units, 1)

    with progress_bar(fits * len(STRETCHES) + columns.shape[1], "Fitting", progress) as bar:
        outputs = _outputs(node_set, kernel, fits, standard, threads, bar.update)
        bar.update(bar.total - bar.n)
    value, variance, freedom, weights, lengthscale, tails, of_draws = map(np.array, zip(*outputs, strict=True))
    (widening, wild), (monte_carlo, draws_freedom, wild_draws) = tails.T, of_draws.T
    if isinstance(measure, Uniform) and measure.dim == 1:
        positions = (node_set.nodes[:, 0] - measure.low) / (measure.high - measure.low)
        variance = np.minimum(variance, widening**2 * spline_variances(positions, standard, value))
    problems = list(measure.problems)
    if node_set.masses is None:
        deviations = np.abs(weights * (standard - value).T).sum(axis=1)
        # A box has no tail beyond its nodes, and between them the index cannot tell a pole from a harmless peak.
        heavy = (wild > 0) & (np.sqrt(variance) > RESOLVED * deviations) & (not isinstance(measure, Uniform))
        problems += _problems(n, units == 0, freedom, heavy, shape)
    sd = np.sqrt(variance + monte_carlo**2)
    if isinstance(measure, Draws):
        if measure.n_chains and draws_freedom.min() < min(MIN_EFFECTIVE_DRAWS, len(measure.points) / 20):
            problems.append(
                f"For this f the {len(measure.points):,} draws are worth about {draws_freedom.min() + 1:.0f} "
                "independent ones. Run the chains longer; if the draws are independent but sorted, shuffle them."
            )
        if wild_draws.any():
            problems.append(
                f"Over these draws a few extreme values of {_which(wild_draws, shape)} weigh so much that its mean may "
                "lie far outside the interval, or not exist. Use more draws."
            )
        with np.errstate(invalid="ignore"):  # Welch and Satterthwaite's rule; NaN where sd is zero or infinite
            shares = variance / sd**2
            freedom = np.fmax(1 / (shares**2 / freedom + (1 - shares) ** 2 / draws_freedom), 1)
    rounding = np.finfo(float).eps * np.abs(weights * columns.T).sum(axis=1)
    units = np.where(units > 0, units, 1)
    return Integral(
        value=(centres + units * value).reshape(shape)[()],
        sd=np.hypot(units * sd, rounding).reshape(shape)[()],
        monte_carlo_sd=(units * monte_carlo).reshape(shape)[()],
        degrees_of_freedom=freedom.reshape(shape)[()],
        nodes=node_set.nodes.copy(),
        values=values,
        weights=weights.T.reshape(values.shape),
        lengthscale=lengthscale.reshape(*shape, measure.dim),
        names=measure.names,
        problems=problems,
    )


def _outputs(
    node_set: NodeSet, kernel: CovarianceFunction, fits: bool, columns: FloatArray, threads: int, tick: Callable
) -> list[Output]:
    nodes, measure, _, masses = node_set
    if masses is not None and isinstance(measure, Draws):
        return [
            Output(
                masses @ values, 0, np.inf, masses, kernel.lengthscale, Tail(), measure.error_of(values[measure.places])
            )
            for values in columns.T
        ]
    stretches, varies = np.ones(columns.shape[1]), columns.any(axis=0)
    if fits and varies.any() and len(nodes) > 2:
        kernel = measure.resolve(kernel.with_lengthscale(None))
        scores = []
        for stretch in STRETCHES:
            system = GramSystem(kernel.with_lengthscale(kernel.lengthscale * stretch), nodes)
            scores.append(system.log_likelihoods(columns[:, varies]))
            tick(1)
        stretches[varies] = STRETCHES[np.argmax(scores, axis=0)]
    outputs: dict[int, Output] = {}
    for stretch in np.unique(stretches):
        chosen, fitted = np.flatnonzero(stretches == stretch), kernel.with_lengthscale(kernel.lengthscale * stretch)
        outputs.update(zip(chosen.tolist(), _with_kernel(node_set, fitted, columns[:, chosen], threads), strict=True))
        tick(len(chosen))
    return [outputs[index] for index in range(columns.shape[1])]


def _with_kernel(node_set: NodeSet, kernel: CovarianceFunction, columns: FloatArray, threads: int) -> Iterator[Output]:
    nodes, measure = node_set.nodes, node_set.measure
    system, means = GramSystem(kernel, nodes), measure.means(kernel, nodes, threads)
    weights = system.weights(means)
    if len(nodes) == 1:
        yield from [Output(0, np.inf, 1, weights, kernel.lengthscale)] * columns.shape[1]
        return
    residuals = system.residuals(columns)
    amplitudes = (residuals**2).sum(axis=0) / (len(nodes) - 1)
    model_variances = amplitudes * node_set.least_squared_mmd(kernel, system, means, threads)
    biases = _squared_biases(node_set, system, weights, columns, residuals)
    left_out, coefficients = system.left_out_errors(columns), system.coefficients(columns)
    for values, errors, series, model_variance, bias in zip(
        columns.T, left_out.T, coefficients.T, model_variances, biases, strict=True
    ):
        variance, freedom = _jackknife(values, weights, errors, least_share=1 if kernel.nu == np.inf else 0.25)
        tail, monte_carlo = tail_at_nodes(values, weights, errors), MonteCarloError()
        variance = model_variance + tail.widening(freedom) ** 2 * (variance + bias)
        if isinstance(measure, Draws):
            # f is known only at the nodes, so its interpolant stands in for it along the chains.
            interpolant = kernel.sums(measure.points, nodes, np.ascontiguousarray(series), threads)
            unexplained = np.average(errors**2, weights=np.abs(weights))
            monte_carlo = measure.error_of(interpolant, unexplained)
        yield Output(weights @ values, variance, freedom, weights, kernel.lengthscale, tail, monte_carlo)


def _squared_biases(
    node_set: NodeSet, system: GramSystem, weights: FloatArray, columns: FloatArray, residuals: FloatArray
) -> FloatArray:
    """For each column, from its trends away from the centre and along the line on which it is steepest."""
    measure = node_set.measure
    standard = measure.standardise(node_set.nodes)
    radial = trend_bias(system, weights, radial_powers(standard) - measure.radial_means(), residuals)
    axial = [
        trend_bias(system, weights, axial_powers(standard @ direction) - measure.axial_means(direction), column)
        for direction, column in zip(steepest_directions(standard, columns), residuals.T, strict=True)
    ]
    return radial**2 + np.square(axial)


def _jackknife(
    values: FloatArray, weights: FloatArray, left_out_errors: FloatArray, least_share: float
) -> tuple[float, float]:
    """The variance that a stationary model misses at kinks, jumps and peaks, and its degrees of freedom.

    Leaving a node out shifts the estimate by its weight times its left-out error, and doubles the gap around it.
    Where the nodes resolve f, even across a jump, the real error is at most half of that shift. Where they do not,
    it is all of it, as in plain Monte Carlo, and is known only from the few nodes that dominate the sum.
    The RBF's interpolant rings far from a kink or a jump, so it earns no such discount.
    """
    squares, n = (weights * left_out_errors) ** 2, len(values)
    if not squares.any():
        return 0.0, n - 1
    unresolved = min(np.mean(left_out_errors**2) / values.var(), 1)
    dominant_nodes = 1 / ((squares / squares.sum()) ** 2).sum()
    return (least_share + (1 - least_share) * unresolved) * squares.sum(), min(dominant_nodes / unresolved, n - 1)


def _which(flagged: np.ndarray, shape: tuple[int, ...]) -> str:
    return name_some([f"f{list(index)}" for index in np.ndindex(shape)], flagged) if shape else "f"


def _problems(
    n: int, constant: np.ndarray, freedom: FloatArray, heavy: np.ndarray, shape: tuple[int, ...]
) -> list[str]:
    problems = []
    if constant.any():
        problems.append(
            f"The value of {_which(constant, shape)} is the same at all {n} nodes. That is exact for a constant, "
            "but the error bar cannot show a feature that every node misses."
        )
    if (few := ((freedom < MIN_FREEDOM) | (n < MIN_NODES)) & ~constant).any():
        problems.append(
            f"The integral of {_which(few, shape)} rests on a few nodes, so the error bar is unreliable. "
            "Use more nodes, or a measure that has its mass where f is large."
        )
    if (heavy := heavy & ~few).any():
        problems.append(
            f"The values of {_which(heavy, shape)} have so heavy a tail that much of the integral may lie where there "
            "is no node, and outside the interval. Use more nodes, or a measure that has its mass where f is large."
        )
    return problems
