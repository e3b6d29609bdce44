"""`GLM`: it reads a user's arguments, and offers what its posterior does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.checks import check_choice, check_flag
from fastmc._common.checksums import checksum
from fastmc._common.labels import Labels, align_rows, labels_on
from fastmc._common.types import FloatArray
from fastmc._common.variables import make_variables
from fastmc._core.models.density import Density, RowDensity
from fastmc.geometry.normal import Distribution
from fastmc.glm import inputs
from fastmc.glm.posteriors import Specification
from fastmc.glm.sparse import split_sparse, stays_sparse
from fastmc.linear.base import Regression
from fastmc.linear.chunks import count_columns, read_chunks
from fastmc.linear.design import make_design
from fastmc.linear.families import Family, read_family
from fastmc.linear.gaussian import make_likelihood
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.model import linear_offers
from fastmc.linear.priors import CENTRED_INTERCEPT, INTERCEPT, Priors, list_priors
from fastmc.linear.response import NO_DATA, read_response
from fastmc.linear.scan import ChunkedLeastSquares, ChunkedLikelihood
from fastmc.linear.terms import Grouping, correlation_names, group_sds, standardise_slopes
from fastmc.linear.varying import VaryingSpace
from fastmc.models.base import ContinuousModel
from fastmc.models.chunks import is_dask
from fastmc.models.needs import require


class GLM(ContinuousModel):
    """A generalised linear model with normal priors on its coefficients.

    The parameters are the intercept, the columns in order, and then the family's own: "sigma" for
    "gaussian", and "shape" for "gamma" and "negative_binomial". Any groupings add their sds, such as
    "sd(school)", and then their effects, such as "1|school". ``repr`` prints the priors.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, columns)
        At most 5,000 columns, or a million sparse ones; docs/multilevel.md says when those stay sparse.
        A float64 array is read in place, and must not change afterwards.
        A Dask array or DataFrame is never gathered, and only `sample` takes such a model; see docs/dask.md.
    y : array of shape (rows,)
        Pandas objects, here and below, are aligned by their indexes or refused.
    family : {"logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"}
        Counts and "gamma" have a log link. A negative binomial's variance is mu + mu**2 / shape.
    intercept : bool
    prior_scale, prior_mean : number, one per coefficient, or a dict by name, optional
        Independent normal priors on the user's coefficients, the intercept included. None, for all or for one entry,
        keeps the default, which tames what the data leave undetermined and overrules nothing else; see
        docs/models.md. A dict takes the names that ``repr`` prints: also "centred Intercept" and, in `prior_scale`,
        "sigma", "shape" and "sd(school)". While the intercept's scale is the default, its `prior_mean` too is for
        the model with centred columns.
    offset : array of shape (rows,), optional
        Added to the linear predictor, such as the log of an exposure.
    weights : array of shape (rows,), optional
    weight_kind : {"frequency", "precision"}
        A frequency of 2 counts the row twice. A precision of 2 halves its variance, for "gaussian" and "gamma".
    trials : number or array of shape (rows,), optional
        For "logistic" and "probit", makes y the number of successes in this many trials.
    groups : array of shape (rows,), or a dict or DataFrame of them, optional
        Labels. Each level of each grouping adds an intercept, drawn from N(0, sd), and each sd is half-normal.
        At most 20 groupings, beside at most 1,000 columns.
    names : list of str, optional
        One for each column. By default a DataFrame's own, or "x0", "x1", ...

    References
    ----------
    Nelder and Wedderburn (1972), Generalized linear models, Journal of the Royal Statistical Society A 135.
    """

    is_users_code = False
    index: Labels = None  # of the rows, if they came from pandas
    trials: FloatArray | None = None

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
        weight_kind: str = "frequency",
        trials: ArrayLike | None = None,
        groups: Any = None,
        names: Any = None,
    ) -> None:
        law = read_family(family)
        are_precisions = _are_precisions(law, weight_kind)
        intercept = check_flag("intercept", intercept)
        inputs.refuse_categories(X)
        vectors: dict[str, Any] = {"y": y, "weights": weights, "offset": offset, "trials": trials}
        groupings: tuple[Grouping, ...] = ()
        if not is_dask(X):  # so that their labels can be read
            vectors = {name: values.compute() if is_dask(values) else values for name, values in vectors.items()}
        X, *aligned = align_rows(X=X, **vectors)
        if is_dask(X):
            if groups is not None or are_precisions:
                raise ValueError(
                    "A GLM on Dask collections cannot have groups or precision weights. Pass X.compute() if that "
                    "fits in memory."
                )
            columns = inputs.name_columns(count_columns(X), X, names)
            chunks = read_chunks(law, intercept, columns, X, **dict(zip(vectors, aligned, strict=True)))
        else:
            y, *others = aligned
            is_sparse, of_columns = stays_sparse(X), tuple[Grouping, ...]()
            matrix: Any
            if is_sparse:
                matrix, columns = X, inputs.name_columns(np.shape(X)[1], X, names)
            else:
                matrix, columns = inputs.read_predictors(X, names)
            response = read_response(law, matrix.shape[0], y, *others, are_precisions=are_precisions)
            if response.total_weight == 0:
                raise ValueError(NO_DATA)
            if is_sparse:
                every = [INTERCEPT] * intercept + columns
                prior_mean = inputs.by_name("prior_mean", prior_mean, every)
                prior_scale = inputs.by_name("prior_scale", prior_scale, every)
                *dense, of_columns = split_sparse(X, columns, prior_mean, prior_scale, response.unit, intercept)
                matrix, columns = inputs.read_predictors(*dense)
            if trials is not None:
                self.trials = as_vector("trials", others[-1], len(matrix), broadcast=True).copy()
            self.index = next((labels for labels in map(labels_on, (X, y)) if labels is not None), None)
            groupings = inputs.read_groups(groups, len(matrix), len(columns), self.index)
            groupings = standardise_slopes(groupings, response, prior_scale if hasattr(prior_scale, "keys") else ())
            prior_scale, groupings = inputs.read_fixed_sds(prior_scale, groupings, response)
            groupings += of_columns
        scales = [scale for scale in [law.own, *group_sds(groupings)] if scale]
        coefficients = [INTERCEPT] * intercept + columns
        scale_names = [scale.name for scale in scales] + correlation_names(groupings)
        _check_names(columns, [INTERCEPT, CENTRED_INTERCEPT] * intercept + scale_names, len(coefficients))
        wishes = inputs.read_wishes(prior_mean, prior_scale, coefficients, intercept, scales)
        is_default = np.append(np.isnan(wishes.sd), np.isnan(wishes.mean[: wishes.centred]))
        self.has_priors_from_data = bool(is_default.any()) or len(wishes.scales) < len(scales)
        effects = [variable for term in groupings for variable in term.variables]
        dim = len(coefficients) + len(scale_names) + sum(variable.size for variable in effects)
        variables = make_variables([*coefficients, *scale_names, *effects], dim)

        likelihood: Likelihood  # the pass over X comes after every check that needs none
        if is_dask(X):
            likelihood = scan = (ChunkedLeastSquares if law.is_least_squares else ChunkedLikelihood)(chunks)
            described = scan.columns
        else:
            design, described = make_design(matrix, columns, intercept, response)
            likelihood = make_likelihood(design, response)
        self._adopt(Specification(likelihood, described, groupings, variables, wishes))
        with np.errstate(over="ignore", divide="ignore"):
            is_extreme = np.abs(np.log10(wishes.sd * self.design.units / self.response.unit)) > 100
            is_far = np.abs(wishes.mean * self.design.units / self.response.unit) > 1e100
        check_each("prior_mean", wishes.mean, ~is_far, "it must not be extreme")
        check_each("prior_scale", wishes.sd, ~is_extreme, "it must be positive and not extreme")

    def _adopt(self, specification: Specification) -> None:
        """Become the model of these rows and priors."""
        self._specification, likelihood = specification, specification.likelihood
        self.family, self.n_rows, self.groups = likelihood.family.name, likelihood.n_rows, specification.groups
        self.design, self.response, self.variables = likelihood.design, likelihood.response, specification.variables
        self.dim = sum(variable.size for variable in self.variables)
        self._checksum = checksum(self.design.X)
        self._found: Regression | None = None

    def _posterior(self, threads: int = 1) -> Regression:
        """Found on first use, so that the method which asks can lend its threads to the passes."""
        if self._found is None:
            self._found = self._specification.posterior(threads)
        return self._found

    def __repr__(self) -> str:
        lines = self.priors.describe([variable.name for variable in self.variables])
        return list_priors(f"GLM: {self.family}, {self.n_rows:,} rows, {self.dim} parameters", lines)

    @property
    def priors(self) -> Priors:
        """Those in force."""
        return self._posterior().priors

    def offers(self, need: str) -> bool:
        if self.groups:
            return need in ("real", "density", "gradient", "prior", "multilevel")
        return linear_offers(self.response, need, in_memory=self._specification.in_memory)

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return self._posterior(threads).prepare(threads, for_chains=for_chains)

    @property
    def space(self) -> VaryingSpace:
        return VaryingSpace.of(self.design, self.groups, [variable.name for variable in self.variables], self.dim)

    @property
    def problems(self) -> Sequence[str]:
        return self._posterior().problems

    @property
    def density(self) -> Density:
        return require(self, "The log density", "density")._posterior().density

    @property
    def prior(self) -> Distribution | None:
        return self._posterior().prior

    @property
    def rows(self) -> RowDensity | None:
        return self._posterior().rows

    @property
    def linear(self) -> Any:
        return self._posterior().linear

    def multilevel(self, threads: int) -> Any:
        """The model as a `fastmc.linear.grouped.model.Grouped`, if it offers "multilevel"."""
        return self._posterior(threads)

    def check_data(self) -> None:
        if checksum(self.design.X) != self._checksum:
            raise ValueError("X has changed since this GLM was built, and is read in place. Build a new GLM.")

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray]:
        """The log of prior times likelihood, every constant included, and its gradient."""
        return require(self, "log_density", "density")._posterior().log_density(theta)


def _are_precisions(family: Family, weight_kind: Any) -> bool:
    check_choice("weight_kind", weight_kind, ["frequency", "precision"])
    if weight_kind == "precision" and not family.takes_precisions:
        raise ValueError(
            f"The {family.name} family has no variance for precision weights to divide. Pass the size of each row "
            "as trials=, or as an offset of its log."
        )
    return weight_kind == "precision"


def _check_names(columns: list[str], reserved: list[str], n_coefficients: int) -> None:
    if n_coefficients == 0:
        raise ValueError("With no columns in X and intercept=False, there is nothing to estimate.")
    if taken := [name for name in reserved if name in columns]:
        raise ValueError(f"fastmc reserves the name {taken[0]!r} for a parameter of this model. Rename that column.")
