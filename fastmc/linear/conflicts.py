"""Where a user's prior and the data disagree."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from fastmc.geometry.newton import ModeNotFoundError
from fastmc.linear.base import Regression
from fastmc.linear.defaults import Wishes, tells_scales
from fastmc.linear.estimates import Estimate
from fastmc.linear.terms import Grouping, effect_spans, effects_matrix
from fastmc.results.problems import name_some

_CONFLICT = 4.0  # sds of the gap between prior and data, which chance exceeds once in 16,000 times
_BY_CHANCE = 1e-6


def _gaps(model: Regression, wishes: Wishes, found: Estimate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the coefficients as their priors see them: the estimates, their errors, and which are the user's to judge."""
    first_row = model.priors.standardised(model.design)[2]
    estimates, errors = found.point[: len(first_row)].copy(), np.linalg.norm(found.factor, axis=1)
    estimates[0], errors[0] = first_row @ estimates, np.linalg.norm(first_row @ found.factor)
    is_judged = found.is_determined & ~np.isnan(wishes.sd)
    is_judged[0] &= found.is_determined[first_row != 0].all()
    return estimates / model.design.units, errors / model.design.units, is_judged


def conflict_problems(model: Regression, wishes: Wishes, found: Estimate, threads: int) -> list[str]:
    priors, (estimates, errors, is_judged) = model.priors, _gaps(model, wishes, found)
    p, lines = len(estimates), priors.describe([variable.name for variable in model.variables])
    distances = np.where(is_judged, np.abs(estimates - priors.mean) / np.hypot(errors, priors.sd), 0)
    limit = np.sqrt(_CONFLICT**2 + 2 * np.log(max(is_judged.sum(), 1)))
    clashes = [
        f"{lines[j]}, where the data give {estimates[j]:.4g} with standard error {errors[j]:.2g}"
        for j in np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > limit)]
    ]
    for j, scale in enumerate(priors.scales if tells_scales(found, model.likelihood) else (), p):
        if scale.name in wishes.scales and scale.fall(found.point[j]) > _CONFLICT**2:
            clashes.append(f"{scale}, where the data give {scale.name} = {np.exp(found.point[j]):.4g}")
    if not clashes:
        clashes = _joint_clash(model, wishes, found, threads)
    if not clashes:
        return []
    more = f"; and {len(clashes) - 3} more" * (len(clashes) > 3)
    return [
        f"A prior conflicts with the data: {'; '.join(clashes[:3])}{more}. The posterior obeys the prior as it was "
        "given. Check its mean, its scale and the columns' units."
    ]


def _joint_clash(model: Regression, wishes: Wishes, found: Estimate, threads: int) -> list[str]:
    """Priors may each suit their own coefficient and yet not a combination, or contradict data that give only a bound.

    Twice what the mode loses, in likelihood and in the user's priors, is about chi-squared if they agree.
    """
    if model.linear is None or not (is_own := ~np.isnan(wishes.sd)).any():
        return []
    try:
        mode = model.linear.expand(threads)
    except ModeNotFoundError:
        return []
    log_prior, (mean, sd, first_row) = model.prior_density.evaluate, model.priors.standardised(model.design)
    best = (
        found.visited[0].value if found.visited else model.density.evaluate(found.point)[0] - log_prior(found.point)[0]
    )
    coefficients = np.append(first_row @ mode.point[: len(sd)], mode.point[1 : len(sd)])
    strains = np.where(is_own, np.abs(coefficients - mean) / sd, 0)
    deviance = 2 * (best - mode.value + log_prior(mode.point)[0]) + strains @ strains
    may_be_defaults = (~found.is_determined & ~is_own).any() and strains @ strains < _CONFLICT  # which tame at a cost
    if may_be_defaults or not deviance > chdtri(model.dim, _BY_CHANCE):
        return []
    lines = model.priors.describe([variable.name for variable in model.variables])
    return [lines[j] for j in np.argsort(-strains, kind="stable") if strains[j] > strains.max() / 2]


def level_problems(model: Regression, groups: Sequence[Grouping], found: Estimate) -> list[str]:
    """Whether the fixed prior of many levels, which is never widened, pulls a coefficient that they confound."""
    design, pull, spans = model.design, 0.0, effect_spans(groups, model.dim)
    for term, span in ((term, span) for term, span in zip(groups, spans, strict=True) if term.fixed_sd):
        columns, forces = effects_matrix([term]), found.point[span] / np.square(term.fixed_sd or 1)
        by_row = columns @ (forces / np.maximum(columns.power(2).sum(axis=0), 1e-300))
        pull += (by_row @ design.X - by_row.sum() * design.centre) / design.scale
    if not np.ndim(pull):
        return []
    factor = found.factor[int(design.intercept) :]
    is_moved = np.abs(factor @ (pull @ factor)) > _CONFLICT / 2 * np.linalg.norm(factor, axis=1)
    names = name_some([variable.name for variable in model.variables[int(design.intercept) :]], is_moved)
    return [
        f"The prior of a large factor, or of sparse columns, moves {names} by over two sds, since the levels could "
        "explain the same variation. Give them a wider prior, or infer its sd by making them a grouping."
    ] * bool(is_moved.any())


def may_have_two_modes(model: Regression, wishes: Wishes, found: Estimate) -> bool:
    """One mode fits the data closely. The other stays near the prior, and a scale explains the misfit as noise."""
    estimates, _, is_judged = _gaps(model, wishes, found)
    strain = math.hypot(*((estimates - model.priors.mean) / model.priors.sd)[is_judged])
    # Where the second is the greater, its square is over the rows' number divided by the log of the scales' ratio.
    return bool(model.priors.scales) and strain > math.sqrt(min(len(estimates) + 25, model.response.n_observed / 30))
