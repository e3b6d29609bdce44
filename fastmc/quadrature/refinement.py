"""Adding nodes to a finished integral, where f is rough."""

import copy
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.checks import check_count, check_rng
from fastmc._common.progress import progress_bar
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray, Seed
from fastmc.quadrature.estimation import NodeSet, estimate
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.integral import MOST_FAILED, Integral, evaluate
from fastmc.quadrature.kernels import Matern
from fastmc.quadrature.rule import MAX_NODES
from fastmc.results.problems import warn_of

_GROWTH, _LEAST_BATCH = 0.25, 8
_LEAST_VARIANCE = 1e-9  # a candidate with less is, but for rounding, a node already


def refine(
    integral: Integral,
    f: Callable[[FloatArray], ArrayLike],
    tolerance: ArrayLike,
    *,
    max_nodes: int = 1000,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Integral:
    """Add nodes to an integral, most of them where f is rough, until its 95% interval is narrow enough.

    Each round calls f once, with a quarter as many new nodes as there are. No node is evaluated twice,
    unless f raises. There is at least one round, which tests the first interval.
    If over a quarter of all the nodes fail, it stops and reports that.

    Parameters
    ----------
    integral : Integral
        It is not changed.
    f : callable
        The same integrand.
    tolerance : float, or array shaped like one value of f
        How far either end of the interval may lie from the value, in f's units.
    max_nodes : int
        The most nodes in all, up to 3,000. To stop short of the tolerance is a problem.
    threads, progress, rng
        As for `design`.

    Returns
    -------
    Integral
    """
    if not isinstance(integral, Integral) or integral._source is None or not callable(f):
        raise TypeError("refine takes a result of integrate, and then the function that was integrated.")
    goal, max_nodes = as_floats("tolerance", tolerance), check_count("max_nodes", max_nodes, maximum=MAX_NODES)
    if goal.shape not in ((), np.shape(integral.value)):
        raise ValueError(f"tolerance has shape {goal.shape}, but a value of f has {np.shape(integral.value)}.")
    check_each("tolerance", goal.ravel(), goal.ravel() > 0, "must be positive")
    threads, generator = resolve_threads(threads), check_rng(rng)
    (node_set, kernel, fits, values), remedy, error = integral._source, "", None
    last_sd = integral.sd
    with progress_bar(max_nodes, "Refining", progress) as bar:
        while True:
            excess = integral._reach() / goal
            # An interval shows nothing while it is in doubt, or before new nodes have tested it.
            if np.all(excess <= 1) and node_set.is_adapted and not integral._is_doubtful:
                break
            if np.any((2 * integral.monte_carlo_sd > goal) & (integral.monte_carlo_sd > 0.9 * integral.sd)):
                remedy = "Use more draws, as the error is mostly theirs."
                break
            if len(integral.failed_nodes) > MOST_FAILED * len(values):
                remedy = "It stopped because f fails at too many of them."
                break
            count = min(max(int(_GROWTH * len(values)), _LEAST_BATCH), max_nodes - len(values))
            with single_threaded_blas():
                urgency = np.ravel(np.minimum(excess, 1e100))
                new = _rough_places(node_set, values, urgency, count, threads, generator)
                if not node_set.n_probes and not node_set.is_adapted:  # the tails have not been checked yet
                    new = np.vstack([node_set.measure.probes(), new])[: max(max_nodes - len(values), 0)]
            if len(new) == 0:
                remedy = "Raise max_nodes or the tolerance."
                break
            more, raised = evaluate(f, node_set.measure.to_user(new), values[0])
            if more.shape[1:] != values.shape[1:]:
                raise ValueError(
                    f"f gives values of shape {more.shape[1:]}, but the integral's have {values.shape[1:]}."
                )
            node_set = node_set._replace(nodes=np.vstack([node_set.nodes, new]), n_probes=0, is_adapted=True)
            values, error = np.concatenate([values, more]), error or raised
            with single_threaded_blas():
                integral = estimate(node_set, kernel, fits, values, threads, False, error)
            # Rounds stop at the first narrow interval, which near a pole is often luck. The next round must confirm it.
            integral.sd, last_sd = np.maximum(integral.sd, last_sd / 2), integral.sd
            bar.update(len(values) - bar.n)
    if np.any(excess > 1):
        integral = copy.copy(integral)
        short = f"With {len(values):,} nodes the interval is {np.max(excess):.2g} times as wide as the tolerance."
        integral.problems = [*integral.problems, f"{short} {remedy}"]
    warn_of(integral.problems)
    return integral


def _rough_places(
    node_set: NodeSet, values: FloatArray, urgency: FloatArray, count: int, threads: int, rng: np.random.Generator
) -> FloatArray:
    """Up to `count` nodes that most lower the variance, if the amplitude near each old node is what it shows."""
    from scipy.spatial import KDTree  # slow to import

    nodes, measure, n = node_set.nodes, node_set.stand_in, len(values)
    if count <= 0 or node_set.masses is not None:
        return nodes[:0]
    # A rough kernel that reaches a few nodes, so that it still tells points apart where they crowd.
    kernel = measure.resolve(None)
    lengths = np.minimum(kernel.lengthscale, 20 * n ** (-1 / measure.dim) * measure.scale)
    kernel = (Matern(1.5) if measure.allows_matern else kernel).with_lengthscale(
        lengths / (1 if measure.allows_matern else 3)
    )
    columns = values.reshape(n, -1)
    worked = np.isfinite(columns).all(axis=1)
    columns = columns[worked] - columns[worked][0]
    system, roughness = GramSystem(kernel, nodes[worked]), np.zeros(n)
    if worked.sum() > 1:
        squares = system.left_out_errors(columns / (np.abs(columns).max(axis=0) + 1e-300)) ** 2
        roughness[worked] = squares / (squares.sum(axis=0) + 1e-300) @ urgency**2 / system.left_out_variances
    pool = measure.candidates(max(4096, 4 * n), n, rng)
    nearest = KDTree(nodes / measure.scale).query(pool / measure.scale, [1, min(2, n)])[1]
    amplitudes = roughness[nearest].mean(axis=1) + np.median(roughness) + 1e-200

    # Failed nodes count here, so that they are not tried again.
    system, factor = system if worked.all() else GramSystem(kernel, nodes), np.empty((n + count, len(pool)))
    factor[:n] = system.whiten(kernel(nodes, pool))
    residuals = measure.means(kernel, pool, threads) - system.whiten(measure.means(kernel, nodes, threads)) @ factor[:n]
    variances, chosen = 1 - np.einsum("ij,ij->j", factor[:n], factor[:n]), []
    for rank in range(n, n + count):
        is_new = variances > _LEAST_VARIANCE
        if not is_new.any():
            break
        chosen.append(best := np.where(is_new, amplitudes * residuals**2 / np.where(is_new, variances, 1), -1).argmax())
        root = np.sqrt(variances[best])
        factor[rank] = (kernel(pool[[best]], pool)[0] - factor[:rank, best] @ factor[:rank]) / root
        residuals -= factor[rank] * (residuals[best] / root)
        variances -= factor[rank] ** 2
    return pool[chosen]
