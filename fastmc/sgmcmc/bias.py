"""Stein checks of a run, at a bounded cost."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from fastmc._common.types import FloatArray
from fastmc.diagnostics.stein import MAX_MAGNITUDE, kernel_stein_test, stein_identities
from fastmc.models import RowModel
from fastmc.results.timed import evenly_timed
from fastmc.sgmcmc.estimator import Estimator
from fastmc.sgmcmc.variates import ControlVariates

FALSE_ALARM = 1e-3
TOLERANCE = 0.1  # of the variance, and in sds of the mean: any fixed step has some bias
_BLOCKS = 50
_MIN_POINTS, _MAX_POINTS, _KERNEL_POINTS = 100, 4000, 600
_MIN_BATCH, _MAX_BATCH = 32, 512
_BUDGET = 2e8  # rows read times parameters
_REMEDY = "Use a smaller step_size or a larger batch_size, or run longer if the chains have not settled."


def bias_problems(
    estimator: Estimator,
    states: FloatArray,
    durations: FloatArray,
    rng: np.random.Generator,
    false_alarm: float = FALSE_ALARM,
    tolerance: float = TOLERANCE,
) -> list[str]:
    """Departures from the target that are both significant and beyond the tolerance.

    states has shape (chain, draw, dim), in the estimator's coordinates, and durations one entry a draw.
    """
    n_chains, n_draws, dim = states.shape
    affordable = int(np.clip(_BUDGET / (_MAX_BATCH * dim), _MIN_POINTS, _MAX_POINTS))
    chosen = evenly_timed(durations, min(n_draws, -(-affordable // n_chains)))
    points = states[:affordable, chosen].reshape(-1, dim)
    if len(points) < _MIN_POINTS:
        return [f"Bias cannot be checked with fewer than {_MIN_POINTS} draws in all. Take more draws."]
    with np.errstate(all="ignore"):
        scores = _scorer(estimator, points).gradient.evaluate(points, rng)
        scale = points.std(axis=0)
        points, scores = points / scale, scores * scale
        if not ((np.abs(points) < MAX_MAGNITUDE).all() and (np.abs(scores) < MAX_MAGNITUDE).all()):
            return [f"The draws are biased: the chains have run away or stood still. {_REMEDY}"]
    names = estimator.model.names if estimator.whitening is None else None
    if findings := _failed_identities(points, scores, names, 0.7 * false_alarm, tolerance):
        return [f"The draws are biased: by Stein's identities, {' and '.join(findings)}. {_REMEDY}"]
    thinned = slice(None, None, -(-len(points) // _KERNEL_POINTS))
    if (p_value := kernel_stein_test(points[thinned], scores[thinned], blocks=_BLOCKS, rng=rng)) <= 0.3 * false_alarm:
        return [f"The draws are biased: the kernel Stein discrepancy rejects them (p = {p_value:.1g}). {_REMEDY}"]
    return []


def _scorer(estimator: Estimator, points: FloatArray) -> Estimator:
    """An estimator with little noise at these points. Noise costs the checks power, but not validity."""
    model = estimator.model
    if estimator.batch_size is None or not isinstance(model, RowModel):
        return estimator
    if estimator.variates is not None:
        return replace(estimator, batch_size=max(estimator.batch_size, _MIN_BATCH))
    batch_size = int(np.clip(_BUDGET / (2 * points.size), _MIN_BATCH, _MAX_BATCH))
    if model.n_rows <= 2 * batch_size:
        return replace(estimator, batch_size=None)
    centre = points.mean(axis=0)
    return Estimator(model, batch_size, variates=ControlVariates(centre, model.row_density.evaluate(centre)[1]))


def _failed_identities(
    points: FloatArray, scores: FloatArray, names: list[str] | None, false_alarm: float, tolerance: float
) -> list[str]:
    table, dim = stein_identities(points, scores, blocks=_BLOCKS), points.shape[1]
    checks = [
        ("mean_spread", 1, "the variance is on average {:.3g} +- {:.2g} times the target's"),
        ("spread", 1, "the variance of {place} is {:.3g} +- {:.2g} times the target's"),
        ("shift", 0, "the mean of {place} is off by {:.3g} +- {:.2g} sd"),
    ]
    findings = []
    for name, ideal, sentence in checks:
        values, errors = np.atleast_1d(table[name], table[f"{name}_se"])
        limit = -stdtrit(_BLOCKS - 1, false_alarm / (2 * len(checks) * len(values)))
        distances = np.abs(values - ideal)
        failed = distances > np.maximum(limit * errors, tolerance)
        if failed.any() and not (name == "spread" and dim == 1):
            j = int(np.argmax(distances * failed))
            place = "one whitened direction" if names is None else repr(names[j])
            findings.append(sentence.format(values[j], errors[j], place=place))
    return findings
