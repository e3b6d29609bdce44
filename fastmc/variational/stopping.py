"""A lower bound on the log evidence from gradient descent that is stopped early."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp

from fastmc._common.checks import check_choice, check_count, check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc._core.models.density import Density
from fastmc._core.models.packed import PackedGLM
from fastmc._core.variational.entropy import CurvedGLM, EntropyKernel
from fastmc.chains.driver import make_streams
from fastmc.geometry.normal import Distribution
from fastmc.importance.evaluation import Job, working_on
from fastmc.importance.proposals import check_points_fit, read_proposal
from fastmc.models.base import ContinuousModel
from fastmc.models.needs import require
from fastmc.results.plots import pyplot
from fastmc.results.problems import warn_of, without_warnings
from fastmc.variational.approximation import MAX_DENSE_DIM
from fastmc.variational.reparameterised import fit
from fastmc.variational.stopping_conditions import (
    global_curvature,
    local_curvatures,
    prior_precision,
    require_normalised_prior,
    require_smooth,
)

MAX_EXACT_DIM = 500
_PREFER_EXACT_DIM = 50
_STEP_SHARE = 0.2  # the default step size times the curvature
_LINEAR_LIMIT = 0.68  # log(1 - x) >= -x - x**2 up to here
_LEAST_PILOTS, _MOST_PILOTS, _LEAST_KEPT = 32, 256, 16
_FIRST_HORIZON = 32
_RUNS_AT_ONCE = 256
_START_STEPS, _START_DRAWS = 20_000, 100  # of the default start's fit and its check; a poor fit still gives a bound
_MAX_HESSIAN_WORK = 4e9  # rows times parameters squared, in a pass that Ctrl-C cannot stop


@dataclass(frozen=True, eq=False)
class EvidenceBound:
    """An estimate of a lower bound on the log evidence. The gap below the evidence is unknown.

    Attributes
    ----------
    bound, se : float
        The estimate and its standard error.
    steps : int
        The stopping time.
    step_size : float
    estimator : {"exact", "linear"}
    guarded : bool
        Whether each step was checked by reversing it, for want of a global bound on the curvature.
    log_weights : array of shape (runs,)
        -inf for a run that was dropped.
    points : array of shape (kept runs, dim)
        Where the other runs stopped, on the user's scale: draws of an approximate posterior.
    path : array
        The pilot runs' estimate of the bound after 0, 1, 2, ... steps.
    problems : list of str
    """

    bound: float
    se: float
    steps: int
    step_size: float
    estimator: str
    guarded: bool
    log_weights: FloatArray = field(repr=False)
    points: FloatArray = field(repr=False)
    path: FloatArray = field(repr=False)
    problems: list[str]
    exact: ClassVar[bool] = False

    def markov_bound(self, risk: float = 0.05) -> float:
        """A number that exceeds the log evidence with probability at most `risk`, by Markov's inequality.

        Parameters
        ----------
        risk : float
            Between 0 and 1.
        """
        if self.estimator != "exact":
            raise ValueError("The linear estimator bounds the evidence only on average. Use estimator='exact'.")
        return float(logsumexp(self.log_weights) + math.log(check_positive("risk", risk, 1) / len(self.log_weights)))

    def plot(self) -> Any:
        """The pilot runs' bound against the steps, and the reported one with 2 standard errors. Returns the figure."""
        figure, axes = pyplot().subplots(layout="constrained")
        axes.plot(self.path, label="pilot runs")
        axes.errorbar(self.steps, self.bound, 2 * self.se, fmt="o", label="fresh runs")
        finite = self.path[np.isfinite(self.path)]
        depth = finite.max() - np.quantile(finite, 0.2) + 3 * self.se + 1  # the first steps lie far below
        axes.set(xlabel="steps", ylabel="lower bound on the log evidence")
        axes.set_ylim(self.bound - depth, max(finite.max(), self.bound + 2 * self.se) + 0.4 * depth)
        axes.legend()
        return figure


@dataclass(frozen=True)
class _Descent:
    """What all runs share."""

    job: Job
    density: Density
    step_size: float
    exact: bool
    guarded: bool


class _Runs:
    def __init__(
        self, descent: _Descent, points: FloatArray, log_start: FloatArray, rng: np.random.Generator, positions: bool
    ) -> None:
        settings = descent.step_size, descent.exact, descent.guarded, positions
        starts = zip(np.ascontiguousarray(points), log_start, strict=True)
        self.kernels = [EntropyKernel(descent.density, x, value, *settings) for x, value in starts]
        self.job = descent.job
        # Exact runs draw nothing.
        self.streams = [rng] * len(points) if descent.exact else make_streams(rng, len(points))[1]
        self.iterations = np.zeros(len(points), np.int64)

    def record(self, first: int, last: int) -> FloatArray:
        """Carry on to step `last`, and return each run's draws from step `first`."""
        draws = np.empty((len(self.kernels), last + 1 - first, self.kernels[0].width))
        self.job.run(self.kernels, self.streams, self.iterations, draws, first, last + 1)
        return draws


def early_stopping(
    model: ContinuousModel,
    *,
    start: Any = None,
    step_size: float | None = None,
    runs: int = 64,
    max_steps: int = 2000,
    curvature: float | None = None,
    estimator: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> EvidenceBound:
    """Bound the log evidence from below by tracking the entropy that gradient descent loses.

    Runs that start from `start` and stop early are draws of an approximate posterior, whose evidence lower bound
    this estimates. Pilot runs choose the stopping time and fresh ones give the bound. It is loose where the
    posterior is far from normal, so compare models with `importance.smc`.

    Parameters
    ----------
    model : model with a smooth gradient
        The evidence is the integral of its density, so the prior must be proper and every constant included.
    start : "prior", or a distribution with rvs and logpdf, optional
        By default the normal from `fit`, or the prior of a `HighwayNetwork`. "prior" gives the published method,
        whose bound is far lower if the prior is wide.
    step_size : float, optional
        A constant, in the model's unconstrained coordinates. By default a fifth of 1 / curvature.
    runs : int
    max_steps : int
        The latest stopping time to consider.
    curvature : float, optional
        A bound, true everywhere, on the eigenvalues of minus the Hessian in those coordinates. Logistic and probit
        GLMs know theirs. Without one, every step is checked by reversing it; runs that fail get weight zero.
    estimator : {"auto", "exact", "linear"}
        "exact" takes each step's determinant from ``2 * dim`` gradients, or from the Hessian of a logistic or probit
        GLM, for at most 500 parameters. "linear" takes a lower estimate from two gradients, and needs
        ``step_size * curvature <= 0.68``; "auto" uses it, where it is allowed, above 50 parameters.
    threads, progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    EvidenceBound

    References
    ----------
    Duvenaud, Maclaurin and Adams (2016), Early stopping as nonparametric variational inference, AISTATS.
    """
    if callable(step_size):
        raise TypeError("step_size must be one number: a rate that depends on the state would break the bound.")
    step_size = None if step_size is None else check_positive("step_size", step_size)
    curvature = None if curvature is None else check_positive("curvature", curvature)
    runs, max_steps = check_count("runs", runs, minimum=2), check_count("max_steps", max_steps, maximum=10**6)
    check_choice("estimator", estimator, ["auto", "exact", "linear"])
    generator = check_rng(rng)

    with working_on(model, "early stopping", threads, progress, "gradient") as job, np.errstate(all="ignore"):
        model = job.model
        check_points_fit(runs + 3 * min(max(runs, _LEAST_PILOTS), _MOST_PILOTS), model.dim)
        proposal = _read_start(job, start, generator)
        points, log_start = proposal.draw(min(max(runs, _LEAST_PILOTS), _MOST_PILOTS), generator)
        usable = np.isfinite(log_start + job.evaluate(points))
        if usable.sum() < len(points) / 2:
            raise ValueError("The log density is not finite at most draws of start. Pass a start= inside its support.")
        probes = points[usable][:_LEAST_PILOTS]
        require_smooth(model, probes)
        require_normalised_prior(model, points[usable], log_start[usable] - np.log(usable.mean()), generator)
        descent = _plan(job, probes, step_size, curvature, estimator, generator)
        problems = [*job.given.problems, *model.check_gradient(probes[:2])]

        path = _pilot_path(_Runs(descent, points, log_start, generator, positions=False), max_steps)
        steps = int(path.argmax())
        groups = (min(runs - done, _RUNS_AT_ONCE) for done in range(0, runs, _RUNS_AT_ONCE))
        fresh = (_Runs(descent, *proposal.draw(count, generator), generator, positions=True) for count in groups)
        ends = np.concatenate([group.record(steps, steps)[:, 0] for group in fresh])

    log_weights = ends[:, 0].copy()
    kept = np.isfinite(log_weights)
    if (n_kept := int(kept.sum())) < 2:
        raise ValueError(f"Only {n_kept} of {runs} runs lasted {steps} steps. Use more runs, or a smaller step_size.")
    if n_kept < _LEAST_KEPT:
        problems.append(f"The standard error rests on only {n_kept} runs, and is unreliable. Use more runs.")
    if steps == max_steps:
        problems.append(
            f"The bound was still rising after {max_steps:,} steps, so it is needlessly loose. "
            "Raise max_steps, or pass a start= nearer the posterior."
        )
    warn_of(problems)
    return EvidenceBound(
        bound=float(log_weights[kept].mean() + math.log(n_kept / runs)),
        se=math.sqrt((log_weights[kept].var(ddof=1) + 1 - n_kept / runs) / n_kept),
        steps=steps,
        step_size=descent.step_size,
        estimator="exact" if descent.exact else "linear",
        guarded=descent.guarded,
        log_weights=log_weights,
        points=model.space.constrain(ends[kept, 1:]),
        path=path,
        problems=problems,
    )


def _read_start(job: Job, start: Any, rng: np.random.Generator) -> Distribution:
    model = job.model
    if isinstance(start, str):
        check_choice("start", start, ["prior"])
        return require(model, "start='prior'", "prior", instead="Leave start= out.").prior
    if start is not None or not model.has_one_mode:
        return read_proposal(model, start, "start")
    # From a wide start, one step size collapses the narrow directions long before the wide ones arrive.
    family = "full_rank" if model.dim <= MAX_DENSE_DIM else "mean_field"
    options: dict[str, Any] = {"max_steps": _START_STEPS, "check_draws": _START_DRAWS, "threads": job.threads}
    with without_warnings():
        return fit(job.given, family=family, progress=False, rng=rng, **options).normal


def _plan(
    job: Job,
    probes: FloatArray,
    step_size: float | None,
    curvature: float | None,
    estimator: str,
    rng: np.random.Generator,
) -> _Descent:
    """Choose the step and the estimator, or refuse a choice under which the result would be no bound."""
    model = job.model
    if curvature is None:
        curvature = global_curvature(model)
    elif (seen := local_curvatures(model.density, probes, rng).max(initial=0)) > 1.001 * curvature:
        raise ValueError(f"curvature={curvature:g} is no bound: the log density curves by {seen:g} at a start.")
    if step_size is None and curvature is not None:
        step_size = _STEP_SHARE / curvature
    elif step_size is None:
        # The guard drops runs that start where it is far steeper. They would have lowered the bound anyway.
        typical = np.median(np.abs(local_curvatures(model.density, probes, rng)))
        step_size = _STEP_SHARE / float(np.fmax(typical, 1 / probes.var(axis=0).min()))

    share = math.inf if curvature is None else step_size * curvature
    if curvature is not None and share >= 1:
        raise ValueError(
            f"step_size times the curvature is {share:.3g}, and steps are invertible only below 1. "
            f"Use a step_size under {1 / curvature:.3g}."
        )
    exact = estimator == "exact" or (estimator == "auto" and (model.dim <= _PREFER_EXACT_DIM or share > _LINEAR_LIMIT))
    needs = f"a global bound on the curvature (curvature=), with step_size * curvature at most {_LINEAR_LIMIT}"
    if not exact and share > _LINEAR_LIMIT:
        raise ValueError(f"The linear estimator needs {needs}.")
    if exact and model.dim > MAX_EXACT_DIM:
        raise ValueError(
            f"Exact determinants take at most {MAX_EXACT_DIM} parameters, not {model.dim:,}. "
            f"The linear estimator takes any number, but needs {needs}."
        )
    density, linear = model.density, model.linear
    is_quick = density.n_rows * model.dim**2 < _MAX_HESSIAN_WORK
    if exact and is_quick and linear and linear.family.max_curvature and isinstance(density, PackedGLM):
        density = CurvedGLM(density, prior_precision(linear))
    return _Descent(job, density, step_size, exact, curvature is None)


def _pilot_path(pilots: _Runs, max_steps: int) -> FloatArray:
    """The bound after each step, until it has gone as long again without a new best."""
    path, last = np.empty(0), min(_FIRST_HORIZON, max_steps)
    while True:
        weights = pilots.record(len(path), last)[:, :, 0]
        kept = np.isfinite(weights)
        share = kept.mean(axis=0)
        bounds = np.where(kept, weights, 0).mean(axis=0) / share + np.log(share)
        path = np.append(path, np.where(share >= 0.25, bounds, -np.inf))
        if path[1] == -np.inf:
            raise ValueError(
                "Most runs could not be reversed after one step, so the steps are not invertible. "
                "Use a smaller step_size, and compute the gradient in float64."
            )
        if last == max_steps or 2 * path.argmax() < last:
            return path
        last = min(last + last // 2, max_steps)
