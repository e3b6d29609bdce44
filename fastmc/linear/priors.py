"""A GLM's priors, on the user's scale and on the standardised one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fastmc._common.types import FloatArray

if TYPE_CHECKING:
    from fastmc.linear.design import Design

INTERCEPT = "Intercept"
CENTRED_INTERCEPT = "centred Intercept"
DEFAULT_SCALE = 2.5
_MOST_SHOWN = 60


def spell_number(value: float) -> str:
    """With every digit, so that a printed prior can be passed back."""
    return repr(float(value) + 0.0).removesuffix(".0")


def normal_line(name: str, mean: float, sd: float) -> str:
    return f"{name} ~ Normal({spell_number(mean)}, {spell_number(sd)})"


def list_priors(title: str, lines: Sequence[str]) -> str:
    """Of very many, the first and the last, which are those of the scales and the groupings."""
    if (n_hidden := len(lines) - _MOST_SHOWN) > 1:
        lines = [*lines[: _MOST_SHOWN - 5], f"... {n_hidden:,} more ...", *lines[-5:]]
    return "\n  ".join([title, *lines])


@dataclass(frozen=True)
class Scale:
    """A positive parameter and its prior: value**power / scale is exponential if `order` is 1, and half-normal if 2."""

    name: str
    scale: float
    power: float = 1.0
    order: int = 1
    centred: bool = False  # it is the sd of intercepts where their slopes' columns are at their means

    @property
    def printed_name(self) -> str:
        return "centred " * self.centred + self.name if self.power == 1 else f"1 / sqrt({self.name})"

    def __str__(self) -> str:
        law = "Exponential(mean {})" if self.order == 1 else "HalfNormal(0, {})"
        return f"{self.printed_name} ~ {law.format(spell_number(self.scale))}"

    @property
    def peak(self) -> float:
        """The mode of the parameter's log."""
        return float(np.log(self.scale) / self.power)

    def fall(self, log_value: float) -> float:
        """Minus the log of the exponential factor of the prior's density, at this value."""
        return float(np.exp(min(self.order * self.power * (log_value - self.peak), 700)) / self.order)

    def flattened(self, times: float) -> "Scale":
        """With that fall so many times smaller."""
        return replace(self, scale=self.scale * times ** (1 / self.order))

    def draw_logs(self, n: int, rng: np.random.Generator) -> FloatArray:
        ratios = rng.standard_exponential(n) if self.order == 1 else np.abs(rng.standard_normal(n))
        return self.peak + np.log(ratios) / self.power


@dataclass(frozen=True)
class Priors:
    """Independent normals on the user's coefficients; then the family's own parameter and the groupings' sds."""

    mean: FloatArray
    sd: FloatArray
    centred: bool  # the intercept's prior is for the model with centred columns
    scales: tuple[Scale, ...]
    of_effects: tuple[str, ...] = ()  # printed lines for the parameters that follow the scales

    def with_sds(self, times: FloatArray) -> "Priors":
        """With the scales of the groups' sds, which come last, so many times as large."""
        factors = [1.0] * (len(self.scales) - len(times)) + times.tolist()
        scales = (replace(each, scale=each.scale * k) for each, k in zip(self.scales, factors, strict=True))
        return replace(self, scales=tuple(scales))

    def standardised(self, design: "Design") -> tuple[FloatArray, FloatArray, FloatArray]:
        """Means and sds for the standardised coefficients u, the first of which describe first_row @ u."""
        first_row = np.eye(1, len(self.mean))[0]
        if design.intercept and not self.centred:
            first_row[1:] = -design.centre / design.scale
        return self.mean * design.units, self.sd * design.units, first_row

    def root(self, design: "Design") -> tuple[FloatArray, FloatArray]:
        """A matrix whose square is the prior precision of u, and the prior mean of u."""
        _, sd, first_row = self.standardised(design)
        root = np.diag(1 / sd)
        root[0] = first_row / sd[0]
        return root, self.peak(design)[: len(sd)]

    def peak(self, design: "Design") -> FloatArray:
        """The mode of u and of the logs of the scales."""
        mean, _, first_row = self.standardised(design)
        mean[0] -= first_row[1:] @ mean[1:]
        return np.append(mean, [scale.peak for scale in self.scales])

    def printed_names(self, names: Sequence[str]) -> list[str]:
        return [CENTRED_INTERCEPT if self.centred and j == 0 else names[j] for j in range(len(self.mean))]

    def describe(self, names: Sequence[str]) -> list[str]:
        """One line for each of a GLM's variables, given their names."""
        normals = zip(self.printed_names(names), self.mean, self.sd, strict=True)
        return [*(normal_line(*normal) for normal in normals), *map(str, self.scales), *self.of_effects]
