"""From values at nodes to an estimate and its error bar."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.progress import progress_bar
from fastmc._common.transport import check_shapes, storable
from fastmc._common.types import FloatArray
from fastmc.quadrature.draws import Draws, MonteCarloError
from fastmc.quadrature.gram import GramSystem, best_on_grid
from fastmc.quadrature.integral import MOST_FAILED, Integral
from fastmc.quadrature.kernels import CovarianceFunction, Matern
from fastmc.quadrature.measures import Measure, Uniform
from fastmc.quadrature.tails import Layout, beyond_nodes, tail_at_nodes, unresolved
from fastmc.quadrature.trends import Trends
from fastmc.quadrature.variances import effective_count, fit_rivals, jackknife, variance_alone, variance_by_rivals
from fastmc.results.problems import name_some

STRETCHES = 2.0 ** np.arange(-7, 5.5, 0.5)  # of the default length scales, among which the likelihood chooses
MIN_SUPPORT = 3  # nodes
MIN_NODES = 8  # fewer can agree with each other by symmetry alone
RESOLVED = 0.03  # an sd below this share of f's mean deviation shows that the nodes follow even a heavy tail
MIN_EFFECTIVE_DRAWS = 20
_MOST_FOR_RIVALS = 1000  # nodes; beyond, the processes would take several times as long as the estimate
_WITHOUT_TRENDS = 2  # on a variance, as nodes that were not spread out share more of their errors
_UNRESOLVED = (0.01, 1)  # shares of f's variance, over which more and more of the jackknife counts
_NEGLIGIBLE = 1e-10  # as a squared MMD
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
    has_trends: bool = False  # whether they were spread to measure the trends; if not, only the error bar uses those

    def _check_loaded(self) -> None:
        for measure in (self.measure, self.stand_in):
            check_shapes(self, nodes=(len(self.nodes), measure.dim))
        check_count("n_probes", self.n_probes, 0, len(self.nodes) - 1)


class Output(NamedTuple):
    """The integral of one output of f. The variances are the rule's alone, without the draws' own error."""

    value: float
    variances: FloatArray  # below the value, and above it
    support: float  # how many nodes the error bar rests on
    weights: FloatArray
    lengthscale: FloatArray
    has_wild_tail: bool = False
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
        problems.append(_describe_failures(points, values, worked, error, may_raise=not node_set.is_adapted))
        n_probes = int(worked[len(worked) - node_set.n_probes :].sum())
        node_set = node_set._replace(nodes=node_set.nodes[worked], masses=None, n_probes=n_probes)
        values = values[worked]
    n, shape, measure = len(values) - node_set.n_probes, values.shape[1:], node_set.measure
    columns = values.reshape(len(values), -1)
    # Centring on one of the values makes constants exact; scaling keeps squares in range.
    centres = np.quantile(columns[:n], 0.5, axis=0, method="lower")
    units = np.abs(columns[:n] - centres).max(axis=0)
    standard = (columns - centres) / np.where(units > 0, units, 1)

    outputs = _outputs(node_set, kernel, fits, standard, threads, progress)
    value, variances, support, weights, lengthscale, wild, of_draws, unseen = map(np.array, zip(*outputs, strict=True))
    monte_carlo, draws_freedom, wild_draws = of_draws.T
    variance, is_doubtful = variances.max(axis=1), False
    if node_set.masses is None:
        deviations = np.abs(weights * (standard - value).T).sum(axis=1)
        heavy = wild & (np.sqrt(variance) > RESOLVED * deviations) | (unseen > _SURPRISE * np.sqrt(variance))
        few = ((support < MIN_SUPPORT) | (n < MIN_NODES)) & (units > 0)
        problems += _problems(n, units == 0, few, heavy & ~few, shape)
        is_doubtful = bool((few | heavy).any() or not units.any())  # a constant among other outputs is just that
    if not isinstance(measure, Draws) and not node_set.is_adapted and _misses_the_mass(measure, node_set.nodes[:n]):
        is_doubtful = True
        problems.append(
            "The nodes stand for the measure worse than half as many random draws would, so the error bar is "
            "unreliable. Give candidates and a length scale that suit the measure, or leave them out."
        )
    sd, freedom = np.sqrt(variance + monte_carlo**2), np.full(len(value), max(n - 1.0, 1))
    if isinstance(measure, Draws):
        problems += _draws_problems(measure, draws_freedom.min(), wild_draws, shape)
        with np.errstate(invalid="ignore"):  # Welch and Satterthwaite's rule; NaN where sd is zero or infinite
            shares = variance / sd**2
            freedom = np.fmax(1 / (shares**2 / freedom + (1 - shares) ** 2 / draws_freedom), 1)
    rounding = np.finfo(float).eps * np.abs(weights * columns.T).sum(axis=1)
    units = np.where(units > 0, units, 1)
    sds = np.hypot(units * np.sqrt(variances.T + monte_carlo**2), rounding)
    with np.errstate(invalid="ignore"):
        sides = np.fmin(sds / sds.max(axis=0), 1)
    return Integral(
        value=(centres + units * value).reshape(shape)[()],
        sd=sds.max(axis=0).reshape(shape)[()],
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
        _sides=sides.reshape(2, *shape),
    )


def _misses_the_mass(measure: Measure, nodes: FloatArray) -> bool:
    default = measure.resolve(None)
    kernel = default.with_lengthscale(default.lengthscale / 2)  # too short to extrapolate
    total = measure.total(kernel, 1)
    squared = GramSystem(kernel, nodes).least_squared_mmd(measure.means(kernel, nodes, 1), total)
    return squared > 2 * (1 - total) / len(nodes) + _NEGLIGIBLE


def _outputs(
    node_set: NodeSet, kernel: CovarianceFunction, fits: bool, columns: FloatArray, threads: int, progress: bool | None
) -> list[Output]:
    measure, masses, n = node_set.measure, node_set.masses, len(columns) - node_set.n_probes
    if masses is not None and isinstance(measure, Draws):
        exact = Output(0, np.zeros(2), np.inf, masses, kernel.lengthscale)
        return [exact._replace(value=masses @ y, monte_carlo=measure.error_of(y[measure.places])) for y in columns.T]
    varies, best = columns[:n].any(axis=0), np.zeros(columns.shape[1], int)
    tried = _kernels_to_try(node_set, kernel) if fits and varies.any() and n > 2 else []
    # Each rival would need a pass over all pairs of draws, whose own error is mostly the larger part anyway.
    has_rivals = varies.any() and MIN_NODES <= n <= _MOST_FOR_RIVALS and not isinstance(measure, Draws)
    trends, outputs = Trends(measure, node_set.nodes[:n]), dict[int, Output]()
    in_estimate = trends if node_set.has_trends else None
    with progress_bar(len(tried) + 1 + len(best), "Fitting", progress) as bar:
        if tried:
            best[varies] = 1 + _best_kernels(node_set, tried, in_estimate, columns[:n, varies], threads, bar.update)
        if has_rivals:
            found = fit_rivals(*measure.decorrelate(node_set.nodes[:n]), columns[:n, varies])
            rivals = found[..., np.cumsum(varies) - 1] * varies  # they all integrate a constant exactly
        bar.update()
        for index in np.unique(best):
            own = np.flatnonzero(best == index)
            opinions = rivals[..., own] if has_rivals else None
            fitted = _with_kernel(node_set, [kernel, *tried][index], trends, columns[:, own], opinions, threads)
            outputs.update(zip(own.tolist(), fitted, strict=True))
            bar.update(len(own))
    return [outputs[index] for index in range(len(best))]


def _kernels_to_try(node_set: NodeSet, kernel: CovarianceFunction) -> list[CovarianceFunction]:
    lengths = node_set.measure.resolve(None).lengthscale
    kinds = [kernel, Matern(0.5), Matern(1.5)] if node_set.is_adapted and node_set.measure.allows_matern else [kernel]
    return [kind.with_lengthscale(lengths * stretch) for kind in kinds for stretch in STRETCHES[:: len(kinds)]]


def _best_kernels(
    node_set: NodeSet,
    kernels: list[CovarianceFunction],
    trends: Trends | None,
    columns: FloatArray,
    threads: int,
    tick: Callable,
) -> np.ndarray:
    """For each column, the index of the kernel that fits it best."""
    nodes, scores = node_set.nodes[: len(columns)], []
    if not node_set.is_adapted:
        starts = np.tile(np.arange(0, len(kernels), 4), (columns.shape[1], 1))  # rounding can make several peaks
        tick(len(kernels))
        return best_on_grid(
            lambda k: GramSystem(kernels[k], nodes, trends).log_likelihoods(columns), len(kernels), starts
        )
    for kernel in kernels:  # the likelihood would fit the crowded places alone, which have little mass
        system = GramSystem(kernel, nodes, trends)
        weights = system.weights(node_set.stand_in.means(kernel, nodes, threads))
        scores.append(-jackknife(weights, system.left_out_errors(columns)))
        tick(1)
    return np.argmax(scores, axis=0)


def _with_kernel(
    node_set: NodeSet,
    kernel: CovarianceFunction,
    trends: Trends,
    columns: FloatArray,
    rivals: FloatArray | None,
    threads: int,
) -> Iterator[Output]:
    measure, n = node_set.measure, len(columns) - node_set.n_probes
    (nodes, probes), (columns, probed) = np.split(node_set.nodes, [n]), np.split(columns, [n])
    system, means = GramSystem(kernel, nodes, trends), measure.means(kernel, nodes, threads)
    weights = (system if node_set.has_trends else GramSystem(kernel, nodes)).weights(means)
    if n == 1:
        yield from [Output(0, np.full(2, np.inf), 1, weights, kernel.lengthscale)] * columns.shape[1]
        return
    estimates, left_out, coefficients = weights @ columns, system.left_out_errors(columns), system.coefficients(columns)
    slopes = trends.beside(kernel).T @ coefficients
    shifts, unseen = np.zeros((2, len(estimates))), np.zeros(len(estimates))
    if len(probes):
        points = np.vstack([nodes[:1], probes])  # the node fixes the constant
        fitted = kernel(points, nodes) @ coefficients + Trends(measure, points).beside(kernel) @ slopes
        places = measure.standardise(nodes), measure.standardise(probes)
        shifts, unseen = beyond_nodes(*places, probed - columns[0] - (fitted[1:] - fitted[0]), columns, left_out)

    jackknifed = jackknife(weights, left_out)
    variances = np.full(len(estimates), np.nan) if rivals is None else variance_by_rivals(estimates, rivals)
    variances *= 1 if node_set.has_trends else _WITHOUT_TRENDS
    # The rivals spread the roughness evenly, and so overstate it where nodes crowd to it.
    if (lacking := np.isnan(variances) | node_set.is_adapted).any():
        alone = variance_alone(jackknifed, estimates - system.weights(means) @ columns)
        variances[lacking] = np.fmin(variances, alone)[lacking]
    counts = effective_count((weights[:, None] * left_out) ** 2)
    spacing, all_weights = 0 if node_set.is_adapted else n ** (-1 / measure.dim), np.pad(weights, (0, len(probes)))
    layout = Layout(np.linalg.norm(measure.standardise(nodes), axis=1), spacing, isinstance(measure, Uniform))
    if isinstance(measure, Draws):
        at_draws = Trends(measure, measure.points).beside(kernel)
    for k, (values, errors) in enumerate(zip(columns.T, left_out.T, strict=True)):
        share, of_draws = unresolved(values, weights, errors), MonteCarloError()
        added, is_wild = tail_at_nodes(values, weights, errors, np.sqrt(share), variances[k], layout)
        # Where nodes do not predict each other, this is plain Monte Carlo, and no errors cancel.
        sides = max(variances[k], np.interp(share, _UNRESOLVED, [0, 0.5]) * jackknifed[k]) + added + shifts[:, k] ** 2
        if isinstance(measure, Draws):
            # f is known only at the nodes, so its interpolant stands in for it along the chains.
            interpolant = kernel.sums(measure.points, nodes, coefficients[:, k].copy(), threads)
            unexplained = np.average(errors**2, weights=np.abs(weights))
            of_draws = measure.error_of(interpolant + at_draws @ slopes[:, k], unexplained)
        support = counts[k] / share
        yield Output(estimates[k], sides, support, all_weights, kernel.lengthscale, is_wild, of_draws, unseen[k])


def _describe_failures(
    points: FloatArray, values: FloatArray, worked: np.ndarray, error: Exception | None, may_raise: bool
) -> str:
    first, count = np.argmin(worked), (~worked).sum()
    outcome = f"raised {error!r}" if error else f"is {values[first]}"
    failure = f"f {outcome} at node {first}, x = {points[first].tolist()}"
    if may_raise and count > MOST_FAILED * len(values):
        raise ValueError(
            f"{failure}, and failed at {count} of {len(values)} nodes. It must be finite wherever the measure has mass."
        )
    return (
        f"{failure}. The failures, {count} in all, were left out and f was interpolated there, which is "
        "wrong if it is really infinite or undefined."
    )


def _draws_problems(draws: Draws, freedom: float, wild: np.ndarray, shape: tuple[int, ...]) -> Iterator[str]:
    if draws.n_chains and freedom < min(MIN_EFFECTIVE_DRAWS, len(draws.points) / 20):
        yield (
            f"For this f the {len(draws.points):,} draws are worth about {freedom + 1:.0f} "
            "independent ones. Run the chains longer; if the draws are independent but sorted, shuffle them."
        )
    if wild.any():
        yield (
            f"Over these draws a few extreme values of {_which(wild, shape)} weigh so much that its mean may "
            "lie far outside the interval, or not exist. Use more draws."
        )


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
