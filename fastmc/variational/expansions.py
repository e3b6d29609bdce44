"""The Laplace approximation, with a correction of its mean for skew."""

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.checks import check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.chains.starts import central_point
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import Job, working_on
from fastmc.models.base import ContinuousModel
from fastmc.optimize.mode import expand_any
from fastmc.variational.approximation import GaussianApproximation, read_check_draws

_HESSIAN_SPACING, _SKEW_SPACING = 0.01, 0.02  # in sds


def laplace(
    model: ContinuousModel,
    *,
    skew: bool | None = None,
    init: ArrayLike | None = None,
    check_draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> GaussianApproximation:
    """Approximate a posterior by the normal with its mode and curvature, in the unconstrained parameters.

    Parameters
    ----------
    model : model with real parameters
        Unless it is a GLM without groups, it has at most 2,000 parameters, or 200 with no gradient.
    skew : bool, optional
        Shift the mean by the first-order effect of the third derivatives, which costs two gradients a parameter.
        The default is to do so for a GLM without groups.
    init : array of shape (dim,), optional
        Where the search for the mode starts, on the user's scale. A GLM finds its main mode from any start.
    check_draws : int, optional
        Draws for the closing check, each a pass over the data. By default 500, or 4,000 if those leave doubt.
    threads, progress, rng
        As for `fastmc.sample`.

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
    with working_on(model, "Laplace", threads, progress, *["gradient"] * bool(skew)) as job:
        model = job.model
        point = central_point(model, init, job.threads, generator)
        if model.linear is None:
            expansion = expand_any(model, point, job.threads, _HESSIAN_SPACING)
        else:
            expansion = model.linear.expand_at_mode(job.threads)
        gaussian, method = expansion.at_mode.lower(), "Laplace"
        if model.linear is not None if skew is None else skew:
            gaussian, method = _correct_skew(job, gaussian), "Laplace with skew correction"
        problems = model.check_gradient(gaussian.place(np.ones((1, model.dim)))) if model.offers("gradient") else []
        return GaussianApproximation(job, gaussian, method, check_draws, generator, problems)


def mean_gradient(job: Job, gaussian: MultiNormal, spacing: float) -> FloatArray:
    """The gradient's mean under a normal with a full factor, to second order, by differences over `spacing` sds."""
    steps = spacing * gaussian.factor.T
    points = gaussian.mean + np.concatenate([np.zeros((1, len(steps))), steps, -steps])
    gradients = np.zeros(points.shape)
    if not np.isfinite(job.evaluate(points, gradients)).all():
        raise ValueError("The log density is not finite close to its mode. Declare its support with bounds=.")
    return gradients[0] + (gradients[1:] - gradients[0]).sum(axis=0) / (2 * spacing**2)


def _correct_skew(job: Job, gaussian: MultiNormal) -> MultiNormal:
    """One Newton step towards a zero mean gradient, which the posterior has."""
    shift = gaussian.factor @ (mean_gradient(job, gaussian, _SKEW_SPACING) @ gaussian.factor)
    # A shift of over an sd is outside the range in which the first order means anything.
    return MultiNormal(gaussian.mean + shift / max(np.abs(shift / gaussian.sd).max(), 1), gaussian.factor)
