"""Quadrature rules: designing one, and applying it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.checks import check_choice, check_count, check_memory, check_rng
from fastmc._common.labels import column_names
from fastmc._common.progress import progress_bar
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray, Seed
from fastmc.quadrature.draws import SUBSAMPLE, Draws, as_measure
from fastmc.quadrature.estimation import NodeSet, estimate
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.integral import Integral, as_values, evaluate
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.marginals import Marginals
from fastmc.quadrature.measures import Measure
from fastmc.quadrature.nodes import frank_wolfe_nodes, sequential_nodes
from fastmc.quadrature.plots import plot_nodes
from fastmc.quadrature.points import align_columns, as_points, distinct_rows
from fastmc.results.problems import warn_of
from fastmc.results.stored import Stored

METHODS = ("sequential", "frank_wolfe", "frank_wolfe_line_search")
WEIGHTS = ("bayesian", "non_negative", "frank_wolfe")
MAX_NODES = 3000  # beyond it, one factorisation takes long enough to hold up Ctrl-C
MAX_NON_NEGATIVE_NODES = 1000


@storable
class Rule(Stored):
    """Nodes and weights that stand in for a measure. `design` makes one. A saved rule holds its measure, draws too.

    Attributes
    ----------
    nodes : array of shape (n, dim)
        Distinct points, in the measure's units.
    weights : array of shape (n,)
        They sum to one. Bayesian weights can be negative.
    mmd : float
        The maximum mean discrepancy from the measure, not squared: the largest error of ``weights @ f(nodes)``
        for f of norm one in the kernel's space. Rounding keeps it above 3e-8, unless the nodes are all the draws.
    kernel : RBF or Matern
        The kernel of `weights` and `mmd`.
    method : str
    """

    exact: ClassVar[bool] = False
    kind = "quadrature"

    def __init__(
        self, node_set: NodeSet, weights: FloatArray, mmd: float, kernel: CovarianceFunction, method: str, fits: bool
    ) -> None:
        self.nodes, self.weights, self.mmd = node_set.measure.to_user(node_set.nodes), weights, mmd
        self.kernel, self.method = kernel, method
        self._node_set, self._fits = node_set, fits

    def __repr__(self) -> str:
        return f"<Rule: {self.method}, {len(self.nodes)} nodes on {self.nodes.shape[1]} axes, mmd {self.mmd:.3g}>"

    @property
    def problems(self) -> list[str]:
        """Those of the result that the rule compresses, if the measure is one."""
        return list(self._node_set.measure.problems)

    def integrate(
        self,
        f: Callable[[FloatArray], ArrayLike] | ArrayLike,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Integral:
        """The mean of f under the measure, with an error bar, as `fastmc.quadrature.integrate` gives it.

        Its weights suit the length scale and trends that it fits to f, so it differs from ``weights @ values``.

        Parameters
        ----------
        f : callable or array of shape (n, ...)
            The integrand, or its values at `nodes`, in their order, with NaN for any that failed.
        threads, progress
            As for `design`.
        """
        integral = self._integrate(f, self._node_set, threads, progress)
        warn_of(integral.problems)
        return integral

    def _integrate(self, f: Any, node_set: NodeSet, threads: int | None, progress: bool | None) -> Integral:
        threads, points = resolve_threads(threads), node_set.measure.to_user(node_set.nodes)
        values, error = evaluate(f, points) if callable(f) else (as_values(f, points), None)
        with single_threaded_blas():
            return estimate(node_set, self.kernel, self._fits, values, threads, progress, error)

    def plot(self, axes: tuple[int, int] = (0, 1)) -> Any:
        """Draw the nodes and weights and return the Matplotlib figure.

        Parameters
        ----------
        axes : pair of int
            Which of the measure's axes to show.
        """
        title = f"{len(self.nodes)} nodes, MMD {self.mmd:.2g}"
        return plot_nodes(self.nodes, self.weights, self._node_set.measure.names, axes, title)


def design(
    measure: Any,
    n: int,
    *,
    kernel: CovarianceFunction | None = None,
    method: str = "sequential",
    weights: str = "bayesian",
    candidates: int | ArrayLike | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Rule:
    """Choose nodes and weights for a measure, before any integrand is evaluated.

    Parameters
    ----------
    measure : Uniform, Gaussian, GaussianMixture, SciPy distributions, draws, Posterior or WeightedSample
        A list of SciPy distributions gives independent axes. An array has shape (draw,), (draw, dim)
        or (chain, draw, dim).
    n : int
        The number of nodes, at most 3,000. There are fewer if Frank-Wolfe picks one twice, if a
        non-negative weight is zero, or if there are fewer distinct candidates.
    kernel : RBF or Matern, optional
        By default Matérn 5/2, or RBF for a Gaussian with correlations. Without a length scale, it gets
        ``1.2 * sqrt(dim)`` standard deviations along each axis, or for Frank-Wolfe ``7 / n**(1 / dim)`` if less.
    method : {"sequential", "frank_wolfe", "frank_wolfe_line_search"}
        "sequential" adds the node that most lowers the variance, and keeps n numbers for each candidate. Unless you
        give a length scale, candidate points or other weights, that variance allows for trends away from the centre
        too. Frank-Wolfe is faster, less accurate, and keeps a few.
    weights : {"bayesian", "non_negative", "frank_wolfe"}
        The best weights that sum to one; the best that are also not negative (for n up to 1,000); or
        Frank-Wolfe's own.
    candidates : int or array of shape (m, dim), optional
        The points to choose among, or how many to draw. By default 4,096 or more scrambled Sobol points, or
        the draws themselves.
    threads : int, optional
        For passes over draws. It never changes the result.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    Rule

    Notes
    -----
    Beyond 32,768 draws, nodes are chosen on a subsample of 16,384. Bayesian and non-negative weights still fit
    all the draws, and `mmd` is estimated on a second subsample, whose error makes it larger on average.

    References
    ----------
    Briol, Oates, Girolami and Osborne (2015), "Frank-Wolfe Bayesian quadrature".
    Huszár and Duvenaud (2012), "Optimally-weighted herding is Bayesian quadrature".
    """
    check_choice("method", method, METHODS)
    if check_choice("weights", weights, WEIGHTS) == "frank_wolfe" and method == "sequential":
        raise ValueError("weights='frank_wolfe' needs a Frank-Wolfe method. Did you mean weights='non_negative'?")
    n = check_count("n", n, maximum=MAX_NON_NEGATIVE_NODES if weights == "non_negative" else MAX_NODES)
    threads, generator = resolve_threads(threads), check_rng(rng)
    with single_threaded_blas():
        target = as_measure(measure)
        resolved, fits = target.resolve(kernel), kernel is None or kernel.lengthscale is None
        if fits and method != "sequential":
            # Frank-Wolfe piles its nodes up in a few places unless the kernel can tell n places apart.
            spacing = 7 * n ** (-1 / target.dim) * target.scale
            resolved = resolved.with_lengthscale(np.minimum(resolved.lengthscale, spacing))
        search = target.stand_in(generator)
        pool = _candidates(search, target.names, candidates, n, generator)
        if isinstance(target, Draws) and candidates is None and len(pool) <= n:
            points, masses = target.support
            if len(points) <= n and (weights == "bayesian" or masses.min() > 0):  # the draws are their own best rule
                return Rule(NodeSet(points, target, target, masses), masses.copy(), 0.0, resolved, method, fits)

        are_free = candidates is None or np.ndim(candidates) == 0
        has_trends = fits and are_free and (method, weights) == ("sequential", "bayesian")
        with progress_bar(n, "Choosing nodes", progress) as bar:
            if method == "sequential":
                nodes = sequential_nodes(search, resolved, has_trends, pool, n, threads, bar)
            else:
                nodes, chosen = frank_wolfe_nodes(search, resolved, pool, n, method != "frank_wolfe", threads, bar)
        node_set = NodeSet(nodes, target, target.stand_in(generator), has_trends=has_trends)
        system, means = GramSystem(resolved, nodes), target.means(resolved, nodes, threads)
        best = system.weights(means)
        if weights != "frank_wolfe":
            chosen = best if weights == "bayesian" else system.non_negative_weights(means)
        squared = _least_squared_mmd(node_set, resolved, system, means, threads) + system.squared_distance(chosen, best)
    kept = chosen != 0
    node_set = node_set._replace(nodes=nodes[kept])
    return Rule(node_set, chosen[kept], float(np.sqrt(squared)), resolved, method, fits)


def _least_squared_mmd(
    node_set: NodeSet, kernel: CovarianceFunction, system: GramSystem, means: FloatArray, threads: int
) -> float:
    stand_in, total = node_set.stand_in, node_set.stand_in.total(kernel, threads)
    if stand_in is node_set.measure or not isinstance(stand_in, Draws):
        return system.least_squared_mmd(means, total)
    # On average a subsample is further from the nodes' span than the draws are. But if the nodes are all
    # that it holds, draws too rare to be in it must still be counted.
    unseen = SUBSAMPLE**-2 if len(stand_in.support[0]) <= len(node_set.nodes) else 0
    return system.least_squared_mmd(stand_in.means(kernel, node_set.nodes, threads), total) + unseen


def _candidates(
    measure: Measure, names: Sequence[str] | None, candidates: Any, n: int, rng: np.random.Generator
) -> FloatArray:
    if candidates is None:
        return measure.candidates(None, n, rng)
    if np.ndim(candidates) == 0:
        count = check_count("candidates", candidates, minimum=n, maximum=2**30)
        check_memory(100.0 * count * (measure.dim + 1), f"{count:,} candidates", "Ask for fewer.")
        return measure.candidates(count, n, rng)
    if isinstance(measure, Marginals):
        raise ValueError("With these SciPy distributions, candidates must be a number. Or pass draws as the measure.")
    points = align_columns(as_points("candidates", candidates, measure.dim), column_names(candidates), names)
    # Sorting one column is much the cheaper way to learn that no row repeats.
    if np.diff(np.sort(points[:, 0])).all():
        return points
    return points[np.sort(distinct_rows(points)[0])]


def integrate(
    f: Callable[[FloatArray], ArrayLike],
    measure: Any,
    n: int = 100,
    *,
    kernel: CovarianceFunction | None = None,
    method: str = "sequential",
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Integral:
    """The mean of an expensive function under a measure, with an error bar, by Bayesian quadrature.

    The result is approximate. f is modelled as a Gaussian process whose length scale, amplitude and constant
    mean are fitted to its values, each output separately. No error bar can show a feature that every node misses.

    Parameters
    ----------
    f : callable
        Maps points of shape (n, dim) to values of shape (n,) or (n, ...). It is called once, with all the nodes.
        If that raises, it is called with each alone. Up to a quarter may fail or give NaN, which is a problem.
    measure : Uniform, Gaussian, GaussianMixture, SciPy distributions, draws, Posterior or WeightedSample
        A probability measure. For draws, the error bar includes their Monte Carlo error; the rows of an
        array must be in the order drawn.
    n : int
        The number of nodes, at most 3,000.
    kernel : RBF or Matern, optional
        By default Matérn 5/2, or RBF for a Gaussian with correlations. A length scale, if given, is kept.
    method, threads, progress, rng
        As for `design`.

    Returns
    -------
    Integral

    References
    ----------
    Briol, Oates, Girolami, Osborne and Sejdinovic (2019), "Probabilistic integration: a role in statistical
    computation?".
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not {type(f).__name__}. For values, use design(...).integrate(values).")
    with single_threaded_blas():
        target = as_measure(measure)
        n, wanted = check_count("n", n, maximum=MAX_NODES), target.probes()
    probes = wanted if 2 * len(wanted) <= n else wanted[:0]
    rule = design(target, n - len(probes), kernel=kernel, method=method, threads=threads, progress=progress, rng=rng)
    node_set = rule._node_set._replace(nodes=np.vstack([rule._node_set.nodes, probes]), n_probes=len(probes))
    integral = rule._integrate(f, node_set, threads, progress)
    if len(probes) < len(wanted):
        integral._is_doubtful = True
        integral.problems.append(
            f"{n} nodes leave no room to check the tails of {target.dim} axes, where a rare large value of f would go "
            f"unseen. Use {2 * len(wanted)} or more, or refine."
        )
    warn_of(integral.problems)
    return integral
