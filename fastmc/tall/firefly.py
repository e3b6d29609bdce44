"""Firefly Monte Carlo."""

from functools import partial

from fastmc._common.checks import check_positive
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.tall.firefly import FireflyKernel
from fastmc._core.tall.surrogate import Quadratic
from fastmc.chains import Plan, Request
from fastmc.linear.leverage import leverages
from fastmc.linear.model import Linear
from fastmc.models.base import Model
from fastmc.tall.common import Walk, WalkPlan, WalkSampler, first_zs, linear_of, whitened_gram, whitened_prior


class Firefly(WalkSampler):
    """Firefly Monte Carlo for logistic regression. Exact.

    Each row's likelihood has a Gaussian lower bound that touches it at the mode, and a flag. A random walk reads
    only the rows flagged bright, but refreshing the flags reads a fixed share of all rows at every step. The
    result's ``stats`` include "bright_rows".

    Parameters
    ----------
    flip_rate : float, optional
        The probability that a dark row proposes to go bright in a step. Flags mix in about its inverse. By default
        0.01, or what gives 20 rows a step if that is more.
    steps_per_draw : int, optional
        By default ``2 * dim + 4``.

    References
    ----------
    Maclaurin and Adams (2014), "Firefly Monte Carlo: exact MCMC with subsets of data".
    """

    def __init__(self, flip_rate: float | None = None, *, steps_per_draw: int | None = None) -> None:
        super().__init__(steps_per_draw)
        self.flip_rate = None if flip_rate is None else check_positive("flip_rate", flip_rate, below=1)

    def plan(self, model: Model, request: Request) -> Plan:
        linear = linear_of(model, "Firefly", request.threads, "density", "minorant")
        design, response, expansion = linear.design, linear.response, linear.expand(request.threads)
        starts = first_zs(linear, expansion, request)
        eta = leverages(design, response, expansion.whitening, request.threads)[0]
        curvatures = linear.family.minorant(eta) * (1 if response.weights is None else response.weights)
        gram = whitened_gram(design, expansion.factor, curvatures, request.threads)
        # The bounds touch the likelihood at the expansion point, so they share its gradient.
        build = partial(self._kernel, linear, expansion.shift, gram + whitened_prior(linear, expansion))
        return WalkPlan(model, linear, self, request, expansion.whitening, starts, build)

    def _kernel(self, model: Linear, gradient: FloatArray, curvature: FloatArray, walk: Walk) -> Kernel:
        flip_rate = self.flip_rate or min(max(0.01, 20 / model.n_rows), 0.5)
        return FireflyKernel(walk, model.design.rows(model.response), Quadratic(0, gradient, curvature), flip_rate)
