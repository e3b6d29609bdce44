"""Stochastic gradient descent whose steps a probabilistic line search chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_count, check_memory, check_positive, check_rng
from fastmc._common.progress import progress_bar
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray, Seed
from fastmc._core.optimize.objective import Objective, RowObjective
from fastmc._core.optimize.search import LineSearch
from fastmc.geometry.lbfgs import Visit, run_lbfgs
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require
from fastmc.optimize.objectives import NoisyFunction, check_start, compile_function, read_point
from fastmc.optimize.slopes import JOINT_SAMPLES, exact_slopes, noisy_slopes
from fastmc.optimize.whitening import whiten
from fastmc.results.problems import name_some, warn_of

_HISTORY = ("loss", "learning_rate", "wolfe_probability", "nfev")
_SEARCHED_SHARE, _AVERAGED_SHARE = 0.4, 0.25
_WINDOW_GROWTH, _LEAST_WINDOW = 1.2, 20  # evaluations between updates of the preconditioner
_MAX_KEPT = 1 << 21  # values in the gradients that it is learnt from
_FINAL_ROWS = 1 << 18  # `fun` reads all rows up to this many, and a sample of this many beyond
_FINAL_BLOCK = 1 << 10
_SETTLED, _MAX_PASSES = 1e-3, 30  # nats a row that may be left to gain, and the passes over the rows that look for more
_LEARNT = 30  # evaluations a parameter, with which the preconditioner evens out every direction


@dataclass(frozen=True)
class _Problem:
    """A model or a function, in the coordinates that the descent uses."""

    objective: Objective
    start: FloatArray
    to_user: Callable[[FloatArray], FloatArray]
    final_loss: Callable[[FloatArray], tuple[float, FloatArray]]  # and its gradient, or zero if that is too noisy
    prior_pull: Callable[[FloatArray], FloatArray]  # the size of the prior's part of the gradient
    names: Callable[[], list[str]]
    check_gradient: Callable[[FloatArray], list[str]]


def minimize(
    objective: ContinuousModel | NoisyFunction,
    x0: ArrayLike | None = None,
    *,
    learning_rate: float = 1.0,
    batch_size: int = 128,
    max_evaluations: int = 2000,
    progress: bool | None = None,
    rng: Seed = None,
) -> Any:
    """Minimise a noisy loss by stochastic gradient descent, with a line search in place of a tuned rate.

    The searches learn a preconditioner and a rate. If there is noise, the last 60% of the budget then goes to plain
    steps at a falling rate, and `x` is the average over the last quarter. The answer is approximate, and every call
    spends its whole budget. A model's answer is then put to L-BFGS, for up to about 30 passes over the rows of `fun`,
    and replaced if they lower the loss by over 0.001.

    Parameters
    ----------
    objective : model with rows, or callable
        A `GLM`, `DataTarget` or `HighwayNetwork` stands for its negative log posterior per row. Bounded
        parameters are transformed, and the posterior is that of the transformed ones. A function
        ``objective(x, rng)`` draws a fresh batch and returns ``(f, g, var_f, var_g)``; see `batch_moments`.
    x0 : array of shape (dim,), optional
        The start, on the user's scale. A function needs one; a model has its own.
    learning_rate : float
        The first rate to try. The result hardly depends on it.
    batch_size : int
        Rows of a model in each batch, drawn with replacement; all of them if it has no more than this.
        Batches much below 100 give worse results.
    max_evaluations : int
        The number of batches.
    progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        ``x``, the averaged iterate, or the last if there is no noise; ``x_last``; ``fun``, the loss at ``x``,
        from one evaluation of a function or from a model's rows (a sample of 262,144 if there are more);
        ``nfev``; ``n_passes``, those of L-BFGS; ``nit``, the steps; ``n_not_finite``, the trials dropped as such;
        ``history``, a dict of arrays with each one's "loss", "learning_rate", "wolfe_probability" (NaN if plain) and
        running "nfev"; ``problems``, each also issued as a warning; ``success``, true if there are none;
        ``message``; and ``exact``, which is False.

    References
    ----------
    Mahsereci and Hennig (2017). Probabilistic line searches for stochastic optimization. JMLR 18.
    """
    budget = check_count("max_evaluations", max_evaluations, minimum=3)
    with progress_bar(budget, "Minimising", progress) as bar:
        result = descend(objective, x0, learning_rate, batch_size, budget, rng, bar, whitens=True)
    warn_of(result.problems)
    return result


def descend(
    objective: Any,
    x0: ArrayLike | None,
    learning_rate: float,
    batch_size: int,
    budget: int,
    rng: Seed,
    bar: Any,
    *,
    whitens: bool = False,
) -> Any:
    """`minimize` without its warnings. It advances `bar` by `budget`. Unless it `whitens`, it only searches."""
    from scipy.optimize import OptimizeResult  # slow to import, and `import fastmc` comes through here

    learning_rate = check_positive("learning_rate", learning_rate, below=1e100)
    batch_size = check_count("batch_size", batch_size, minimum=2)
    check_memory(16.0 * len(_HISTORY) * budget, f"The history of {budget:,} evaluations", "Lower max_evaluations.")
    with single_threaded_blas():
        if isinstance(objective, Model):
            problem, reserved = _model_problem(objective, x0, batch_size, check_rng(rng)), 0
        else:
            problem, reserved = _function_problem(objective, x0, check_rng(rng)), 1  # for `fun`
        search = LineSearch(problem.objective, problem.start, learning_rate)
        check_start(first := search.evaluation, "x0")

        history, sums = np.empty((budget, len(_HISTORY))), np.zeros((3, len(problem.start)))
        budget -= reserved
        bar.update(reserved + search.n_evaluations)
        n_early, factor = _tune(search, budget, history, bar) if whitens else (0, np.ones(0))
        dim = len(problem.start)
        n_kept = min(JOINT_SAMPLES + 2 * dim, _MAX_KEPT // dim) * whitens
        middle = int((1 - _AVERAGED_SHARE) * budget)
        n_middle, earlier = _run(search, budget, middle, history[n_early:], None, bar, n_kept)
        n_early += n_middle
        n_late, samples = _run(search, budget, budget, history[n_early:], sums, bar, n_kept)
        last, (_, gradient, _, variance) = search.position, search.evaluation
        point = last
        if n_late and sums[2].any():
            point, gradient, variance = sums / n_late
        fun, whole = problem.final_loss(point)
        problems, n_passes = problem.check_gradient(point), 0
        with np.errstate(all="ignore"):
            if variance.any():
                steep = noisy_slopes(gradient, variance, n_late, problem.prior_pull(point), earlier, samples)
                if len(samples) and whole.any() and np.isfinite(fun):
                    # Slopes below a batch's noise can still lead far, as can outlying rows that batches seldom drew.
                    noise = np.sqrt(batch_size * np.median(np.square(search.whiten(samples)).mean(axis=1)))
                    flattest = 0.1 if budget > _LEARNT * dim and factor.ndim == 2 else 1e-5
                    point, fun, steep, n_passes = _finish(problem, factor / noise, flattest, point, fun, whole, steep)
            else:
                steep = exact_slopes(gradient, np.abs(first[1]).max(), fun)

    if not np.isfinite(fun):
        problems.append(f"The loss is {fun} at x, the average of the iterates. Use x_last, or check the objective.")
    elif steep.any():
        problems.append(
            f"The loss still slopes in {name_some(problem.names(), steep)}, so x is not a minimum. "
            "Raise max_evaluations or batch_size, look for outlying rows, or make the parameters less correlated."
        )

    columns = dict(zip(_HISTORY, history[: n_early + n_late].T.copy(), strict=True))
    return OptimizeResult(
        x=problem.to_user(point),
        x_last=problem.to_user(last.copy()),
        fun=fun,
        nfev=search.n_evaluations + reserved,
        n_passes=n_passes,
        nit=n_early + n_late,
        n_not_finite=search.n_not_finite,
        history=columns | {"nfev": columns["nfev"].astype(np.int64)},
        problems=problems,
        exact=False,
        success=not problems,
        message=" ".join(problems) or "The budget is spent, and no slope remains that stands out from the noise.",
    )


def _finish(
    problem: _Problem, factor: FloatArray, flattest: float, x: FloatArray, fun: float, slope: FloatArray, steep: Any
) -> tuple[FloatArray, float, np.ndarray, int]:
    """L-BFGS from x. Returns the point, its loss, the parameters that are still `steep`, and the passes made.

    In the coordinates of `factor` the usual curvature is 1, and the least is taken to be `flattest`.
    """

    def gain(point: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = problem.final_loss(point)
        return -loss, -gradient

    options = {"maxfun": _MAX_PASSES, "maxcor": _MAX_PASSES, "ftol": 0, "gtol": (_SETTLED * flattest / len(x)) ** 0.5}
    best, is_level = run_lbfgs(gain, Visit(x, -fun, -slope), factor, **options)
    earlier, last = best[(len(best) - 1) // 2], best[-1]
    if (has_fallen := fun + last.value > _SETTLED) and is_level:
        steep = np.zeros(len(x), bool)
    elif last.value - earlier.value > _SETTLED:
        moves = np.abs(last.point - earlier.point)
        steep = moves > 0.3 * moves.max()
    return *((last.point, -last.value) if has_fallen else (x, fun)), steep, len(best) - 1


def _tune(search: LineSearch, budget: int, history: FloatArray, bar: Any) -> tuple[int, FloatArray]:
    """Search while learning a preconditioner, then begin to cool if there is noise. Returns the count and factor."""
    dim = len(search.position)
    count, factor, seen, most = 0, np.ones(dim), np.empty((0, dim)), max(_MAX_KEPT // dim, 4)
    while search.n_evaluations < (end := int(_SEARCHED_SHARE * budget)):
        until = min(int(_WINDOW_GROWTH * search.n_evaluations) + _LEAST_WINDOW, end)
        n_new, new = _run(search, budget, until, history[count:], None, bar, min(20 * dim + 200, most))
        count, seen = count + n_new, np.vstack([seen[len(new) // 2 :], new])[-most:]
        if not search.evaluation[3].any() and dim**2 <= _MAX_KEPT:
            if factor.ndim == 1:  # without noise, the search learns the factor by itself
                search.precondition(factor := np.diag(factor * search.rate**0.5), np.ones(dim), np.ones(dim))
        elif len(seen) > 2 and until < end and (found := whiten(factor, seen)) is not None:
            factor = found[0]
            search.precondition(*found)
    if search.average_rate and search.evaluation[3].any():
        with np.errstate(all="ignore"):
            usual_slope = float(np.median(np.square(search.whiten(new)).sum(axis=1)))
        search.cool(budget - search.n_evaluations, usual_slope, np.median(history[count - n_new : count, 0]))
    return count, factor


def _run(
    search: LineSearch, budget: int, until: int, history: FloatArray, sums: FloatArray | None, bar: Any, n_kept: int
) -> tuple[int, FloatArray]:
    """Step until so many evaluations are made. Returns the number of steps, and about `n_kept` gradients."""
    count, samples, dim = 0, [], len(search.position)
    stride = max((until - search.n_evaluations) // (n_kept or JOINT_SAMPLES), 1)
    while (before := search.n_evaluations) < until:
        count += search.descend(budget, min(before + stride, until), history[count:], sums)
        bar.update(search.n_evaluations - before)
        if n_kept:
            samples.append(search.evaluation[1])
    return count, np.reshape(samples, (-1, dim))


def _function_problem(function: Any, x0: ArrayLike | None, rng: np.random.Generator) -> _Problem:
    if not callable(function):
        raise TypeError(
            "objective must be a model with rows, such as a GLM or DataTarget, or a function of (x, rng); "
            f"not a {type(function).__name__}."
        )
    if x0 is None:
        raise ValueError("A function needs a starting point: pass x0.")
    start = read_point("x0", x0)
    objective = compile_function(function, len(start), rng)
    return _Problem(
        objective,
        start,
        to_user=lambda x: x,
        final_loss=lambda x: (objective(x)[0], np.zeros_like(x)),
        prior_pull=np.zeros_like,
        names=lambda: [f"x[{j}]" for j in range(len(start))],
        check_gradient=lambda x: [],
    )


def _model_problem(model: Any, x0: ArrayLike | None, batch_size: int, rng: np.random.Generator) -> _Problem:
    require(model, "minimize", "rows").check_data()
    rng = np.random.default_rng(rng.integers(2**63, size=4))  # the compiled loop takes no lock on its stream
    given, problems, model = model, list(model.problems), model.prepare(1)
    model = model if model.offers("rows") else given
    density, units = model.rows, model.units
    if x0 is not None:
        start = model.space.unconstrain(as_vector("x0", model.match_names(x0), model.dim).copy())
    elif (start := model.initial_point(rng)) is None:
        start = np.zeros(model.dim)

    n = density.n_rows
    rows = np.arange(n) if n <= _FINAL_ROWS else np.sort(rng.integers(n, size=_FINAL_ROWS))

    def final_loss(x: FloatArray) -> tuple[float, FloatArray]:
        point, blocks = units * x, np.split(rows, range(_FINAL_BLOCK, len(rows), _FINAL_BLOCK))
        parts = (density.evaluate_batch(point, block) for block in blocks)
        total = sum(np.append(part[0].sum(), part[1]) for part in parts) / len(rows)
        total += np.append(*density.evaluate_prior(point)) / n
        return -float(total[0]), -units * total[1:]

    return _Problem(
        RowObjective(density, units, batch_size, rng),
        start / units,
        to_user=lambda x: model.space.constrain(units * x),
        final_loss=final_loss,
        prior_pull=lambda x: np.abs(units * density.evaluate_prior(units * x)[1]) / n,
        names=lambda: model.names,
        check_gradient=lambda x: problems + model.check_gradient((units * x)[None]),
    )
