"""Generalised linear models."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_choice
from fastmc._common.labels import align_rows
from fastmc._common.types import FloatArray
from fastmc._common.variables import make_variables
from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.gaussian import GaussianGLM
from fastmc._core.models.glm_base import Dispersion, GLMPrior
from fastmc._core.models.glm_rows import GLMRows
from fastmc._core.models.grouped import GroupedGLM
from fastmc._core.models.packed import PackedGLM
from fastmc.models.chunks import is_dask, read_chunks
from fastmc.models.design import Design, make_design, merge_repeats, read_predictors
from fastmc.models.families import EXTRA_PARAMETERS, FAMILIES, Response, make_response
from fastmc.models.gaussian import DecoupledRegression, SufficientStatistics, sufficient_statistics
from fastmc.models.groups import Grouping, merge_grouped, read_groups, sd_name
from fastmc.models.priors import in_order, make_priors
from fastmc.models.rows import RowModel
from fastmc.models.scan import Scan, scan_chunks

INTERCEPT = "Intercept"
_MAX_PRIORS_SHOWN = 60
_DASK_FAMILIES = ("logistic", "probit", "poisson", "gamma")


class GLM(RowModel):
    """A generalised linear model with normal priors on its coefficients.

    The parameters are the intercept, the columns in order, and then the family's own: "sigma" for
    "gaussian", and "shape" for "gamma" and "negative_binomial". Any groupings add their sds, such as
    "sd(school)", and then their effects, such as "1|school". ``repr`` prints the priors.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, columns)
        At most 5,000 columns. A float64 array is read in place, and must not change afterwards.
        A Dask array or DataFrame is never gathered, and only `sample` takes such a model; see docs/dask.md.
    y : array of shape (rows,)
    family : {"logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"}
        Counts and "gamma" have a log link. A negative binomial's variance is mu + mu**2 / shape.
    intercept : bool
    prior_scale, prior_mean : number, one per coefficient, or a dict by name, optional
        Independent normal priors on the user's coefficients, the intercept included. None, for all or for
        one entry, keeps the default: sd 2.5 over the column's spread, and for the intercept sd 2.5 around
        the link of the mean response, with the columns centred. "gaussian" multiplies these sds by sd(y),
        or without an intercept by the root mean square of y - offset. While the intercept's scale is the
        default, its `prior_mean` too is for the model with centred columns.
    offset : array of shape (rows,), optional
        Added to the linear predictor, such as the log of an exposure.
    weights : array of shape (rows,), optional
        Frequencies: a weight of 2 counts the row twice.
    trials : number or array of shape (rows,), optional
        For "logistic" and "probit", makes y the number of successes in this many trials.
    groups : array of shape (rows,), or a dict or DataFrame of them, optional
        Labels. Each level of each grouping adds an intercept, drawn from N(0, sd), and each sd is half-normal
        with scale 1, or sd(y) for "gaussian". At most 20 groupings, beside at most 1,000 columns.
    names : list of str, optional
        One for each column. By default a DataFrame's own, or "x0", "x1", ...

    References
    ----------
    Nelder and Wedderburn (1972), Generalized linear models, Journal of the Royal Statistical Society A 135.
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        family: str,
        *,
        intercept: bool = True,
        prior_scale: Any = None,
        prior_mean: Any = None,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        groups: Any = None,
        names: Any = None,
    ) -> None:
        self.family = check_choice("family", family, FAMILIES)
        if not isinstance(intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, not {intercept!r}.")
        _refuse_categories(X)
        self.scan: Scan | None = None  # all that is kept of Dask collections
        self.groups: tuple[Grouping, ...] | None = None
        if is_dask(X):
            _check_suits_dask(family, groups)
            chunks = read_chunks(family, bool(intercept), names, X, y=y, weights=weights, offset=offset, trials=trials)
            columns = _require_coefficients(intercept, chunks.columns)
        else:
            X, y, weights, offset, trials = align_rows(X=X, y=y, weights=weights, offset=offset, trials=trials)
            matrix, columns = read_predictors(X, names)
            self.n_rows, columns = len(matrix), _require_coefficients(intercept, columns)
            self.totals = make_response(family, self.n_rows, y, weights, offset, trials)
            self.groups = read_groups(groups, self.n_rows, len(columns))
        extra = [EXTRA_PARAMETERS[family]] if family in EXTRA_PARAMETERS else []
        first, last = [INTERCEPT] * bool(intercept), extra + [sd_name(g.name) for g in self.groups or ()]
        if taken := [name for name in first + last if name in columns]:
            raise ValueError(
                f"fastmc reserves the name {taken[0]!r} for a parameter of this model. Rename that column."
            )
        means, sds = (
            in_order("prior_mean", prior_mean, first + columns),
            in_order("prior_scale", prior_scale, first + columns),
        )
        if is_dask(X):  # the pass over X comes after every check that needs none
            self.scan = scan_chunks(chunks)
            self.n_rows, self.design, self.totals = self.scan.n_rows, self.scan.chunks.design, self.scan.totals
        else:
            self.design = make_design(matrix, columns, bool(intercept), self.response)
        self.priors = make_priors(self.design, self.totals, means, sds, len(self.groups or ()))
        scalars = first + columns + last
        effects = [grouping.effects for grouping in self.groups or ()]
        self.dim = len(scalars) + sum(variable.size for variable in effects)
        self.variables = make_variables([*scalars, *effects], self.dim)
        self._positive = slice(self.design.n_coefficients, len(scalars))
        self._checksum = self.design.checksum()

    def __repr__(self) -> str:
        lines = self.priors.describe([variable.name for variable in self.variables])
        if len(lines) > _MAX_PRIORS_SHOWN:
            lines[_MAX_PRIORS_SHOWN - 2 : -1] = [f"... and {len(lines) - _MAX_PRIORS_SHOWN + 1} more"]
        return "\n  ".join([f"GLM: {self.family}, {self.n_rows:,} rows, {self.dim} parameters", *lines])

    def require_ungrouped(self, method: str) -> None:
        """Refuse varying intercepts on behalf of a method that would ignore them."""
        if self.groups:
            raise ValueError(f"{method} does not work for a GLM with groups. Use sample(model), which runs NUTS.")

    def require_in_memory(self, method: str) -> None:
        """Refuse Dask collections on behalf of a method that would have to gather them."""
        if self.scan:
            raise ValueError(
                f"{method} needs the rows in memory, and this GLM's are in Dask chunks. Use sample(model), which "
                "runs tall.Subsampling, or build the GLM from X.compute() if that fits."
            )

    @property
    def response(self) -> Response:
        """Every method that reads rows comes here. For Dask, `totals` is condensed and `design` has no rows."""
        self.require_in_memory("This method")
        return self.totals

    def check_data(self) -> None:
        if self.design.checksum() != self._checksum:
            raise ValueError("X has changed since this GLM was built, and is read in place. Build a new GLM.")

    @cached_property
    def prior_density(self) -> GLMPrior:
        """The prior's part of `density`."""
        return self.priors.compile(self.design, self.totals.kind)

    @cached_property
    def dispersion(self) -> Dispersion:
        """The part of the likelihood that does not involve the linear predictor."""
        return self.totals.dispersion(self.scan.log_y_sum if self.scan else None)

    @cached_property
    def merged(self) -> tuple[Design, Response]:
        """The rows, with repeats merged if that pays."""
        self.require_ungrouped("Merging rows by their predictors")
        return merge_repeats(self.design, self.response)

    @cached_property
    def merged_groups(self) -> tuple[Design, Response, np.ndarray]:
        """`merged` for a model with groups, and those rows' codes, shaped (grouping, row)."""
        return merge_grouped(self.design, self.response, self.groups or ())

    @cached_property
    def statistics(self) -> SufficientStatistics:
        """All that the Gaussian family needs of the rows."""
        self.require_ungrouped("Reducing the rows to sufficient statistics")
        return sufficient_statistics(self.design, self.response)

    @cached_property
    def decoupled(self) -> DecoupledRegression:
        """The Gaussian family in the coordinates that its chains use."""
        return DecoupledRegression(self.statistics, self.design, self.priors, self.response.total_weight)

    @cached_property
    def density(self) -> Density:
        if self.groups:
            sizes, scales = [len(grouping.levels) for grouping in self.groups], self.priors.group_scales
            return GroupedGLM(*self.merged_groups, sizes, scales, self.prior_density, self.dispersion)
        if self.family == "gaussian":
            return GaussianGLM(*self.statistics, self.prior_density, self.dispersion)
        design, response = self.merged
        return PackedGLM(design.rows(response), self.prior_density, self.dispersion)

    @cached_property
    def row_density(self) -> RowDensity:
        self.require_ungrouped("Reading batches of rows")
        response = self.response
        return GLMRows(self.design.rows(response), self.prior_density, response.constant / response.total_weight)

    @property
    def _slopes(self) -> slice:
        return slice(int(self.design.intercept), self.design.n_coefficients)

    def constrain(self, points: FloatArray) -> FloatArray:
        thetas, slopes = points.copy(), self._slopes
        thetas[..., slopes] /= self.design.scale
        if self.design.intercept:
            thetas[..., 0] -= np.einsum("...j,j", thetas[..., slopes], self.design.centre)
        thetas[..., self._positive] = np.exp(points[..., self._positive])
        return thetas

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        points, slopes, positive = thetas.copy(), self._slopes, self._positive
        for j in range(positive.start, positive.stop):
            if (thetas[..., j] <= 0).any():
                raise ValueError(f"{self.names[j]!r} must be positive, not {thetas[..., j].min():g}.")
        if self.design.intercept:
            points[..., 0] += np.einsum("...j,j", thetas[..., slopes], self.design.centre)
        points[..., slopes] *= self.design.scale
        points[..., positive] = np.log(thetas[..., positive])
        return points

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray]:
        """The log of prior times likelihood, every constant included, and its gradient."""
        theta, slopes = as_vector("theta", self.match_names(theta), self.dim), self._slopes
        extra = theta[self._positive]
        if (extra <= 0).any():
            return -np.inf, np.zeros(self.dim)
        value, gradient = self.density.evaluate(self.unconstrain(theta))
        gradient[slopes] = gradient[slopes] * self.design.scale + gradient[0] * self.design.centre
        gradient[self._positive] = (gradient[self._positive] - 1) / extra
        return float(value + np.log(self.design.scale).sum() - np.log(extra).sum()), gradient


def _require_coefficients(intercept: bool, columns: list[str]) -> list[str]:
    if not (intercept or columns):
        raise ValueError("With no columns in X and intercept=False, there is nothing to estimate.")
    return columns


def _check_suits_dask(family: str, groups: Any) -> None:
    """Before any pass, refuse what Subsampling could not sample."""
    remedy = "Pass X.compute() if that fits in memory."
    if family not in _DASK_FAMILIES:
        listed = ", ".join(map(repr, _DASK_FAMILIES))
        raise ValueError(f"A GLM on Dask collections takes the families {listed}, not {family!r}. {remedy}")
    if groups is not None:
        raise ValueError(f"A GLM on Dask collections cannot have groups. {remedy}")


def _refuse_categories(X: Any) -> None:
    """Numeric categories would otherwise pass for one slope."""
    kinds = (
        X.dtypes.items()
        if hasattr(X, "iloc") and X.ndim == 2
        else [(getattr(X, "name", None), getattr(X, "dtype", None))]
    )
    for name, kind in kinds:
        if hasattr(kind, "categories"):
            raise ValueError(
                f"Column {0 if name is None else name!r} of X is categorical. Expand it with pandas.get_dummies, "
                "or use fastmc.regress, which does that for you."
            )
