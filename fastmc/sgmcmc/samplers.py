"""Stochastic-gradient samplers with constant diffusion: SGLD, SGHMC and SGNHT."""

import math
from functools import partial

import numpy as np

from fastmc._common.checks import check_choice, check_count, check_positive
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.sgmcmc.diffusion import LangevinKernel, MomentumKernel
from fastmc._core.sgmcmc.gradient import Gradient
from fastmc.sgmcmc.fields import MAX_DENSE
from fastmc.sgmcmc.recipe import NamedSampler, Recipe, coupling
from fastmc.sgmcmc.settings import Decay, Pace


class SGLD(NamedSampler):
    """Stochastic-gradient Langevin dynamics. Approximate: a fixed step leaves a bias, which is checked for.

    Euler's step is ``theta += h * gradient + sqrt(2 * h) * noise``.

    Parameters
    ----------
    step_size : float, optional
        h, which is half the epsilon of Welling and Teh. With `precondition` its unit is the posterior's own
        scale, and by default it is chosen. Without, it applies to the model's unconstrained parameters.
    batch_size : int, optional
        Rows drawn for each step, with replacement. By default enough that their noise adds 1% to the variance,
        or 128 without `precondition`. A size of all rows or more gives the exact gradient, and so does
        `precondition` when most rows matter too much to be left out.
    precondition : bool
        Find the mode, whiten, and use control variates with weighted rows, for at most 2,000 parameters.
        False gives the textbook method.
    integrator : {"leimkuhler_matthews", "euler"}
        The first averages each noise with the one before, and has no step bias on a Gaussian.
    schedule : Decay, optional
        Makes the steps decrease.
    steps_per_draw : int, optional
        By default one if `step_size` is given, and otherwise enough for nearly independent draws.

    References
    ----------
    Welling and Teh (2011); Leimkuhler and Matthews (2013).
    """

    def __init__(
        self,
        step_size: float | None = None,
        batch_size: int | None = None,
        precondition: bool = True,
        *,
        integrator: str = "leimkuhler_matthews",
        schedule: Decay | None = None,
        steps_per_draw: int | None = None,
    ) -> None:
        self.integrator = check_choice("integrator", integrator, ["leimkuhler_matthews", "euler"])
        super().__init__(step_size, batch_size, precondition, schedule, steps_per_draw)

    def _default_step(self) -> float:
        return 0.02 if self.integrator == "euler" else 0.5

    def _noise_gain(self, h: float) -> float:
        return h / max(2 - h, 1)

    def _heating(self, h: float) -> float:
        return h / 2

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        return LangevinKernel(gradient, start, pace, self.integrator != "euler")

    def _recipe(self, dim: int) -> Recipe:
        return Recipe(np.ones(dim), **self._shared_settings())


class MomentumSampler(NamedSampler):
    def __init__(
        self,
        step_size: float | None = None,
        batch_size: int | None = None,
        precondition: bool = True,
        *,
        friction: float = 1.0,
        integrator: str = "baoab",
        schedule: Decay | None = None,
        steps_per_draw: int | None = None,
    ) -> None:
        self.friction = check_positive("friction", friction)
        self.integrator = check_choice("integrator", integrator, ["baoab", "euler"])
        super().__init__(step_size, batch_size, precondition, schedule, steps_per_draw)

    def _time_per_draw(self) -> float:
        return 3 * max(self.friction, 1 / self.friction)

    def _noise_gain(self, h: float) -> float:
        return h * h / math.tanh(self.friction * h / 2) / max(4 - h * h, 1)


class SGHMC(MomentumSampler):
    """Stochastic-gradient Hamiltonian Monte Carlo. Approximate: a fixed step leaves a bias, which is checked for.

    Euler's step is ``r += h * (gradient - friction * r) + sqrt(2 * friction * h) * noise``, then
    ``theta += h * r``.

    Parameters
    ----------
    step_size, batch_size, precondition, schedule, steps_per_draw
        As for `SGLD`.
    friction : float
        The rate at which momentum is renewed. About one over the widest posterior sd is best.
    integrator : {"baoab", "euler"}
        BAOAB has no step bias on a Gaussian.

    References
    ----------
    Chen, Fox and Guestrin (2014); Leimkuhler and Matthews (2013).
    """

    def _default_step(self) -> float:
        return 0.2 / max(self.friction, 1) if self.integrator == "euler" else 1.0

    def _heating(self, h: float) -> float:
        return h / (2 * self.friction)

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        state = np.concatenate([start, np.zeros_like(start)])
        return MomentumKernel(gradient, state, pace, self.friction, self.integrator == "baoab")

    def _recipe(self, dim: int) -> Recipe:
        dim = check_count("dim", dim, maximum=MAX_DENSE // 2)
        diffusion = np.repeat([0, self.friction], dim)
        return Recipe(diffusion, coupling(np.eye(dim)), auxiliary=dim, **self._shared_settings())


class SGNHT(MomentumSampler):
    """The stochastic-gradient Nose-Hoover thermostat. Approximate: a fixed step leaves a bias, which is checked for.

    This is `SGHMC` with a friction that rises until the momenta have unit variance. It so absorbs gradient
    noise, if that is the same in every direction.

    Parameters
    ----------
    step_size : float
        Required. Otherwise as for `SGLD`.
    batch_size, precondition, schedule, steps_per_draw
        As for `SGLD`.
    friction : float
        The strength of the injected noise, and the thermostat's first value.
    integrator : {"baoab", "euler"}
        "baoab" puts half a step of the thermostat on each side of the friction.

    References
    ----------
    Ding, Fang, Babbush, Chen, Skeel and Neven (2014); Leimkuhler and Shang (2016).
    """

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        state = np.concatenate([start, np.zeros_like(start), [self.friction]])
        return MomentumKernel(gradient, state, pace, self.friction, self.integrator == "baoab")

    def _recipe(self, dim: int) -> Recipe:
        dim = check_count("dim", dim, maximum=(MAX_DENSE - 1) // 2)
        return Recipe(
            np.repeat([0, self.friction, 0], [dim, dim, 1]),
            _thermostat_curl,
            auxiliary=np.append(np.zeros(dim), self.friction),
            energy_gradient=partial(_thermostat_energy_gradient, self.friction),
            gamma=np.append(np.zeros(2 * dim), -1),
            **self._shared_settings(),
        )


def _thermostat_curl(z: FloatArray) -> FloatArray:
    dim = len(z) // 2
    curl = np.zeros((len(z), len(z)))
    curl[:-1, :-1] = coupling(np.eye(dim))
    curl[dim:-1, -1], curl[-1, dim:-1] = z[dim:-1] / dim, -z[dim:-1] / dim
    return curl


def _thermostat_energy_gradient(friction: float, z: FloatArray) -> FloatArray:
    """Of r.r / 2 + dim (thermostat - friction)**2 / 2."""
    dim = len(z) // 2
    return np.concatenate([np.zeros(dim), z[dim:-1], [dim * (z[-1] - friction)]])
