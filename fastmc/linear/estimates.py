"""What the data alone say of a GLM's parameters, and which of them they determine.

Each function takes a model with the narrowest default priors, which say how large an ordinary value is.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.linalg import interruptibly, invert_upper, triangular_root
from fastmc._common.types import FloatArray
from fastmc.geometry.newton import ModeNotFoundError, newton
from fastmc.linear.base import Regression
from fastmc.linear.gaussian import LeastSquares
from fastmc.linear.likelihood import Sums
from fastmc.linear.model import Linear, RowsExpansion
from fastmc.linear.priors import Priors

_FLAT = 1e4  # times an ordinary value: a prior this wide does no more than keep the Hessian invertible
_UNDETERMINED = 30.0  # times an ordinary value: a standard error that says nothing
_PRIORS_SHARE = 0.1  # of a standard error, above which it is the flat prior's and not the data's
_FLAT_OWN = 1e6
_FADING = 1.5  # under separation, each Newton step divides the curvature by e or more
_LEAP = 30.0  # Newton steps, after which such a curvature is gone
_MAX_LEAPS = 10


class Estimate(NamedTuple):
    point: FloatArray  # in the model's unconstrained coordinates
    factor: FloatArray  # F, where F F' is the covariance of the coefficients
    is_determined: np.ndarray  # for each coefficient
    visited: tuple[Sums, ...] = ()  # passes that a search for the mode can start from
    n_open: int = 0  # directions that the data leave open, which may be fewer than the coefficients that they touch


def flat_priors(model: Regression, is_free: np.ndarray) -> Priors:
    """With these coefficients, and the family's own parameter unless the rest can fit every row, left to the data."""
    scales = model.priors.scales
    times = _FLAT_OWN if model.response.n_observed > model.dim - len(scales) + 1 else 1
    own = [scale.flattened(times) for scale in scales[: model.n_own]]
    return replace(model.priors, sd=model.priors.sd * np.where(is_free, _FLAT, 1), scales=(*own, *scales[len(own) :]))


def estimate(model: Linear, is_collinear: np.ndarray, threads: int) -> Estimate | None:
    """None if they determine nothing that can be found."""
    likelihood, flat = model.likelihood, flat_priors(model, ~is_collinear)
    if is_collinear.all():
        return None
    if isinstance(likelihood, LeastSquares):
        return _least_squares(model, likelihood, flat, is_collinear)
    try:
        search = _Search(model, flat, threads)
        found = search.run()
    except ModeNotFoundError:
        return None
    factor = found.factor[: len(flat.sd), : len(flat.sd)]
    # What the flat prior alone leaves of each direction is 1 if the data say nothing of it, and 0 if they do.
    left = factor / flat.standardised(model.design)[1][:, None]
    errors = np.linalg.norm(factor, axis=1)
    is_known = np.linalg.norm(factor @ left.T, axis=1) < _PRIORS_SHARE * errors
    slopes = slice(int(model.design.intercept), None)  # outliers can put the intercept far out, and leave it known
    is_known[slopes] &= (errors < _UNDETERMINED * model.priors.standardised(model.design)[1])[slopes]
    is_known[0] &= is_known[slopes].all() or errors[0] < _UNDETERMINED * model.priors.sd[0] * model.design.units[0]
    n_open = (
        0 if is_known.all() else np.count_nonzero(np.linalg.svd(left[~is_collinear], compute_uv=False) > _PRIORS_SHARE)
    )
    return Estimate(found.point, factor, is_known & ~is_collinear, (found.sums, search.tamed), int(n_open))


def _least_squares(model: Linear, likelihood: LeastSquares, flat: Priors, is_collinear: np.ndarray) -> Estimate | None:
    root, target, origin = likelihood.statistics
    p, freedom = len(origin), model.response.n_observed - len(origin)
    if freedom < 1:
        return None
    ridge = np.diag(model.priors.scales[0].scale / flat.standardised(model.design)[1])
    ridge[~is_collinear] = 0
    joined = triangular_root(np.column_stack([root, target]), np.pad(ridge, ((0, 1), (0, 1))))
    shift = solve_triangular(joined[:p, :p], joined[:p, p])
    sigma = max(np.linalg.norm(root @ shift - target) / np.sqrt(freedom), 1e-17 * model.response.unit)
    return Estimate(np.append(origin + shift, np.log(sigma)), sigma * invert_upper(joined[:p, :p]), ~is_collinear)


class _Search:
    """Newton's method on the likelihood. `tamed` is the pass that came nearest to the mode under the narrow priors."""

    def __init__(self, model: Linear, flat: Priors, threads: int) -> None:
        self.model, self.flat, self.threads = model, flat, threads
        self.tamed = next(newton(self._expand_at, model.first_expansion(threads))).sums

    def _damped(self, sums: Sums, at_least: float = -np.inf) -> RowsExpansion | None:
        # Centred on the point, the prior shortens a step but pulls it nowhere.
        mean = sums.point[: len(self.flat.mean)] / self.model.design.units
        return self.model.with_(priors=replace(self.flat, mean=mean)).with_prior(sums, at_least)

    def _expand_at(self, point: FloatArray, at_least: float) -> RowsExpansion | None:
        sums = self.model.likelihood.sums(point, self.threads)
        self.tamed = max(self.tamed, sums, key=self.model.value_with_prior)
        return self._damped(sums, at_least)

    def run(self) -> RowsExpansion:
        start = self._damped(self.tamed)
        for n_leaps in range(_MAX_LEAPS):
            previous = None
            for current in newton(self._expand_at, start, self.model.aim):
                if (leap := self._leap(previous, current)) is None:
                    if current.is_near and (previous or not n_leaps):  # a leap may land on a second slope
                        return current
                elif start := self._expand_at(leap, current.value):
                    break
                previous = current
        return current

    def _leap(self, previous: RowsExpansion | None, current: RowsExpansion) -> FloatArray | None:
        """A point far along the directions in which the curvature is fading, if the search seems to end in any.

        Rows that can be fitted perfectly make it fade. If they are all that inform a direction, as under separation,
        the leap loses nothing and finds no curvature. If they only hid other rows, as an outlier in x does, it
        uncovers those.
        """
        if previous is None or current.shortfall > 1 or not self.model.family.is_discrete:
            return None
        p = len(self.flat.mean)
        change = previous.root[:p, :p] @ current.factor[:p, :p]
        ratios, axes = interruptibly(np.linalg.eigh, change.T @ change)
        if not (fading := axes[:, ratios > _FADING]).size:
            return None
        point = current.mode
        point[:p] += _LEAP * current.factor[:p, :p] @ (fading @ (current.shift[:p] @ fading))
        return point
