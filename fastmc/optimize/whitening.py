"""The preconditioner of a descent, learnt from how its gradient changes between searches.

For a likelihood, the noise of the gradient has the shape of the curvature. Whatever else the changes hold comes from
overshooting in steep directions. So coordinates in which the changes are white are coordinates of even curvature.
"""

import numpy as np

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray

_LEAST_SHARE = 1e-3  # of the mean variance, which bounds how far one update can stretch a direction


def whiten(factor: FloatArray, gradients: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray] | None:
    """A better factor, as `LineSearch.precondition` takes it, or None if these gradients say nothing."""
    changes, dim = np.diff(gradients, axis=0), gradients.shape[1]
    with np.errstate(all="ignore"):
        whitened = changes * factor if factor.ndim == 1 else changes @ factor
        sizes = np.abs(whitened).max(axis=1)
        if not (sizes > 0).any() or not 1e-100 < (usual := np.median(sizes[sizes > 0])) <= sizes.max() < 1e100:
            return None
    # Early, wild changes must not outweigh the rest.
    cuts = 1 / np.maximum(sizes / (10 * usual), 1)[:, None]
    changes, whitened = changes * cuts, whitened * cuts
    if len(changes) < 1.5 * dim and factor.ndim == 1:
        # With too few changes for correlations, go halfway, as Adam does: a parameter may only be idle for now.
        variances = np.square(changes).mean(axis=0)
        factor = (variances / variances.mean() + _LEAST_SHARE**2) ** -0.25
    else:
        variances, axes = interruptibly(np.linalg.eigh, whitened.T @ whitened)
        floor = max(_LEAST_SHARE, (dim / len(changes)) ** 2 / 50)
        update = axes * (np.maximum(variances, 0) / variances.mean() + floor) ** -0.5
        factor = factor[:, None] * update if factor.ndim == 1 else factor @ update
    whitened = changes * factor if factor.ndim == 1 else changes @ factor
    own = np.square(changes).mean(axis=0)
    return factor, np.square(whitened).mean(axis=0), np.divide(1 / dim, own, out=np.zeros(dim), where=own > 1e-300)
