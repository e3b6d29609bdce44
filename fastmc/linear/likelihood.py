"""A GLM's likelihood, as sums over rows in memory."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmc._common.subsamples import scattered_rows
from fastmc._common.threads import map_blocks
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion
from fastmc.geometry.newton import Expansion, plain_steps
from fastmc.linear.design import SAMPLED_ROWS, Design, gram_matrix, may_merge, merge_repeats, take_rows
from fastmc.linear.nonzeros import gradient_share
from fastmc.linear.response import Response

SUBSAMPLE_SHARE = 32  # a first fit reads one row in this many
_MERGED_SHARE, _MERGED_BYTES = 4, 2**26  # a merged copy for passes may have one row in 4, or else take these bytes
_NUDGE = 1e-4
_DETERMINED = 0.1  # the most of its prior's sd that the subsample may leave to any direction
_SLACK = 0.1  # in the shortfall for each parameter, which is a third of an sd

RowSums = tuple[float, FloatArray, FloatArray]


class Sums(NamedTuple):
    """The log likelihood at one point. No prior is in it, so one pass serves whichever prior is tried."""

    point: FloatArray
    value: float
    gradient: FloatArray
    hessian: FloatArray  # the lower triangle of minus the Hessian in the coefficients
    own_curvature: float  # the same in the log of the family's own parameter
    slack: float = 0.0  # a shortfall that does no harm, since the posterior is known to be nearly normal


def sum_rows(point: FloatArray, with_hessian: bool, threads: int, design: Design, response: Response) -> RowSums:
    """`Rows.sums` of all the rows."""
    p, rows = design.n_coefficients, design.rows(response)
    value, gradient, hessian = 0.0, np.zeros(len(point)), np.zeros((p * with_hessian, p))
    blocks = map_blocks(
        lambda start, stop: rows.sums(start, stop, point, with_hessian), rows.n_rows, design.block_rows, threads
    )
    with np.errstate(over="ignore", invalid="ignore"):
        for block_value, block_gradient, block_hessian in blocks:
            value += block_value
            gradient += block_gradient
            hessian += block_hessian
    return value, gradient, hessian


class Likelihood(Rebuilt):
    def __init__(self, design: Design, response: Response) -> None:
        self.design, self.response, self.family, self.n_rows = design, response, response.family, len(design.X)

    @cached_property
    def dispersion(self) -> Dispersion:
        return self.family.dispersion(self.response)

    @property
    def _most_merged(self) -> int:
        return max(self.n_rows // _MERGED_SHARE, _MERGED_BYTES // (8 * self.design.n_coefficients))

    @cached_property
    def compact(self) -> tuple[Design, Response]:
        """The rows that passes read: with repeats merged if that pays and the copy is small, and otherwise in place."""
        if not self._may_merge:
            return self.design, self.response
        return merge_repeats(self.design, self.response, self._most_merged)

    @cached_property
    def _may_merge(self) -> bool:
        return may_merge(self.design, self.response)

    @property
    def _may_merge_more(self) -> bool:
        return self._may_merge and self.compact[1] is self.response and self._most_merged < self.n_rows

    @cached_property
    def merged(self) -> tuple[Design, Response]:
        """The rows with repeats merged if that pays, for a method that will copy them anyway."""
        return merge_repeats(self.design, self.response) if self._may_merge_more else self.compact

    @property
    def gradient_cost(self) -> float:
        """At least what a gradient on the `merged` rows costs, in dense rows. It makes no copy of them."""
        return gradient_share(self.compact[0]) * (self._most_merged if self._may_merge_more else len(self.compact[0]))

    @property
    def _fewest_sampled(self) -> int:
        return max(50 * self.design.n_coefficients, SAMPLED_ROWS)

    @cached_property
    def subsample(self) -> "Likelihood | None":
        """Some of the rows, if there are so many that a first fit to those saves passes."""
        count = max(len(self.compact[0].X) // SUBSAMPLE_SHARE, self._fewest_sampled)
        if 8 * count > len(self.compact[0].X):
            return None
        design, response = take_rows(self.design, self.response, scattered_rows(self.n_rows, count))
        return Likelihood(design, response) if response.total_weight > 0 else None

    def gram(self, threads: int) -> FloatArray:
        return gram_matrix(*self.compact, threads)

    def _sum_rows(self, point: FloatArray, with_hessian: bool, threads: int) -> RowSums:
        return sum_rows(point, with_hessian, threads, *self.compact)

    def bend(self, start: FloatArray, end: FloatArray) -> FloatArray | None:
        """What the gradient at `end` has beyond its tangent at `start`, by a second difference on a subsample."""
        if (part := self.subsample) is None:
            return None
        first, middle, last = (part._sum_rows(point, False, 1)[1] for point in (start, (start + end) / 2, end))
        with np.errstate(all="ignore"):
            return 2 * (first - 2 * middle + last) * self.response.total_weight / part.response.total_weight

    def sums_near_mode(self, rough: Expansion, prior: Density, prior_sds: FloatArray, threads: int) -> Sums:
        """From the expansion of the `subsample`, whose curvature serves for the first steps if it can.

        For that, the subsample must determine every direction. Otherwise its curvature misleads, and a search needs
        Hessians from two points to tell whether the rows are separated.
        """
        p, point, part = self.design.n_coefficients, rough.mode, self.subsample
        if part is None or np.linalg.norm(rough.factor[:p, :p] / prior_sds[:, None], 2) > _DETERMINED:
            return self.sums(point, threads)

        def evaluate(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient, _ = self._sum_rows(point, False, threads)
            gradient[p:] += self.dispersion.evaluate(point[p:])[1]
            return value, gradient + prior.evaluate(point)[1]

        root, slack = rough.root * np.sqrt(self.response.total_weight / part.response.total_weight), 0.0
        with np.errstate(all="ignore"):
            for found, share in plain_steps(evaluate, point, root):
                # Before a second step shows it, the share left is what sampling error should leave.
                if max(share, 2 * p / part.n_rows) * found.shortfall < _SLACK * p:
                    point, slack = found.mode, _SLACK * p
                    break
        return self.sums(point, threads)._replace(slack=slack)

    def sums(self, point: FloatArray, threads: int) -> Sums:
        p, own_curvature = self.design.n_coefficients, 0.0
        value, gradient, hessian = self._sum_rows(point, True, threads)
        constant, slope = self.dispersion.evaluate(point[p:])
        with np.errstate(all="ignore"):
            if self.family.own:
                nudged = np.append(point[:p], point[p] + _NUDGE)
                if self.family.own_multiplies_rows:  # which saves a pass
                    ahead = np.exp(_NUDGE) * gradient[p]
                else:
                    ahead = self._sum_rows(nudged, False, threads)[1][p]
                gradient[p] += slope[0]
                own_curvature = (gradient[p] - ahead - self.dispersion.evaluate(nudged[p:])[1][0]) / _NUDGE
            return Sums(point, value + constant, gradient, hessian, own_curvature)
