"""What the bound from early stopping rests on: a normalised prior, a smooth density and a limit on its curvature."""

from itertools import pairwise

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel

_DENSE_EIGENVALUES = 500
_POWER_ITERATIONS = 20
_SEGMENTS, _HALVINGS, _JUMP = 8, 24, 1e-5
_PRIOR_DRAWS = 256


def prior_precision(linear: Linear) -> FloatArray:
    """Of the coefficients."""
    root = linear.priors.root(linear.design)[0]
    return np.outer(root[0], root[0]) + np.diag(np.append(0, np.diag(root)[1:] ** 2))


def global_curvature(model: ContinuousModel) -> float | None:
    """A bound on the eigenvalues of minus the Hessian that holds everywhere, if one is known."""
    if (linear := model.linear) is None or linear.family.max_curvature is None:
        return None
    own = slice(1 - linear.design.intercept, None)  # the Gram matrix always has a constant column
    matrix = prior_precision(linear) + linear.family.max_curvature * linear.likelihood.gram(1)[own, own]
    if model.dim <= _DENSE_EIGENVALUES:
        return float(np.linalg.eigvalsh(matrix)[-1])
    from scipy.sparse.linalg import eigsh

    return float(eigsh(matrix, 1, v0=np.cos(np.arange(model.dim)), return_eigenvectors=False)[0])


def local_curvatures(density: Density, points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Roughly the eigenvalue of minus the Hessian that is largest in size, at each point. It proves no bound."""
    found, width = np.zeros(len(points)), points.std(axis=0).min()
    for index, point in enumerate(points):
        spacing, vector = 1e-5 * width + 1e-9 * np.abs(point).max(), rng.standard_normal(len(point))
        for _ in range(_POWER_ITERATIONS):
            if not 0 < (length := np.linalg.norm(vector)) < np.inf:
                break
            unit = vector / length
            behind, ahead = (density.evaluate(point + side * unit)[1] for side in (-spacing, spacing))
            vector = (behind - ahead) / (2 * spacing)
            found[index] = unit @ vector
    return found[np.isfinite(found)]


def require_smooth(model: ContinuousModel, points: FloatArray) -> None:
    """Refuse a ReLU network, and a user's gradient that jumps between neighbours among these points."""
    remedy = "Gradient steps fold space at a kink, and the bound needs a smooth log density."
    if not model.is_smooth:
        raise ValueError(f"The gradient of this {type(model).__name__} jumps. {remedy} Use activation='tanh'.")
    for left, right in pairwise(points[: _SEGMENTS + 1]) if model.is_users_code else []:
        if (index := _find_jump(model.density, left, right)) is not None:
            raise ValueError(f"The gradient in {model.names[index]!r} jumps. {remedy}")


def _find_jump(density: Density, left: FloatArray, right: FloatArray) -> int | None:
    # Keep the half of the segment on which the gradient is less straight. Only a jump stays bent at every scale.
    def gradient(t: float) -> FloatArray:
        value, slopes = density.evaluate(left + t * (right - left))
        return slopes if np.isfinite(value) else np.full_like(slopes, np.nan)

    low, width, known = 0.0, 1.0, [gradient(0), gradient(0.5), gradient(1)]
    size = np.abs(known).max()
    for _ in range(_HALVINGS):
        width /= 2
        halves = [[known[k], gradient(low + (k + 0.5) * width), known[k + 1]] for k in (0, 1)]
        bends = np.abs([first - 2 * middle + last for first, middle, last in halves])
        half = int(bends.max(axis=1).argmax())
        low, known = low + half * width, halves[half]
        if not bends.max() > _JUMP * max(size, np.abs(known).max()):
            return None
    return int(bends[half].argmax())


def require_normalised_prior(
    model: ContinuousModel, points: FloatArray, log_start: FloatArray, rng: np.random.Generator
) -> None:
    """Refuse a user's prior whose mass is demonstrably not 1, by weighing it against normalised distributions."""
    if model.prior is not None or (rows := model.rows) is None:
        return
    values, slopes = map(np.array, zip(*map(rows.evaluate_prior, points), strict=True))
    _check_mass(values - log_start)
    # The normal distribution whose gradient matches the prior's best, made very wide where the prior is flat.
    offsets = points - points.mean(axis=0)
    precision = -(offsets * slopes).sum(axis=0) / (offsets**2).sum(axis=0)
    curved = precision * offsets.var(axis=0) > 1e-14
    precision[~curved] = np.inf
    mean = points.mean(axis=0) + slopes.mean(axis=0) / precision
    # A prior that is curved near the points may flatten further out.
    for stretch, flat_sd in [(1, 100.0), (100, 1e7 * offsets.std(axis=0))]:
        sds = np.where(curved, precision**-0.5 * stretch ** curved.all(), flat_sd)
        draws, log_fit = MultiNormal(mean, sds).draw(_PRIOR_DRAWS, rng)
        try:
            _check_mass(np.array([rows.evaluate_prior(draw)[0] for draw in draws]) - log_fit)
        except OverflowError:  # the user's own arithmetic, far from where it was meant for
            continue


def _check_mass(log_ratios: FloatArray) -> None:
    # With mass 1, log(prior / q) has a mean of at most 0 under q, and exceeds 25 with probability below exp(-25).
    mean, sd = log_ratios.mean(), log_ratios.std()
    too_much = mean > 0.01 + 6 * sd / np.sqrt(len(log_ratios)) or (log_ratios > 25).any()
    if too_much or (sd < 1e-6 and mean < -0.01):
        raise ValueError(
            f"The prior integrates to {'more' if too_much else 'less'} than 1, so it is improper or lacks its "
            "constants, and the evidence is not defined. Give a proper prior with its normalising constant."
        )
