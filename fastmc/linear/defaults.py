"""Default priors, which are narrow where the data say nothing and never overrule them where they do."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.linear.design import Columns, Design
from fastmc.linear.estimates import Estimate
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.priors import DEFAULT_SCALE, Priors
from fastmc.linear.structure import Structure
from fastmc.linear.terms import Grouping, group_sds, prior_lines

_DIGITS = 4


@dataclass(frozen=True)
class Wishes:
    """The priors that a user gave. NaN leaves a mean or sd to the default."""

    mean: FloatArray
    sd: FloatArray
    centred: bool
    scales: Mapping[str, float]


def narrow_priors(likelihood: Likelihood, columns: Columns, structure: Structure, groups: Sequence[Grouping]) -> Priors:
    """Centred on the fit with no effects, and wide enough for an ordinary effect of what only each column explains."""
    design, response, own = likelihood.design, likelihood.response, likelihood.family.own
    reach = response.unit
    if response.family.is_least_squares and not structure.constant.any():  # the columns must carry y's level too
        reach = math.hypot(reach, response.null_intercept)
    sd = DEFAULT_SCALE * reach * ordinary_sizes(columns, structure, design)[1]
    scales = [replace(scale, scale=scale.scale * response.unit) for scale in [own, *group_sds(groups)] if scale]
    mean = response.null_intercept * structure.constant / design.units
    return Priors(mean, sd, design.intercept, tuple(scales), prior_lines(groups))


def ordinary_sizes(columns: Columns, structure: Structure, design: Design) -> tuple[FloatArray, FloatArray]:
    """Coefficients that move the predictor by one unit: through all of a column, and through what it alone explains."""
    lead = np.ones(int(design.intercept))
    spread, extent = np.append(lead, columns.spread), np.append(lead, np.maximum(columns.gap, columns.spread))
    return 1 / extent, np.maximum(np.sqrt(structure.inflation) / np.minimum(extent, design.units), 1 / spread)


def tame_priors(narrow: Priors, found: Estimate, columns: Columns, structure: Structure, design: Design) -> Priors:
    """With no allowance for collinearity in the coefficients that the data leave open, so that each of their columns
    moves the predictor by an ordinary amount. A level with no events is then tamed beside its product with a year."""
    whole, alone = ordinary_sizes(columns, structure, design)
    return replace(narrow, sd=narrow.sd * np.where(found.is_determined | structure.is_collinear, 1, whole / alone))


def final_priors(
    narrow: Priors, wishes: Wishes, found: Estimate | None, likelihood: Likelihood, columns: Columns
) -> Priors:
    """The user's priors, and for the rest the narrow ones, widened as far as the data need."""
    design, p = likelihood.design, len(narrow.mean)
    default_mean = np.where(np.isnan(wishes.sd), narrow.mean, 0)  # a scale given alone is about zero
    default_mean[: wishes.centred] = narrow.mean[: wishes.centred]
    mean, sd, scales = np.where(np.isnan(wishes.mean), default_mean, wishes.mean), narrow.sd, list(narrow.scales)
    if found is not None:
        is_level = np.append(np.zeros(int(design.intercept), bool), columns.is_indicator)
        sd = _widened(sd, mean, found, is_level, design)
        if design.intercept and not found.is_determined[0]:  # at the columns' means, it may still be far from the null
            sd[0] += np.sum((np.abs(found.point[1:p]) * columns.lean / design.scale)[found.is_determined[1:]])
        if tells_scales(found, likelihood):  # a prior that peaks at the estimate does not pull at it
            fitted = np.exp(found.point[p : p + len(scales)] * [scale.power for scale in scales])
            scales = [replace(scale, scale=max(scale.scale, fit)) for scale, fit in zip(scales, fitted, strict=True)]
    # Rounded, so that the priors that are printed are those in force.
    sd = np.array([rounded(value, value) for value in sd])
    mean = np.where(np.isnan(wishes.mean), list(map(rounded, mean, sd)), mean)
    scales = [replace(s, scale=wishes.scales.get(s.name, rounded(s.scale, s.scale))) for s in scales]
    return Priors(mean, np.where(np.isnan(wishes.sd), sd, wishes.sd), wishes.centred, tuple(scales), narrow.of_effects)


def tells_scales(found: Estimate, likelihood: Likelihood) -> bool:
    return bool(found.is_determined.any()) and likelihood.response.n_observed > len(found.is_determined) + 1


def needed_sds(gaps: FloatArray, factor: FloatArray, known: np.ndarray) -> FloatArray:
    """Of priors that hardly pull at estimates this far from their means. factor @ factor.T is their covariance."""
    errors = np.linalg.norm(factor, axis=1)
    directions = factor / errors[:, None]
    # Independent priors add up along a direction that many coefficients share, as all of a factor's contrasts share
    # its baseline. With this allowance, the prior has under a sixth of the data's precision in every direction.
    shared = np.abs(directions @ directions[known].T).sum(axis=1)
    return np.asarray(DEFAULT_SCALE * np.sqrt(shared) * np.hypot(gaps, errors))


def _widened(sd: FloatArray, mean: FloatArray, found: Estimate, is_level: np.ndarray, design: Design) -> FloatArray:
    known, directions = found.is_determined, found.factor / np.linalg.norm(found.factor, axis=1, keepdims=True)
    needed = needed_sds(found.point[: len(sd)] - mean * design.units, found.factor, known)
    # An allowance for what they share gives an empty baseline the prior that any other empty level has.
    empty = is_level & ~known
    sd = sd * np.sqrt(np.where(empty, np.square(directions @ directions[empty].T).sum(axis=1), 1))
    return np.where(known, np.maximum(sd, needed / design.units), sd)


def rounded(value: float, size: float) -> float:
    """To the decimal place that leaves `size` a few digits."""
    return round(float(value), _DIGITS - 1 - math.floor(math.log10(size)))
