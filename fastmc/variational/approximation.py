"""Fitted approximations, and the importance-sampling check that closes every fit."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastmc._common.checks import check_choice, check_count, check_memory, check_rng
from fastmc._common.linalg import interruptibly
from fastmc._common.threads import single_threaded_blas
from fastmc._common.transport import STORABLE, check_agreement, check_shapes, own_state, storable
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import Variable, flat_names, select
from fastmc.diagnostics.chains import QUANTILES
from fastmc.diagnostics.pareto import pareto_threshold
from fastmc.geometry.normal import MultiNormal, standard_normals
from fastmc.importance.diagnosis import diagnose
from fastmc.importance.evaluation import Job
from fastmc.importance.misfit import NEARLY_EQUAL, Probe
from fastmc.importance.proposals import ConstrainedNormal, check_points_fit
from fastmc.models.bounds import Bounds
from fastmc.results import export, plots
from fastmc.results.posterior import unwound
from fastmc.results.problems import problem_notes, warn_of
from fastmc.results.stored import Stored, restore
from fastmc.results.summary import Summary
from fastmc.variational.marginals import single_marginals
from fastmc.variational.newton import orthonormal

CHECK_DRAWS, _FIRST_DRAWS = 4000, 500
_CLEAR_ESS, _CLEAR_MISFIT = 0.85, 0.07
MAX_KL = 0.5
MAX_DENSE_DIM = 2000
MAX_MISFIT = 0.1
_FEW_PAIRS, _CLOUD_PAIRS = 256, 4096
_NEARLY_LINEAR = 0.15  # the share of a value's sd that is not linear in the normal
_KEPT_DRAWS = 4000


def read_check_draws(value: Any) -> int | None:
    if value is None:
        return None
    n = check_count("check_draws", value, minimum=100)
    check_memory(80.0 * n, f"{n:,} check_draws", "Ask for fewer.")
    return n


def _leaves_no_doubt(probe: Probe) -> bool:
    """Whether the draws so far pass every check by a margin, or fail one that more draws would not mend."""
    found, misfit = probe.diagnosis, probe.misfit
    if found is None or not np.isfinite(probe.log_weights).all():
        return True
    if found.log_mean - probe.log_weights.mean() > MAX_KL:
        return True
    is_even = found.ess > _CLEAR_ESS * found.n and found.pareto_k < pareto_threshold(found.n)
    return is_even and max(misfit.log_sd, misfit.mean / 2) < _CLEAR_MISFIT and not probe.meets_an_edge


class Approximation(Stored, ABC):
    """A distribution fitted to a posterior. It is approximate, and more work does not make it exact.

    Attributes
    ----------
    mean, sd, cov : arrays
        On the user's scale, in the order of ``names``.
    draws : array of shape (4000, len(names))
        Always the same ones. ``fit["name"]`` gives one variable's, as (4000, *shape).
    elbo, elbo_se : float
        The evidence lower bound, and its standard error.
    pareto_k : float
        The tail index of the posterior over the approximation, at fresh draws. Above 0.7, the approximation
        misses regions that the posterior favours (Yao, Vehtari, Simpson and Gelman 2018). A normal is excused
        if its ESS is above 95% of the draws, and draws from far out in its tails confirm its means and sds.
    kl : float
        The importance-sampling estimate of the log evidence, less the ELBO. It estimates the divergence of the
        approximation from the posterior, and runs low when `pareto_k` is high.
    stats : dict
        The method's own figures.
    problems : list of str
        Reasons not to trust the fit. Empty means that none was detected: the check can miss a distant mode.
    """

    exact, kind = False, "variational"

    def __init__(
        self,
        variables: Sequence[Variable],
        method: str,
        log_weights: FloatArray,
        problems: Sequence[str],
        stats: Mapping[str, Any],
        probe: Probe | None = None,
    ) -> None:
        self.variables, self.names = tuple(variables), flat_names(variables)
        self.method, self.problems, self.stats = method, list(problems), dict(stats)
        self._check(log_weights, probe)
        warn_of(self.problems)

    def _check_loaded(self) -> None:
        check_agreement(self, sum(variable.size for variable in self.variables) == len(self.names))

    def _check(self, log_weights: FloatArray, probe: Probe | None) -> None:
        n, n_outside = len(log_weights), np.count_nonzero(log_weights == -np.inf)
        self.elbo, self.elbo_se, self.pareto_k, self.kl = -math.inf, math.nan, math.inf, math.inf
        heavy_tail, nearly_equal = True, False
        if n_outside < n:
            found = (probe and probe.diagnosis) or diagnose(log_weights)
            with np.errstate(over="ignore", invalid="ignore"):
                self.elbo, self.elbo_se = float(log_weights.mean()), float(log_weights.std(ddof=1) / math.sqrt(n))
            self.pareto_k, self.kl = found.pareto_k, max(found.log_mean - self.elbo, 0.0)
            heavy_tail, nearly_equal = found.pareto_k > pareto_threshold(n), found.ess >= NEARLY_EQUAL * n
        remedy = "Its spread is probably wrong, and its means may be. Compare with an exact sampler."
        if n_outside:
            self.problems.append(
                f"The log density is -inf or NaN at {n_outside:,} of {n:,} draws from the approximation. "
                "Declare the support with bounds=, or use an exact sampler."
            )
        elif self.kl > MAX_KL or (heavy_tail and not nearly_equal):
            self.problems.append(
                f"The approximation is poor: Pareto k is {self.pareto_k:.2f} (limit {pareto_threshold(n):.2f}) and "
                f"the KL divergence at least {self.kl:.2g} (limit {MAX_KL:g}). {remedy}"
            )
        elif heavy_tail and probe is None:
            self.problems.append(
                f"The check is inconclusive: the fit is close where it draws, but Pareto k is {self.pareto_k:.2f}. "
                "That is either a harmless skew, or tails heavier than its own, which would make its sds too small."
            )
        elif probe is not None and (misfit := probe.misfit).exceeds(MAX_MISFIT):
            self.problems.append(
                f"The approximation is poor: weighted draws put its sds off by up to {math.exp(misfit.log_sd):.2f} "
                f"times, and its means by up to {misfit.mean:.2f} sds. Compare with an exact sampler."
            )

    @property
    @abstractmethod
    def _columns(self) -> dict[str, FloatArray]: ...

    @property
    @abstractmethod
    def cov(self) -> FloatArray:
        """The covariance matrix, for up to 2,000 parameters."""

    @abstractmethod
    def sample(self, n: int, *, rng: Seed = None) -> FloatArray:
        """Independent draws of shape (n, dim), on the user's scale. Labels come as floats.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional
        """

    @property
    def mean(self) -> FloatArray:
        """The mean of each parameter."""
        return self._columns["mean"].copy()

    @property
    def sd(self) -> FloatArray:
        """The standard deviation of each parameter."""
        return self._columns["sd"].copy()

    def _with_own_sds(self, drawn: FloatArray) -> FloatArray:
        """A covariance from draws, with the summary's sds, which are more exact."""
        sds = np.sqrt(np.diag(drawn := np.atleast_2d(drawn)))
        gains = np.divide(self.sd, sds, out=np.ones(len(sds)), where=sds > 0)
        return drawn * np.outer(gains, gains)

    @cached_property
    def draws(self) -> FloatArray:
        """4,000 draws, which are always the same."""
        return self.sample(_KEPT_DRAWS, rng=0)

    def __getitem__(self, name: str) -> np.ndarray:
        return select(self.variables, self.draws, name)

    def even_draws(self) -> FloatArray:
        """`draws`, as four chains."""
        return self.draws.reshape(4, -1, len(self.names))

    def to_arviz(self) -> Any:
        """As `Posterior.to_arviz`, of `even_draws`."""
        return export.to_arviz(self.variables, self.even_draws(), {}, self.method, False, None)

    def summary(self) -> Summary:
        """Means, sds and quantiles, with the check and the problems beneath."""
        check = f"ELBO {self.elbo:.3f}, standard error {self.elbo_se:.2g}; Pareto k {self.pareto_k:.2f}."
        notes = problem_notes(self.problems)
        columns = {name: values.copy() for name, values in self._columns.items()}
        return Summary(self.names, columns, self._title(), [check, *notes])

    def plot(self, names: str | Sequence[str] | None = None, kind: str = "forest") -> Any:
        """Draw the approximation, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            The variables to show; by default all.
        kind : {"forest", "corner"}
            Medians and 95% intervals, or each pair.
        """
        chosen = plots.choose(self.variables, names)
        if check_choice("kind", kind, ["forest", "corner"]) == "corner":
            return plots.corner_plot(self.draws[..., chosen], self.summary(), chosen)
        return plots.forest_plot(self.summary(), chosen)

    def _title(self) -> str:
        return f"{self.method} (approximate), {len(self.names)} parameters"

    def __repr__(self) -> str:
        return f"<Approximation: {self._title()}; Pareto k {self.pareto_k:.2f}, {len(self.problems)} problems>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@storable
class GaussianApproximation(ConstrainedNormal, Approximation):
    """An `Approximation` that is normal in the model's unconstrained parameters.

    It has ``rvs`` and ``logpdf``, so it serves as a proposal or a start in `fastmc.importance`. Up to 2,000
    parameters, `mean`, `sd` and `cov` are exact for those that are neither bounded nor group effects. A bounded one's
    summary is within a few percent of an sd. Other figures come from a fixed set of draws.

    Attributes
    ----------
    model : Target, GLM or another model with real parameters
        The one that was fitted. None in a loaded fit, since a file holds neither code nor rows.
    """

    _may_take_few_draws = True  # a fit from version 0.2 keeps the summary that it had

    def __init__(
        self,
        job: Job,
        gaussian: MultiNormal,
        method: str,
        check_draws: int | None,
        rng: np.random.Generator,
        problems: Sequence[str] = (),
        **stats: Any,
    ) -> None:
        self.model, self.space, self.normal, self.n_free = job.given, job.model.space, gaussian, job.model.n_free
        probe = Probe(job, gaussian, rng).draw(check_draws or _FIRST_DRAWS, MAX_KL)
        if check_draws is None and not _leaves_no_doubt(probe):
            probe.draw(CHECK_DRAWS - _FIRST_DRAWS, MAX_KL)
        Approximation.__init__(
            self, job.model.variables, method, probe.log_weights, [*job.given.problems, *problems], stats, probe
        )

    def _check_loaded(self) -> None:
        super()._check_loaded()
        dim, space = len(self.normal.mean), self.space
        check_shapes(self.normal, mean=(dim,), factor=(dim,) if self.normal.factor.ndim == 1 else (dim, dim))
        check_agreement(self, not isinstance(space, Bounds) or np.shape(space.low) == np.shape(space.high) == (dim,))
        check_agreement(self, space.constrain(self.normal.mean).shape == (len(self.names),))

    def sample(self, n: int, *, rng: Seed = None) -> FloatArray:
        return self.rvs(check_count("n", n), rng)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit but not its model, replacing any file there. Read it with ``fastmc.load``.

        Where only the model's code can reach the user's scale, as for PyMC, the file holds `draws` and the summary.

        Parameters
        ----------
        path : str or path
        """
        state = own_state(self) | {"model": None}
        if type(self.space) in STORABLE.values():
            return Stored.save(restore(GaussianApproximation, state), path)
        state |= {"space": None, "normal": None, "_draws": self.draws, "_saved_columns": self._columns}
        state |= {"_angles": list(self.model.angles.items()) if self.model else []}
        return Stored.save(restore(DrawnApproximation, state), path)

    def _pairs(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Standard draws, given exact variances and if affordable covariances; and for each name, its values at ±z."""
        (n, dim), values = z.shape, np.empty((len(self.names), 2 * len(z)))
        z = math.sqrt(n) * (interruptibly(orthonormal, z) if dim <= MAX_DENSE_DIM else z / np.linalg.norm(z, axis=0))
        values[:, :n] = self.space.constrain(points := interruptibly(self.normal.place, z)).T
        values[:, n:] = self.space.constrain(np.subtract(2 * self.normal.mean, points, out=points)).T
        return z, unwound(values.T, self.model.angles if self.model else {}).T

    @single_threaded_blas()
    def _cloud(self) -> tuple[FloatArray, FloatArray | None]:
        """A row of draws for each name. Few serve if all are nearly linear in z, and then that part comes too."""
        dim, rng = len(self.normal.mean), np.random.default_rng
        if self._may_take_few_draws and 4 * dim <= _CLOUD_PAIRS:
            z, values = self._pairs(standard_normals(rng(0), n := max(_FEW_PAIRS, 2 * dim), dim))
            with np.errstate(all="ignore"):
                slopes = (values[:, :n] - values[:, n:]) @ z / (2 * n)
                if (np.vecdot(slopes, slopes) > (1 - _NEARLY_LINEAR**2) * values.var(axis=1)).all():
                    return values, slopes @ z.T
        check_points_fit(2 * (n := min(_CLOUD_PAIRS, max(_CLOUD_PAIRS * MAX_DENSE_DIM // dim, 16))), dim)
        return self._pairs(rng(0).standard_normal((n, dim)))[1], None

    @cached_property
    def _columns(self) -> dict[str, FloatArray]:
        (ranked, linear), levels = self._cloud(), np.array(list(QUANTILES.values()))
        mean, n = ranked.mean(axis=1), ranked.shape[1]
        ranked -= mean[:, None]
        ranked.sort()  # several times quicker than np.quantile
        sd = np.sqrt(np.vecdot(ranked, ranked) / n)
        if linear is None:
            below, share = np.divmod(levels * (n - 1), 1)
            low, high = (ranked[:, below.astype(int) + k] for k in (0, 1))
            offsets = low + share * (high - low)
        else:  # its quantiles are known, and the rest is a small, smooth function of the rank
            np.abs(linear, out=linear).sort()
            ranked[:, : n // 2] += linear[:, ::-1]
            ranked[:, n // 2 :] -= linear
            powers = np.vander(ndtri((np.arange(n) + 0.5) / n), 4)
            smoother = np.vander(ndtri(levels), 4) @ np.linalg.solve(powers.T @ powers, powers.T)
            linear_sd = np.sqrt(np.vecdot(linear, linear) / (n // 2))
            offsets = np.vecdot(ranked[:, None], smoother) + np.outer(linear_sd, ndtri(levels))
        table = np.vstack([mean, sd, mean + offsets.T])
        if linear is None and self._may_take_few_draws:
            single, exact = single_marginals(self.space, self.normal, self.n_free)
            table[:, single] = exact
        return dict(zip(["mean", "sd", *QUANTILES], table, strict=True))

    @property
    def cov(self) -> FloatArray:
        if len(self.normal.mean) > MAX_DENSE_DIM:
            raise ValueError(f"cov is given for at most {MAX_DENSE_DIM:,} parameters. Use sd, or sample().")
        return self._with_own_sds(np.cov(self._cloud()[0], ddof=0))


@storable
class DrawnApproximation(Approximation):
    """A loaded `Approximation` that is known by its summary and a fixed set of draws."""

    _draws: FloatArray
    _saved_columns: dict[str, FloatArray]
    _angles: Sequence[tuple[int, Sequence[float]]] = ()

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_agreement(self, self._draws.shape == (_KEPT_DRAWS, len(self.names)))

    @property
    def _columns(self) -> dict[str, FloatArray]:
        return self._saved_columns

    @property
    def cov(self) -> FloatArray:
        return self._with_own_sds(np.cov(unwound(self._draws, dict(self._angles)).T))

    def sample(self, n: int, *, rng: Seed = None) -> FloatArray:
        return check_rng(rng).choice(self._draws, check_count("n", n, maximum=len(self._draws)), replace=False)

    def logpdf(self, x: Any) -> FloatArray:
        """Refused, since only the model's code could give it."""
        raise ValueError("This fit was saved as its draws and its summary, so it has no density. Fit the model again.")
