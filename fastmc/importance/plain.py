"""Importance sampling from a fixed proposal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_count, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.diagnostics.pareto import check_log_weights, pareto_threshold
from fastmc.geometry.normal import Distribution, MultiNormal, lower_factor
from fastmc.importance.diagnosis import Diagnosis, diagnose
from fastmc.importance.evaluation import Job, nan_problems, replace_nan, working_on
from fastmc.importance.misfit import NEARLY_EQUAL, Probe
from fastmc.importance.proposals import check_points_fit, read_proposal, uncovered
from fastmc.models.base import ContinuousModel
from fastmc.results.problems import warn_of
from fastmc.results.weighted import WeightedSample, systematic_resample

_MAX_MISFIT = 0.05
_N_STEPS = 1000
_METHOD = "importance sampling"


def sample(
    model: ContinuousModel,
    proposal: Any,
    n: int = 4000,
    *,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Weight independent draws from a proposal by the model's density.

    Parameters
    ----------
    model : Target, GLM or another model with real parameters
    proposal : object with ``rvs`` and ``logpdf``
        On the user's scale, such as a ``scipy.stats`` distribution or an `Approximation`. A univariate
        distribution serves every coordinate. It must be positive wherever the model is.
    n : int
    threads, progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    WeightedSample
        Its weights are Pareto-smoothed. The evidence comes from the raw ones, which are in
        ``stats["log_weights"]``, beside the figures of `diagnose`.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    n, generator = check_count("n", n), check_rng(rng)
    with working_on(model, _METHOD, threads, progress) as job:
        check_points_fit(n, model.dim)
        model = job.model
        source = read_proposal(model, proposal, "proposal")
        points, log_proposal = source.draw(n, generator)
        values = job.raw_values(points)
        problems = nan_problems(model, replace_nan(values))
        log_weights = values - log_proposal
        if source.may_vanish and _misses_mass(job, source, points, values, log_weights, generator):
            problems.append(uncovered("proposal"))
        return weighted_result(job, points, log_weights, _METHOD, problems, generator)


def _misses_mass(
    job: Job,
    source: Distribution,
    points: FloatArray,
    values: FloatArray,
    log_weights: FloatArray,
    rng: np.random.Generator,
) -> bool:
    """Whether a step from the weighted points can leave the proposal's support and keep a typical density."""
    chosen = rng.permutation(systematic_resample(np.exp(check_log_weights(log_weights)), _N_STEPS, rng))
    # Differences of points have the target's own scale and correlations.
    stepped = points[chosen] + 0.5 * (points[np.roll(chosen, 1)] - points[np.roll(chosen, 2)])
    with np.errstate(all="ignore"):
        outside = source.log_density(stepped) == -np.inf
        gains = job.evaluate(stepped[outside]) - values[chosen[outside]]
    return bool(np.exp(np.minimum(gains, 0)).sum() > 1)  # the number that Metropolis would accept


def weighted_result(
    job: Job,
    points: FloatArray,
    log_weights: FloatArray,
    method: str,
    problems: Sequence[str],
    rng: np.random.Generator,
    **stats: Any,
) -> WeightedSample:
    """Diagnose the weights of these unconstrained points, and warn of any problems."""
    found = diagnose(log_weights)
    job.model.check_draws(points[np.argsort(log_weights)[-2:]])
    is_excused = _is_faint_skew(job, points, found, rng)
    stats["priors_from_data"] = job.given.has_priors_from_data
    result = WeightedSample(
        job.model.space.constrain(points),
        found.weights,
        job.model.variables,
        method,
        log_evidence=found.log_mean,
        log_evidence_se=found.log_mean_se,
        stats={"log_weights": log_weights, "pareto_k": found.pareto_k, "q_n": found.q_n, "kl": found.kl, **stats},
        problems=[*job.given.problems, *problems, *([] if is_excused else found.problems)],
    )
    result.angles = dict(job.given.angles)
    warn_of(result.problems)
    return result


def _is_faint_skew(job: Job, points: FloatArray, found: Diagnosis, rng: np.random.Generator) -> bool:
    """Whether a high k is the only problem, in nearly equal weights, and draws from further out find nothing."""
    only_k = len(found.problems) == 1 and pareto_threshold(found.n) < found.pareto_k < np.inf
    if not only_k or found.ess < NEARLY_EQUAL * found.n or found.n < 10 * job.model.dim:
        return False
    mean = found.weights @ points
    factor = lower_factor((points - mean).T * np.sqrt(found.weights))
    if not np.diag(factor).all():
        return False
    misfit = Probe(job, MultiNormal(mean, factor), rng).draw(max(found.n, 4000)).misfit
    # The normal's own moments come from found.ess draws, which adds to the noise.
    is_clear = misfit.ess > found.ess / 4
    return is_clear and not misfit._replace(ess=1 / (1 / misfit.ess + 1 / found.ess)).exceeds(_MAX_MISFIT)
