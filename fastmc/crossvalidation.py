"""Leave-one-out cross-validation from one fit, and the comparison of fits by it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.labels import describe_row
from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks, resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import slopes_at
from fastmc.diagnostics.chains import MIN_DRAWS, ess_of_halves, split_chains
from fastmc.diagnostics.pareto import pareto_smooth, pareto_threshold
from fastmc.glm import GLM
from fastmc.linear.laws import LAWS, Given, by_row
from fastmc.linear.terms import effects_matrix
from fastmc.models import Program
from fastmc.models.needs import require
from fastmc.results.problems import problem_notes, warn_of

pd = import_extra("pandas", "formula")
_VALUES_PER_BLOCK = 2**23
_CHECKED = 200  # draws, to tell whether they are this model's

_LogLikelihoods = Callable[[np.ndarray], FloatArray]  # of some consecutive rows, shaped (row, draw)


class Rows(NamedTuple):
    """What was predicted. `counts` is how many observations each row stands for."""

    labels: Any
    y: FloatArray
    trials: FloatArray
    counts: FloatArray
    are_sampled: bool = False


def leave_out(logs: FloatArray, shares: FloatArray, n_chains: int) -> FloatArray:
    """From log likelihoods shaped (row, draw): each row's log density with this share of it left out, its log
    density with all left in, and its Pareto k."""
    peak = logs.max(axis=1)
    likelihood = np.exp(logs - peak[:, None])
    weights, k = pareto_smooth(logs * -shares[:, None], r_eff=_efficiency(likelihood, n_chains))
    with np.errstate(divide="ignore"):
        held_out = np.log(np.einsum("ij,ij->i", weights, likelihood))
    # For a wild outlier every product underflows; the draws that fit it worst then have all the weight.
    held_out = np.where(np.isfinite(held_out), peak + held_out, logs.min(axis=1))
    return np.column_stack([held_out, peak + np.log(likelihood.mean(axis=1)), k])


class Loo:
    """An approximation of leave-one-out cross-validation, by Pareto-smoothed importance sampling.

    A row of frequency w counts as w rows, of which one is left out. With other weights it is left out whole.

    Attributes
    ----------
    elpd, se : float
        The sum of the rows' log predictive densities, where higher is better, and its standard error.
    p_loo : float
        The effective number of parameters.
    pointwise, pareto_k : pandas.Series
        For each row of the fit, its log predictive density and the tail index of its importance weights.
    n_unreliable : int
        The rows whose Pareto k is too high.
    problems : list of str
    exact : bool
        False.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC, Statistics and Computing 27.
    """

    exact = False

    def __init__(self, scores: FloatArray, data: Rows, n_draws: int) -> None:
        self._rows, (held_out, fitted, k) = data, scores.T
        self.pointwise, self.pareto_k = pd.Series(held_out, data.labels), pd.Series(k, data.labels)
        self.elpd, self.se = _total(held_out, data)
        self.p_loo = _total(fitted - held_out, data)[0]
        threshold = pareto_threshold(n_draws)
        self.n_unreliable = int(np.count_nonzero(k > threshold))
        self.problems = []
        if self.n_unreliable:
            self.problems.append(
                f"Pareto k is above {threshold:.2g} for {self.n_unreliable:,} of {len(k):,} rows (worst {k.max():.2f}, "
                f"{describe_row(data.labels, int(k.argmax()))}), so elpd may be too high. Those rows sway the "
                "fit: check them, or refit without each."
            )

    def __repr__(self) -> str:
        title = f"Leave-one-out (approximate), {len(self.pointwise):,} rows"
        return "\n".join(
            [title, f"elpd {self.elpd:.1f}, se {self.se:.1f}, p_loo {self.p_loo:.1f}", *problem_notes(self.problems)]
        )


def _efficiency(likelihood: FloatArray, n_chains: int) -> FloatArray:
    """The effective share of the draws, for each row's likelihood."""
    chains = likelihood.reshape(len(likelihood), n_chains, -1)
    if chains.shape[2] < MIN_DRAWS:
        return np.ones(len(chains))
    shares = ess_of_halves(split_chains(chains)) / likelihood.shape[1]
    return np.where(shares > 0, shares, 1)  # NaN for a constant


def _total(values: FloatArray, data: Rows) -> tuple[float, float]:
    """The weighted sum, and its standard error, which a single row leaves unknown."""
    values = np.where((weights := data.counts) > 0, values, 0)
    n, total = weights.sum(), (weights * values).sum()
    squares = (weights ** (2 if data.are_sampled else 1) * np.square(values - total / n)).sum()
    return float(total), float(np.sqrt(squares * n / (n - 1))) if n > 1 else np.nan


def loo(model: Program | GLM, posterior: Any, *, threads: int | None = None, progress: bool | None = None) -> Loo:
    """Approximate leave-one-out cross-validation of a `GLM`, or of a `Program`'s ``m.observe`` statements.

    Parameters
    ----------
    model : GLM or Program
    posterior : Posterior, WeightedSample or Approximation
    threads, progress
        As for `fastmc.sample`.

    Returns
    -------
    Loo
        A GLM's rows keep any pandas index. A Program's are numbered, and also named if it observes several things.
        Its problems are issued as warnings.
    """
    if not isinstance(model, Program | GLM):
        raise TypeError(f"loo takes a GLM or a Program, not a {type(model).__name__}. A Fit has .loo().")
    require(model, "loo", "density").check_data()
    chains = model.draws_of(posterior)
    points = model.space.unconstrain(chains.reshape(-1, model.n_free))
    block = max(_VALUES_PER_BLOCK // len(points), 1)
    if isinstance(model, GLM):
        _check_origin(model, posterior, points)
    data, logs_of = _glm_rows(model, points) if isinstance(model, GLM) else _program_rows(model, points, block)

    def score(start: int, stop: int) -> FloatArray:
        logs = np.ascontiguousarray(logs_of(rows := np.arange(start, stop)))
        bar.update(len(rows))
        return leave_out(logs, np.minimum(data.counts[rows], 1), len(chains))

    with single_threaded_blas(), progress_bar(len(data.counts), "Leaving rows out", progress) as bar:
        scores = np.concatenate(list(map_blocks(score, len(data.counts), block, resolve_threads(threads))))
    result = Loo(scores, data, len(points))
    warn_of(result.problems)
    return result


def _check_origin(model: GLM, posterior: Any, points: FloatArray) -> None:
    """Models that differ in a link or a prior share their names. Under its own posterior, a gradient averages zero."""
    gradients = slopes_at(model.density, points[:: len(points) // _CHECKED + 1])[1]
    is_telling = posterior.exact and not posterior.problems and len(gradients) > _CHECKED / 2
    is_off = is_telling and (np.abs(gradients.mean(axis=0)) > gradients.std(axis=0)).any()
    if is_off or list(posterior.names) != model.names:
        raise ValueError(f"This {type(posterior).__name__} is not a result for this GLM, with its family and data.")


def _program_rows(program: Program, points: FloatArray, block: int) -> tuple[Rows, _LogLikelihoods]:
    observed, function = program.log_likelihoods()
    labels = [(name, row) for name, values in observed.items() for row in range(len(values))]
    n, batches = len(labels), program.rows if len(observed) == 1 else None

    def logs_of(rows: np.ndarray) -> FloatArray:
        if batches is None or n <= block:
            return function(points, slice(rows[0], rows[-1] + 1)).T
        return np.transpose([batches.evaluate_rows(point, rows) for point in points])  # which reads only these rows

    index = pd.RangeIndex(n) if len(observed) == 1 else pd.MultiIndex.from_tuples(labels)
    y = np.concatenate([np.ravel(values) for values in observed.values()])
    return Rows(index, y, np.ones(n), np.ones(n)), logs_of


def _glm_rows(model: GLM, points: FloatArray) -> tuple[Rows, _LogLikelihoods]:
    response, law, p, ones = model.response, LAWS[model.family], model.design.n_coefficients, np.ones(model.n_rows)
    y, trials, weights = response.y, ones, ones if response.weights is None else response.weights
    if model.trials is not None:  # the response holds shares of successes, weighted by their trials
        y, trials, weights = np.rint(y * model.trials), model.trials, weights / np.maximum(model.trials, 1)
    counts, precisions = (1.0 * (weights > 0), weights + (weights == 0)) if response.are_precisions else (weights, ones)
    effects = effects_matrix(model.groups) if model.groups else np.empty((model.n_rows, 0))
    own = {each.name: np.exp(points[:, p]) for each in law.own}

    def logs_of(rows: np.ndarray) -> FloatArray:
        eta = model.design.standardised(rows) @ points[:, :p].T
        eta += effects[rows] @ points[:, model.dim - effects.shape[1] :].T
        eta += 0 if response.offset is None else response.offset[rows, None]
        given = Given(law.link, eta, trials=by_row(trials, rows), precisions=by_row(precisions, rows), **own)
        with np.errstate(all="ignore"):
            return law.log_likelihood(given, y[rows, None], None)

    return Rows(pd.RangeIndex(model.n_rows) if model.index is None else model.index, y, trials, counts), logs_of


def compare(
    fits: Mapping[str, Any] | Iterable[Any], *, threads: int | None = None, progress: bool | None = None
) -> Any:
    """Rank fits of the same response on the same rows by leave-one-out cross-validation.

    Parameters
    ----------
    fits : dict or list of Fit, or of Loo
        A dict's keys name them; otherwise their formulas or places do.
    threads, progress
        As for `fastmc.sample`.

    Returns
    -------
    pandas.DataFrame
        Best first: "elpd", "se" and "p_loo" as in `Loo`; "difference" from the best elpd, with the paired
        "difference_se"; and "unreliable", the number of rows with a high Pareto k.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27, for the paired standard error.
    """
    if not isinstance(fits, Iterable):
        raise TypeError(f"fits must be a list or dict of fits, not a {type(fits).__name__}.")
    models: list[Any] = list(fits.values() if isinstance(fits, Mapping) else fits)
    if not all(isinstance(fit, Loo) or hasattr(type(fit), "loo") for fit in models):
        raise TypeError("Every one of fits must come from fastmc.regress or fastmc.loo.")
    if len(models) < 2:
        raise ValueError(f"compare needs at least two fits, not {len(models)}.")
    names = list(fits) if isinstance(fits, Mapping) else _distinct_names(models)
    for name, fit in zip(names[1:], models[1:], strict=True):
        _check_same_rows(f"{names[0]!r} and {name!r}", models[0]._rows, fit._rows)
    scores = [fit if isinstance(fit, Loo) else fit.loo(threads=threads, progress=progress) for fit in models]
    best, data = max(scores, key=lambda loo: loo.elpd).pointwise.to_numpy(), models[0]._rows
    rows = [[s.elpd, s.se, s.p_loo, *_total(s.pointwise.to_numpy() - best, data), s.n_unreliable] for s in scores]
    table = pd.DataFrame(rows, names, ["elpd", "se", "p_loo", "difference", "difference_se", "unreliable"])
    return table.sort_values("elpd", ascending=False, kind="stable")


def _distinct_names(fits: list[Any]) -> list[str]:
    if any(isinstance(fit, Loo) for fit in fits):
        return list(map(str, range(len(fits))))
    for names in ([fit.formula for fit in fits], [f"{fit.formula} ({fit.family})" for fit in fits]):
        if len(set(names)) == len(fits):
            return names
    return [f"{number}: {name}" for number, name in enumerate(names)]


def _check_same_rows(pair: str, first: Rows, second: Rows) -> None:
    if not first.labels.equals(second.labels):
        raise ValueError(
            f"{pair} were fitted to different rows ({len(first.y):,} and {len(second.y):,}, by their index), so "
            "their scores cannot be compared. Drop the rows that any model lacks, and fit all to that one table."
        )
    for field, what in (("y", "responses"), ("trials", "trials"), ("counts", "weights")):
        one, other = getattr(first, field), getattr(second, field)
        if one.shape != other.shape or not np.allclose(one, other, rtol=1e-12, atol=0):
            raise ValueError(f"{pair} have different {what}, so their scores cannot be compared.")
