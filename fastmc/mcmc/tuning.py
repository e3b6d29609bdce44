"""The warm-up schedule of a Hamiltonian sampler: windows that learn the metric, then a stretch for the step size."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.mcmc.metric import (
    CHEAP_DIM,
    DENSE_LIMIT,
    MAX_RANK,
    Metric,
    centred,
    is_diagonal,
    learn_metric,
    lengths,
    spread,
    sum_squares,
)
from fastmc.mcmc.normality import falls_within, misfits

_SHORT_WINDOW = 10
_MIN_WARMUP = 40  # below this only the step size is tuned
_LAST_STRETCH, _NORMAL_STRETCH = 100, 40  # for the step size
_SEARCH_AT, _EARLIEST_END = 200, 300  # iterations; see `_next_metric` and `has_settled`

# Steps an iteration, and autocorrelation, within which a diagonal metric leaves little to gain, or nothing.
_EASY, _IDEAL = (20, 0.9), (9, 0.5)
_BRIEF = (10, 0.9)  # the same for any metric
_MANY = 20  # coordinates; with fewer, rotating gains nothing unless all are normal
_MISFIT = 0.2  # Student's t with 4 degrees of freedom has 0.4
_FEWEST_POINTS, _AMPLE_POINTS = 40, 150  # to call a posterior normal
_NORMAL_REACH, _FAR_REACH = 5, 10  # whitened distances by which a normal tail, and an exponential one, have fallen


class Review(NamedTuple):
    """What a window showed."""

    metric: Metric | None  # the next one, or None to keep the current one
    rotates: bool = False  # the posterior is close to a normal on the whole, so steps should be exact for that
    is_normal: bool = False  # it is so in every coordinate
    width: float = 0  # the widest coordinate's sd in the next metric's units, if that is to set trajectories' lengths
    skip_to: int = 0  # if the windows are over early, the iteration at which the chain resumes


@dataclass(frozen=True)
class _Progress:
    """What a chain did between two iterations."""

    first: int
    last: int
    is_last: bool
    points: FloatArray
    gradients: FloatArray
    mean_steps: float

    @cached_property
    def autocorrelation(self) -> float:
        """The largest at lag one, over the coordinates and the widest direction. NaN if a coordinate is stuck."""
        with np.errstate(all="ignore"):
            offsets = centred(self.points)
            offsets /= np.sqrt(sum_squares(offsets))
            widest = centred(np.arange(len(offsets)))  # a drift that is spread over many coordinates shows in none
            for _ in range(3):
                widest = offsets @ (widest @ offsets)
            offsets = np.column_stack([offsets, widest])
            moves = offsets[1:] - offsets[:-1]
            return float(1 - (sum_squares(moves) / sum_squares(offsets)).min() / 2)

    def is_within(self, most_steps: int, most_autocorrelation: float) -> bool:
        return self.mean_steps <= most_steps and self.autocorrelation <= most_autocorrelation

    def has_settled(self, current: Metric, following: Metric | None, misfit: float) -> bool:
        """Whether more windows would gain little, on a posterior that is not normal."""
        is_late = self.last >= _EARLIEST_END
        is_ample = is_late or len(self.points) >= 8 * max(self.points.shape[1], 10)
        # Short trajectories can get shorter only if a better metric is about to show the posterior normal.
        is_best = misfit > 2 * _MISFIT or (following is None and is_late)
        stays_diagonal = is_diagonal(current) and (following is None or is_diagonal(following))
        return (is_ample and is_best and self.is_within(*_BRIEF)) or (
            is_late and stays_diagonal and self.is_within(*_EASY)
        )


@dataclass(frozen=True)
class Tuning:
    """What a Hamiltonian kernel needs to know about its warm-up."""

    dim: int
    warmup: int
    step_size: float | None  # None: learn it
    target_accept: float
    metric: Metric  # the one to start with
    form: str  # "auto", "diagonal", "dense" or "fixed"
    is_whitened: bool  # the starting metric already fits
    may_end_early: bool  # a chain whose metric has settled skips the remaining windows
    may_rotate: bool  # steps may be made exact for a normal; see leapfrog.pyx
    is_bent: bool  # along a ridge, which only full trajectories follow far

    @property
    def may_be_dense(self) -> bool:
        return self.dim <= DENSE_LIMIT or isinstance(self.metric, np.ndarray)

    @property
    def max_rank(self) -> int:
        return min(self.dim, DENSE_LIMIT if self.dim <= DENSE_LIMIT else MAX_RANK)

    @property
    def window_capacity(self) -> int:
        """Points kept from a window, which is thinned to fit: memory does not grow with the warm-up."""
        if self.form == "fixed":
            return 0
        return 600 if self.dim <= DENSE_LIMIT else int(np.clip(1_000_000 // self.dim, 32, 200))

    @cached_property
    def window_edges(self) -> np.ndarray:
        """The metric is learnt at each edge from the draws since the one before."""
        if self.form == "fixed" or self.warmup < _MIN_WARMUP:
            return np.zeros(1, np.int64)
        last = self.warmup - max(self.warmup // 6, min(self.warmup // 2, _LAST_STRETCH))
        if self.is_whitened:
            edges = [min(_SHORT_WINDOW, last // 4)]
            length = 50
        else:  # short windows first, since a rough metric saves most of the gradients
            edges, length = [0], _SHORT_WINDOW
        while edges[-1] + 2.5 * length <= last:
            edges.append(edges[-1] + length)
            length *= 2
        return np.array([*edges, last], np.int64)

    @property
    def rough_until(self) -> int:
        """Trajectories are cut short before this iteration."""
        return 0 if self.is_whitened else min(3 * _SHORT_WINDOW, int(self.window_edges[-1]) // 8)

    def review(
        self, density: Density, window: int, points: FloatArray, gradients: FloatArray, n_steps: int, current: Metric
    ) -> Review:
        first, last = self.window_edges[window : window + 2].tolist()
        seen = _Progress(first, last, last == self.window_edges[-1], points, gradients, n_steps / (last - first))
        metric = self._next_metric(seen, current)
        following, is_long = current if metric is None else metric, last - first >= _FEWEST_POINTS
        if not (is_long or self.dim >= _MANY):
            return Review(metric)

        gaps, may_stop_short = misfits(current, points, gradients), is_long and self.may_rotate
        has_light_tails = partial(falls_within, density, following, points, gradients)
        # A short window may not have reached the tails, so it must fit more closely.
        limit = _MISFIT * min(len(points) / _AMPLE_POINTS, 1)
        width = float((spread(points) / lengths(following)).max())
        if may_stop_short and gaps.max() < limit and has_light_tails(_NORMAL_REACH):
            return Review(metric, True, True, width, self.warmup - _NORMAL_STRETCH if self.may_end_early else 0)

        skips = self.may_end_early and seen.has_settled(current, metric, gaps.max())
        if not may_stop_short or self.is_bent or ((skips or seen.is_last) and not has_light_tails(_FAR_REACH)):
            width = 0
        rotates = self.may_rotate and self.dim >= _MANY and bool(gaps.mean() < _MISFIT)
        return Review(metric, rotates, False, width, self.warmup - _LAST_STRETCH if skips else 0)

    def _next_metric(self, seen: _Progress, current: Metric) -> Metric | None:
        """None keeps the current one."""
        # The search for correlations can cost more than the window did, and it finds only strong ones unless half of
        # the window has more points than parameters. So an easy chain makes it just once until then.
        is_due = seen.is_last or seen.first < _SEARCH_AT <= seen.last
        can_wait = _SHORT_WINDOW < len(seen.points) <= 2 * self.dim and not is_due and seen.is_within(*_EASY)
        is_ideal = self.form == "auto" and self.dim > CHEAP_DIM and seen.is_within(*_IDEAL)
        if is_diagonal(current) and (is_ideal or (self.form == "auto" and can_wait)):
            return learn_metric(seen.points, seen.gradients, current, "diagonal")
        return None if is_ideal and self.is_whitened else learn_metric(seen.points, seen.gradients, current, self.form)
