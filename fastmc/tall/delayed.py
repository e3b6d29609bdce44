"""Delayed acceptance."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastmc._common.checks import check_positive
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.tall.delayed import DelayedKernel
from fastmc._core.tall.surrogate import Quadratic
from fastmc.chains import Plan, Request
from fastmc.chains.starts import starting_points
from fastmc.geometry.normal import MultiNormal
from fastmc.mcmc import AdaptiveMetropolis
from fastmc.models.base import ContinuousModel, Model
from fastmc.models.needs import require
from fastmc.tall.common import Walk, WalkPlan, WalkSampler, run_pilot
from fastmc.tall.modes import expand_at_modes, heaviest

_PILOT = 1000


class DelayedAcceptance(WalkSampler):
    """Random-walk Metropolis in which a cheap surrogate rejects most proposals first. Exact.

    Every proposal that passes is then tested against the model itself, so a poor surrogate costs only time.

    Parameters
    ----------
    surrogate : Model, optional
        A cheap model with the same parameters and bounds. A short run on it gives the proposal's covariance,
        unless the model is a GLM. A GLM or a model with traced rows needs none: its Laplace approximation serves.
    safeguard : float
        The surrogate's ratio is clipped to [safeguard, 1 / safeguard]. Acceptance is then at least safeguard**2
        times that of plain Metropolis, so a surrogate with light tails cannot trap the chain.
        At 1 the surrogate is ignored.
    steps_per_draw : int, optional
        By default ``2 * dim + 4``.

    References
    ----------
    Christen and Fox (2005); Banterle, Grazian, Lee and Robert (2015), "Accelerating Metropolis-Hastings
    algorithms by delayed acceptance".
    """

    def __init__(
        self, surrogate: Model | None = None, *, safeguard: float = 0.02, steps_per_draw: int | None = None
    ) -> None:
        super().__init__(steps_per_draw)
        if not (surrogate is None or isinstance(surrogate, ContinuousModel)):
            raise TypeError(
                f"surrogate must be a model of real parameters, not a {type(surrogate).__name__}. "
                "Wrap a log density as fastmc.Target(logp, dim)."
            )
        self.surrogate, self.safeguard = surrogate, check_positive("safeguard", safeguard)
        if self.safeguard > 1:
            raise ValueError(f"safeguard can be at most 1, not {safeguard}.")

    @property
    def calls_python(self) -> bool:
        return self.surrogate is not None and self.surrogate.calls_python

    def plan(self, model: Model, request: Request) -> Plan:
        surrogate, instead = self.surrogate, "Pass surrogate= a cheap model with the same parameters."
        given = require(model, "DelayedAcceptance", "real", "density", "mode")
        if surrogate is None:
            need = "linear" if model.offers("linear") else "terms"
            require(model, "With no surrogate=, DelayedAcceptance", need, instead=instead)
        elif surrogate.dim != given.dim:
            raise ValueError(f"The surrogate has {surrogate.dim} parameters, and the model {given.dim}.")
        else:
            surrogate.check_data()
        model = given.prepare(request.threads)
        problems: list[str] = []
        if model.linear is not None:
            whitening = model.linear.expand(request.threads).at_mode
        elif surrogate is None:
            expansion, problems = heaviest(expand_at_modes(model, request))
            whitening = expansion.at_mode
        else:
            whitening = _explore(model, surrogate, request)
        points = starting_points(model, request, whitening, needs_gradient=False)
        coordinates = np.zeros(model.dim), np.eye(model.dim)
        if surrogate is not None:
            coordinates = _surrogate_coordinates(model, surrogate, whitening.mean, whitening.factor)
        starts = whitening.whiten(points - whitening.mean)
        build = partial(self._kernel, model, coordinates)
        return WalkPlan(given, model, self, request, whitening, starts, build, problems=problems)

    def _kernel(self, model: ContinuousModel, coordinates: tuple[FloatArray, FloatArray], walk: Walk) -> Kernel:
        # Without a surrogate, the coordinates' zeros and identity also describe the standard normal.
        screen = Quadratic(0, *coordinates) if self.surrogate is None else self.surrogate.density
        return DelayedKernel(walk, model.density, screen, *coordinates, self.safeguard)


def _translate(source: ContinuousModel, target: ContinuousModel, points: FloatArray) -> FloatArray:
    try:
        return target.space.unconstrain(source.space.constrain(points))
    except ValueError as error:
        raise ValueError(f"The surrogate must have the model's bounds: {error}") from None


def _explore(model: ContinuousModel, surrogate: ContinuousModel, request: Request) -> MultiNormal:
    """The surrogate's mean, and an upper triangular factor of its covariance, in the model's coordinates."""
    init = None
    if request.init is not None:
        init = model.space.constrain(starting_points(model, request, None, needs_gradient=False)[0])
    plan = AdaptiveMetropolis().plan(surrogate, replace(request, chains=1, warmup=_PILOT, init=init))
    draws, _ = run_pilot(plan.kernel(0), request.rng, max(_PILOT, 5 * model.dim), _PILOT)
    try:
        points = model.space.unconstrain(plan.constrain(draws))
        reversed_root = np.linalg.cholesky(np.atleast_2d(np.cov(points[:, ::-1].T)))
    except ValueError as error:  # LinAlgError is one
        raise ValueError(f"The surrogate must be a proper density within the model's bounds: {error}") from None
    return MultiNormal(points.mean(axis=0), reversed_root[::-1, ::-1])


def _surrogate_coordinates(
    model: ContinuousModel, surrogate: ContinuousModel, point: FloatArray, factor: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The surrogate's own point and factor. Two GLMs, for one, standardise their columns differently."""
    steps = np.vstack([np.zeros(model.dim), factor.T, -factor.T])
    origin, *moved = _translate(model, surrogate, point + steps)
    forward, backward = np.split(np.array(moved) - origin, 2)
    if not (np.abs(forward + backward) <= 1e-3 * np.abs(forward).max(axis=0)).all():
        raise ValueError("The surrogate must have the model's bounds.")
    return origin, forward.T
