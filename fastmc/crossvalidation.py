"""Leave-one-out cross-validation from one fit, and the comparison of fits by it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.labels import describe_row
from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks, resolve_threads
from fastmc._common.types import FloatArray
from fastmc.diagnostics.chains import MIN_DRAWS, ess_of_halves, split_chains
from fastmc.diagnostics.pareto import pareto_smooth, pareto_threshold
from fastmc.models import Program
from fastmc.results.problems import problem_notes, warn_of

pd = import_extra("pandas", "formula")
_VALUES_PER_BLOCK = 2**23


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


def loo(program: Program, posterior: Any, *, threads: int | None = None, progress: bool | None = None) -> Loo:
    """Approximate leave-one-out cross-validation of a `Program`, whose ``m.observe`` statements give the rows.

    Parameters
    ----------
    program : Program
    posterior : Posterior or WeightedSample
    threads, progress
        As for `fastmc.sample`.

    Returns
    -------
    Loo
        Its rows are numbered, and also named if several things are observed. Its problems are issued as warnings.
    """
    if not isinstance(program, Program):
        raise TypeError(f"loo takes a Program and its posterior, not a {type(program).__name__}. A Fit has .loo().")
    program.check_data()
    chains, (observed, function) = program.draws_of(posterior), program.log_likelihoods()
    points = program.unconstrain(chains.reshape(-1, program.n_free))
    labels = [(name, row) for name, values in observed.items() for row in range(len(values))]
    n, batches = len(labels), program.rows if len(observed) == 1 else None
    block = max(_VALUES_PER_BLOCK // len(points), 1)

    def score(start: int, stop: int) -> FloatArray:
        if batches is None or n <= block:
            logs = function(points, slice(start, stop))
        else:  # which reads only these rows
            logs = np.array([batches.evaluate_rows(point, np.arange(start, stop)) for point in points])
        bar.update(stop - start)
        return leave_out(np.ascontiguousarray(logs.T), np.ones(stop - start), len(chains))

    with progress_bar(n, "Leaving rows out", progress) as bar:
        scores = np.concatenate(list(map_blocks(score, n, block, resolve_threads(threads))))
    index = pd.RangeIndex(n) if len(observed) == 1 else pd.MultiIndex.from_tuples(labels)
    y, ones = np.concatenate([np.ravel(values) for values in observed.values()]), np.ones(n)
    result = Loo(scores, Rows(index, y, ones, ones), len(points))
    warn_of(result.problems)
    return result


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
