"""A fitted regression."""

import html
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastmc._common.arrays import check_each
from fastmc._common.checks import check_choice, check_count, check_flag, check_memory, check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import Variable
from fastmc.crossvalidation import Loo, Rows, leave_out
from fastmc.glm import GLM
from fastmc.linear.families import is_count
from fastmc.linear.laws import CUTPOINT, LAWS, Law, read_law
from fastmc.linear.priors import list_priors
from fastmc.models import Program
from fastmc.regression import plots, tables
from fastmc.regression.effects import Counterfactuals
from fastmc.regression.encoding import Encoder, Predictors
from fastmc.regression.observations import Observations
from fastmc.regression.prediction import ESTIMATES, Predictive, describe, warn_of_lost_means
from fastmc.regression.storage import encoder_header, read_encoder
from fastmc.results import Posterior, Summary, archive, export
from fastmc.results.base import Arrays, Header
from fastmc.results.problems import warn_of

_SAVED = ("family", "link", "priors", "notes", "n_rows", "trials", "success", "levels", "precisions", "errors")
_KINDS = ["forest", "trace", "corner", "effect", "predictive", "prior_predictive"]


@dataclass(repr=False, eq=False)
class Fit:
    """What `regress` returns. It prints as its summary and priors.

    Attributes
    ----------
    posterior : Posterior
        ``fit["age"]`` gives a coefficient's draws from it, and ``fit["1|school"]`` a grouping's effects.
    family, link : str
    priors : list of str
    n_rows : int
        The rows used, after any were dropped.
    success : label or None
        The level of a text response that counts as success.
    levels : list or None
        Those of an ordinal or multinomial response.
    model : GLM, Program or None
        None for a loaded fit, which holds no rows.
    """

    kind: ClassVar[str] = "regression"

    posterior: Posterior
    family: str
    link: str
    encoders: dict[str, Encoder]  # by the parameter that each predicts, which is "" for the main formula
    priors: list[str]
    notes: list[str]
    n_rows: int
    success: Any
    levels: list[Any] | None
    trials: str | float | bool | None  # a column, a constant, or True for an array
    precisions: str | float | bool | None
    errors: str | float | bool | None
    model: GLM | Program | None = None
    _observations: Observations | None = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.posterior[name]

    def to_arviz(self, *, log_likelihood: bool = False, predictive: bool = False, rng: Seed = None) -> Any:
        """As `Posterior.to_arviz`. Either option adds "observed_data" too.

        Parameters
        ----------
        log_likelihood, predictive : bool
            Whether to add the groups "log_likelihood", in which a row's is multiplied by its frequency, and
            "posterior_predictive". Each has a value for every draw and row.
        rng : int or numpy.random.Generator, optional
        """
        even, more = self.posterior.unweighted(), {}
        if log_likelihood or predictive:
            data, shape = self._data, (*even.draws.shape[:2], self.n_rows)
            check_memory(24.0 * math.prod(shape), f"Values for {self.n_rows:,} rows", "Use .loo() and .plot().")
            model = self._predictive(data.predictors, rng, draws=even.draws.reshape(-1, len(even.names)))
            labels = {"row": list(data.table.index)} if data.table.index.nlevels == 1 else {}
            y = Variable(self._response, shape[2:], ("row",), labels)
            more["observed_data"] = y, self._as_values(data.y)
            if log_likelihood:
                logs = model.fill((model.n_draws,), model.log_likelihood, data, data.precisions)
                more["log_likelihood"] = y, (logs.T * data.counts).reshape(shape)
            if predictive:
                values = model.fill((model.n_draws,), model.draw, data.trials, data.precisions)
                more["posterior_predictive"] = y, self._as_values(values).T.reshape(shape)
        return export.to_arviz(even.variables, even.draws, even.stats, even.method, even.exact, even.source, more)

    @property
    def formula(self) -> str:
        """The formula as it was given, or several with semicolons between them."""
        return "; ".join(encoder.formula.text for encoder in self.encoders.values())

    @property
    def _law(self) -> Law:
        return read_law(self.family, self.link, self.errors is not None)

    @property
    def _response(self) -> str:
        return self.encoders[""].formula.response.name

    @property
    def _kind(self) -> str:
        return self.family + f" with {self.link} link" * (self.link != LAWS[self.family].link)

    def _as_values(self, y: FloatArray) -> FloatArray:
        """Levels that are numbers, from their codes."""
        return y if not self.levels or isinstance(self.levels[0], str) else np.array(self.levels, float)[y.astype(int)]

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
        counts = data.counts * (data.trials > 0)
        return Rows(data.table.index, self._as_values(data.y), data.trials, counts, data.weight_kind == "sampling")

    @property
    def _groupings(self) -> list[Variable]:
        return [variable for variable in self.posterior.variables if variable.shape and variable.name != CUTPOINT]

    @property
    def _n_scalars(self) -> int:
        return len(self.posterior.names) - sum(variable.size for variable in self._groupings)

    def __repr__(self) -> str:
        return list_priors(f"{self.summary()!r}\n\nPriors:", self.priors)

    def _repr_html_(self) -> str:
        priors = html.escape(list_priors("Priors:", self.priors))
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
        if not effects and (groupings := self._groupings):
            sizes = ", ".join(f"{variable.size:,} for {variable.name}" for variable in groupings)
            notes.append(f"summary(effects=True) adds the effects: {sizes}.")
        title = f"{self.formula}\n{self._kind}, {self.n_rows:,} rows; {full.title}"
        return Summary(full.names[kept], {k: v[kept] for k, v in full.columns.items()}, title, notes + full.notes)

    def predict(
        self,
        new: Any = None,
        *,
        groups: bool = True,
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
        groups : bool
            False sets every varying effect to zero, and needs no columns for them.
        level : float
            The probability in the central interval.
        threads, progress
            As for `fastmc.sample`.
        rng : int or numpy.random.Generator, optional
            Draws the effects of groups that the fit never saw.

        Returns
        -------
        pandas.DataFrame
            On the index of `new`: the posterior "mean" of the mean response, "lower" and "upper" for its interval, and
            its "median". For the binomial families it is the probability of success. For the spread of new responses,
            see `predict_draws`. For a response with levels, each of the four has a column for the probability of each
            level. "mean" is NaN, with a warning, where a tail is too heavy for the draws to give it.
        """
        level = check_positive("level", level, below=1)
        index, complete, model = self._encode(new, groups, rng, None, threads, progress)
        values = np.full((len(index), len(ESTIMATES), *self._level_axis), np.nan)
        if model:
            values[complete] = warn_of_lost_means(model.means(level))
        columns = pd.MultiIndex.from_product([ESTIMATES, self.levels]) if self.levels else ESTIMATES
        return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns)

    def mean_draws(
        self, new: Any = None, *, groups: bool = True, draws: int | None = None, threads: int | None = None,
        progress: bool | None = None, rng: Seed = None,
    ) -> FloatArray:  # fmt: skip
        """The mean response, shaped (draw, row). For a response with levels, their probabilities are on a third axis.

        Parameters
        ----------
        new, groups, draws, threads, progress, rng
            As for `predict_draws`.
        """
        index, complete, model = self._encode(new, groups, rng, draws, threads, progress)
        values = self._room(len(index), draws, *self._level_axis)
        if model:
            values[complete] = model.fill(model.shape, model.mean)
        return values.swapaxes(0, 1)

    def effect(
        self, name: str, by: str | None = None, *, level: float = 0.95, draws: int | None = None,
        threads: int | None = None, progress: bool | None = None,
    ) -> Any:  # fmt: skip
        """The average marginal effect of a column on the mean response, over the weighted rows of the fit.

        Parameters
        ----------
        name : str
            For numbers the effect is a slope. For levels, or 0 and 1, it is the change from the first to each other.
        by : str, optional
            A column of the formula, for each of whose values the rows are averaged apart.
        level, draws, threads, progress
            As for `predict` and `predict_draws`.

        Returns
        -------
        pandas.DataFrame
            "mean", "lower", "upper" and "median", for each contrast, each value of `by` and each level of the response.
            They summarise the draws as in `predict`.
        """
        level, worlds = check_positive("level", level, below=1), self._counterfactuals(name, draws, threads, progress)
        strata, axes = np.zeros(len(worlds.table), int), dict[str, Any]()
        if by is not None:
            own = tables.as_labels(worlds.table[check_choice("by", by, list(worlds.table.names))]).occurring()
            strata, axes[by] = own.codes, own.labels
            self._room(4 * len(own.labels), draws, *self._level_axis)
        axes |= {self._response: self.levels} if self.levels else {}
        found = worlds.effects(strata)
        values = describe(np.concatenate(list(found.values())), level, self._law.is_bounded)
        values = warn_of_lost_means(np.moveaxis(values, 1, -1).reshape(-1, len(ESTIMATES)))
        index = pd.MultiIndex.from_product([found, *axes.values()], names=[name, *axes])
        return pd.DataFrame(values, index if axes else index.get_level_values(0), ESTIMATES)

    def predict_draws(
        self,
        new: Any = None,
        *,
        groups: bool = True,
        draws: int | None = None,
        trials: Any = None,
        weights: Any = None,
        se: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> FloatArray:
        """New responses from the posterior predictive distribution, shaped (draw, row).

        None is censored. Levels that are text are given as their places in `levels`.

        Parameters
        ----------
        new, groups, threads, progress, rng
            As for `predict`. Rows in the same new group share its effect.
        draws : int, optional
            By default one for each of the posterior's. Otherwise those are spaced evenly, or reused.
        trials, weights, se : column name, array or number, optional
            For the new rows of a binomial fit, or of one with precision weights or standard errors. By default the
            column or number that the fit used.
        """
        if trials is not None and (new is None or not self._law.takes_trials):
            raise ValueError("trials applies to a new table, and to the logistic and probit families.")
        if weights is not None and (new is None or self.precisions is None):
            raise ValueError("weights applies to a new table, and to a fit with precision weights.")
        if se is not None and (new is None or self.errors is None):
            raise ValueError("se applies to a new table, and to a fit with standard errors.")
        table = None if new is None else tables.Table("new", new)
        values = self._room(len(self._data.y if table is None else table), draws)
        _, complete, model = self._encode(table, groups, rng, draws, threads, progress)
        if table is None:
            totals, precisions = self._data.trials, self._data.precisions
        else:
            totals = _new_counts("trials", trials, self.trials, table)
            precisions = _new_counts("weights", weights, self.precisions, table)
            errors = _new_counts("se", se, self.errors, table)
            check_each("trials", totals, is_count(totals) | np.isnan(totals), "it must be a whole number, 0 or more")
            check_each("weights", precisions, ~(precisions <= 0), "a precision must be positive")
            check_each("se", errors, ~(errors <= 0), "a standard error must be positive")
            precisions = precisions / errors**2
        if model:
            own = np.nan_to_num(totals[complete]), np.nan_to_num(precisions[complete], nan=1)
            values[complete] = model.fill((model.n_draws,), lambda rows: self._as_values(model.draw(rows, *own)))
        values[np.isnan(totals + precisions)] = np.nan
        return values.T

    def loo(self, *, threads: int | None = None, progress: bool | None = None) -> Loo:
        """Approximate leave-one-out cross-validation; see `Loo`. Its problems are also issued as warnings.

        Parameters
        ----------
        threads, progress
            As for `fastmc.sample`.
        """
        data, model = self._data, self._predictive(self._data.predictors, 0, None, threads, progress)
        shares = data.weights if data.weight_kind == "sampling" else np.minimum(data.counts, 1)
        precisions = data.precisions

        def score(rows: np.ndarray) -> FloatArray:
            return leave_out(model.log_likelihood(rows, data, precisions), shares[rows], len(self.posterior.draws))

        first, kind = model.distinct_rows(data.y, data.trials, shares, precisions, data.sides)
        loo = Loo(model.fill((3,), score, rows=first)[kind], self._rows, model.n_draws)
        warn_of(loo.problems)
        return loo

    def plot(self, names: str | Sequence[str] | None = None, kind: str = "forest", *, rng: Seed = None) -> Any:
        """Draw the fit, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            Parameters, such as "age", or a grouping's effects, such as "1|school", which a forest sorts. By
            default a forest has all but the effects, and traces are of the 8 parameters that mixed worst.
            For an effect it is one column of the table.
        kind : {"forest", "trace", "corner", "effect", "predictive", "prior_predictive"}
            "effect" shows the mean response, averaged over the rows, as one column changes. The last two compare the
            data with data simulated from the fit, and from its priors.
        rng : int or numpy.random.Generator, optional
            For that simulation.
        """
        title = f"{self.formula} ({self._kind})"
        if check_choice("kind", kind, _KINDS) == "effect":
            if names is None or len(columns := [names] if isinstance(names, str) else names) != 1:
                raise ValueError("An effect plot shows one column of the table, as in names='age'.")
            worlds = self._counterfactuals(columns[0], plots.N_EFFECT_DRAWS, None, False)
            return plots.effect_plot(worlds, self._law.is_bounded, self._response, self.levels, title)
        if not kind.endswith("predictive"):
            return plots.parameter_plot(self.posterior, names, kind, self._n_scalars, title)
        if names is not None:
            raise ValueError("A predictive check shows the response, so it takes no names.")
        data, generator, draws = self._data, check_rng(rng), None
        if kind == "prior_predictive":
            if self.model is None or (prior := self.model.prior) is None:
                raise ValueError("A prior predictive check needs priors that can be drawn from, which Flat cannot.")
            draws, title = self.model.constrain(prior.points(plots.N_REPLICATES, generator)), f"The prior of {title}"
        model = self._predictive(data.predictors, generator, plots.N_REPLICATES, draws=draws)
        return plots.predictive_plot(model, data, self._response, self.levels, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and all that `predict` needs, but no rows. Read it with ``fastmc.load``.

        Parameters
        ----------
        path : str or path
            Any file there is replaced.
        """
        header, arrays = self.posterior.to_archive()
        own = {name: getattr(self, name) for name in _SAVED}
        others = {name: encoder_header(encoder) for name, encoder in self.encoders.items()}
        own |= {"posterior": header, "encoder": others.pop(""), "others": others}
        archive.write_archive(path, self.kind, own, arrays)
        for text in [text for encoder in self.encoders.values() for text in encoder.unportable][:1]:
            warnings.warn(
                f"The saved fit will not predict: {text!r} uses more than columns and known transforms. "
                "Compute it as a column, and fit again.",
                stacklevel=2,
            )

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        """Read what `save` wrote."""
        link = read_law(header["family"], header.get("link")).link
        posterior = Posterior.from_archive(header["posterior"], arrays)
        own: Header = {"precisions": None, "errors": None, "levels": None, **header, "link": link}  # for format 1
        saved = {"": header["encoder"], **header.get("others", {})}
        encoders = {name: read_encoder(each, header["format"]) for name, each in saved.items()}
        return cls(posterior, encoders=encoders, **{name: own[name] for name in _SAVED})

    @property
    def _level_axis(self) -> tuple[int, ...]:
        return (len(self.levels),) if self.levels else ()

    def _room(self, n_rows: int, draws: int | None, *more: int) -> FloatArray:
        """NaN for each row and draw, if they fit in memory."""
        n_draws = self.posterior.draws[..., 0].size if draws is None else check_count("draws", draws)
        size = 16.0 * n_draws * (n_rows * math.prod(more) + len(self.posterior.names))
        check_memory(size, f"{n_draws:,} draws of {n_rows:,} rows", "Ask for fewer with draws=.")
        return np.full((n_rows, n_draws, *more), np.nan)

    def _encode(self, new: Any, groups: bool, *options: Any) -> tuple[Any, np.ndarray, Predictive | None]:
        """The index, which rows can be predicted, and their distribution if there are any."""
        check_flag("groups", groups)
        if new is None and groups:
            return self._data.table.index, np.ones(self.n_rows, bool), self._predictive(self._data.predictors, *options)
        table = self._data.table if new is None else new if isinstance(new, tables.Table) else tables.Table("new", new)
        found = {name: (own if groups else own.without_groups()).encode(table) for name, own in self.encoders.items()}
        complete = np.logical_and.reduce([rows for rows, _ in found.values()])
        kept = {name: x.take(complete[rows]) for name, (rows, x) in found.items() if x}
        return table.index, complete, self._predictive(kept, *options) if complete.any() else None

    def _counterfactuals(self, name: str, *options: Any) -> Counterfactuals:
        def predictive(table: tables.Table) -> Predictive:
            _, complete, model = self._encode(table, True, 0, *options)
            if model is None or not complete.all():
                raise ValueError(f"Some rows have no prediction once {name!r} is changed, so it has no average effect.")
            return model

        data = self._data
        rows = np.flatnonzero((weights := data.counts * data.trials) > 0)
        return Counterfactuals(data.table.take(rows), weights[rows], list(self.encoders.values()), predictive, name)

    def _predictive(
        self, predictors: Mapping[str, Predictors], rng: Seed, n_draws: int | None = None, threads: int | None = None,
        progress: bool | None = None, draws: FloatArray | None = None,
    ) -> Predictive:  # fmt: skip
        generator, variables = check_rng(rng), self.posterior.variables
        draws = self.posterior.even_draws().reshape(-1, len(self.posterior.names)) if draws is None else draws
        if n_draws is not None:
            self._room(0, n_draws)
            draws = draws[np.linspace(0, len(draws), n_draws, endpoint=False).astype(np.int64)]
        pieces = np.split(np.ascontiguousarray(draws.T), np.cumsum([variable.size for variable in variables])[:-1])
        named = {v.name: piece.reshape(*v.shape, -1) for v, piece in zip(variables, pieces, strict=True)}
        return Predictive(self._law, self.levels, named, self.encoders, predictors, generator, threads, progress)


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
