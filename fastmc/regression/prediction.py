"""Linear predictors over the posterior's draws, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks, resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.models.rows import hash_rows
from fastmc.linear.correlations import correlation_factor
from fastmc.linear.families import Family
from fastmc.linear.terms import blocks_of, effect_spans
from fastmc.regression.encoding import Encoder, Predictors

_VALUES_PER_BLOCK = 1 << 17


@dataclass(frozen=True)
class Observations:
    """The rows of a fit. A binomial `y` counts successes; `trials` and `weights` are ones by default."""

    index: Any
    predictors: Predictors
    y: FloatArray
    trials: FloatArray
    weights: FloatArray
    weight_kind: str

    @property
    def counts(self) -> FloatArray:
        """How many observations each row stands for."""
        if self.weight_kind == "sampling":
            return self.weights * (np.count_nonzero(self.weights) / self.weights.sum())
        return self.weights if self.weight_kind == "frequency" else 1.0 * (self.weights > 0)

    @property
    def precisions(self) -> FloatArray:
        is_given = self.weight_kind == "precision"
        return np.where(self.weights > 0, self.weights, 1) if is_given else np.broadcast_to(1.0, len(self.y))


class LinearPredictor:
    """Given draws shaped (draw, parameter), computes eta shaped (row, draw)."""

    def __init__(
        self,
        family: Family,
        encoder: Encoder,
        draws: FloatArray,
        predictors: Predictors,
        rng: np.random.Generator,
        threads: int | None,
        progress: bool | None,
    ) -> None:
        self.threads, self.progress = resolve_threads(threads), progress
        self.family, self.predictors, self.n_draws = family, predictors, len(draws)
        by_parameter, first = np.ascontiguousarray(draws.T), int(encoder.formula.intercept)
        p, has_extra = first + len(encoder.names), family.own is not None
        self.intercept, self.slopes = by_parameter[0] * first, by_parameter[first:p]
        self.extra = by_parameter[p] if has_extra else np.ones(len(draws))
        self.effects = [by_parameter[span] for span in effect_spans(predictors.groups, len(by_parameter))]
        self.blocks, self.factors = blocks_of(predictors.groups), {}  # of each block's covariance, for new levels
        first_sd = p + has_extra
        place = first_sd + sum(not term.fixed_sd for term in predictors.groups)
        for block in self.blocks:
            q, term = len(block), predictors.groups[block.start]
            correlations, place = draws[:, place : place + q * (q - 1) // 2], place + q * (q - 1) // 2
            if term.codes is not None and term.codes.max() >= len(term.levels):
                sds = draws[:, first_sd + block.start : first_sd + block.stop, None]
                self.factors[block] = sds * np.nan_to_num(correlation_factor(correlations, q))
        self.seed = rng.integers(2**63, size=2).tolist()

    def __call__(self, rows: np.ndarray) -> FloatArray:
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
                    chosen = self._effects_of(term.codes, block, k)
                    eta += chosen if term.is_intercept else chosen * term.values[:, None]
        return eta

    def _effects_of(self, codes: np.ndarray, block: range, k: int) -> FloatArray:
        n_known = len(self.effects[k])
        chosen = self.effects[k][np.minimum(codes, n_known - 1)]
        # A new level has a stream of its own, so its rows share one effect whichever blocks they are in.
        for code in np.unique(codes[codes >= n_known]).tolist():
            scores = self.stream(1 + block.start, code).standard_normal((self.n_draws, len(block)))
            chosen[codes == code] = (self.factors[block][:, k - block.start] * scores).sum(axis=1)
        return np.asarray(chosen)

    def own(self, precisions: FloatArray) -> FloatArray:
        """The family's own parameter, for rows of these precisions."""
        return (
            self.extra
            if (precisions == 1).all()
            else self.extra * precisions[:, None] ** (-1 / self.family.noise_power)
        )

    def stream(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose, number])

    def fill(self, out: FloatArray, rows: np.ndarray, function: Callable[[np.ndarray, FloatArray], Any]) -> FloatArray:
        """Set out[i] to function(rows, eta) for each rows[i], by blocks."""

        def fill_block(start: int, stop: int) -> int:
            out[start:stop] = function(rows[start:stop], self(rows[start:stop]))
            return stop - start

        block_rows = max(_VALUES_PER_BLOCK // self.n_draws, 1)
        with single_threaded_blas(), progress_bar(len(rows), "Rows", self.progress) as bar:
            for n_done in map_blocks(fill_block, len(rows), block_rows, self.threads):
                bar.update(n_done)
        return out

    def distinct_rows(self, *more: FloatArray) -> tuple[np.ndarray, np.ndarray]:
        """One row of each kind, and each row's kind. Rows of a kind also share their values in `more`."""
        X, offset = self.predictors.X, self.predictors.offset
        # A smooth is a function of columns of X.
        coded = [part for t in self.predictors.groups if t.codes is not None for part in (t.codes, t.values)]
        columns = [column for column in (*X.T, *coded, *more, offset) if column is not None]
        hashes = np.zeros(len(X), np.uint64)
        hash_rows(X, hashes)
        for column in columns[X.shape[1] :]:
            hash_rows(column.astype(np.float64)[:, None], hashes)
        _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
        twins = first[kind]
        if 2 * len(first) < len(X) and all(np.array_equal(column[twins], column) for column in columns):
            return first, kind
        return np.arange(len(X)), np.arange(len(X))

    def means(self, level: float) -> FloatArray:
        """Each row's posterior mean of the mean response, and the ends of its central interval."""
        places = np.array([1 - level, 1 + level]) / 2 * (self.n_draws - 1)
        below, above, share = np.floor(places).astype(int), np.ceil(places).astype(int), places % 1

        def describe(_: np.ndarray, eta: FloatArray) -> FloatArray:
            mu = self.family.mean(eta)
            mu.sort(axis=1)  # several times quicker than np.quantile
            return np.column_stack([mu.mean(axis=1), mu[:, below] * (1 - share) + mu[:, above] * share])

        first, kind = self.distinct_rows()
        return self.fill(np.empty((len(first), 3)), first, describe)[kind]

    def simulate(self, trials: FloatArray, precisions: FloatArray) -> FloatArray:
        """A new response for each row and draw."""

        def draw(rows: np.ndarray, eta: FloatArray) -> FloatArray:
            return self.family.simulate(
                eta, self.own(precisions[rows]), trials[rows, None], self.stream(0, int(rows[0]))
            )

        return self.fill(np.empty((len(trials), self.n_draws)), np.arange(len(trials)), draw)
