"""Bayesian variable selection in the linear model."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.checks import check_choice, check_flag, check_positive
from fastmc._common.labels import align_rows, align_to_names, column_names
from fastmc._common.linalg import interruptibly
from fastmc._common.threads import map_blocks, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.subsets.gram import GramState
from fastmc._core.subsets.greedy import greedy
from fastmc._core.subsets.state import SetState
from fastmc.results.subsets import SetPosterior
from fastmc.results.weighted import WeightedSample
from fastmc.subsets.base import Term
from fastmc.subsets.determinants import MAX_RANK, SINGULAR
from fastmc.subsets.inputs import is_number, read_dense

COLLINEAR = 1e-10  # under the g-prior, 1 - R^2 of a column on the others must exceed this
_DECISIVE = np.log(1000)


class Coefficients(NamedTuple):
    """Each column's posterior mean and sd over all models, in which an absent column counts as zero."""

    mean: FloatArray
    sd: FloatArray
    intercept: float


class VariableSelection(Term):
    """Which columns of X belong in a linear regression for y, with the coefficients and noise integrated out.

    F(S) is the log prior probability of the model S, plus its log Bayes factor against the model with no columns.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, n)
        The columns are the items; at most 10,000 of them.
    y : array of shape (rows,)
    prior : {"g", "normal"}
        For the coefficients, given the noise variance v. "g" is Zellner's, with covariance
        ``g * v * inv(X_S.T @ X_S)``; it rules out collinear sets. "normal" makes them independent, with
        variances ``v * scale**2``.
    g : float, optional
        By default the number of rows.
    scale : float or array of shape (n,), optional
        By default one over each column's standard deviation (root mean square, with no intercept), so that
        units do not matter.
    noise_prior : (df, variance), optional
        Under "normal", v is inverse gamma with shape ``df / 2`` and scale ``df * variance / 2``. Otherwise its
        density is 1 / v.
    model_prior : float or (a, b)
        Each column's prior probability, or a beta distribution for that probability. The default makes all
        sizes equally likely, which corrects for the number of candidates; 0.5 makes all models equally likely.
    intercept : bool
        Whether every model has an intercept, with a flat prior.
    names : list of str, optional
        By default a DataFrame's column names.

    References
    ----------
    Liang, Paulo, Molina, Clyde and Berger (2008); George and McCulloch (1997); Scott and Berger (2010).
    """

    @single_threaded_blas()
    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        prior: str = "g",
        g: float | None = None,
        scale: ArrayLike | None = None,
        noise_prior: tuple[float, float] | None = None,
        model_prior: float | tuple[float, float] = (1, 1),
        intercept: bool = True,
        names: Any = None,
    ) -> None:
        self.prior = check_choice("prior", prior, ["g", "normal"])
        unused = {"scale": scale, "noise_prior": noise_prior} if prior == "g" else {"g": g}
        if given := [name for name, value in unused.items() if value is not None]:
            raise ValueError(f"{given[0]}= does not apply to prior={prior!r}.")
        check_flag("intercept", intercept)
        X, y = align_rows(X=X, y=y)
        columns, scale = read_dense("X", X), align_to_names("scale", scale, column_names(X), "X")
        n_rows, n = columns.shape
        if n > MAX_RANK:
            raise ValueError(f"X has {n:,} columns, and VariableSelection takes at most {MAX_RANK:,}.")
        super().__init__(n, column_names(X) if names is None else names)
        self.by_size = _log_model_prior(model_prior, n)
        gram, self._centres = _inner_products(columns, as_vector("y", y, n_rows), intercept)
        self._degrees = degrees = n_rows - int(intercept)
        self._columns = column_names(X)
        squares, total = gram.diagonal()[:n].copy(), gram[n, n]
        if total == 0:
            raise ValueError("y is constant, so there is nothing for the columns to explain.")

        if prior == "g":
            g = float(n_rows) if g is None else check_positive("g", g)
            self.utilities = np.where(squares > 0, -np.log1p(g) / 2, -np.inf)
            self._rank, self._settings = min(n, degrees), (COLLINEAR, 0.0, -degrees / 2, 1 / g)
            self._shrinkage = g / (1 + g)
        else:
            ridge = np.where(squares > 0, squares / n_rows, 1.0) if scale is None else _precisions(scale, n)
            df, variance = (0.0, 0.0) if noise_prior is None else _positive_pair("noise_prior", noise_prior)
            gram[np.diag_indices(n)] += ridge
            self.utilities = -np.log1p(squares / ridge) / 2
            self._rank, self._settings = n, (SINGULAR, -0.5, -(degrees + df) / 2, float(df * variance / total))
            self._shrinkage = 1.0
        self._lengths = lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        self._gram = np.pad(gram / lengths / lengths[:, None], (0, 1))
        # The ridge makes every set possible, unless rounding swallows it.
        is_faint = prior == "normal" and (ridge < 100 * SINGULAR * squares).any()
        if is_faint and interruptibly(np.linalg.eigvalsh, self._gram[:n, :n])[0] < 10 * SINGULAR:
            raise ValueError("X has collinear columns, and scale is too large to tell them apart. Use a smaller one.")

    @property
    def rank(self) -> int:
        return self._rank

    @cached_property
    def largest_start(self) -> int:
        # With enough columns to fit y exactly, a large set only grows. The Bayes factors of such sets average about
        # one, so they can be passed over if a single small set far outweighs that (Yang, Wainwright and Jordan, 2016).
        if self.dim < self._degrees:
            return self.dim
        small = int(self._degrees / np.log(self.dim + 2))
        gains = greedy(self.state(), np.diff(self.by_size), small, -np.inf, False, int)[1]
        return small if self.by_size[0] + np.cumsum(gains).max(initial=0) > _DECISIVE else self.dim

    def core(self) -> SetState:
        return GramState(self._gram, False, self._rank, *self._settings)

    @single_threaded_blas()
    def coefficients(self, result: SetPosterior | WeightedSample) -> Coefficients:
        """The coefficients averaged over models, in the units of X and y, as ``(mean, sd, intercept)``.

        Parameters
        ----------
        result : SetPosterior or WeightedSample
            The models, from `fastmc.sample` or `smc` on this function.
        """
        if not isinstance(result, SetPosterior | WeightedSample):
            raise TypeError(f"result must come from fastmc.sample or fastmc.subsets.smc, not {type(result).__name__}.")
        masks = result.draws if isinstance(result, SetPosterior) else result.points
        if masks.dtype != bool or list(result.names) != list(self.names):
            raise ValueError(f"result does not hold sets of these {self.dim} columns. Sample this function for it.")
        masks, n = masks.reshape(-1, self.dim), self.dim
        first, inverse = np.unique(np.packbits(masks, axis=1), axis=0, return_index=True, return_inverse=True)[1:]
        shares = np.bincount(inverse.ravel(), result.weights)
        _, _, power, floor = self._settings
        mean, square = np.zeros(n), np.zeros(n)
        for mask, share in zip(masks[first], shares / shares.sum(), strict=True):
            items = np.flatnonzero(mask)
            precision, with_y = np.linalg.inv(self._gram[np.ix_(items, items)]), self._gram[items, n]
            fitted = precision @ with_y
            noise = (max(1 - with_y @ fitted, 0) + floor) / (-2 * power - 2) if power < -1 else np.inf
            mean[items] += share * fitted
            square[items] += share * (fitted**2 + noise * precision.diagonal())
        units = self._shrinkage * self._lengths[n] / self._lengths[:n]
        intercept = float(self._centres[n] - self._centres[:n] @ (units * mean))
        return Coefficients(units * mean, units * np.sqrt(np.maximum(square - mean**2, 0)), intercept)

    def predict(self, result: SetPosterior | WeightedSample, X: ArrayLike) -> FloatArray:
        """The mean of y at new rows, averaged over models.

        Parameters
        ----------
        result : SetPosterior or WeightedSample
            As for `coefficients`.
        X : array or DataFrame of shape (rows, n)
            After a fit to a DataFrame, a DataFrame's columns are matched by name.
        """
        if np.ndim(X) == 1:
            raise ValueError(f"X must have shape (rows, {self.dim}). For one row, pass X[[i]] or X.iloc[[i]].")
        rows = read_dense("X", align_to_names("X", X, self._columns, "the fitted X"))
        if rows.shape[1] != self.dim:
            raise ValueError(f"X has {rows.shape[1]} columns, but the fitted X had {self.dim}.")
        return self._centres[-1] + (rows - self._centres[:-1]) @ self.coefficients(result).mean


def _inner_products(X: FloatArray, y: FloatArray, centre: bool) -> tuple[FloatArray, FloatArray]:
    """Of the columns of [X, y], summed over blocks of rows; and the centres that they are measured from."""
    block_rows = int(np.clip(2e9 / (X.shape[1] + 1) ** 2, 16, 4096))
    # Measuring from the first row keeps the digits of a column far from zero, and makes a constant one zero.
    origin = np.append(X[0], y[0]) * centre

    def shifted(start: int, stop: int) -> FloatArray:
        return np.ascontiguousarray(np.column_stack([X[start:stop], y[start:stop]]) - origin)

    with np.errstate(over="ignore", invalid="ignore"):
        mean = centre * sum(rows.sum(axis=0) for rows in map_blocks(shifted, len(X), block_rows, 1)) / len(X)
        gram = np.zeros((len(origin), len(origin)))
        for rows in map_blocks(shifted, len(X), block_rows, 1):
            rows -= mean
            gram += rows.T @ rows
    if not np.isfinite(gram).all():
        raise ValueError("X or y is too large to square. Rescale it.")
    for column in np.flatnonzero(gram.diagonal() < 1e-290):
        name, values = ("y", y) if column == X.shape[1] else (f"Column {column} of X", X[:, column])
        if (values != origin[column]).any():
            raise ValueError(f"{name} is too small to square. Rescale it.")
    return gram, origin + mean


def _precisions(scale: ArrayLike, n: int) -> FloatArray:
    scales = as_vector("scale", scale, n, broadcast=True)
    check_each("scale", scales, (scales > 1e-100) & (scales < 1e100), "it must lie between 1e-100 and 1e100")
    return scales**-2.0


def _positive_pair(name: str, pair: Any) -> tuple[float, float]:
    if np.shape(pair) != (2,):
        raise TypeError(f"{name} must be a pair of numbers, not {pair!r}.")
    return check_positive(f"{name}[0]", pair[0]), check_positive(f"{name}[1]", pair[1])


def _log_model_prior(model_prior: Any, n: int) -> FloatArray:
    """The log probability of one model of each size."""
    sizes = np.arange(n + 1)
    if is_number(model_prior):
        chance = check_positive("model_prior", model_prior, below=1)
        return sizes * np.log(chance) + (n - sizes) * np.log1p(-chance)
    a, b = _positive_pair("model_prior", model_prior)
    return betaln(a + sizes, b + n - sizes) - betaln(a, b)
