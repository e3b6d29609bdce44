"""Any sampler of the complete recipe, from its two matrices."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.sgmcmc.gradient import Gradient
from fastmc._core.sgmcmc.recipe import RecipeKernel
from fastmc.sgmcmc.base import StochasticGradientSampler
from fastmc.sgmcmc.fields import any_is_python, check_differences, compile_field, read_diffusion, read_field
from fastmc.sgmcmc.settings import Decay, Pace


def coupling(root: FloatArray) -> FloatArray:
    """The Q on (theta, r) that moves theta by root' r, and r by root times the gradient."""
    zeros = np.zeros_like(root)
    return np.block([[zeros, -root.T], [root, zeros]])


class Recipe(StochasticGradientSampler):
    """The sampler with diffusion D and curl Q. Approximate: a fixed step leaves a bias, which is checked for.

    The state z is the model's unconstrained parameters, then the auxiliaries. Its energy H is minus the log
    density plus the auxiliaries' energy, and one step is
    ``z += h * (Gamma - (D + Q) @ gradient of H) + Normal(0, h * (2 * D - h * B))``.

    Each of `D`, `Q`, `energy_gradient`, `gamma` and `B` is a constant, a function of z, or a compiled function
    ``int f(intptr_t n, double *z, double *out, void *user_data)``, which finds `out` zeroed and returns 1.

    Parameters
    ----------
    D : number, vector, matrix or function
        Symmetric and positive semidefinite. A number or a vector is a diagonal. A matrix has at most 1,000 rows.
    Q : matrix or function, optional
        Skew-symmetric.
    step_size : float
    auxiliary : int or array
        The number of auxiliary variables, which then start at zero, or their starting values.
    energy_gradient : function, optional
        The gradient of the auxiliaries' energy, in all of z. For every value of the parameters, exp(-energy)
        must have the same integral. By default the auxiliaries are standard normal.
    gamma : vector or function, optional
        ``Gamma[i] = sum over j of d(D + Q)[i, j] / dz[j]``. By default it is found by differences, which costs
        two calls of D and Q for each value in z.
    B : number, vector, matrix or function, optional
        An estimate of ``(D + Q) V (D + Q)'``, for gradient noise of covariance V.
    dense : bool
        Whether a compiled D or B writes a row-major matrix, not a diagonal.
    batch_size, precondition, schedule, steps_per_draw
        As for `SGLD`. With `precondition`, z holds the whitened parameters.

    References
    ----------
    Ma, Chen and Fox (2015), A complete recipe for stochastic gradient MCMC, NeurIPS.
    """

    def __init__(
        self,
        D: Any,
        Q: Any = None,
        *,
        step_size: float,
        auxiliary: int | ArrayLike = 0,
        energy_gradient: Any = None,
        gamma: Any = None,
        B: Any = None,
        dense: bool = False,
        batch_size: int | None = None,
        precondition: bool = False,
        schedule: Decay | None = None,
        steps_per_draw: int | None = None,
    ) -> None:
        super().__init__(step_size, batch_size, precondition, schedule, steps_per_draw)
        self.D, self.Q = read_diffusion("D", D), read_field("Q", Q)
        if isinstance(Q := self.Q, np.ndarray) and (Q.ndim != 2 or np.abs(Q + Q.T).max() > 1e-9 * np.abs(Q).max()):
            raise ValueError("Q must be a skew-symmetric matrix.")
        if np.ndim(auxiliary):
            self.auxiliary = as_vector("auxiliary", auxiliary, np.size(auxiliary)).copy()
        else:
            self.auxiliary = np.zeros(check_count("auxiliary", auxiliary, minimum=0, maximum=10**8))
        self.energy_gradient, self.gamma = read_field("energy_gradient", energy_gradient), read_field("gamma", gamma)
        self.B, self.dense = None if B is None else read_diffusion("B", B), bool(dense)

    @property
    def calls_python(self) -> bool:
        return any_is_python(self.D, self.Q, self.energy_gradient, self.gamma, self.B)

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        z = np.concatenate([start, self.auxiliary])
        D = compile_field("D", self.D, z, self.dense, shape_is_free=True)
        B = compile_field("B", self.B, z, self.dense, shape_is_free=True)
        Q, gamma = compile_field("Q", self.Q, z, True), compile_field("gamma", self.gamma, z, False)
        if gamma is None:
            check_differences(D, Q)
        energy_gradient = compile_field("energy_gradient", self.energy_gradient, z, False)
        return RecipeKernel(gradient, z, pace, D, Q, B, gamma, energy_gradient)


class NamedSampler(StochasticGradientSampler):
    """A recipe that has a quicker kernel of its own."""

    @abstractmethod
    def _recipe(self, dim: int) -> Recipe: ...

    def recipe(self, dim: int) -> Recipe:
        """The same process as a `Recipe`. It needs a `step_size`.

        Parameters
        ----------
        dim : int
            The number of parameters in the model.
        """
        return self._recipe(check_count("dim", dim))

    def _shared_settings(self) -> dict[str, Any]:
        names = ["step_size", "batch_size", "precondition", "schedule", "steps_per_draw"]
        return {name: getattr(self, name) for name in names}
