"""Linear predictors over the posterior's draws, a block of rows at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks, resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc._core.models.rows import hash_rows
from fastmc.diagnostics.pareto import lacks_moments
from fastmc.linear.correlations import correlation_factor
from fastmc.linear.laws import CUTPOINT, Given, Law, by_row, gather, prefixes
from fastmc.linear.priors import INTERCEPT
from fastmc.linear.terms import blocks_of, correlation_names
from fastmc.regression.encoding import Encoder, Predictors
from fastmc.regression.observations import Observations

_VALUES_PER_BLOCK = 1 << 17
ESTIMATES = ["mean", "lower", "upper", "median"]
_LIGHT_TAILS = 12.0  # a range, in interquartile ranges, within which no few draws can set the average
_HUGE = 1e200


class LinearPredictor:
    """Computes eta shaped (row, draw), from variables shaped (..., draw) whose names begin with `prefix`."""

    def __init__(
        self, draws: Mapping[str, Any], prefix: str, encoder: Encoder, predictors: Predictors, rng: np.random.Generator
    ) -> None:
        self.predictors, self.n_draws = predictors, next(iter(draws.values())).shape[-1]

        def stacked(names: Any) -> FloatArray:
            return np.array([draws[prefix + name] for name in names]).reshape(-1, self.n_draws)

        has_intercept = encoder.formula.intercept and prefix + INTERCEPT in draws  # cutpoints may stand for it
        self.intercept, self.slopes = draws[prefix + INTERCEPT] if has_intercept else 0.0, stacked(encoder.names)
        self.effects = [draws[prefix + term.label] for term in predictors.groups]
        self.blocks, self.factors = blocks_of(predictors.groups), {}  # of each block's covariance, for new levels
        for block in self.blocks:
            terms = predictors.groups[block.start : block.stop]
            if terms[0].codes is not None and terms[0].codes.max() >= len(terms[0].levels):
                factor = correlation_factor(stacked(correlation_names(terms)).T, len(block))
                self.factors[block] = stacked(term.sd().name for term in terms).T[..., None] * np.nan_to_num(factor)
        self.seed = rng.integers(2**63, size=2).tolist()

    def __call__(self, rows: np.ndarray, new_levels: str = "apart") -> FloatArray:
        """New levels' effects are drawn "apart", or "alike" for all such levels, or are "zero"."""
        eta = self.predictors.X[rows] @ self.slopes
        eta += self.intercept
        if self.predictors.offset is not None:
            eta += self.predictors.offset[rows, None]
        for block in self.blocks:
            for k in block:
                term = self.predictors.groups[k].take(rows)
                if term.codes is None:
                    eta += term.values @ self.effects[k]
                else:
                    chosen = self._effects_of(term.codes, block, k, new_levels)
                    eta += chosen if term.is_intercept else chosen * term.values[:, None]
        return eta

    def _effects_of(self, codes: np.ndarray, block: range, k: int, new_levels: str) -> FloatArray:
        n_known = len(self.effects[k])
        chosen = self.effects[k][np.minimum(codes, n_known - 1)]
        if new_levels == "zero":
            chosen[codes >= n_known] = 0
            return np.asarray(chosen)
        codes = np.minimum(codes, n_known) if new_levels == "alike" else codes
        # A new level has a stream of its own, so its rows share one effect whichever blocks they are in.
        for code in np.unique(codes[codes >= n_known]).tolist():
            scores = self.stream(1 + block.start, code).standard_normal((self.n_draws, len(block)))
            chosen[codes == code] = (self.factors[block][:, k - block.start] * scores).sum(axis=1)
        return np.asarray(chosen)

    def new_variance(self, rows: np.ndarray) -> FloatArray:
        """Of what the effects of new levels add to eta."""
        variance = np.zeros((len(rows), self.n_draws))
        for block, factor in self.factors.items():
            terms = [self.predictors.groups[k].take(rows) for k in block]
            values = np.column_stack([np.ones(len(rows)) if term.is_intercept else term.values for term in terms])
            values[np.asarray(terms[0].codes) < len(terms[0].levels)] = 0
            variance += np.square(np.tensordot(values, factor, (1, 1))).sum(axis=2)
        return variance

    def stream(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose, number])


class Predictive:
    """The distribution of some rows' responses under each draw. Arrays are shaped (row, draw), and then by level."""

    def __init__(
        self, law: Law, levels: list[Any] | None, draws: Mapping[str, FloatArray], encoders: Mapping[str, Encoder],
        predictors: Mapping[str, Predictors], rng: np.random.Generator, threads: int | None, progress: bool | None,
    ) -> None:  # fmt: skip
        self.law, self.predictors, self.threads, self.progress = law, predictors, resolve_threads(threads), progress
        self.main = [LinearPredictor(draws, x, encoders[""], predictors[""], rng) for x in prefixes(law, levels)]
        self.others = {x: LinearPredictor(draws, f"{x}_", encoders[x], predictors[x], rng) for x in encoders if x}
        self.constants = {own.name: draws[own.name] for own in law.own if own.name not in encoders}
        self.constants |= {CUTPOINT: draws[CUTPOINT].T} if law.name == "ordinal" else {}
        self.n_rows, self.n_draws, self.stream = len(predictors[""].X), self.main[0].n_draws, self.main[0].stream
        self.shape = (self.n_draws, len(levels)) if levels else (self.n_draws,)

    def _given(self, rows: np.ndarray, trials: Any = None, precisions: Any = None, new_levels: str = "apart") -> Given:
        main = [own(rows, new_levels) for own in self.main]
        others = {name: own(rows, new_levels) for name, own in self.others.items()}
        trials, precisions = by_row(trials, rows), by_row(precisions, rows)
        return gather(self.law, main, self.constants, others, trials=trials, precisions=precisions)

    @np.errstate(all="ignore")
    def mean(self, rows: np.ndarray) -> Any:
        return self.law.mean(self._given(rows))

    @np.errstate(all="ignore")
    def log_likelihood(self, rows: np.ndarray, data: Observations, precisions: FloatArray) -> Any:
        sides = None if data.sides is None else data.sides[rows, None]
        return self.law.log_likelihood(self._given(rows, data.trials, precisions), data.y[rows, None], sides)

    @np.errstate(all="ignore")
    def draw(self, rows: np.ndarray, trials: FloatArray, precisions: FloatArray) -> FloatArray:
        """A new response for each of these rows, and each draw."""
        given = self._given(rows, trials, precisions)
        return self.law.simulate(given, (len(rows), self.n_draws), self.stream(0, int(rows[0])))

    def _by_blocks(self, n_rows: int, function: Callable[[slice], Any]) -> Iterator[Any]:
        def work(start: int, stop: int) -> tuple[int, Any]:
            return stop - start, function(slice(start, stop))

        block_rows = max(_VALUES_PER_BLOCK // math.prod(self.shape), 1)
        with single_threaded_blas(), progress_bar(n_rows, "Rows", self.progress) as bar:
            for n_done, result in map_blocks(work, n_rows, block_rows, self.threads):
                bar.update(n_done)
                yield result

    def fill(self, shape: tuple[int, ...], function: Callable[..., Any], *more: Any, rows: Any = None) -> FloatArray:
        """function(rows, *more), which has this shape for each row, by blocks."""
        rows = np.arange(self.n_rows) if rows is None else rows
        out = np.empty((len(rows), *shape))
        deque(self._by_blocks(len(rows), lambda block: np.copyto(out[block], function(rows[block], *more))), 0)
        return out

    def distinct_rows(self, *more: FloatArray | None) -> tuple[np.ndarray, np.ndarray]:
        """One row of each kind, and each row's kind. Rows of a kind also share their values in `more`."""
        hashes, columns, parts = np.zeros(self.n_rows, np.uint64), list(more), self.predictors.values()
        for own in parts:  # a smooth is a function of columns of X
            hash_rows(own.X, hashes)
            columns += [own.offset, *(x for t in own.groups if t.codes is not None for x in (t.codes, t.values))]
        for column in (given := [column for column in columns if column is not None]):
            hash_rows(column.astype(np.float64)[:, None], hashes)
        _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
        twins, given = first[kind], [*given, *(column for own in parts for column in own.X.T)]
        if 2 * len(first) < self.n_rows and all(np.array_equal(column[twins], column) for column in given):
            return first, kind
        return np.arange(self.n_rows), np.arange(self.n_rows)

    def means(self, level: float) -> FloatArray:
        """For each row, `describe` of its mean response."""
        first, kind = self.distinct_rows()
        return self.fill((len(ESTIMATES), *self.shape[1:]), self._describe, level, rows=first)[kind]

    @np.errstate(all="ignore")
    def _describe(self, rows: np.ndarray, level: float) -> FloatArray:
        """Each row is described by itself, so new levels can share draws, and none then differs by chance."""
        given, main, integrated = self._given(rows, new_levels="alike"), self.main[0], None
        values = self.law.mean(given)
        if main.factors and self.law.is_exponential:  # draws of exp(effect) would give its mean poorly
            given.eta = main(rows, "zero") + main.new_variance(rows) / 2
            given.mu = np.exp(given.eta)
            integrated = self.law.mean(given)
        return describe(values, level, self.law.is_bounded, integrated)

    def totals(self, weights: FloatArray, strata: np.ndarray) -> FloatArray:
        """In each stratum, the weighted sum of the rows' mean responses."""
        first, kind = self.distinct_rows(strata)
        weights, sums = np.bincount(kind, weights), np.zeros((strata.max() + 1, *self.shape))

        def add(block: slice) -> tuple[np.ndarray, FloatArray]:
            found, places = np.unique(strata[first[block]], return_inverse=True)
            shares = (places == np.arange(len(found))[:, None]) * weights[block]
            return found, np.tensordot(shares, np.minimum(self.mean(first[block]), _HUGE), 1)

        for found, part in self._by_blocks(len(first), add):
            sums[found] += part
        return sums


@np.errstate(all="ignore")
def describe(values: FloatArray, level: float, is_bounded: bool, integrated: FloatArray | None = None) -> FloatArray:
    """The `ESTIMATES` along the second axis, which is sorted in place. `integrated` has the same mean, with less noise.

    The mean is NaN if a few draws would set it. A mean response such as a log-normal's, exp(eta + sigma**2 / 2), may
    have no finite posterior mean for their average to tend to.
    """
    values.sort(axis=1)  # several times quicker than np.quantile
    averaged = values if integrated is None else np.sort(integrated, axis=1)
    means = averaged.mean(axis=1)
    if not is_bounded:
        limit = _LIGHT_TAILS * (_quantile(averaged, 0.75) - _quantile(averaged, 0.25))
        for row in np.flatnonzero(~(averaged[:, -1] - averaged[:, 0] <= limit)):
            # Draws that span hundreds of powers of ten leave no tail to fit, but drag the average beyond the rest.
            low, high = (_quantile(averaged[row, None], probability)[0] for probability in (0.01, 0.99))
            if not (low <= means[row] <= high < np.inf) or lacks_moments(averaged[row])[0]:
                means[row] = np.nan
    return np.stack([means, *(_quantile(values, x) for x in ((1 - level) / 2, (1 + level) / 2, 0.5))], axis=1)


def _quantile(ascending: FloatArray, probability: float) -> FloatArray:
    x = probability * (ascending.shape[1] - 1)
    return ascending[:, math.floor(x)] * (1 - x % 1) + ascending[:, math.ceil(x)] * (x % 1)


def warn_of_lost_means(estimates: FloatArray) -> FloatArray:
    if n_lost := np.count_nonzero(np.isnan(estimates[:, 0])):
        warn_caller(
            f'"mean" is NaN in {n_lost:,} of {len(estimates):,} rows, whose tails are too heavy for the draws to give '
            'it. Read the column "median".'
        )
    return estimates
