"""Newton's method on the ELBO of a full-rank normal, which settles a nearly normal posterior in a few rounds.

At the optimum the gradient has mean zero under the normal, and the Hessian has mean minus its precision. A round
estimates both means from antithetic pairs along random orthogonal axes. The estimates are unbiased, and exact for
a cubic log density (Genz and Monahan 1998), so they have little noise just where such long steps are safe.
"""

import math

import numpy as np

from fastmc._common.linalg import interruptibly
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import Job

_MAX_ROUNDS = 6


def settle(
    job: Job, current: MultiNormal, tolerance: float, max_steps: int, rng: np.random.Generator
) -> tuple[MultiNormal | None, int]:
    """The fit, once two rounds running change it by under half the tolerance, or else None; and the pairs used."""
    dim = len(current.mean)
    n_frames = math.ceil(max(16, 300 / dim) / dim)
    steps, last_change = 0, math.inf
    for _ in range(min(_MAX_ROUNDS, max_steps // (n_frames * dim))):
        previous, new = current, _round(job, current, n_frames, rng)
        steps += n_frames * dim
        if new is None:
            break
        current, change = new, new.distance(previous)
        if max(change, last_change) < tolerance / 2:
            mean = previous.mean + (current.mean - previous.mean) / 2
            return MultiNormal(mean, (previous.factor + current.factor) / 2), steps
        if not change < max(last_change, tolerance) / 2:  # noise has taken over
            break
        last_change = change
    return None, steps


def _round(job: Job, gaussian: MultiNormal, n_frames: int, rng: np.random.Generator) -> MultiNormal | None:
    """None if the log density is far from quadratic."""
    dim = len(gaussian.mean)
    axes = interruptibly(np.linalg.qr, rng.standard_normal((n_frames, dim, dim)))[0].reshape(-1, dim)
    radii = np.sqrt(rng.chisquare(dim + 2, (len(axes), 1)))
    points = gaussian.place(np.concatenate([np.zeros((1, dim)), radii * axes, -radii * axes]))
    gradients = np.zeros(points.shape)
    with np.errstate(all="ignore"):
        if not np.isfinite(job.evaluate(points, gradients)).all():
            return None
        slopes = gradients @ gaussian.factor
        ahead, behind = slopes[1:].reshape(2, -1, dim)
        mean_slope = slopes[0] + ((ahead + behind - 2 * slopes[0]) / radii**2).sum(axis=0) / (2 * n_frames)
        precision = axes.T @ ((behind - ahead) / radii) / (2 * n_frames)
    if not np.abs(np.append(precision, mean_slope)).max() < 1e6:
        return None
    try:
        root = np.linalg.cholesky(interruptibly(np.linalg.inv, (precision + precision.T) / 2))
    except np.linalg.LinAlgError:
        return None
    return MultiNormal(gaussian.place(root @ (mean_slope @ root)), gaussian.factor @ root)
