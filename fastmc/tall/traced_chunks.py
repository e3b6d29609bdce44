"""The set-up of traced.py for Dask chunks. Each pass builds and traces the model again on every chunk."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.subsample import Subsample
from fastmc.chains import Request
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.models.chunks import Part
from fastmc.tall.modes import climb_by_passes, expand_at_modes, heaviest
from fastmc.tall.parts import PartModels
from fastmc.tall.streams import StreamedCorrection, fetch_exact_rows
from fastmc.tall.surrogate import largest_bound
from fastmc.tall.traced import TracedSurrogate, ball_radius, quadratic_sums, row_taylor, survey_terms

_APART = 5  # sds between two modes


def _sum_part(models: PartModels, points: FloatArray, checks: bool, k: int, *part: Any) -> tuple[Any, ...]:
    """For each point, the part's log likelihood and then its gradient; and what any check leaves to be added up."""
    rows = (model := models(part)).rows
    with_prior = Subsample(rows, np.arange(len(part[0])))
    with np.errstate(invalid="ignore"):
        sums = np.array([np.append(*with_prior.evaluate(x)) - np.append(*rows.evaluate_prior(x)) for x in points])
    return (sums, models.check(model, part)) if checks else (sums,)


@dataclass(frozen=True)
class TracedLine:
    """A `Line` for traced rows."""

    is_traced: ClassVar[bool] = True

    models: PartModels
    expansion: Expansion
    radius: float
    max_rate: float

    def _survey(self, part: Part) -> tuple[Any, np.ndarray, FloatArray]:
        taylor = row_taylor(self.models(part))
        bounds = survey_terms(taylor, len(part[0]), self.expansion, self.radius, 1)
        exact = bounds >= largest_bound(self.max_rate, taylor.dim)
        return taylor, exact, np.where(exact, 0, bounds)

    def count(self, k: int, *part: Any) -> tuple[Any, ...]:
        taylor, exact, bounds = self._survey(part)
        return np.count_nonzero(exact), quadratic_sums(taylor, exact, self.expansion, 1), [(k, bounds.sum())]

    def apply(self, part: Part) -> tuple[np.ndarray, FloatArray]:
        return self._survey(part)[1:]

    def log_likelihoods(self, points: FloatArray, part: Part) -> FloatArray:
        return _sum_part(self.models, points, False, 0, *part)[0][:, 0]

    def for_kernel(self, part: Part) -> Any:
        return row_taylor(self.models(part)).remainders(self.expansion.point)


class TracedChunkSplitter:
    """`ChunkSplitter`, for a `ChunkedModel` or for a GLM whose family has no bound of its own."""

    pass_cost = math.inf

    def __init__(self, model: Any, request: Request, margin: float, must_beat_nuts: bool) -> None:
        self.model, self.request, self.radius = model, request, ball_radius(model.dim, margin)
        self.sampled = sampled = model.build(*model.sample) if model.linear else model.sampled
        self.may_mix_rows = not model.linear  # until a pass shows that each term depends on its own row alone
        row_taylor(sampled.prepare(request.threads, for_chains=True).for_subsampling)  # to refuse before any pass
        if guess := model.guess(request.threads):
            starts = [(guess.mean, guess.factor)]
        else:
            shrinkage = math.sqrt(sampled.count_rows() / model.n_rows)
            starts = [(mode.point, mode.factor * shrinkage) for mode in expand_at_modes(sampled, request)]
        self.models, modes = PartModels(model, sampled, MultiNormal(*starts[0])), list[Expansion]()
        for point, factor in starts:
            found = climb_by_passes(self._log_posteriors, point, factor)
            if all(np.linalg.norm(mode.root @ (found.point - mode.point)) > _APART for mode in modes):
                modes.append(found)
        self.expansion, self.problems = heaviest(modes)

    def _log_posteriors(self, points: FloatArray) -> FloatArray:
        sums = self.model.chunks.sum(partial(_sum_part, self.models, points, self.may_mix_rows))[0]
        self.may_mix_rows = False
        with np.errstate(invalid="ignore"):
            return sums + [np.append(*self.sampled.rows.evaluate_prior(point)) for point in points]

    def split(self, max_rate: float, max_skew: float) -> tuple[TracedSurrogate, StreamedCorrection | None]:
        model, line = self.model, TracedLine(self.models, self.expansion, self.radius, max_rate)
        n_exact, sums, totals = model.chunks.sum(line.count)
        exact, correction = fetch_exact_rows(model, line, n_exact, dict(totals), self.request)
        surrogate = TracedSurrogate(self.models(exact), np.arange(len(exact[0])), self.expansion, sums)
        return surrogate, None if n_exact == model.n_rows else correction
