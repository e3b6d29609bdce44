"""Whether the gradients at the end of a descent show that it stopped short of a minimum."""

import numpy as np

from fastmc._common.types import FloatArray

MAX_JOINT_DIM, JOINT_SAMPLES = 10_000, 200
_LEAST_SAMPLES = 40
_FLAT = 1e-3  # without noise, a settled slope is below this, and this much smaller than at the start
_RIDGES = 10.0 ** np.arange(0, -13, -2)
_NAMED_SHARE = 0.3  # of a direction's largest entry


def exact_slopes(gradient: FloatArray, first: float, fun: float) -> np.ndarray:
    """Where a gradient without noise is clearly not zero. `first` is the start's largest slope."""
    rounding = 1e-7 * min(abs(fun), 1)  # a start at the minimum cannot be improved on
    return np.abs(gradient) > max(_FLAT * min(first, 1), 1e-10 * first, rounding)


def noisy_slopes(
    gradient: FloatArray, variance: FloatArray, count: int, pull: FloatArray, samples: FloatArray
) -> np.ndarray:
    """Where the mean of `count` gradients, each of this variance, is clearly not zero. `samples` holds some of them.

    Each slope is judged against its own noise, so that a badly scaled one is not overlooked. `pull`, the size of
    the prior's part, is forgiven: a direction that the data barely touch has little noise, and its slow drift
    towards the prior's mean changes no fit.
    """
    sd = np.sqrt(np.where(variance > 0, variance, np.inf))
    steep = np.abs(gradient) > _limit(count) * sd + pull
    if steep.any() or len(samples) < _LEAST_SAMPLES or not np.abs(scaled := samples / sd).max() < 1e100:
        return steep
    return _steep_direction(scaled, pull / sd)


def _limit(count: int) -> float:
    """The steepest settled mean of `count` slopes, in sds of one: one sd is allowed, and five standard errors more."""
    return 1 + 5 / max(count, 1) ** 0.5


def _steep_direction(samples: FloatArray, pull: FloatArray) -> np.ndarray:
    """The main coordinates of a steep direction along no axis: a valley, or many slight slopes together.

    Half of the gradients propose directions of much slope and little noise, and the other half judge them.
    """
    proposing, judging = samples[::2], samples[1::2]
    mean = proposing.mean(axis=0)
    _, sds, axes = np.linalg.svd((proposing - mean) / np.sqrt(len(proposing)), full_matrices=False)
    # The mean times the inverse of (covariance + ridge), up to a factor, for each ridge.
    directions = mean - ((axes @ mean) * sds**2 / (sds**2 + _RIDGES[:, None])) @ axes
    slopes, sizes = judging @ directions.T, np.abs(directions)
    noise = slopes.std(axis=0) + 1e-7 * sizes.sum(axis=1)  # less is rounding
    steep = sizes[slopes.mean(axis=0) - sizes @ pull > _limit(len(judging)) * noise]
    return steep[0] >= _NAMED_SHARE * steep[0].max() if len(steep) else np.zeros(len(mean), bool)
