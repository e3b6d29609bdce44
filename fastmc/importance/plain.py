"""Importance sampling from a fixed proposal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray, Seed
from fastmc.importance.diagnosis import diagnose
from fastmc.importance.evaluation import evaluate, working_on
from fastmc.importance.proposals import check_room, read_proposal
from fastmc.models import ContinuousModel
from fastmc.results.problems import warn_of
from fastmc.results.weighted import WeightedSample


def sample(
    model: ContinuousModel, proposal: Any, n: int = 4000, *, threads: int | None = None, rng: Seed = None
) -> WeightedSample:
    """Weight independent draws from a proposal by the model's density.

    Parameters
    ----------
    model : Target, GLM or another model with real parameters
    proposal : object with ``rvs`` and ``logpdf``
        On the user's scale, such as a ``scipy.stats`` distribution or an `Approximation`. A univariate
        distribution serves every coordinate. It must be positive wherever the model is.
    n : int
    threads : int, optional
        By default every available core, or one if the model calls Python. It never changes the result.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    WeightedSample
        Its weights are Pareto-smoothed. The evidence comes from the raw ones, which are in
        ``stats["log_weights"]``, beside the figures of `diagnose`.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    n = check_count("n", n)
    with working_on(model, threads) as threads:
        check_room(n, model.dim)
        points, log_proposal = read_proposal(model, proposal, "proposal").draw(n, np.random.default_rng(rng))
        log_weights = evaluate(model.density, points, threads) - log_proposal
        return weighted_result(model, points, log_weights, "importance sampling")


def weighted_result(
    model: ContinuousModel,
    points: FloatArray,
    log_weights: FloatArray,
    method: str,
    problems: Sequence[str] = (),
    **stats: Any,
) -> WeightedSample:
    """Diagnose the weights of these unconstrained points, and warn of any problems."""
    found = diagnose(log_weights)
    result = WeightedSample(
        model.constrain(points),
        found.weights,
        model.variables,
        method,
        log_evidence=found.log_mean,
        log_evidence_se=found.log_mean_se,
        stats={"log_weights": log_weights, "pareto_k": found.pareto_k, "q_n": found.q_n, "kl": found.kl, **stats},
        problems=[*problems, *found.problems],
    )
    warn_of(result.problems)
    return result
