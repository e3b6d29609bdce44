"""Newton's method on the ELBO of a full-rank normal, which needs few rounds of a few gradients a parameter.

At the optimum the gradient has mean zero under the normal, and the Hessian has mean minus its precision. A round
estimates both means from antithetic pairs along random orthogonal axes. The estimates are unbiased, and exact for
a cubic log density (Genz and Monahan 1998), so they have little noise just where such long steps are safe.
A hierarchy's mean and spread pull on each other, which Newton's steps ignore, so Anderson's method extrapolates them.
"""

import math

import numpy as np
from scipy.linalg import blas, lapack

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray
from fastmc._core.variational.denoising import denoise
from fastmc.geometry.normal import MultiNormal, standard_normals
from fastmc.importance.evaluation import Job

_MAX_ROUNDS, _PATIENCE, _MEMORY = 40, 8, 3
_LEAST_SHARE = 0.1
_BLOCK = 24  # columns
_LONGEST_SHIFT = 8.0  # in sds
_MANY = 20  # parameters, beyond which the noise of so many correlations outweighs that of the rest
_LEAST_ROOT = 0.5  # no round may more than double an sd, since noise can make a curvature vanish


def settle(
    job: Job, current: MultiNormal, tolerance: float, max_steps: int, rng: np.random.Generator
) -> tuple[MultiNormal | None, int]:
    """The fit, or None if it does not settle; and the pairs used.

    It has settled once a round changes it by under half the tolerance. That may be luck, so if the round before
    changed it by some multiple of the tolerance, this one's change must be smaller by the same factor.
    """
    dim = len(current.mean)
    n_frames = math.ceil(max(16, 300 / dim) / dim)
    steps, changes, past = 0, [math.inf], list[tuple[FloatArray, MultiNormal]]()
    frames = np.vstack([interruptibly(orthonormal, z).T for z in standard_normals(rng, n_frames, dim, dim)])
    for _ in range(min(_MAX_ROUNDS, max_steps // (n_frames * dim))):
        steps += n_frames * dim
        # Shuffled and reflected, random axes are as good as new, and far cheaper.
        axes = frames.take(rng.permutation(dim), axis=1) * np.sign(rng.random(dim) - 0.5)
        if not (means := _measure(job, current, axes, rng)) or not (new := _newton_step(current, *means)):
            break
        past = [*past[-_MEMORY:], (_step(current, new), new)]
        previous, current = current, _extrapolate(past)
        # The marginals are quick to compare, and rule out most rounds.
        change = np.abs([past[-1][0], _step(previous, current)]).max() / 3
        changes.append(change if change > tolerance / 2 else max(change, current.distance(previous)))
        if changes[-1] < tolerance / 2 and changes[-2] * changes[-1] < tolerance**2 / 2:
            shift = (previous.mean - current.mean) / 2
            return MultiNormal(current.mean + shift, (previous.factor + current.factor) / 2), steps
        if len(changes) > 2 * _PATIENCE and min(changes[-_PATIENCE:]) > min(changes[:-_PATIENCE]):  # only noise is left
            break
    return None, steps


def orthonormal(z: FloatArray) -> FloatArray:
    """The Q of a QR factorisation, in less time than forming it takes."""
    dim = z.shape[1]
    return blas.dtrsm(1.0, lapack.dgeqrt(min(dim, _BLOCK), z)[0][:dim], z, side=1)


def _step(old: MultiNormal, new: MultiNormal) -> FloatArray:
    return np.append((new.mean - old.mean) / new.sd, math.sqrt(2) * np.log(new.sd / old.sd))


def _extrapolate(past: list[tuple[FloatArray, MultiNormal]]) -> MultiNormal:
    """The mix of the rounds' results whose steps, in means and log sds, most nearly cancel."""
    last = past[-1][1]
    steps = np.array([step for step, _ in past])
    is_linear = np.abs(steps.reshape(len(past), 2, -1) * [[1], [4]]).max(axis=(1, 2)) < 2
    n_usable = np.cumprod(is_linear[::-1]).sum()
    if n_usable < 2:
        return last
    past, steps = past[-n_usable:], steps[-n_usable:]
    differences = steps[:-1] - steps[-1]
    ridge = (1e-4 * steps[-1] @ steps[-1] + 1e-14) * np.eye(len(differences))
    shares = np.linalg.solve(differences @ differences.T + ridge, -differences @ steps[-1])
    shift = shares @ [new.mean - last.mean for _, new in past[:-1]]
    stretch = sum(share * (new.factor - last.factor) for share, (_, new) in zip(shares, past, strict=False))
    excess = max(1, np.abs(shift / last.sd).max() / 3, 3 * np.abs(np.diag(stretch) / np.diag(last.factor)).max())
    return MultiNormal(last.mean + shift / excess, last.factor + stretch / excess)


def _measure(
    job: Job, gaussian: MultiNormal, axes: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray] | None:
    """The whitened means of the gradient, and of minus the Hessian. None if the log density is far from quadratic."""
    (n, dim), n_frames = axes.shape, len(axes) // axes.shape[1]
    radii, points = np.sqrt(rng.chisquare(dim + 2, (n, 1))), np.zeros((1 + 2 * n, dim))
    np.multiply(radii, _times_lower(axes, gaussian.factor, transposed=True), out=points[1 : 1 + n])
    np.negative(points[1 : 1 + n], out=points[1 + n :])
    points += gaussian.mean
    with np.errstate(all="ignore"):
        if not np.isfinite(job.evaluate(points, gradients := np.zeros(points.shape))).all():
            return None
        ahead, behind = gradients[1:].reshape(2, n, dim)
        shares = radii.ravel() ** -2
        bends = shares @ ahead + shares @ behind - 2 * shares.sum() * gradients[0]
        mean_slope = (gradients[0] + bends / (2 * n_frames)) @ gaussian.factor
        behind -= ahead
        behind /= 2 * n_frames * radii
        precision = _times_lower(axes.T @ behind, gaussian.factor)
    return (mean_slope, precision) if np.abs(precision).max() < 1e6 and np.abs(mean_slope).max() < 1e6 else None


def _newton_step(gaussian: MultiNormal, mean_slope: FloatArray, precision: FloatArray) -> MultiNormal | None:
    """Damped if need be."""
    identity = np.eye(dim := len(mean_slope))
    change = denoise(precision - identity, _LEAST_SHARE) if dim >= _MANY else (precision + precision.T) / 2 - identity
    for damped in 0.5 ** np.arange(6):
        # Reversed on both sides, the Cholesky factor of the precision inverts to that of the covariance.
        reversed_root, failed = lapack.dpotrf((identity + damped * change)[::-1, ::-1].T, lower=False)
        if not failed and np.diag(reversed_root).min() > _LEAST_ROOT:
            shift = damped * lapack.dpotrs(reversed_root, mean_slope[::-1])[0][::-1]
            mean = gaussian.place(shift / max(np.abs(shift).max() / _LONGEST_SHIFT, 1))
            factor = blas.dtrsm(1.0, reversed_root, gaussian.factor[:, ::-1], side=1)[:, ::-1]
            return MultiNormal(mean, np.ascontiguousarray(factor))
    return None


def _times_lower(rows: FloatArray, lower: FloatArray, *, transposed: bool = False) -> FloatArray:
    """In half the time of a full product."""
    return blas.dtrmm(1.0, lower.T, rows.T, trans_a=transposed).T
