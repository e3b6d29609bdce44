"""A direct check of a normal's means and sds against a model's, with some draws placed far out in the tails.

Pareto k has no scale. When the weights barely vary, a faint skew and a wide component that holds half of the
variance both put it near 2, and the same weights cannot tell the two apart. Draws from further out can.

Far draws are plain ones with one coordinate moved out, or with all stretched. A few in each tail show whether it is
heavier than the normal's, but not by how much, so the most surprising tails are then followed closely.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray
from fastmc.geometry.normal import MultiNormal, standard_normals
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.importance.diagnosis import diagnose
from fastmc.importance.evaluation import Job, replace_nan

VALUES_PER_BLOCK = 1 << 21
_CACHED_VALUES = 1 << 17
NEARLY_EQUAL = 0.95  # the ESS, as a share of the draws, above which this check may overrule Pareto k
_FAR_SHARE = 0.125  # far draws of each kind for each plain one
_MOST_TAILS, _IN_EACH_TAIL = 500, 12  # far draws; a few in a tail would pass a mode out there by
_WIDEST = 40.0  # the most that a far draw stretches all coordinates together
_NEAREST, _STRIDE = 3.0, 9.0  # a far draw puts one coordinate beyond so many sds, by up to this factor
_FOLLOWED, _FOLLOWERS, _BANDS = 4, 32, 3  # the tails that are followed, the draws in each, and the most strides
_SURPRISING, _EMPTY = 2.0, 25.0  # in logs: a far draw's weight over its plain one's, and a fall that leaves no mass
_EDGE = 10.0  # sds, beyond which a density of zero or infinity may be mere overflow
_NOISE = 5.0  # standard errors


class Misfit(NamedTuple):
    """The largest errors of a normal's marginals, and the effective sample size behind them."""

    mean: float  # in its sds
    log_sd: float
    ess: float

    def exceeds(self, tolerance: float) -> bool:
        """Whether a log sd errs by more than `tolerance`, or a mean by twice that, and by more than noise."""
        noise = _NOISE / math.sqrt(self.ess)
        return self.log_sd > max(tolerance, noise / math.sqrt(2)) or self.mean > max(2 * tolerance, noise)


def block_sizes(n: int, width: int) -> Iterator[int]:
    block = max(VALUES_PER_BLOCK // width, 1)
    return (min(block, n - first) for first in range(0, n, block))


class _Draws(NamedTuple):
    t: FloatArray  # in marginal sds
    squares: FloatArray  # of the whitened radius
    log_weights: FloatArray  # of the model over the normal


class Probe:
    """The log weights of draws from a normal, and its misfit as judged from those and from far draws."""

    def __init__(self, job: Job, gaussian: MultiNormal, rng: np.random.Generator) -> None:
        self.job, self.gaussian, self.rng = job, gaussian, rng
        self.log_weights = np.empty(0)  # of the plain draws
        self._factor = factor = (gaussian.factor.T / gaussian.sd).T
        self._correlations = None if factor.ndim == 1 else interruptibly(np.matmul, factor, factor.T)
        # Sums of 1, t and t^2, weighted for the model and then for the normal itself. The second row's errors are
        # known, and nearly those of the first, so it serves as a control variate.
        self._sums = np.zeros((2, 1 + 2 * len(gaussian.mean)))
        self._largest, self._squares = -math.inf, 0.0
        self._tails = rng.permutation(2 * len(gaussian.mean))  # each coordinate's two, in the order of their turns
        self._surprises = np.zeros((_BANDS - 1, len(self._tails)))  # the largest gain so far, by band and tail
        self.meets_an_edge = False  # beyond which the model's density is zero

    def draw(self, n: int, max_kl: float = math.inf) -> Self:
        """Add n plain draws; and far ones, several in each tail, unless the plain ones put KL above its limit."""
        dim = len(self.gaussian.mean)
        n_blocks = math.ceil(n / max(_CACHED_VALUES // dim, min(dim, VALUES_PER_BLOCK // dim), 1))
        n_wide = math.ceil(_FAR_SHARE * n / n_blocks)
        n_tail = max(n_wide, math.ceil(min(2 * dim * _IN_EACH_TAIL, _MOST_TAILS) / n_blocks))
        for size in np.diff(np.arange(n_blocks + 1) * n // n_blocks):
            plain = self._plain(size)
            self.log_weights = np.append(self.log_weights, plain.log_weights)
            with np.errstate(all="ignore"):  # the user's function may overflow out there
                if not np.log(np.exp(self.log_weights - self.log_weights.mean()).mean()) > max_kl:
                    self._add(plain, n_wide, n_tail)
        self.diagnosis = diagnose(self.log_weights) if self.log_weights.max() > -np.inf else None
        return self

    def _evaluate_far(self, points: FloatArray) -> FloatArray:
        """A user's function may fail where no sampler would go. That counts as no density."""
        try:
            return self.job.raw_values(points)
        except WILD_POINT_ERRORS:
            if len(points) == 1:
                return np.array([-np.inf])
            return np.concatenate([self._evaluate_far(point[None]) for point in points])

    def _weigh(self, t: FloatArray, squares: FloatArray, evaluate: Callable[[FloatArray], FloatArray]) -> _Draws:
        points = t * self.gaussian.sd
        points += self.gaussian.mean
        values = evaluate(points)
        if len(odd := np.flatnonzero(~np.isfinite(values))):
            is_near = (np.abs(t[odd]) < _EDGE).all(axis=1)
            values[odd[~is_near]] = -np.inf  # a density that truly grows out there shows it at the draws on the way
            replace_nan(values)
            self.meets_an_edge |= bool(is_near.any())
        return _Draws(t, squares, values - (self.gaussian.log_peak - 0.5 * squares))

    def _plain(self, n: int) -> _Draws:
        draws, factor = standard_normals(self.rng, n, len(self.gaussian.mean)), self._factor
        squares, draws = np.vecdot(draws, draws), draws * factor if factor.ndim == 1 else draws @ factor.T
        return self._weigh(draws, squares, self.job.raw_values)

    def _wide(self, plain: _Draws, n: int) -> _Draws:
        squares = plain.t.shape[1] * _WIDEST ** (2 * (np.arange(n) + self.rng.random()) / n)
        return self._weigh(plain.t[:n] * np.sqrt(squares / plain.squares[:n])[:, None], squares, self._evaluate_far)

    def _in_tails(self, plain: _Draws, tails: np.ndarray, sizes: FloatArray) -> tuple[_Draws, FloatArray]:
        """One coordinate of each lies far out, and the others follow as the normal says. Also the gains in weight."""
        rows, (chosen, is_upper) = np.arange(len(tails)) % len(plain.t), np.divmod(tails, 2)
        t, places, before = plain.t[rows], (2 * is_upper - 1) * sizes, plain.t[rows, chosen]
        if self._correlations is None:
            t[np.arange(len(t)), chosen] = places
        else:
            t += _scale_rows(self._correlations[chosen], places - before)
        draws = self._weigh(t, plain.squares[rows] - before**2 + places**2, self._evaluate_far)
        return draws, draws.log_weights - plain.log_weights[rows]

    def _far(self, plain: _Draws, n: int) -> tuple[list[_Draws], FloatArray]:
        """Draws in tails, and how many each tail expects for each unit of log size, in each band of sizes."""
        n_tails, rng = len(self._tails), self.rng
        tails, self._tails = np.resize(self._tails, n), np.roll(self._tails, -n)
        counts, parts = np.zeros((_BANDS + 1, n_tails)), []  # no draw aims at the last band
        counts[0] = n / n_tails
        # In bands. Each tail's draws are evenly spaced.
        places = (np.arange(n) // n_tails + rng.random(n_tails)[tails]) / np.bincount(tails)[tails]
        draws, gains = self._in_tails(plain, tails, _NEAREST * _STRIDE**places)
        for n_bands in range(2, _BANDS + 1):
            has_mass = gains - (_NEAREST * _STRIDE**places) ** 2 / 2 > -_EMPTY
            is_telling, surprises = has_mass & (places >= n_bands - 2), self._surprises[n_bands - 2]
            np.maximum.at(surprises, tails[is_telling], gains[is_telling])
            if not (followed := [tail for tail in np.argsort(-surprises)[:_FOLLOWED] if surprises[tail] > _SURPRISING]):
                break
            tails = np.repeat(followed, _FOLLOWERS)
            places = np.add.outer(rng.random(len(followed)), np.arange(_FOLLOWERS)).ravel() * n_bands / _FOLLOWERS
            more, gains = self._in_tails(plain, tails, _NEAREST * _STRIDE**places)
            parts.append(more)
            counts[:n_bands, followed] += _FOLLOWERS / n_bands
        return [draws, *parts], counts / math.log(_STRIDE)

    def _add(self, plain: _Draws, n_wide: int, n_tail: int) -> None:
        far, counts = self._far(plain, n_tail)
        parts = [plain, self._wide(plain, n_wide), *far]  # joining their rows would cost more than using them
        squares, log_weights = (np.concatenate([part[k] for part in parts]) for k in (1, 2))
        dim, of_tails = plain.t.shape[1], np.concatenate([_log_tail_over_normal(part.t, counts) for part in parts])
        # Every draw is weighted against the mixture of all three kinds, so no weight is much above its plain value.
        of_far = np.logaddexp(of_tails, _log_wide_over_normal(squares, dim, n_wide))
        log_mixture = np.logaddexp(of_far - math.log(len(plain.t)), 0)
        log_weights -= log_mixture
        if (top := max(self._largest, log_weights.max())) > -np.inf:
            weights, fade = np.exp([log_weights - top, -log_mixture]), math.exp(self._largest - top)
            self._sums[0] *= fade
            ends = np.cumsum([len(part.t) for part in parts[:-1]])
            for (t, _, _), own in zip(parts, np.hsplit(weights, ends), strict=True):
                self._sums += np.column_stack([own.sum(axis=1), own @ t, own @ np.square(t, out=t)])
            self._largest, self._squares = top, fade**2 * self._squares + weights[0] @ weights[0]

    @property
    def misfit(self) -> Misfit:
        if not self._squares:
            return Misfit(math.inf, math.inf, 1.0)
        mean, second = np.hsplit(self._sums[:, 1:] / self._sums[:, :1], 2)
        log_sd = 0.5 * np.log(np.maximum(second - mean**2, 1e-300))
        ess = self._sums[0, 0] ** 2 / self._squares
        return Misfit(np.abs(mean[0] - mean[1]).max(), np.abs(log_sd[0] - log_sd[1]).max(), ess)


def _scale_rows(rows: FloatArray, factors: FloatArray) -> FloatArray:
    """In place, since fresh memory costs more than the products."""
    return np.multiply(rows, factors[:, None], out=rows)


def _log_wide_over_normal(squares: FloatArray, dim: int, count: int) -> FloatArray:
    """The log density of so many draws whose log radius is uniform, less the normal's, at these squared radii."""
    of_log_radius = math.log(2) + dim / 2 * np.log(squares / 2) - squares / 2 - math.lgamma(dim / 2)
    is_in_reach = (dim <= squares) & (squares <= dim * _WIDEST**2)
    return np.where(is_in_reach, math.log(count / math.log(_WIDEST)) - of_log_radius, -np.inf)


def _log_tail_over_normal(t: FloatArray, counts: FloatArray) -> FloatArray:
    """The same for the draws with one coordinate in a tail, at points that lie t marginal sds from the mean."""
    far = np.flatnonzero((t > _NEAREST) | (t < -_NEAREST))
    (rows, columns), places = np.divmod(far, t.shape[1]), t.ravel()[far]
    log_sizes = np.log(np.abs(places) / _NEAREST)
    bands = np.minimum(log_sizes / math.log(_STRIDE), _BANDS).astype(int)
    rates = counts[bands, 2 * columns + (places > 0)]
    logs = np.maximum(np.log(rates * math.sqrt(2 * math.pi) / _NEAREST) - log_sizes + places**2 / 2, -1e300)
    np.maximum.at(largest := np.full(len(t), -np.inf), rows, logs)
    return largest + np.log(np.bincount(rows, np.exp(logs - largest[rows]), len(t)))
