"""Moves along funnels, in which one coordinate, such as the log of a group sd, sets the spread of others.

Moves of one fixed shape never reach a funnel's neck, and the evidence then leaves out its mass. These change that
coordinate and rescale the rest with it, as a non-centred parameterisation would.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray
from fastmc.models.base import ContinuousModel

_MAX_FUNNELS = 8
_SWEEPS_PER_FIT = 4
_MARGIN = 2.0  # in ranges of the particles. Far beyond them, a user's function may overflow.
_ACCEPTANCE, _LONGEST_STRIDE = 0.4, 2.5
_LEAST_FLARE = 0.35  # the change in the others' log spreads, as a vector's length, for one sd of a coordinate
_LOG_SIZE_VARIANCE = np.pi**2 / 8  # of log |z| for a normal z
_LEAST_KURTOSIS = 1.7  # less the squared skewness: 1 for two points, 1.8 for a uniform and 3 for a normal


@dataclass(frozen=True)
class Funnel:
    """With s = x[index] - origin, direction i of the others is centre + drift (g^2 - 1) / (2 power) + g noise.

    Here g = exp(power s): data pull an effect from its prior mean in proportion to its prior variance. The columns
    of `basis` measure the directions, and the rows of `inverse` are them.
    """

    index: int
    origin: float
    basis: FloatArray
    inverse: FloatArray
    centre: FloatArray
    drift: FloatArray
    power: FloatArray
    sd: FloatArray  # of the noise
    box: FloatArray  # the least and greatest coordinates that a slide may leave or reach

    @classmethod
    def fit(cls, points: FloatArray, index: int) -> "Funnel":
        """The directions are those in which the points at the two ends of the coordinate differ most in spread."""
        points = points[np.argsort(points[:, index])]
        origin = float(np.median(points[:, index]))
        s, others = points[:, index] - origin, np.delete(points, index, axis=1)
        n_end = min(max(len(s) // 5, 10 * others.shape[1]), len(s) // 2)
        low, high = (np.atleast_2d(np.cov(end.T)) for end in (others[:n_end], others[-n_end:]))
        both = low + high
        basis = eigh(low, both + np.diag(1e-12 * np.diag(both)))[1]
        u, level, limit = others @ basis, s - s.mean(), 3 / s.std()
        residuals = u - np.median(u, axis=0)
        for round_ in range(3):
            power = np.clip(level @ _log_sizes(residuals) / (level @ level), -limit, limit)
            if round_ == 1:
                basis = basis @ _sharpen(u, s, power)
                u = others @ basis
            bend, weights = _bend(s, power), _inverse_spread(s, power) ** 2
            weights /= weights.sum(axis=0)
            mean_bend, mean = (weights * bend).sum(axis=0), (weights * u).sum(axis=0)
            bend -= mean_bend
            drift = (weights * bend * (u - mean)).sum(axis=0) / (weights * bend**2).sum(axis=0)
            residuals = u - mean - drift * bend
        box = np.array([points.min(axis=0), points.max(axis=0)])
        box += _MARGIN * (box - box[::-1])
        sd = (residuals * np.exp(-np.outer(s, power))).std(axis=0)
        return cls(index, origin, basis, np.linalg.inv(basis), mean - drift * mean_bend, drift, power, sd, box)

    def slide(
        self, points: FloatArray, steps: FloatArray, angles: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Take these steps in the coordinate, and rotate the noise by these angles towards a fresh draw.

        Returns the new points, and the log of the factor that each puts in its Metropolis ratio.
        """
        s, others = points[:, self.index] - self.origin, np.delete(points, self.index, axis=1)
        pulls, spreads = self.drift * _bend(s, self.power), self.sd * np.exp(np.outer(s, self.power))
        residuals = others @ self.basis - self.centre - pulls
        noise = residuals / spreads
        jumps = (np.cos(angles) - 1)[:, None] * noise + np.sin(angles)[:, None] * rng.standard_normal(noise.shape)
        stretched = (noise + jumps) * spreads * np.exp(np.outer(steps, self.power))
        others += (self.drift * _bend(s + steps, self.power) - pulls + stretched - residuals) @ self.inverse
        log_factors = self.power.sum() * steps + np.einsum("ij,ij->i", jumps, noise + jumps / 2)
        moved = np.insert(others, self.index, points[:, self.index] + steps, axis=1)
        allowed = self._holds(points) & self._holds(moved)
        return np.where(allowed[:, None], moved, points), np.where(allowed, log_factors, -np.inf)

    def _holds(self, points: FloatArray) -> np.ndarray:
        return ((self.box[0] < points) & (points < self.box[1])).all(axis=1)


def _bend(s: FloatArray, power: FloatArray) -> FloatArray:
    """(exp(2 power s) - 1) / (2 power) for each pair, which is s at a power of zero."""
    power = np.where(power == 0, 1e-100, 2 * power)
    return np.expm1(np.outer(s, power)) / power


def _inverse_spread(s: FloatArray, power: FloatArray) -> FloatArray:
    """Weights for least squares, so that the neck, where a fit must be exact, has most say in it."""
    return np.exp(-np.clip(np.outer(s, power), -7, 20))


def _sharpen(u: FloatArray, s: FloatArray, power: FloatArray) -> FloatArray:
    """A change of basis that clears the narrowing directions of the rest, any trace of which would block the neck."""
    narrowing, change = power / power[np.abs(power).argmax()] > 0.5, np.eye(len(power))
    typical = np.median(power[narrowing], keepdims=True)
    predictors, weights = (
        np.column_stack([np.ones(len(s)), _bend(s, typical), u[:, ~narrowing]]),
        _inverse_spread(s, typical),
    )
    centred = u[:, narrowing] - np.median(u[:, narrowing], axis=0)
    predictors[:, 2:] -= np.median(predictors[:, 2:], axis=0)
    change[np.ix_(~narrowing, narrowing)] = -np.linalg.lstsq(weights * predictors, weights * centred)[0][2:]
    return change


def _log_sizes(values: FloatArray) -> FloatArray:
    sizes = np.abs(values)
    return np.log(sizes + 1e-3 * np.median(sizes, axis=0) + 1e-300)


def find_funnels(points: FloatArray) -> list[int]:
    """The coordinates that predict the spread of the others."""
    n, dim = points.shape
    s = points - points.mean(axis=0)
    s /= s.std(axis=0)
    correlations = s.T @ s / n
    whitened = s @ np.linalg.inv(np.linalg.cholesky(correlations)).T
    squares = s * s
    # A coordinate that tells separate modes apart is no funnel, even if their widths differ.
    candidates = (squares * squares).mean(axis=0) - (squares * s).mean(axis=0) ** 2 > _LEAST_KURTOSIS
    slopes = s.T @ _log_sizes(whitened - np.median(whitened, axis=0)) / n
    noise = 3 * _LOG_SIZE_VARIANCE * (dim + 3) / n  # resampled points count for less
    found: list[int] = []
    while len(found) < _MAX_FUNNELS:
        flares = np.where(candidates, np.square(slopes).sum(axis=1) - np.diag(slopes) ** 2, 0)
        if not flares[best := int(flares.argmax())] > _LEAST_FLARE**2 + noise:
            break
        found.append(best)
        candidates[best] = False
        slopes -= np.outer(correlations[best], slopes[best])  # what it leaves unexplained
    return found


class Slides:
    """Proposals along a population's funnels. They are learnt afresh as the particles spread.

    The particles before `middle` use fits to those after it, and the reverse, so that none moves by its own fit.
    """

    def __init__(self, model: ContinuousModel, middle: int) -> None:
        self.halves = slice(middle), slice(middle, None)
        self.funnels: dict[int, list[Funnel]] = {}
        self.strides: dict[int, float] = {}  # in sds of the coordinate
        self.is_possible = model.dim > (model.linear.design.n_coefficients if model.linear else 1)
        # The data close a GLM's funnel well before its neck matters.
        self.has_deep_neck = model.linear is None

    def begin_stage(self, points: FloatArray) -> None:
        self.first_points = points.copy() if self.is_possible else points

    def prepare(self, points: FloatArray, sweep: int) -> list[int]:
        """The coordinates to slide along in this sweep. No other move serves a neck, so deep ones come twice."""
        if self.is_possible and sweep % _SWEEPS_PER_FIT == 0:
            self.funnels = {}
            # The fits fail if resampling has left too few distinct points, and then wait for the other moves.
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, ValueError):
                for index in interruptibly(find_funnels, points):
                    self.funnels[index] = [
                        interruptibly(Funnel.fit, points[half], index) for half in reversed(self.halves)
                    ]
        return list(self.funnels) * (1 + self.has_deep_neck)

    def propose(self, index: int, points: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """New points, and their outcomes as `Proposer` gives them. The jump is the one expected of the noise."""
        (n, dim), stride = points.shape, self.strides.setdefault(index, _LONGEST_STRIDE / 2)
        steps = stride * points[:, index].std() * rng.standard_normal(n)
        # Half keep their noise, since a step alone still succeeds where the fit to the noise is poor.
        angles = np.clip(rng.uniform(-2.5, 2.5, n), 0, math.pi / 2)
        moved, outcomes = np.empty(points.shape), np.column_stack([np.empty(n), 2 * dim * (1 - np.cos(angles))])
        with np.errstate(all="ignore"):
            for half, funnel in zip(self.halves, self.funnels[index], strict=True):
                moved[half], outcomes[half, 0] = interruptibly(
                    funnel.slide, points[half], steps[half], angles[half], rng
                )
        return moved, outcomes

    def learn(self, index: int, acceptance: float) -> None:
        """Tune the stride to the acceptance of the steps that kept their noise."""
        self.strides[index] = min(self.strides[index] * math.exp(acceptance - _ACCEPTANCE), _LONGEST_STRIDE)

    def memory(self, points: FloatArray) -> float:
        """The largest correlation of a funnel's coordinate with its value when the stage began, less its noise."""
        with np.errstate(all="ignore"):
            kept = [np.corrcoef(self.first_points[:, index], points[:, index])[0, 1] for index in self.funnels]
        return float(np.fmax.reduce(kept, initial=0)) - 1 / math.sqrt(len(points))
