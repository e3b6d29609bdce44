"""A plan whose chains begin at a `Start`, and what it checks of their draws."""

from collections.abc import Sequence

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc.chains.sampler import Plan
from fastmc.chains.search import whole_density
from fastmc.chains.starts import Start
from fastmc.geometry.far_mass import MUCH_MASS, mass_beyond
from fastmc.geometry.peaks import NOTABLE, are_parted
from fastmc.models.base import Model
from fastmc.results import Posterior
from fastmc.results.problems import name_some

_SHARE_ON_A_BEND = 0.5  # an ESS in the hundreds says little of a ridge's ends, which a chain enters seldom


class StartedPlan(Plan):
    """A plan whose kernels move on `start.model.density`."""

    def __init__(self, model: Model, start: Start, method: str, warmup: int, problems: Sequence[str] = ()) -> None:
        super().__init__(model, method, warmup, problems)
        self.start = start

    def constrain(self, draws: FloatArray) -> FloatArray:
        return self.start.model.space.constrain(draws)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        posterior = super().result(draws, stats, kernels)
        if posterior.source and (is_nan := np.isnan(posterior.draws)).any():
            rows, names = is_nan.any(axis=2), name_some(posterior.names, is_nan.any(axis=(0, 1)))
            reason = self.start.model.objection(draws[rows][0])
            posterior.problems.append(f"{rows.sum():,} of {rows.size:,} draws have NaN in {names}. {reason}".strip())
        return posterior

    def wants_more(self, ess_share: float) -> bool:
        return self.start.is_bent and ess_share < _SHARE_ON_A_BEND

    def unvisited(self, draws: np.ndarray) -> list[str]:
        has_copies = bool(self.model.angles)  # of every point, a turn away
        if has_copies or not self.start.peaks or mass_beyond(whole_density(self.start.model), draws) < MUCH_MASS:
            return []
        return [
            "The density has mass far outside the region that the chains visited, as a rare wide component would give. "
            "Run longer, or use fastmc.importance.smc."
        ]

    def check_draws(self, draws: np.ndarray) -> None:
        self.start.model.check_draws(draws[:2, -1])

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
        self.check_draws(draws)
        unreached = self.start.model.space.mapping_problems(draws)
        return super().final_problems(draws, stats) + _missed_modes(self.start, draws) + unreached


def _missed_modes(start: Start, draws: FloatArray) -> list[str]:
    """Whether a peak that holds mass lies across a valley from all the draws of some chain."""
    if draws.shape[1] < 100 or not start.peaks:
        return []
    notable = [peak.point for peak in start.peaks if peak.log_mass > start.peaks[0].log_mass - NOTABLE]
    density, space, n = whole_density(start.model), start.model.space, start.model.n_free
    if not (apart := [point for point in notable[1:] if are_parted(density, notable[0], point)]):
        return []
    # On the user's scale, where the copies of an angle are one.
    seen, modes = (
        space.constrain(draws[:, :: draws.shape[1] // 200 + 1]),
        space.constrain(np.array([notable[0], *apart])),
    )
    lowest, highest, modes = seen.min(axis=1)[:, :n], seen.max(axis=1)[:, :n], modes[:, None, :n]
    if not (np.maximum(lowest - modes, modes - highest) > 0.5 * (highest - lowest)).any():
        return []
    return [
        "The posterior has several modes that hold mass, and the chains do not cross between them, so their "
        "weights are wrong. Use fastmc.importance.smc, or constrain the model if the modes only swap labels."
    ]
