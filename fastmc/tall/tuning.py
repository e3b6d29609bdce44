"""Pilot runs that fix the subsampling kernel's settings before any chain starts."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.tall.subsampling import SubsamplingKernel
from fastmc.tall.common import SubsamplingError, run_pilot
from fastmc.tall.streams import PILOT, StreamedCorrection
from fastmc.tall.surrogate import Correction, TiltedNormal
from fastmc.tall.traced import TracedCorrection

AnyCorrection = Correction | StreamedCorrection | TracedCorrection | None

MAX_STEPS = 256
_TARGET_ACCEPTANCE = 0.85
_SHORT_PILOT, _LONG_PILOT = 50, 150
_MAX_STRETCH = 16
_TARGET_CORRELATION = 0.25  # between draws, which makes 4,000 of them enough for R-hat on many parameters
_MAX_STEPS_PER_DRAW = 16
_CHEAP_ROWS = 500  # a transition that reads fewer costs less than a draw's diagnostics
_DRAWN_ROW_COST = 12  # in rows of a full-data gradient
_PASS_ROW_COST = 4
_NUTS_PASSES = 2  # about what a draw of NUTS takes on a nearly normal posterior
_NUTS_STEPS = 1.5  # and on any other, at least, for each step of the surrogate's trajectories
_FAR = 8 * 2.0 ** np.arange(12)  # in the sds that trajectories span
_MOST_UNREACHED = 1e-3  # of the mass: about what a run of NUTS would notice


@dataclass(frozen=True)
class Trajectories:
    fewest_steps: int = 1  # integrator steps in a quarter turn of the Gaussian
    most_steps: int = 1
    steps_per_draw: int = 1

    def kernel(self, surrogate: TiltedNormal, correction: AnyCorrection, start: FloatArray) -> SubsamplingKernel:
        return SubsamplingKernel(surrogate, correction, start, self.fewest_steps, self.most_steps, self.steps_per_draw)


@dataclass(frozen=True)
class Trial:
    """How a pilot of the whole kernel went."""

    tuning: Trajectories
    kept: float  # the share of the surrogate's moves that the correction accepted
    moving: float  # the rows that a draw's trajectories read
    correcting: float  # the cost of its drawn rows and full passes, in rows of a full-data gradient

    def beats_nuts(self, pass_cost: float, exact_row_cost: float) -> bool:
        # What makes these trajectories long would make those of NUTS long too. So their length excuses their own cost,
        # but not the correction's.
        steps = max(_NUTS_PASSES, _NUTS_STEPS * (self.tuning.fewest_steps + self.tuning.most_steps) / 2)
        return exact_row_cost * self.moving / steps + self.correcting / _NUTS_PASSES <= pass_cost


def tune_trajectories(surrogate: TiltedNormal, rng: np.random.Generator) -> Trajectories:
    """Steps short enough for the surrogate's walls, and trajectories long enough for its widest coordinate."""
    if surrogate.tilt is None:
        return Trajectories()
    steps, stretch = 2 if surrogate.tilt.n_rows else 1, 1.0
    while steps <= MAX_STEPS:
        tuning = Trajectories(steps, math.ceil(steps * (2 * stretch - 1)))
        kernel = tuning.kernel(surrogate, None, np.zeros_like(surrogate.centre))
        if run_pilot(kernel, rng, _SHORT_PILOT)[1]["acceptance_rate"] < _TARGET_ACCEPTANCE:
            steps *= 2
            continue
        draws, stats = run_pilot(kernel, rng, _LONG_PILOT)
        widest = min((draws.std(axis=0) / np.linalg.norm(surrogate.whitening.factor, axis=1)).max(), _MAX_STRETCH)
        if widest > 1.3 * stretch:  # beyond the pilot's noise; longer trajectories may find more, or hit walls harder
            stretch = widest
        elif stats["acceptance_rate"] < _TARGET_ACCEPTANCE:
            steps *= 2
        else:
            return tuning
    raise SubsamplingError(f"The posterior is too far from Gaussian for {MAX_STEPS} integrator steps.")


def misses_mass(surrogate: TiltedNormal, tuning: Trajectories) -> bool:
    """Whether mass lies beyond the trajectories along some parameter. A pilot never sees the slab around a spike."""
    stretch, factor = 0.5 + 0.5 * tuning.most_steps / tuning.fewest_steps, surrogate.whitening.factor
    lines = stretch * np.vstack([factor, -factor]) / np.tile(np.linalg.norm(factor, axis=1), 2)[:, None]
    energies = np.array([[surrogate.energy(far * line) for far in _FAR] for line in lines])
    heights = np.exp(np.minimum(surrogate.energy(0 * lines[0]) - energies, 0))
    return bool(np.nansum(heights * _FAR, axis=1).max() * math.log(2) / math.sqrt(2 * math.pi) > _MOST_UNREACHED)


def try_kernel(
    surrogate: TiltedNormal, correction: AnyCorrection, tuning: Trajectories, rng: np.random.Generator
) -> Trial:
    """Run the whole kernel, and choose enough transitions a draw for draws to be nearly independent."""
    kernel = tuning.kernel(surrogate, correction, np.zeros_like(surrogate.centre))
    serve = (lambda _: correction.supply.serve({PILOT: kernel})) if isinstance(correction, StreamedCorrection) else None
    draws, stats = run_pilot(kernel, rng, _LONG_PILOT, serve=serve)
    passed_rows = stats["full_passes"] * (correction.n_rows if correction else 0)
    moving = stats["rows_read"] - stats["rows_drawn"] - passed_rows
    correcting = _DRAWN_ROW_COST * stats["rows_drawn"] + _PASS_ROW_COST * passed_rows
    correlation = np.clip(max(_largest_correlation(draws), 1 - stats["acceptance_rate"]), 1e-3, 0.99)
    steps = math.ceil(math.log(_TARGET_CORRELATION) / math.log(correlation))
    if tuning.most_steps > tuning.fewest_steps:
        steps *= 2  # a heavy tail mixes more slowly than a short pilot shows
    steps = min(max(steps, 2 if stats["rows_read"] < _CHEAP_ROWS else 1), _MAX_STEPS_PER_DRAW)
    kept = stats["acceptance_rate"] / max(stats["surrogate_acceptance_rate"], 1e-9)
    return Trial(replace(tuning, steps_per_draw=steps), kept, moving * steps, correcting * steps)


def _largest_correlation(draws: FloatArray) -> float:
    """At lag one, over the coordinates and their distances from the mean, less what noise would give."""
    series = np.hstack([draws, np.abs(draws - draws.mean(axis=0))])
    series -= series.mean(axis=0)
    largest = ((series[1:] * series[:-1]).sum(axis=0) / np.maximum(np.square(series).sum(axis=0), 1e-300)).max()
    return largest - (1 - largest**2) * math.sqrt(math.log(series.shape[1]) / len(series))
