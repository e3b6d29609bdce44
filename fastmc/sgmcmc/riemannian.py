"""Stochastic-gradient samplers that follow a metric: SGRLD and SGRHMC."""

from functools import partial
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.sgmcmc.fields import RootField
from fastmc._core.sgmcmc.gradient import Gradient
from fastmc._core.sgmcmc.recipe import RiemannianKernel
from fastmc.sgmcmc.fields import MAX_DENSE, any_is_python, check_differences, compile_field, read_diffusion, read_field
from fastmc.sgmcmc.recipe import NamedSampler, Recipe, coupling
from fastmc.sgmcmc.settings import Decay, Pace


class RiemannianSampler(NamedSampler):
    def __init__(
        self,
        step_size: float,
        batch_size: int | None = None,
        precondition: bool = False,
        *,
        inverse_metric: Any,
        gamma: Any = None,
        dense: bool = False,
        schedule: Decay | None = None,
        steps_per_draw: int | None = None,
    ) -> None:
        super().__init__(step_size, batch_size, precondition, schedule, steps_per_draw)
        self.inverse_metric = read_diffusion("inverse_metric", inverse_metric)
        self.gamma, self.dense = read_field("gamma", gamma), bool(dense)

    @property
    def calls_python(self) -> bool:
        return any_is_python(self.inverse_metric, self.gamma)

    def _fields(self, theta: FloatArray) -> tuple[Any, Any]:
        metric = compile_field("inverse_metric", self.inverse_metric, theta, self.dense, shape_is_free=True)
        if self.gamma is None:
            check_differences(metric)
        return metric, compile_field("gamma", self.gamma, theta, False)


class SGRLD(RiemannianSampler):
    """Stochastic-gradient Riemannian Langevin dynamics. Approximate: a fixed step leaves a bias, which is checked for.

    With M the inverse metric, a step is ``theta += h * (M @ gradient + Gamma) + Normal(0, 2 * h * M)``.

    Parameters
    ----------
    step_size : float
    batch_size, precondition, schedule, steps_per_draw
        As for `SGLD`.
    inverse_metric : number, vector, matrix or function
        M, in any form that `Recipe` takes for D. It is a function of the model's unconstrained parameters, or
        with `precondition` of the whitened ones.
    gamma : function, optional
        ``Gamma[i] = sum over j of dM[i, j] / dtheta[j]``. By default it is found by differences.
    dense : bool
        Whether a compiled `inverse_metric` writes a matrix, not a diagonal.

    References
    ----------
    Patterson and Teh (2013), with the correction term of Ma, Chen and Fox (2015).
    """

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        return RiemannianKernel(gradient, start, pace, *self._fields(start))

    def _recipe(self, dim: int) -> Recipe:
        return Recipe(self.inverse_metric, gamma=self.gamma, dense=self.dense, **self._shared_settings())


class SGRHMC(RiemannianSampler):
    """Stochastic-gradient Riemannian Hamiltonian Monte Carlo. Approximate: its bias is checked for.

    With the inverse metric M = R' R, for the upper triangular or diagonal R, a step is
    ``r += h * (R @ gradient + Gamma - M @ r) + Normal(0, 2 * h * M)``, then ``theta += h * R' @ r``.

    Parameters
    ----------
    step_size, batch_size, precondition, inverse_metric, dense, schedule, steps_per_draw
        As for `SGRLD`.
    gamma : function, optional
        ``Gamma[i] = sum over j of dR[i, j] / dtheta[j]``: of the root, unlike SGRLD's. By default it is found
        by differences.

    References
    ----------
    The gSGRHMC of Ma, Chen and Fox (2015), A complete recipe for stochastic gradient MCMC, NeurIPS.
    """

    def _kernel(self, gradient: Gradient, start: FloatArray, pace: Pace) -> Kernel:
        return RiemannianKernel(gradient, np.concatenate([start, np.zeros_like(start)]), pace, *self._fields(start))

    def _recipe(self, dim: int) -> Recipe:
        dim = check_count("dim", dim, maximum=MAX_DENSE // 2)
        D, Q, gamma = (partial(self._recipe_part, name) for name in ("D", "Q", "gamma"))
        return Recipe(D, Q, auxiliary=dim, gamma=None if self.gamma is None else gamma, **self._shared_settings())

    def _recipe_part(self, name: str, z: FloatArray) -> FloatArray:
        dim = len(z) // 2
        metric, gamma = self._fields(z[:dim])
        if name == "gamma":
            return np.concatenate([np.zeros(dim), gamma.at(z[:dim])])
        root = RootField(metric).at(z[:dim])
        root = root.reshape(dim, dim) if metric.dense else np.diag(root)
        return coupling(root) if name == "Q" else np.pad(root.T @ root, (dim, 0))
