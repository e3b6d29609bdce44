"""Posteriors with a few known modes, which differ in their scales, and coordinates in which chains cross them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.types import FloatArray
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc.geometry.normal import MultiNormal
from fastmc.models.base import ContinuousModel, Guess

_SMALL_SD = 0.1  # in ordinary sds of groups: where a search for the mode with little between them begins
_APART = 3.0  # sds of a log scale, between modes
_NEGLIGIBLE_LOG_MASS = 7.0
_STRIPES = 2.0**30  # to an sd


class Mode(NamedTuple):
    """A normal that fits it, in the coordinates of `model`; and Laplace's estimate of its mass, but for a constant."""

    model: Any
    normal: MultiNormal
    log_mass: float


def extreme_sds(reaches: FloatArray) -> list[FloatArray]:
    """Sds to search from, over their ordinary sizes, given how large each may be if slopes are those within its groups.

    Such an sd has a mode near there, and one near zero. For up to three of them, these are all the combinations.
    """
    if not (is_open := reaches > 1).any():
        return []
    alone = np.eye(len(reaches), dtype=bool)[is_open]
    patterns = np.unique([is_open, *alone, *(is_open ^ alone), is_open ^ is_open], axis=0)
    return [np.where(is_large | ~is_open, reaches, _SMALL_SD) for is_large in patterns]


def holding_mass(modes: Iterable[Mode], scales: Any) -> list[Mode]:
    """Each that is not negligible, once, and the heaviest first. The log scales at these places tell them apart."""
    distinct: list[Mode] = []
    for mode in modes:
        gaps = (np.abs(mode.normal.mean - x.normal.mean) / np.minimum(mode.normal.sd, x.normal.sd) for x in distinct)
        if all((gap[scales] > _APART).any() for gap in gaps):
            distinct.append(mode)
    distinct.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in distinct if not mode.log_mass < distinct[0].log_mass - _NEGLIGIBLE_LOG_MASS]


def mode_problems(modes: Sequence[Mode]) -> list[str]:
    if len(modes) < 2:
        return []
    share = 100 * (1 - 1 / sum(np.exp(mode.log_mass - modes[0].log_mass) for mode in modes))
    return [
        f"The posterior has two modes or more, with about {share:.2g}% of its mass outside the heaviest. Sweeps, NUTS, "
        "HMC and Metropolis visit them all; other methods may not. Either a prior conflicts with the data, or a "
        "column's slope within groups differs from that between them: add its group mean as a term."
    ]


class Overlay(ContinuousModel):
    """The modes laid on top of each other, so that no valley parts them. It is for chains, and they stay exact.

    A point z stands for one point near each mode, which that mode's normal places. The modes share out the posterior by
    which is nearest in the scales, and the density of z is the sum of their shares. Each draw then goes to one mode,
    with the probability of its term in that sum.
    """

    is_users_code = False

    def __init__(self, modes: Sequence[Mode], scales: Any) -> None:
        self.modes, self.scales, self.main = modes, scales, modes[0].model
        self.dim, self.variables = self.main.dim, self.main.variables
        self.centres = np.array([mode.normal.mean[scales] for mode in modes])
        self.widths = np.max([mode.normal.sd[scales] for mode in modes], axis=0)

    def log_shares(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each mode's share of the density at a point of any of their models, and its gradient in the scales."""
        scores = (self.centres - point[self.scales]) / self.widths
        logs = -0.5 * np.square(scores).sum(axis=1)
        logs -= np.logaddexp.reduce(logs)
        return logs, (scores - np.exp(logs) @ scores) / self.widths

    def _terms(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log of each term of the density, and its gradient."""
        logs, gradients = np.full(len(self.modes), -np.inf), np.zeros((len(self.modes), self.dim))
        for k, (model, normal, _) in enumerate(self.modes):
            value, gradient = model.density.evaluate(point := normal.place(z))
            if np.isfinite(value + gradient.sum()):
                shares, slopes = self.log_shares(point)
                gradient[self.scales] += slopes[k]
                logs[k] = value + shares[k] - normal.log_peak
                gradients[k] = gradient * normal.factor if normal.factor.ndim == 1 else gradient @ normal.factor
        return logs, gradients

    @np.errstate(all="ignore")
    def _log_density(self, z: FloatArray) -> tuple[float, FloatArray]:
        logs, gradients = self._terms(z)
        return (total := np.logaddexp.reduce(logs)), np.exp(logs - total) @ gradients

    @cached_property
    def density(self) -> Density:
        return PythonDensity(self._log_density, True, self.dim)

    @np.errstate(all="ignore")
    def log_chances(self, z: FloatArray) -> FloatArray:
        """That this point stands for each mode's."""
        return (logs := self._terms(z)[0]) - np.logaddexp.reduce(logs)

    def constrain(self, points: FloatArray) -> FloatArray:
        # The late digits of a coordinate are as good as a uniform draw, and keep this map a function.
        flat = points.reshape(-1, self.dim)
        chosen = np.array([choose(self.log_chances(z), z[0] * _STRIPES % 1) for z in flat])
        each = [model.space.constrain(normal.place(flat)) for model, normal, _ in self.modes]
        return np.array(each)[chosen, np.arange(len(flat))].reshape(*points.shape[:-1], -1)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        each = [normal.whiten(model.space.unconstrain(thetas) - normal.mean) for model, normal, _ in self.modes]
        points = np.empty_like(each[0])
        for row, point in enumerate(self.main.space.unconstrain(thetas)):
            z = each[k := int(self.log_shares(point)[0].argmax())][row]
            chances = np.exp(self.log_chances(z))
            points[row] = np.append((np.floor(z[0] * _STRIPES) + chances[:k].sum() + chances[k] / 2) / _STRIPES, z[1:])
        return points

    def guess(self, threads: int) -> Guess:
        return Guess(np.zeros(self.dim), np.ones(self.dim), False)

    @property
    def for_subsampling(self) -> ContinuousModel:
        return self.main.for_subsampling

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        return self.main.log_density(theta)


def choose(log_chances: FloatArray, uniform: float) -> int:
    return int(np.searchsorted(np.cumsum(np.exp(log_chances[:-1])), uniform, side="right"))
