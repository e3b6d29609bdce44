"""From values at nodes to an estimate and its error bar."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.quadrature.draws import SUBSAMPLE, Draws, MonteCarloError
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.integral import MOST_FAILED, Integral
from fastmc.quadrature.kernels import CovarianceFunction, Matern
from fastmc.quadrature.measures import Measure, Uniform
from fastmc.quadrature.tails import Tail, tail_at_nodes
from fastmc.quadrature.variances import beyond_nodes, jackknife, smooth_fits, squared_biases
from fastmc.results.problems import name_some

STRETCHES = 2.0 ** np.arange(-7, 5.5, 0.5)  # of the default length scales, among which the likelihood chooses
MIN_FREEDOM = 3
MIN_NODES = 8  # fewer can agree with each other by symmetry alone
RESOLVED = 0.03  # an sd below this share of f's mean deviation shows that the nodes follow even a heavy tail
MIN_EFFECTIVE_DRAWS = 20
_MARGIN = 1.5  # the distance to a better estimate is no random error, and should lie within a 50% interval too
_SURPRISE = 4  # sds of the integral, by which the probes must put it in doubt


@storable
class NodeSet(NamedTuple):
    """Nodes, and the measure for which they were chosen."""

    nodes: FloatArray
    measure: Measure
    stand_in: Measure  # the measure, or a subsample of it that had no part in choosing the nodes
    masses: FloatArray | None = None  # when the nodes are all the draws, their weights
    n_probes: int = 0  # the last nodes, which have no weight and only check the others
    is_adapted: bool = False  # whether they crowd where f is rough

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
    unseen: float = 0.0  # how much of the integral the probes say may lie beyond the nodes


def estimate(
    node_set: NodeSet,
    kernel: CovarianceFunction,
    fits: bool,
    values: FloatArray,
    threads: int,
    progress: bool | None,
    error: Exception | None = None,
) -> Integral:
    """Integrate each output separately, from the nodes at which f is finite. If `fits`, length scales are fitted."""
    points = node_set.measure.to_user(node_set.nodes)
    worked: Any = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    source, problems = (node_set, kernel, fits, values.copy()), list(node_set.measure.problems)
    if not worked.all():
        first = np.argmin(worked)
        failure = (
            f"f {f'raised {error!r}' if error else f'is {values[first]}'} at node {first}, x = {points[first].tolist()}"
        )
        if 1 - worked.mean() > MOST_FAILED and not node_set.is_adapted:
            raise ValueError(
                f"{failure}, and failed at {(~worked).sum()} of {len(values)} nodes. "
                "It must be finite wherever the measure has mass."
            )
        problems.append(
            f"{failure}. The failures, {(~worked).sum()} in all, were left out and f was interpolated there, which is "
            "wrong if it is really infinite or undefined."
        )
        n_probes = int(worked[len(worked) - node_set.n_probes :].sum())
        node_set, values = (
            node_set._replace(nodes=node_set.nodes[worked], masses=None, n_probes=n_probes),
            values[worked],
        )
    n, shape, measure = len(values) - node_set.n_probes, values.shape[1:], node_set.measure
    columns = values.reshape(len(values), -1)
    # Centring on one of the values makes constants exact; scaling keeps squares in range.
    centres = np.quantile(columns[:n], 0.5, axis=0, method="lower")
    units = np.abs(columns[:n] - centres).max(axis=0)
    standard = (columns - centres) / np.where(units > 0, units, 1)

    with progress_bar(fits * len(STRETCHES) + columns.shape[1], "Fitting", progress) as bar:
        outputs = _outputs(node_set, kernel, fits, standard, threads, bar.update)
        bar.update(bar.total - bar.n)
    value, variance, freedom, weights, lengthscale, tails, of_draws, unseen = map(np.array, zip(*outputs, strict=True))
    wild, (monte_carlo, draws_freedom, wild_draws) = tails[:, 1], of_draws.T
    is_doubtful = False
    if node_set.masses is None:
        deviations = np.abs(weights * (standard - value).T).sum(axis=1)
        heavy = (wild > 0) & (np.sqrt(variance) > RESOLVED * deviations) | (unseen > _SURPRISE * np.sqrt(variance))
        few = ((freedom < MIN_FREEDOM) | (n < MIN_NODES)) & (units > 0)
        problems += _problems(n, units == 0, few, heavy & ~few, shape)
        is_doubtful = bool((few | heavy).any() or not units.any())  # a constant among other outputs is just that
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
        nodes=points[worked],
        values=values,
        weights=weights.T.reshape(values.shape),
        lengthscale=lengthscale.reshape(*shape, measure.dim),
        names=measure.names,
        problems=problems,
        failed_nodes=points[~worked],
        _source=source,
        _is_doubtful=is_doubtful,
    )


def _outputs(
    node_set: NodeSet, kernel: CovarianceFunction, fits: bool, columns: FloatArray, threads: int, tick: Callable
) -> list[Output]:
    measure, masses, n = node_set.measure, node_set.masses, len(columns) - node_set.n_probes
    if masses is not None and isinstance(measure, Draws):
        return [
            Output(
                masses @ values, 0, np.inf, masses, kernel.lengthscale, Tail(), measure.error_of(values[measure.places])
            )
            for values in columns.T
        ]
    kernels, best, varies = [kernel], np.zeros(columns.shape[1], int), columns[:n].any(axis=0)
    if fits and varies.any() and n > 2:
        lengths, scores = measure.resolve(kernel.with_lengthscale(None)).lengthscale, []
        kinds = [kernel, Matern(0.5), Matern(1.5)] if node_set.is_adapted and measure.allows_matern else [kernel]
        kernels += [kind.with_lengthscale(lengths * stretch) for kind in kinds for stretch in STRETCHES[:: len(kinds)]]
        for tried in kernels[1:]:
            system = GramSystem(tried, node_set.nodes[:n])
            if node_set.is_adapted:  # the likelihood would fit the crowded places alone, which have little mass
                weights = system.weights(node_set.stand_in.means(tried, node_set.nodes, threads))
                scores.append(-(weights**2) @ system.left_out_errors(columns[:, varies]) ** 2)
            else:
                scores.append(system.log_likelihoods(columns[:n, varies]))
            tick(1)
        best[varies] = 1 + np.argmax(scores, axis=0)
    smooth = np.full((3, len(best)), -np.inf)
    if fits and varies.any() and n >= MIN_NODES and kernel.nu < np.inf and not isinstance(measure, Draws):
        smooth[:, varies] = smooth_fits(measure, node_set.nodes[:n], columns[:n, varies], threads)
    outputs: dict[int, Output] = {}
    for index in np.unique(best):
        chosen = np.flatnonzero(best == index)
        fitted = _with_kernel(node_set, kernels[index], columns[:, chosen], smooth[:, chosen], threads)
        outputs.update(zip(chosen.tolist(), fitted, strict=True))
        tick(len(chosen))
    return [outputs[index] for index in range(columns.shape[1])]


def _with_kernel(
    node_set: NodeSet, kernel: CovarianceFunction, columns: FloatArray, smooth: FloatArray, threads: int
) -> Iterator[Output]:
    measure, n = node_set.measure, len(columns) - node_set.n_probes
    (nodes, probes), (columns, probed) = np.split(node_set.nodes, [n]), np.split(columns, [n])
    system, means = GramSystem(kernel, nodes), measure.means(kernel, nodes, threads)
    weights, is_box = system.weights(means), isinstance(measure, Uniform) and measure.dim > 1
    if n == 1:
        yield from [Output(0, np.inf, 1, weights, kernel.lengthscale)] * columns.shape[1]
        return
    residuals, left_out = system.residuals(columns), system.left_out_errors(columns)
    coefficients, unseen = system.coefficients(columns), np.zeros(columns.shape[1])
    if len(probes):
        misses = probed - columns[0] - (kernel(probes, nodes) - kernel(nodes[:1], nodes)) @ coefficients
        unseen = beyond_nodes(measure.standardise(nodes), measure.standardise(probes), misses, columns, left_out)
    biases, amplitudes = squared_biases(measure, nodes, system, weights, columns, residuals), (residuals**2).sum(axis=0)
    # One amplitude does not describe an f whose rough places the nodes have sought out.
    squared_mmd = (
        0 if node_set.is_adapted else node_set._replace(nodes=nodes).least_squared_mmd(kernel, system, means, threads)
    )
    for k, (values, errors, (score, other, other_variance)) in enumerate(
        zip(columns.T, left_out.T, smooth.T, strict=True)
    ):
        # The RBF rings far from a kink, and adapted nodes were placed by these very errors, which flatters them.
        variance, freedom = jackknife(values, weights, errors, kernel.nu == np.inf or node_set.is_adapted)
        variance += amplitudes[k] / (n - 1) * squared_mmd + 4 * biases[k]  # a trend's bias is no random error either
        if score > -np.inf and score > system.log_likelihoods(values[:, None])[0]:
            # f is smoother than the kernel assumes, and the distance to a smooth model's estimate is the error itself.
            variance = min(variance, (_MARGIN * (weights @ values - other)) ** 2 + other_variance + biases[k])
        tail, monte_carlo = (
            tail_at_nodes(values, weights, errors, is_box and not node_set.is_adapted),
            MonteCarloError(),
        )
        variance *= tail.widening(freedom) ** 2
        if isinstance(measure, Draws):
            # f is known only at the nodes, so its interpolant stands in for it along the chains.
            interpolant = kernel.sums(measure.points, nodes, coefficients[:, k].copy(), threads)
            monte_carlo = measure.error_of(interpolant, np.average(errors**2, weights=np.abs(weights)))
        padded = np.pad(weights, (0, len(probes)))
        yield Output(weights @ values, variance, freedom, padded, kernel.lengthscale, tail, monte_carlo, unseen[k])


def _which(flagged: np.ndarray, shape: tuple[int, ...]) -> str:
    return name_some([f"f{list(index)}" for index in np.ndindex(shape)], flagged) if shape else "f"


def _problems(n: int, constant: np.ndarray, few: np.ndarray, heavy: np.ndarray, shape: tuple[int, ...]) -> list[str]:
    problems = []
    if constant.any():
        problems.append(
            f"The value of {_which(constant, shape)} is the same at all {n} nodes. That is exact for a constant, "
            "but the error bar cannot show a feature that every node misses."
        )
    if few.any():
        problems.append(
            f"The integral of {_which(few, shape)} rests on a few nodes, so the error bar is unreliable. "
            "Use more nodes, or a measure that has its mass where f is large."
        )
    if heavy.any():
        problems.append(
            f"The values of {_which(heavy, shape)} have so heavy a tail, or so sharp a peak, that much of the integral "
            "may lie where there is no node, and outside the interval. Use refine, or "
            "a measure that has its mass where f is large."
        )
    return problems
