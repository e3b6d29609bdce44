"""Whether the gradients at the end of a descent show that it stopped short of a minimum."""

import numpy as np

from fastmc._common.types import FloatArray

JOINT_SAMPLES, _LEAST_SAMPLES = 200, 40
_FLAT = 1e-3  # without noise, a settled slope is below this, and this much smaller than at the start
_LEVEL = 0.5  # sds of a batch's slope. At 128 rows, that leaves 0.001 nats a row to gain
_RIDGES = 10.0 ** np.arange(0, -13, -2)
_NAMED_SHARE = 0.3  # of a direction's largest entry


def exact_slopes(gradient: FloatArray, first: float, fun: float) -> np.ndarray:
    """Where a gradient without noise is clearly not zero. `first` is the start's largest slope."""
    rounding = 1e-7 * min(abs(fun), 1)  # a start at the minimum cannot be improved on
    return np.abs(gradient) > max(_FLAT * min(first, 1), 1e-10 * first, rounding)


def noisy_slopes(
    gradient: FloatArray, variance: FloatArray, count: int, pull: FloatArray, earlier: FloatArray, samples: FloatArray
) -> np.ndarray:
    """Where the mean of `count` gradients, each of this variance, is clearly not zero.

    `samples` holds some of them, and `earlier` some from the steps before.
    Each slope is judged against its own noise, so that a badly scaled one is not overlooked. `pull`, the size of
    the prior's part, is forgiven: a direction that the data barely touch has little noise, and its slow drift
    towards the prior's mean changes no fit.
    """
    sd = np.sqrt(np.where(variance > 0, variance, np.inf))
    steep = np.abs(gradient) > (1 + 5 / max(count, 1) ** 0.5) * sd + pull  # one sd, and five standard errors more
    if steep.any() or min(len(earlier), len(samples)) < _LEAST_SAMPLES:
        return steep
    proposing, judging = earlier / sd, samples / sd
    return _steep_direction(proposing, judging, pull / sd) if np.abs(proposing).max() < 1e100 else steep


def _steep_direction(proposing: FloatArray, judging: FloatArray, pull: FloatArray) -> np.ndarray:
    """The main coordinates of a steep direction along no axis: a valley, or many slight slopes together.

    Earlier gradients propose directions of much slope and little noise, and the last ones judge them.
    """
    mean = proposing.mean(axis=0)
    _, sds, axes = np.linalg.svd((proposing - mean) / np.sqrt(len(proposing)), full_matrices=False)
    # The mean times the inverse of (covariance + ridge), up to a factor, for each ridge.
    directions = mean - ((axes @ mean) * sds**2 / (sds**2 + _RIDGES[:, None])) @ axes
    slopes, sizes = judging @ directions.T, np.abs(directions)
    noise = slopes.std(axis=0) + 1e-7 * sizes.sum(axis=1)  # less is rounding
    steep = sizes[slopes.mean(axis=0) - sizes @ pull > (_LEVEL + 5 / len(judging) ** 0.5) * noise]
    return steep[0] >= _NAMED_SHARE * steep[0].max() if len(steep) else np.zeros(len(mean), bool)
