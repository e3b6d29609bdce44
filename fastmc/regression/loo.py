"""Leave-one-out cross-validation from one fit, and the comparison of fits by it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.labels import describe_row
from fastmc._common.types import FloatArray
from fastmc.diagnostics.chains import MIN_DRAWS, ess_of_halves, split_chains
from fastmc.diagnostics.pareto import pareto_smooth, pareto_threshold
from fastmc.regression.prediction import LinearPredictor, Observations
from fastmc.results.problems import problem_notes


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

    def __init__(self, linear: LinearPredictor, data: Observations, n_chains: int) -> None:
        left_out = data.weights if data.weight_kind == "sampling" else np.minimum(data.counts, 1)
        precisions = data.precisions

        def score(rows: np.ndarray, eta: FloatArray) -> FloatArray:
            own = linear.own(precisions[rows])
            logs = linear.family.log_likelihood(eta, own, data.y[rows, None], data.trials[rows, None])
            peak = logs.max(axis=1)
            likelihood = np.exp(logs - peak[:, None])
            weights, k = pareto_smooth(logs * -left_out[rows, None], r_eff=_efficiency(likelihood, n_chains))
            with np.errstate(divide="ignore"):
                held_out = np.log(np.einsum("ij,ij->i", weights, likelihood))
            # For a wild outlier every product underflows; the draws that fit it worst then have all the weight.
            held_out = np.where(np.isfinite(held_out), peak + held_out, logs.min(axis=1))
            return np.column_stack([held_out, peak + np.log(likelihood.mean(axis=1)), k])

        first, kind = linear.distinct_rows(data.y, data.trials, left_out, precisions)
        held_out, fitted, k = linear.fill(np.empty((len(first), 3)), first, score)[kind].T
        self.pointwise, self.pareto_k = pd.Series(held_out, data.index), pd.Series(k, data.index)
        self.elpd, self.se = _total(held_out, data)
        self.p_loo = _total(fitted - held_out, data)[0]
        threshold = pareto_threshold(linear.n_draws)
        self.n_unreliable = int(np.count_nonzero(k > threshold))
        self.problems = []
        if self.n_unreliable:
            self.problems.append(
                f"Pareto k is above {threshold:.2g} for {self.n_unreliable:,} of {len(k):,} rows (worst {k.max():.2f}, "
                f"{describe_row(data.index, int(k.argmax()))}), so elpd may be too high. Those rows sway the "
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


def _total(values: FloatArray, data: Observations) -> tuple[float, float]:
    """The weighted sum, and its standard error, which a single row leaves unknown."""
    values = np.where((weights := data.counts) > 0, values, 0)
    n, total = weights.sum(), (weights * values).sum()
    squares = (weights ** (2 if data.weight_kind == "sampling" else 1) * np.square(values - total / n)).sum()
    return float(total), float(np.sqrt(squares * n / (n - 1))) if n > 1 else np.nan


def compare(
    fits: Mapping[str, Any] | Iterable[Any], *, threads: int | None = None, progress: bool | None = None
) -> Any:
    """Rank fits of the same response on the same rows by leave-one-out cross-validation.

    Parameters
    ----------
    fits : dict or list of Fit
        A dict's keys name them; otherwise their formulas do.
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
    if not all(hasattr(fit, "loo") for fit in map(type, models)):
        raise TypeError("Every one of fits must come from fastmc.regress.")
    if len(models) < 2:
        raise ValueError(f"compare needs at least two fits, not {len(models)}.")
    names = list(fits) if isinstance(fits, Mapping) else _distinct_names(models)
    for name, fit in zip(names[1:], models[1:], strict=True):
        _check_same_rows(f"{names[0]!r} and {name!r}", models[0]._data, fit._data)
    scores = [fit.loo(threads=threads, progress=progress) for fit in models]
    best, data = max(scores, key=lambda loo: loo.elpd).pointwise.to_numpy(), models[0]._data
    rows = [[s.elpd, s.se, s.p_loo, *_total(s.pointwise.to_numpy() - best, data), s.n_unreliable] for s in scores]
    table = pd.DataFrame(rows, names, ["elpd", "se", "p_loo", "difference", "difference_se", "unreliable"])
    return table.sort_values("elpd", ascending=False, kind="stable")


def _distinct_names(fits: list[Any]) -> list[str]:
    for names in ([fit.formula for fit in fits], [f"{fit.formula} ({fit.family})" for fit in fits]):
        if len(set(names)) == len(fits):
            return names
    return [f"{number}: {name}" for number, name in enumerate(names)]


def _check_same_rows(pair: str, first: Observations, second: Observations) -> None:
    if not first.index.equals(second.index):
        raise ValueError(
            f"{pair} were fitted to different rows ({len(first.y):,} and {len(second.y):,}, by their index), so "
            "their scores cannot be compared. Drop the rows that any model lacks, and fit all to that one table."
        )
    for field, what in (("y", "responses"), ("trials", "trials"), ("counts", "weights")):
        if not np.allclose(getattr(first, field), getattr(second, field), rtol=1e-12, atol=0):
            raise ValueError(f"{pair} have different {what}, so their scores cannot be compared.")
