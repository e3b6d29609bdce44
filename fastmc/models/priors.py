"""A GLM's priors, on the user's scale and on the standardised one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.checks import suggest
from fastmc._common.types import FloatArray
from fastmc._core.models.glm_base import GLMPrior
from fastmc.models.design import Design
from fastmc.models.families import Response

DEFAULT_SCALE = 2.5
_EXTRA_PRIORS = {
    "gaussian": "sigma ~ Exponential(mean {:.4g})",
    "gamma": "shape ~ Exponential(mean {:.4g})",
    "negative_binomial": "1 / sqrt(shape) ~ HalfNormal(0, {:.4g})",
}


@dataclass(frozen=True)
class Priors:
    """Independent normals on the user's coefficients, and the scales of the family's prior and the group sds'."""

    family: str
    mean: FloatArray
    sd: FloatArray
    centred: bool  # the intercept's prior is for the model with centred columns
    extra_scale: float
    group_scales: tuple[float, ...] = ()

    def standardised(self, design: Design) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Means and sds for the standardised coefficients u, the first of which describe first_row @ u."""
        scale = np.concatenate([np.ones(int(design.intercept)), design.scale])
        first_row = np.eye(1, len(scale))[0]
        if design.intercept and not self.centred:
            first_row[1:] = -design.centre / design.scale
        return self.mean * scale, self.sd * scale, first_row

    def root(self, design: Design) -> tuple[FloatArray, FloatArray]:
        """A matrix whose square is the prior precision of u, and the prior mean of u."""
        mean, sd, first_row = self.standardised(design)
        root = np.diag(1 / sd)
        root[0] = first_row / sd[0]
        mean[0] -= first_row[1:] @ mean[1:]
        return root, mean

    def compile(self, design: Design, kind: int) -> GLMPrior:
        return GLMPrior(kind, *self.standardised(design), self.extra_scale)

    def describe(self, names: Sequence[str]) -> list[str]:
        """One line for each of a GLM's variables, given their names."""
        lines = [f"{n} ~ Normal({m:.4g}, {s:.4g})" for n, m, s in zip(names, self.mean, self.sd, strict=False)]
        if self.centred:
            lines[0] += ", with the columns centred"
        if self.family in _EXTRA_PRIORS:
            lines.append(_EXTRA_PRIORS[self.family].format(self.extra_scale))
        n = len(self.group_scales)
        sds, effects = names[len(lines) : len(lines) + n], names[len(lines) + n :]
        lines += [f"{sd} ~ HalfNormal(0, {scale:.4g})" for sd, scale in zip(sds, self.group_scales, strict=True)]
        return lines + [f"{effect} ~ Normal(0, {sd})" for effect, sd in zip(effects, sds, strict=False)]


def make_priors(design: Design, response: Response, prior_mean: Any, prior_scale: Any, n_groupings: int = 0) -> Priors:
    unit = response.sd() if response.family == "gaussian" else 1.0
    reach = unit
    if response.family == "gaussian" and not design.intercept:  # the columns must carry the level of y too
        reach = math.sqrt(response.mean((response.y - (0 if response.offset is None else response.offset)) ** 2)) or 1.0
    default_sd = DEFAULT_SCALE * reach / np.concatenate([np.ones(int(design.intercept)), design.scale])
    sd, sd_given = _with_defaults("prior_scale", prior_scale, default_sd)
    with np.errstate(over="ignore"):
        relative = sd / default_sd
    check_each("prior_scale", sd, (relative > 1e-100) & (relative < 1e100), "it must be positive and not extreme")
    centred = design.intercept and not sd_given[0]
    default_mean = np.zeros(len(sd))
    if centred:
        default_mean[0] = response.null_intercept()
    mean, _ = _with_defaults("prior_mean", prior_mean, default_mean)
    return Priors(
        response.family, mean, sd, centred, 10.0 if response.family == "gamma" else unit, (unit,) * n_groupings
    )


def in_order(name: str, values: Any, coefficients: Sequence[str]) -> Any:
    """A dict or labelled Series as one entry per coefficient, with None for those it leaves out."""
    if hasattr(values, "iloc") and values.ndim == 1 and list(values.index) != list(range(len(values))):
        if not values.index.is_unique:
            raise ValueError(f"{name} has repeated labels. Give each coefficient one entry.")
        values = values.to_dict()
    if not isinstance(values, Mapping):
        return values
    named = {str(key): value for key, value in values.items()}
    for key in named:
        if key not in coefficients:
            raise ValueError(f"{name} names {key!r}, which is not a coefficient.{suggest(key, coefficients)}")
    return [named.get(coefficient) for coefficient in coefficients]


def _with_defaults(name: str, values: Any, defaults: FloatArray) -> tuple[FloatArray, list[bool]]:
    """A number or one entry per coefficient, where None keeps the default; and which were given."""
    entries = list(values) if np.ndim(values) else [values] * len(defaults)
    if len(entries) != len(defaults):
        raise ValueError(
            f"{name} has {len(entries)} entries, but needs one number, or one for each of the "
            f"{len(defaults)} coefficients, counting any intercept."
        )
    filled = [default if entry is None else entry for entry, default in zip(entries, defaults, strict=True)]
    return as_vector(name, filled, len(defaults)), [entry is not None for entry in entries]
