"""A fitted regression."""

import html
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastmc._common.arrays import check_each
from fastmc._common.checks import check_choice, check_count, check_memory, check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.crossvalidation import Loo, Rows, leave_out
from fastmc.glm import GLM
from fastmc.linear.families import FAMILIES, is_count
from fastmc.regression import plots, tables
from fastmc.regression.encoding import Encoder, Predictors
from fastmc.regression.prediction import LinearPredictor, Observations
from fastmc.regression.storage import encoder_header, read_encoder
from fastmc.results import Posterior, Summary, archive
from fastmc.results.base import Arrays, Header
from fastmc.results.problems import warn_of
from fastmc.results.summary import MAX_ROWS_SHOWN
from fastmc.results.weighted import systematic_resample

_SAVED = ("family", "priors", "notes", "n_rows", "trials", "success", "precisions")


@dataclass(repr=False, eq=False)
class Fit:
    """What `regress` returns. It prints as its summary and priors.

    Attributes
    ----------
    posterior : Posterior
        ``fit["age"]`` gives a coefficient's draws from it, and ``fit["1|school"]`` a grouping's effects.
    family : str
    priors : list of str
    n_rows : int
        The rows used, after any were dropped.
    success : label or None
        The level of a text response that counts as success.
    model : GLM or None
        None for a loaded fit, which holds no rows.
    """

    kind: ClassVar[str] = "regression"

    posterior: Posterior
    family: str
    encoder: Encoder
    priors: list[str]
    notes: list[str]
    n_rows: int
    success: Any
    trials: str | float | bool | None  # a column, a constant, or True for an array
    precisions: str | float | bool | None
    model: GLM | None = None
    _observations: Observations | None = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.posterior[name]

    def to_arviz(self) -> Any:
        """As `Posterior.to_arviz`."""
        return self.posterior.to_arviz()

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self.encoder.formula.text

    @property
    def problems(self) -> list[str]:
        """Reasons not to trust the draws; empty if none was detected."""
        return self.posterior.problems

    @property
    def exact(self) -> bool:
        """Whether the draws are exact, as they are by default unless the weights are a survey's."""
        return self.posterior.exact

    @property
    def _data(self) -> Observations:
        if self._observations is None:
            raise ValueError("A loaded fit holds no rows of data. It can predict a table that you pass to it.")
        return self._observations

    @property
    def _rows(self) -> Rows:
        data = self._data
        return Rows(data.index, data.y, data.trials, data.counts, data.weight_kind == "sampling")

    @property
    def _n_scalars(self) -> int:
        return sum(not variable.shape for variable in self.posterior.variables)

    def _prior_lines(self) -> list[str]:
        n_hidden = len(self.priors) - MAX_ROWS_SHOWN
        more = [f"... and {n_hidden} more; .priors has them all."] * (n_hidden > 0)
        return ["Priors:", *(f"  {line}" for line in self.priors[:MAX_ROWS_SHOWN] + more)]

    def __repr__(self) -> str:
        return "\n".join([repr(self.summary()), "", *self._prior_lines()])

    def _repr_html_(self) -> str:
        priors = html.escape("\n".join(self._prior_lines()))
        return f"{self.summary()._repr_html_()}<pre>{priors}</pre>"

    def summary(self, effects: bool = False) -> Summary:
        """Estimates and diagnostics.

        Parameters
        ----------
        effects : bool
            Whether to add a row for every level of each grouping.
        """
        full = self.posterior.summary()
        kept, notes = slice(None if effects else self._n_scalars), list(self.notes)
        if not effects and (groupings := self.posterior.variables[self._n_scalars :]):
            sizes = ", ".join(f"{variable.size:,} for {variable.name}" for variable in groupings)
            notes.append(f"summary(effects=True) adds the effects: {sizes}.")
        title = f"{self.formula}\n{self.family}, {self.n_rows:,} rows; {full.title}"
        return Summary(full.names[kept], {k: v[kept] for k, v in full.columns.items()}, title, notes + full.notes)

    def predict(
        self,
        new: Any = None,
        *,
        level: float = 0.95,
        threads: int | None = None,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> Any:
        """The mean response of each row, with its uncertainty.

        Parameters
        ----------
        new : table, optional
            By default the rows of the fit. A row that lacks a value, or has none for some term, gives NaN.
        level : float
            The probability in the central interval.
        threads, progress
            As for `fastmc.sample`.
        rng : int or numpy.random.Generator, optional
            Draws the effects of groups that the fit never saw.

        Returns
        -------
        pandas.DataFrame
            On the index of `new`: "mean", and "lower" and "upper" for that mean. For the binomial families it
            is the probability of success. For the spread of new responses, see `predict_draws`.
        """
        level = check_positive("level", level, below=1)
        index, complete, predictors = self._encode(None if new is None else tables.Table("new", new))
        values = np.full((len(index), 3), np.nan)
        if predictors:
            values[complete] = self._linear(predictors, rng, None, threads, progress).means(level)
        return pd.DataFrame(values, index, ["mean", "lower", "upper"])

    def predict_draws(
        self,
        new: Any = None,
        *,
        draws: int | None = None,
        trials: Any = None,
        weights: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> FloatArray:
        """New responses from the posterior predictive distribution, shaped (draw, row).

        Parameters
        ----------
        new, threads, progress, rng
            As for `predict`. Rows in the same new group share its effect.
        draws : int, optional
            By default one for each of the posterior's. Otherwise those are spaced evenly, or reused.
        trials, weights : column name, array or number, optional
            For the new rows of a binomial fit, or of one with precision weights. By default the column or number
            that the fit used.
        """
        n_draws = self.posterior.draws[..., 0].size if draws is None else check_count("draws", draws)
        if trials is not None and (new is None or not FAMILIES[self.family].takes_trials):
            raise ValueError("trials applies to a new table, and to the logistic and probit families.")
        if weights is not None and (new is None or self.precisions is None):
            raise ValueError("weights applies to a new table, and to a fit with precision weights.")
        table = None if new is None else tables.Table("new", new)
        n_rows = len(self._data.y if table is None else table)
        size = 16.0 * n_draws * (n_rows + len(self.posterior.names))
        check_memory(size, f"{n_draws:,} draws of {n_rows:,} rows", "Ask for fewer with draws=.")
        index, complete, predictors = self._encode(table)
        if table is None:
            totals, precisions = self._data.trials, self._data.precisions
        else:
            totals = _new_counts("trials", trials, self.trials, table)
            precisions = _new_counts("weights", weights, self.precisions, table)
            check_each("trials", totals, is_count(totals) | np.isnan(totals), "it must be a whole number, 0 or more")
            check_each("weights", precisions, ~(precisions <= 0), "a precision must be positive")
        values = np.full((len(index), n_draws), np.nan)
        if predictors:
            linear = self._linear(predictors, rng, n_draws, threads, progress)
            values[complete] = linear.simulate(
                np.nan_to_num(totals[complete]), np.nan_to_num(precisions[complete], nan=1)
            )
        values[np.isnan(totals + precisions)] = np.nan
        return values.T

    def loo(self, *, threads: int | None = None, progress: bool | None = None) -> Loo:
        """Approximate leave-one-out cross-validation; see `Loo`. Its problems are also issued as warnings.

        Parameters
        ----------
        threads, progress
            As for `fastmc.sample`.
        """
        data, linear = self._data, self._linear(self._data.predictors, 0, None, threads, progress)
        shares, precisions = (
            data.weights if data.weight_kind == "sampling" else np.minimum(data.counts, 1),
            data.precisions,
        )

        def score(rows: np.ndarray, eta: FloatArray) -> FloatArray:
            own = linear.own(precisions[rows])
            logs = linear.family.log_likelihood(eta, own, data.y[rows, None], data.trials[rows, None])
            return leave_out(logs, shares[rows], len(self.posterior.draws))

        first, kind = linear.distinct_rows(data.y, data.trials, shares, precisions)
        loo = Loo(linear.fill(np.empty((len(first), 3)), first, score)[kind], self._rows, linear.n_draws)
        warn_of(loo.problems)
        return loo

    def plot(self, names: str | Sequence[str] | None = None, kind: str = "forest", *, rng: Seed = None) -> Any:
        """Draw the fit, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            Parameters, such as "age", or a grouping's effects, such as "1|school", which a forest sorts. By
            default a forest has all but the effects, and traces are of the 8 parameters that mixed worst.
        kind : {"forest", "trace", "predictive"}
            "predictive" compares the data with data simulated from the fit.
        rng : int or numpy.random.Generator, optional
            For that simulation.
        """
        title = f"{self.formula} ({self.family})"
        if check_choice("kind", kind, ["forest", "trace", "predictive"]) != "predictive":
            return plots.parameter_plot(self.posterior, names, kind, self._n_scalars, title)
        if names is not None:
            raise ValueError("A predictive check shows the response, so it takes no names.")
        linear = self._linear(self._data.predictors, rng, plots.N_REPLICATES)
        return plots.predictive_plot(linear, self._data, self.encoder.formula.response.name, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and all that `predict` needs, but no rows. Read it with ``fastmc.load``.

        Parameters
        ----------
        path : str or path
            Any file there is replaced.
        """
        header, arrays = self.posterior.to_archive()
        own = {name: getattr(self, name) for name in _SAVED}
        archive.write_archive(
            path, self.kind, {"posterior": header, "encoder": encoder_header(self.encoder), **own}, arrays
        )
        for text in self.encoder.unportable[:1]:
            warnings.warn(
                f"The saved fit will not predict: {text!r} uses more than columns and known transforms. "
                "Compute it as a column, and fit again.",
                stacklevel=2,
            )

    def _encode(self, table: tables.Table | None) -> tuple[Any, np.ndarray, Predictors | None]:
        """The index, which rows can be predicted, and their predictors if there are any."""
        if table is None:
            return self._data.index, np.ones(self.n_rows, bool), self._data.predictors
        return table.index, *self.encoder.encode(table)

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        """Read what `save` wrote."""
        check_choice("family", header["family"], FAMILIES)
        posterior = Posterior.from_archive(header["posterior"], arrays)
        own: Header = {"precisions": None, **header}  # which format 1 lacks
        encoder = read_encoder(header["encoder"], header["format"])
        return cls(posterior, encoder=encoder, **{name: own[name] for name in _SAVED})

    def _linear(
        self,
        predictors: Predictors,
        rng: Seed,
        n_draws: int | None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> LinearPredictor:
        generator, weights = check_rng(rng), self.posterior.weights
        draws = self.posterior.draws.reshape(-1, len(self.posterior.names))
        if weights is not None:
            draws = draws[systematic_resample(weights.ravel() / weights.sum(), len(draws), generator)]
        if n_draws not in (None, len(draws)):
            draws = draws[np.linspace(0, len(draws), n_draws or 0, endpoint=False).astype(np.int64)]
        return LinearPredictor(FAMILIES[self.family], self.encoder, draws, predictors, generator, threads, progress)


def _new_counts(name: str, given: Any, fitted: str | float | bool | None, table: tables.Table) -> FloatArray:
    if given is None and fitted is True:
        raise ValueError(f"The fit took its {name} from an array, so pass {name}= for the new rows.")
    counts = tables.as_numbers(name, table.per_row(name, (fitted or 1) if given is None else given), table.index)
    check_each(name, counts, ~np.isinf(counts), "it must be finite", table.index)
    return counts


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit written by `Fit.save`. It can summarise, plot its parameters and predict new rows.

    Nothing is unpickled. The formula is evaluated only if it uses columns and known transforms alone;
    otherwise the draws load, and `predict` refuses.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit
    """
    header, arrays = archive.read_archive(path)
    if header.get("kind") != Fit.kind:
        raise ValueError(f"{path} holds a {header.get('kind')!r}, not a regression. Read it with fastmc.load.")
    return archive.rebuild(Fit, path, header, arrays)
