"""Checks of a run for bias, at a bounded cost."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from fastmc._common.types import FloatArray
from fastmc._core.sgmcmc.gradient import Gradient
from fastmc.diagnostics.stein import MAX_MAGNITUDE, kernel_stein_test, stein_identities
from fastmc.results.posterior import evenly_weighted
from fastmc.sgmcmc.estimator import Estimator
from fastmc.sgmcmc.variates import ControlVariates

FALSE_ALARM = 1e-3
TOLERANCE = 0.1  # of the variance, and in sds of the mean: any fixed step has some bias
_BLOCKS = 50
_MIN_POINTS, _MAX_POINTS, _KERNEL_POINTS, _NOISE_POINTS = 100, 4000, 600, 600
_MIN_BATCH, _MAX_BATCH = 32, 512
_BUDGET = 2e8  # rows read times parameters
_REMEDY = "Use a smaller step_size or a larger batch_size, or run longer if the chains have not settled."


def bias_problems(
    estimator: Estimator,
    states: FloatArray,
    durations: FloatArray,
    heating: float,
    rng: np.random.Generator,
    false_alarm: float = FALSE_ALARM,
    tolerance: float = TOLERANCE,
) -> list[str]:
    """Departures from the target that are both significant and beyond the tolerance.

    states has shape (chain, draw, dim), in the estimator's coordinates, and durations one entry a draw.
    heating is the least share by which a unit of variance in the estimator widens the draws' variance.
    """
    n_chains, n_draws, dim = states.shape
    affordable = int(np.clip(_BUDGET / (_MAX_BATCH * dim), _MIN_POINTS, _MAX_POINTS))
    chosen = evenly_weighted(durations, min(n_draws, -(-affordable // n_chains)))
    points = states[:affordable, chosen].reshape(-1, dim)
    if len(points) < _MIN_POINTS:
        return [f"Bias cannot be checked with fewer than {_MIN_POINTS} draws in all. Take more draws."]
    with np.errstate(all="ignore"):
        gradient, scale = _scorer(estimator, points).gradient, points.std(axis=0)
        scaled, scores = points / scale, gradient.evaluate(points, rng) * scale
        if not ((np.abs(scaled) < MAX_MAGNITUDE).all() and (np.abs(scores) < MAX_MAGNITUDE).all()):
            return [f"The draws are biased: the chains have run away or stood still. {_REMEDY}"]
    names = estimator.model.names if estimator.whitening is None else None
    if findings := _failed_identities(scaled, scores, names, 0.6 * false_alarm, tolerance):
        return [f"The draws are biased: by Stein's identities, {' and '.join(findings)}. {_REMEDY}"]

    # A narrow direction that is oblique or curved hardly shows in any one coordinate. These two look for it.
    with np.errstate(all="ignore"):
        excesses = {"the squared gradient shows that": _temperature_excess(gradient, points, scale, scores, rng)}
        if heating and estimator.batch_size is not None:
            excesses["through the batches' noise,"] = heating * _greatest_noise(estimator.gradient, points, rng)
        for cause, terms in excesses.items():
            means = [block.mean() for block in np.array_split(terms, _BLOCKS)]
            excess, error = terms.mean(), np.std(means, ddof=1) / np.sqrt(_BLOCKS)
            if excess > max(-stdtrit(_BLOCKS - 1, 0.05 * false_alarm) * error, tolerance):
                return [
                    f"The draws are biased: {cause} the variance in the narrowest directions is about "
                    f"{1 + excess:.3g} +- {error:.2g} times the target's. {_REMEDY}"
                ]
    scaled, scores = _thinned(scaled, _KERNEL_POINTS), _thinned(scores, _KERNEL_POINTS)
    if (p_value := kernel_stein_test(scaled, scores, blocks=_BLOCKS, rng=rng)) <= 0.3 * false_alarm:
        return [f"The draws are biased: the kernel Stein discrepancy rejects them (p = {p_value:.1g}). {_REMEDY}"]
    return []


def _thinned(rows: FloatArray, most: int) -> FloatArray:
    return rows[:: -(-len(rows) // most)]


def _temperature_excess(
    gradient: Gradient, points: FloatArray, scale: FloatArray, scores: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Terms whose mean is the squared score over the curvature, less one. For the target it is zero.

    This is Stein's identity for the score itself, blurred by a normal move. So it holds at a kink too.
    """
    reach = 1 / np.sqrt((scores**2).sum(axis=1).mean())  # about the narrowest sd
    moves, seed = rng.standard_normal(points.shape), rng.integers(2**63)
    ahead, behind = (  # one seed gives both the same batches, whose noise then cancels
        gradient.evaluate(points + step * scale * moves, np.random.default_rng(seed)) * scale
        for step in (reach, -reach)
    )
    curvatures = (moves * (behind - ahead)).sum(axis=1) / (2 * reach)
    return ((scores * (ahead + behind)).sum(axis=1) / 2 - curvatures) / abs(curvatures.mean())


def _greatest_noise(gradient: Gradient, points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Terms whose mean is the estimate's variance in the direction where that is greatest."""
    points = _thinned(points, _NOISE_POINTS)
    noise = np.nan_to_num(gradient.evaluate(points, rng) - gradient.evaluate(points, rng))
    noise = noise.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    # Each half takes its direction from the other, since its own would be the luckiest of many.
    halves = noise[::2], noise[1::2]
    directions = [np.linalg.eigh(half @ half.T)[1][:, -1] @ half for half in halves]
    terms = np.empty(len(points))
    terms[::2], terms[1::2] = ((half @ d) ** 2 / (2 * d @ d) for half, d in zip(halves, directions[::-1], strict=True))
    return terms


def _scorer(estimator: Estimator, points: FloatArray) -> Estimator:
    """An estimator with little noise at these points. Noise costs the checks power, but not validity."""
    model = estimator.model
    if estimator.batch_size is None or model.rows is None:
        return estimator
    if estimator.variates is not None:
        return replace(estimator, batch_size=max(estimator.batch_size, _MIN_BATCH))
    batch_size = int(np.clip(_BUDGET / (2 * points.size), _MIN_BATCH, _MAX_BATCH))
    if model.rows.n_rows <= 2 * batch_size:
        return replace(estimator, batch_size=None)
    centre = points.mean(axis=0)
    return Estimator(model, batch_size, variates=ControlVariates(centre, model.rows.evaluate(centre)[1]))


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
