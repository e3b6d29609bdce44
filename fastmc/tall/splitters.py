"""The passes of Subsampling's set-up, over rows in memory and over Dask chunks."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastmc._common.checks import check_memory
from fastmc.chains import Request
from fastmc.geometry.newton import Expansion
from fastmc.linear.chunks import Chunks
from fastmc.linear.design import Design
from fastmc.linear.model import Linear
from fastmc.linear.response import Response
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require
from fastmc.tall.bounds import survey_rows
from fastmc.tall.common import SubsamplingError
from fastmc.tall.streams import Line, StreamedCorrection, Supply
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
from fastmc.tall.traced_glm import TracedGLM

_FULL_PASS_SHARE = 4  # a scattered row costs as much as this many consecutive ones
_MAX_ROUNDING = 1e-5  # relative, in the whitened Hessian
_EXACT_COPIES = 4  # as received, joined, whitened and packed
_SMALL_BYTES = 2**26  # up to here, the exact rows may be most of a Dask array


class MemorySplitter:
    """Surveys the rows once, and keeps what it finds about each."""

    problems = ()

    def __init__(self, model: Linear, request: Request, radius: float, must_beat_nuts: bool) -> None:
        self.model, self.radius, self.threads, self.must_beat_nuts = model, radius, request.threads, must_beat_nuts
        self.design, self.response = model.likelihood.compact
        self.n_rows = self.pass_cost = len(self.design.X)
        self.expansion = _well_conditioned(model.expand(self.threads))
        self.survey = survey_rows(self.design, self.response, self.expansion, radius, self.threads)

    def split(self, max_rate: float, max_skew: float) -> tuple[Surrogate, Correction | None]:
        """The correction is None if the surrogate is the posterior."""
        design, response, survey = self.design, self.response, self.survey
        exact = choose_exact_rows(design, response.family, self.expansion, survey, max_rate, max_skew, self.threads)
        if 2 * np.count_nonzero(exact) > self.n_rows:
            if self.must_beat_nuts:
                raise SubsamplingError("Most rows would be exact.")
            exact = survey.reaches > 0
        chosen, growth = np.flatnonzero(exact), float(survey.reaches.max(where=~exact, initial=0))
        skew = survey.skew if growth > 0 else None
        surrogate, shift = make_surrogate(self.model, design, response, chosen, self.expansion, skew, self.threads)
        if growth == 0:
            return surrogate, None
        cumulative = np.where(exact, 0, survey.bounds)
        np.cumsum(cumulative, out=cumulative)
        most_draws = (self.n_rows - len(chosen)) / _FULL_PASS_SHARE
        return surrogate, Correction(design, response, cumulative, self.radius, growth, most_draws, shift)


class ChunkSplitter:
    """Keeps nothing for each row. A split takes two passes: one counts, and the other fetches."""

    problems, pass_cost = (), math.inf  # NUTS cannot run at all

    def __init__(self, model: Linear, chunks: Chunks, request: Request, radius: float) -> None:
        self.model, self.chunks, self.request, self.radius, self.n_rows = model, chunks, request, radius, model.n_rows
        self.expansion = _well_conditioned(model.expand(request.threads))

    def split(self, max_rate: float, max_skew: float) -> tuple[Surrogate, StreamedCorrection | None]:
        chunks, request, expansion = self.chunks, self.request, self.expansion
        skew, counts, matrices, entries = chunks.sum(partial(_count, expansion, self.radius, max_rate))
        mild = np.linalg.eigvalsh(matrices)[:, -1] <= max_skew
        choice = int(np.argmax(mild))  # the last limit leaves no skew at all
        self._check_room(int(counts[choice]))
        totals, reaches = np.zeros((2, len(chunks.parts)))
        for k, by_limit in entries:
            totals[k], reaches[k] = by_limit[choice]

        line = Line(expansion, self.radius, max_rate, REACH_LIMITS[choice])
        supply = Supply(chunks, self.n_rows, line, totals, request.chains, request.rng)
        design, response = supply.start()
        chosen, growth = np.arange(len(design.X)), float(reaches.max())
        skew = skew if growth > 0 else None
        surrogate, shift = make_surrogate(self.model, design, response, chosen, expansion, skew, request.threads)
        if growth == 0:
            return surrogate, None
        most = supply.longest  # a full pass costs what a new stream does
        return surrogate, StreamedCorrection(supply, self.n_rows, totals.sum(), self.radius, growth, most, shift)

    def _check_room(self, count: int) -> None:
        n_bytes = 8.0 * (self.model.design.n_coefficients + 3) * count
        what = f"Subsampling must keep {count:,} of the {self.n_rows:,} rows exact"
        why = (
            "Rows are exact where the posterior is far from Gaussian, as with a level that has few events, columns "
            "with heavy tails, or few rows for each column. Pool, transform or drop such columns."
        )
        check_memory(_EXACT_COPIES * n_bytes, f"{what}, and on the client they", why)
        if 2 * count > self.n_rows and n_bytes > _SMALL_BYTES:
            raise SubsamplingError(f"{what}, which would gather most of X. {why}")


def _count(
    expansion: Expansion, radius: float, max_rate: float, k: int, design: Design, response: Response
) -> tuple[Any, ...]:
    """What each limit on the reach would leave, since the choice among them depends on all chunks."""
    survey = survey_rows(design, response, expansion, radius, 1)
    flags = [flag_exact_rows(survey, design.n_coefficients, max_rate, limit) for limit in REACH_LIMITS]
    matrices = [skew_matrix(design, response.family, expansion, survey, exact, 0, 1) for exact in flags]
    left = [(survey.bounds.sum(where=~exact), survey.reaches.max(where=~exact, initial=0)) for exact in flags]
    return survey.skew, np.count_nonzero(flags, axis=1), np.array(matrices), [(k, left)]


def _well_conditioned(expansion: Expansion) -> Expansion:
    # The correction trusts the Hessian, so it could not see an error in it.
    amplified = np.linalg.norm(expansion.root, axis=0)[:, None] * expansion.factor
    if np.finfo(float).eps * np.square(amplified).sum() > _MAX_ROUNDING:
        raise SubsamplingError("The columns of X are too nearly collinear, for this prior, to trust the Hessian.")
    return expansion


def bounded_form(model: Model, method: str, threads: int) -> ContinuousModel:
    """A `Linear` whose family has a bound of its own, or else a model with `terms`, in the coordinates to work in."""
    given = require(model, method, "remainders" if model.offers("linear") else "terms")
    prepared = given.prepare(threads, for_chains=True).for_subsampling
    return TracedGLM(prepared) if prepared.linear and prepared.family.remainder is None else prepared


def make_splitter(
    prepared: ContinuousModel, request: Request, margin: float, must_beat_nuts: bool
) -> MemorySplitter | ChunkSplitter | TracedSplitter:
    if (model := prepared.linear) is None:
        return TracedSplitter(prepared, request, margin, must_beat_nuts)
    radius = math.sqrt(model.design.n_coefficients) + margin
    if model.chunks is None:
        return MemorySplitter(model, request, radius, must_beat_nuts)
    return ChunkSplitter(model, model.chunks, request, radius)
