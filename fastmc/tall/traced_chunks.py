"""The set-up of traced.py for Dask chunks. Each pass builds and traces the model again on every chunk."""

import math
from collections.abc import Sequence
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
from fastmc.tall.modes import climb_by_passes, evaluate_each, expand_at_modes, heaviest, leads_to
from fastmc.tall.parts import Influential, PartModels
from fastmc.tall.streams import StreamedCorrection, fetch_exact_rows
from fastmc.tall.surrogate import largest_bound
from fastmc.tall.traced import TracedSurrogate, ball_radius, quadratic_sums, row_taylor, survey_terms

_APART = 5  # sds between two modes


def _sum_part(models: PartModels, points: FloatArray, is_first: bool, k: int, *part: Any) -> tuple[Any, ...]:
    """For each point, the part's log likelihood and then its gradient. The first pass also examines the rows."""
    rows, own = (model := models(part)).rows, np.arange(len(part[0]))
    with np.errstate(invalid="ignore"):
        sums = evaluate_each(Subsample(rows, own).evaluate, points)
        sums -= evaluate_each(rows.evaluate_prior, points)
    if not is_first:
        return (sums,)
    return sums, Influential.of(models, part, models.changes(model, own)), models.check(model, part, k)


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
        row_taylor(sampled.prepare(request.threads, for_chains=True).for_subsampling)  # to refuse before any pass
        self.modes = list[Expansion]()
        self.influential: Influential | None = None  # until the first pass. A GLM needs none of its checks.
        guess = model.guess(request.threads)
        starts = [guess] if guess else self._narrowed(expand_at_modes(sampled, request))
        self.models = PartModels(model, sampled, starts[0])
        self._climb_from(starts)
        if self.influential and len(self.influential.changes) and sampled.count_rows() < model.n_rows:
            self._climb_from(self._narrowed(self._other_modes(self.influential.part)))
        self.expansion, self.problems = heaviest(self.modes)

    def _narrowed(self, modes: list[Expansion]) -> list[MultiNormal]:
        """From the sample's posterior to roughly that of all rows."""
        shrinkage = math.sqrt(self.sampled.count_rows() / self.model.n_rows)
        return [MultiNormal(mode.point, mode.factor * shrinkage) for mode in modes]

    def _other_modes(self, influential: Part) -> list[Expansion]:
        """Those that a small group may make, of whose rows the sample has few or none."""
        joined = self.model.build(*self.model.chunks.join([self.model.sample, influential]))
        found = expand_at_modes(joined, self.request)
        return [mode for mode in found if not any(leads_to(joined.rows, known.point, mode) for known in self.modes)]

    def _climb_from(self, starts: Sequence[MultiNormal]) -> None:
        for start in starts:
            found = climb_by_passes(self._log_posteriors, start.mean, start.factor)
            if all(np.linalg.norm(mode.root @ (found.point - mode.point)) > _APART for mode in self.modes):
                self.modes.append(found)

    def _log_posteriors(self, points: FloatArray) -> FloatArray:
        is_first = not (self.model.linear or self.influential)
        sums, *examined = self.model.chunks.sum(partial(_sum_part, self.models, points, is_first))
        self.influential = examined[0] if is_first else self.influential
        with np.errstate(invalid="ignore"):
            return sums + evaluate_each(self.sampled.rows.evaluate_prior, points)

    def split(self, max_rate: float, max_skew: float) -> tuple[TracedSurrogate, StreamedCorrection | None]:
        model, line = self.model, TracedLine(self.models, self.expansion, self.radius, max_rate)
        n_exact, sums, totals = model.chunks.sum(line.count)
        exact, correction = fetch_exact_rows(model, line, n_exact, dict(totals), self.request)
        surrogate = TracedSurrogate(self.models(exact), np.arange(len(exact[0])), self.expansion, sums)
        return surrogate, None if n_exact == model.n_rows else correction
