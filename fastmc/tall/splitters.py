"""The passes of Subsampling's set-up, over rows in memory and over Dask chunks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.rows import Rows
from fastmc._core.tall.survey import accumulate
from fastmc.chains import Request
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.linear.design import Design
from fastmc.linear.likelihood import sum_rows
from fastmc.linear.model import ChunkedLinear, Linear
from fastmc.linear.response import Response
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.chunks import Part
from fastmc.models.needs import require
from fastmc.tall.bounds import Survey, survey_rows
from fastmc.tall.common import SubsamplingError
from fastmc.tall.streams import StreamedCorrection, fetch_exact_rows
from fastmc.tall.surrogate import (
    REACH_LIMITS,
    Correction,
    Surrogate,
    choose_exact_rows,
    flag_exact_rows,
    make_surrogate,
    skew_matrix,
)
from fastmc.tall.traced import TracedSplitter
from fastmc.tall.traced_chunks import TracedChunkSplitter

_FULL_PASS_SHARE = 4  # a scattered row costs as much as this many consecutive ones
_MAX_ROUNDING = 1e-5  # relative, in the whitened Hessian


class MemorySplitter:
    """Keeps what a survey finds about each row, until a split takes it over."""

    problems = ()

    def __init__(self, model: Linear, request: Request, margin: float, must_beat_nuts: bool) -> None:
        self.model, self.threads, self.must_beat_nuts = model, request.threads, must_beat_nuts
        self.design, self.response = model.likelihood.compact
        self.n_rows, self.radius = len(self.design), math.sqrt(self.design.n_coefficients) + margin
        self.expansion = _well_conditioned(model.expand(self.threads))
        # A direction that rests on rows of long reach is far from normal, and NUTS then takes twice the passes or more.
        is_skewed = self.survey.curvatures[self.survey.reaching(REACH_LIMITS[0])].sum() > 0.5
        self.pass_cost = model.likelihood.gradient_cost * (2 if is_skewed else 1)

    @cached_property
    def survey(self) -> Survey:
        return survey_rows(self.design, self.response, self.expansion, self.radius, self.threads)

    def split(self, max_rate: float, max_skew: float) -> tuple[Surrogate, Correction | None]:
        """The correction is None if the surrogate is the posterior."""
        design, response, survey = self.design, self.response, self.survey
        exact = choose_exact_rows(design, response.family, self.expansion, survey, max_rate, max_skew, self.threads)
        if 2 * np.count_nonzero(exact) > self.n_rows:
            if self.must_beat_nuts:
                raise SubsamplingError("Most rows would be exact.")
            exact = survey.reaches > 0
        chosen, growth = np.flatnonzero(exact), survey.growth(exact)
        skew = survey.skew if growth > 0 else None
        surrogate, shift = make_surrogate(self.model, design, response, chosen, self.expansion, skew, self.threads)
        if growth == 0:
            return surrogate, None
        cumulative = accumulate(survey.bounds, exact)
        del self.survey  # a second split is rare, and fresh memory is slow
        most_draws = (self.n_rows - len(chosen)) / _FULL_PASS_SHARE
        return surrogate, Correction(design, response, cumulative, self.radius, growth, most_draws, shift)


@dataclass(frozen=True)
class LinearLine:
    """A `Line` for a family that has a bound of its own."""

    is_traced: ClassVar[bool] = False

    expansion: Expansion
    radius: float
    max_rate: float
    max_reach: float

    def apply(self, part: Part) -> tuple[np.ndarray, FloatArray]:
        design, response = part
        survey = survey_rows(design, response, self.expansion, self.radius, 1)
        exact = flag_exact_rows(survey, design.n_coefficients, self.max_rate, self.max_reach)
        return exact, np.where(exact, 0, survey.bounds)

    def log_likelihoods(self, points: FloatArray, part: Part) -> FloatArray:
        return np.array([sum_rows(point, False, 1, *part)[0] for point in points])

    def for_kernel(self, part: Part) -> Rows:
        design, response = part
        return design.rows(response)


class ChunkSplitter:
    """Keeps nothing for each row. A split takes two passes: one counts, and the other fetches."""

    problems, pass_cost = (), math.inf  # NUTS cannot run at all

    def __init__(self, model: ChunkedLinear, request: Request, margin: float, must_beat_nuts: bool) -> None:
        self.model, self.request, self.radius = model, request, math.sqrt(model.design.n_coefficients) + margin
        self.expansion = _well_conditioned(model.expand(request.threads))

    def split(self, max_rate: float, max_skew: float) -> tuple[Surrogate, StreamedCorrection | None]:
        chunks, request, expansion = self.model.chunks, self.request, self.expansion
        skew, counts, matrices, entries = chunks.sum(partial(_count, expansion, self.radius, max_rate))
        mild = np.linalg.eigvalsh(matrices)[:, -1] <= max_skew
        choice = int(np.argmax(mild))  # the last limit leaves no skew at all
        line = LinearLine(expansion, self.radius, max_rate, REACH_LIMITS[choice])
        totals, growth = {k: left[choice][0] for k, left in entries}, max(left[choice][1] for _, left in entries)
        (design, response), correction = fetch_exact_rows(self.model, line, int(counts[choice]), totals, request)
        chosen, skew = np.arange(len(design)), skew if growth > 0 else None
        surrogate, shift = make_surrogate(self.model, design, response, chosen, expansion, skew, request.threads)
        return surrogate, replace(correction, growth=growth, shift=shift) if growth > 0 else None


def _count(
    expansion: Expansion, radius: float, max_rate: float, k: int, design: Design, response: Response
) -> tuple[Any, ...]:
    """What each limit on the reach would leave, since the choice among them depends on all chunks."""
    survey = survey_rows(design, response, expansion, radius, 1)
    flags = [flag_exact_rows(survey, design.n_coefficients, max_rate, limit) for limit in REACH_LIMITS]
    matrices = [skew_matrix(design, response.family, expansion, survey, exact, 0, 1) for exact in flags]
    left = [(survey.bounds.sum(where=~exact), survey.growth(exact)) for exact in flags]
    return survey.skew, np.count_nonzero(flags, axis=1), np.array(matrices), [(k, left)]


def _well_conditioned(expansion: Expansion) -> Expansion:
    # The correction trusts the Hessian, so it could not see an error in it.
    if expansion.rounding > _MAX_ROUNDING:
        raise SubsamplingError("The columns of X are too nearly collinear, for this prior, to trust the Hessian.")
    return expansion


def bounded_form(model: Model, method: str, threads: int) -> ContinuousModel:
    """The model in the coordinates to work in."""
    given = require(model, method, "remainders" if model.offers("linear") else "terms")
    return given.prepare(threads, for_chains=True).for_subsampling


def has_own_bound(model: ContinuousModel) -> bool:
    """Whether it is a GLM whose family's bound was derived by hand. Other bounds come from a graph."""
    return bool(model.linear and model.linear.family.remainder)


def make_splitter(model: Any, request: Request, margin: float, must_beat_nuts: bool) -> Any:
    in_memory = model.offers("density")
    if has_own_bound(model):
        return (MemorySplitter if in_memory else ChunkSplitter)(model, request, margin, must_beat_nuts)
    try:
        return (TracedSplitter if in_memory else TracedChunkSplitter)(model, request, margin, must_beat_nuts)
    except ModeNotFoundError as error:
        raise SubsamplingError(str(error)) from None
