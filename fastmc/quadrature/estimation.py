"""From values at nodes to an estimate and its error bar."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.draws import SUBSAMPLE, Draws
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.integral import Integral
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.measures import Measure, Uniform
from fastmc.quadrature.trends import axial_powers, radial_powers, steepest_directions, trend_bias
from fastmc.results.problems import name_some

STRETCHES = 2.0 ** np.arange(-7, 5.5, 0.5)  # of the default length scales, among which the likelihood chooses
MIN_FREEDOM = 3
MIN_NODES = 8  # fewer can agree with each other by symmetry alone
MIN_NODES_FOR_TAILS = 50  # among fewer, three nodes can hold half the variance of any f
MIN_EFFECTIVE_DRAWS = 20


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
    monte_carlo_sd: float = 0.0
    monte_carlo_freedom: float = np.inf


def estimate(node_set: NodeSet, kernel: CovarianceFunction, fits: bool, values: FloatArray, threads: int) -> Integral:
    """Integrate each output separately. If `fits`, the kernel's length scales are replaced."""
    n, shape, measure = len(values), values.shape[1:], node_set.measure
    columns = values.reshape(n, -1)
    # Centring on one of the values makes constants exact; scaling keeps squares in range.
    centres = np.quantile(columns, 0.5, axis=0, method="lower")
    units = np.abs(columns - centres).max(axis=0)
    standard = (columns - centres) / np.where(units > 0, units, 1)

    outputs = _outputs(node_set, kernel, fits, standard, threads)
    value, variance, freedom, weights, lengthscale, monte_carlo, draws_freedom = map(
        np.array, zip(*outputs, strict=True)
    )
    problems = list(measure.problems)
    if node_set.masses is None:
        heavy = _has_heavy_tail(standard - value, weights.T, variance) & (not isinstance(measure, Uniform))
        problems += _problems(n, units == 0, freedom, heavy, shape)
    sd = np.sqrt(variance + monte_carlo**2)
    if isinstance(measure, Draws):
        if measure.n_chains and draws_freedom.min() < min(MIN_EFFECTIVE_DRAWS, len(measure.points) / 20):
            problems.append(
                f"For this f the {len(measure.points):,} draws are worth about {draws_freedom.min() + 1:.0f} "
                "independent ones. Run the chains longer; if the draws are independent but sorted, shuffle them."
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
    node_set: NodeSet, kernel: CovarianceFunction, fits: bool, columns: FloatArray, threads: int
) -> list[Output]:
    nodes, measure, _, masses = node_set
    if masses is not None and isinstance(measure, Draws):
        return [
            Output(
                masses @ column, 0, np.inf, masses, kernel.lengthscale, *measure.standard_error(column[measure.places])
            )
            for column in columns.T
        ]
    stretches, varies = np.ones(columns.shape[1]), columns.any(axis=0)
    if fits and varies.any() and len(nodes) > 2:
        kernel = measure.resolve(kernel.with_lengthscale(None))
        systems = (GramSystem(kernel.with_lengthscale(kernel.lengthscale * s), nodes) for s in STRETCHES)
        stretches[varies] = STRETCHES[np.argmax([s.log_likelihoods(columns[:, varies]) for s in systems], axis=0)]
    outputs: dict[int, Output] = {}
    for stretch in np.unique(stretches):
        chosen, fitted = np.flatnonzero(stretches == stretch), kernel.with_lengthscale(kernel.lengthscale * stretch)
        outputs.update(zip(chosen.tolist(), _with_kernel(node_set, fitted, columns[:, chosen], threads), strict=True))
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
    model_variances += _squared_biases(node_set, system, weights, columns, residuals)
    left_out, coefficients = system.left_out_errors(columns), system.coefficients(columns)
    for values, errors, series, model_variance in zip(
        columns.T, left_out.T, coefficients.T, model_variances, strict=True
    ):
        variance, freedom = _jackknife(values, weights, errors, least_share=1 if kernel.nu == np.inf else 0.25)
        monte_carlo = 0.0, np.inf
        if isinstance(measure, Draws):
            # f is known only at the nodes, so its interpolant stands in for it along the chains.
            interpolant = kernel.sums(measure.points, nodes, np.ascontiguousarray(series), threads)
            unexplained = np.average(errors**2, weights=np.abs(weights))
            monte_carlo = measure.standard_error(interpolant, unexplained)
        yield Output(weights @ values, model_variance + variance, freedom, weights, kernel.lengthscale, *monte_carlo)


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


def _has_heavy_tail(deviations: FloatArray, weights: FloatArray, variances: FloatArray) -> np.ndarray:
    """Whether the three most extreme values hold most of a column's variance, and the rule's error is not tiny."""
    terms = np.abs(weights) * deviations**2
    extremes = np.take_along_axis(terms, np.argsort(np.abs(deviations), axis=0)[-3:], axis=0).sum(axis=0)
    totals = terms.sum(axis=0)
    return (extremes > totals / 2) & (variances > 1e-4 * totals) & (len(terms) >= MIN_NODES_FOR_TAILS)


def _problems(
    n: int, constant: np.ndarray, freedom: FloatArray, heavy: np.ndarray, shape: tuple[int, ...]
) -> list[str]:
    def which(flagged: np.ndarray) -> str:
        return name_some([f"f{list(index)}" for index in np.ndindex(shape)], flagged) if shape else "f"

    problems = []
    if constant.any():
        problems.append(
            f"The value of {which(constant)} is the same at all {n} nodes. That is exact for a constant, but the "
            "error bar cannot show a feature that every node misses."
        )
    if (few := ((freedom < MIN_FREEDOM) | (n < MIN_NODES)) & ~constant).any():
        problems.append(
            f"The integral of {which(few)} rests on a few nodes, so the error bar is unreliable. "
            "Use more nodes, or a measure that has its mass where f is large."
        )
    if (heavy := heavy & ~few).any():
        problems.append(
            f"Most of the variance of {which(heavy)} comes from its three most extreme values, so the error bar may "
            "miss a tail beyond the nodes. Use more nodes, or a measure that has its mass where f is large."
        )
    return problems
