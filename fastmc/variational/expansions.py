"""The Laplace approximation, with a correction of its mean for skew."""

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.checks import check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.chains import Request
from fastmc.chains.starts import find_start, given_points
from fastmc.importance.evaluation import Job, working_on
from fastmc.importance.proposals import Gaussian, is_plain_glm
from fastmc.models import GLM, ContinuousModel
from fastmc.optimize import Expansion, expand
from fastmc.optimize.expansion import Passes
from fastmc.optimize.mode import find_mode
from fastmc.variational.approximation import CHECK_DRAWS, GaussianApproximation, read_check_draws

_MAX_POLISHES = 20
_SKEW_SPACING = 0.02  # in sds


def laplace(
    model: ContinuousModel,
    *,
    skew: bool | None = None,
    init: ArrayLike | None = None,
    check_draws: int = CHECK_DRAWS,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> GaussianApproximation:
    """Approximate a posterior by the normal with its mode and curvature, in the unconstrained parameters.

    Parameters
    ----------
    model : GLM without groups, or another model with a gradient and at most 2,000 parameters
    skew : bool, optional
        Shift the mean by the first-order effect of the third derivatives, which costs two gradients a parameter.
        The default is to do so for a GLM.
    init : array of shape (dim,), optional
        Where the search for the mode starts, on the user's scale. A GLM needs none.
    check_draws : int
        Draws for the closing check, each a pass over the data.
    threads : int, optional
        By default every available core, or one if the model calls Python. It never changes the result.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    GaussianApproximation

    References
    ----------
    Tierney and Kadane (1986), Accurate approximations for posterior moments and marginal densities, JASA 81.
    """
    if not (skew is None or isinstance(skew, bool | np.bool_)):
        raise TypeError(f"skew must be True, False or None, not {skew!r}.")
    check_draws, generator = read_check_draws(check_draws), check_rng(rng)
    with working_on(model, "Laplace", threads, progress) as job:
        job.require_gradient("laplace", "black_box()")
        if is_plain_glm(model):
            expansion = expand_at_mode(model, job.threads)
        else:
            expansion = find_mode(model, first_point(model, init, generator), job.threads)
        gaussian, method = Gaussian.at_mode(expansion), "Laplace"
        if is_plain_glm(model) if skew is None else skew:
            gaussian, method = _correct_skew(job, gaussian), "Laplace with skew correction"
        problems = model.check_gradient(gaussian.place(np.ones((1, model.dim))))
        return GaussianApproximation(job, gaussian, method, check_draws, generator, problems)


def first_point(model: ContinuousModel, init: ArrayLike | None, rng: np.random.Generator) -> FloatArray:
    """The user's init; or a GLM's mode; or the unconstrained origin; or a random point if that will not do."""
    has_gradient = model.density.has_gradient
    if init is not None:
        return given_points(model, init, 1, has_gradient)[0]
    if is_plain_glm(model):
        return expand(model, 1).mode
    value, gradient = model.density.evaluate(np.zeros(model.dim))
    if np.isfinite(value) and (not has_gradient or np.isfinite(gradient).all()):
        return np.zeros(model.dim)
    return find_start(model, Request(1, None, None, 1, rng), needs_gradient=has_gradient).points[0]


def expand_at_mode(model: GLM, threads: int) -> Expansion:
    expansion = expand(model, threads, merged=model.family != "gaussian")
    # `expand` stops up to a third of an sd short, where the curvature can still differ.
    for _ in range(_MAX_POLISHES):
        if np.square(expansion.shift).sum() < 1e-6 or model.family == "gaussian":
            break
        closer = Passes(model, *model.merged, threads).expand_at(expansion.mode, at_least=expansion.value)
        if closer is None:
            break
        expansion = closer
    return expansion


def mean_gradient(job: Job, gaussian: Gaussian, spacing: float) -> FloatArray:
    """The gradient's mean under a normal with a full factor, to second order, by differences over `spacing` sds."""
    steps = spacing * gaussian.factor.T
    points = gaussian.mean + np.concatenate([np.zeros((1, len(steps))), steps, -steps])
    gradients = np.zeros(points.shape)
    if not np.isfinite(job.evaluate(points, gradients)).all():
        raise ValueError("The log density is not finite close to its mode. Declare its support with bounds=.")
    return gradients[0] + (gradients[1:] - gradients[0]).sum(axis=0) / (2 * spacing**2)


def _correct_skew(job: Job, gaussian: Gaussian) -> Gaussian:
    """One Newton step towards a zero mean gradient, which the posterior has."""
    shift = gaussian.factor @ (mean_gradient(job, gaussian, _SKEW_SPACING) @ gaussian.factor)
    # A shift of over an sd is outside the range in which the first order means anything.
    return Gaussian(gaussian.mean + shift / max(np.abs(shift / gaussian.sd).max(), 1), gaussian.factor)
