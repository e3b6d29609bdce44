"""Models written for PyMC, NumPyro and Stan. The modules here import those, so they load on use."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastmc._common.extras import import_extra
from fastmc.models.base import ContinuousModel

__all__ = ["from_numpyro", "from_pymc", "from_stan"]


def from_pymc(model: Any = None, *, deterministics: bool | str | Iterable[str] = True) -> ContinuousModel:
    """Take a PyMC model. Its graph is lowered onto fastmc's, or compiled with numba if that lacks an operation.

    Parameters
    ----------
    model : pymc.Model, optional
        By default that of the enclosing ``with`` block. Its free variables must be continuous. Its data are
        compiled in, so call `from_pymc` again after ``pm.set_data``.
    deterministics : bool or list of str
        Which deterministics results carry: all, none, or those named.

    Returns
    -------
    ContinuousModel
        Its ``dim`` counts the unconstrained parameters. Its ``names``, and so the columns of a result, are
        the free variables on the constrained scale and then the deterministics. Its ``backend`` is "graph" or
        "numba".

    References
    ----------
    Abril-Pla et al. (2023), "PyMC: a modern, and comprehensive probabilistic programming framework in Python".
    """
    pymc = import_extra("pymc", "pymc")
    from fastmc.interop.pymc.model import PyMCModel

    model = pymc.modelcontext(model)
    if not (type(model).__module__.startswith("pymc.model") or isinstance(model, pymc.Model)):
        raise TypeError(f"model must be a pymc.Model, not a {type(model).__name__}.")
    return PyMCModel(model, deterministics)


def from_stan(
    program: str | os.PathLike[str], data: Mapping[str, Any] | str | os.PathLike[str] | None = None
) -> ContinuousModel:
    """Take a Stan program, with no compiler. Its chains run in parallel without the GIL.

    Parameters
    ----------
    program : str or Path
        The program's text, or its file.
    data : dict or Path, optional
        Numbers and arrays by name, or a JSON file of them.

    Returns
    -------
    ContinuousModel
        A result's columns are the parameters, the transformed parameters and the generated quantities, with Stan's
        shapes and its indices from 1. The density leaves out the constants that Stan drops.

    References
    ----------
    Carpenter et al. (2017), Stan: a probabilistic programming language, Journal of Statistical Software 76.
    """
    import_extra("stanli", "stan")
    import_extra("bridgestan", "stan")
    from fastmc.interop.stan import StanModel

    return StanModel(program, data)


def from_numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ContinuousModel:
    """Take a NumPyro model. Its jaxpr is lowered onto fastmc's graph, or jitted if that lacks an operation.

    Parameters
    ----------
    model : callable
        Its latent sites must be continuous. It is run in float64, whatever JAX's setting.
    *args, **kwargs
        Passed on to it. Their arrays are copied.

    Returns
    -------
    ContinuousModel
        A result's columns are the latent sites, and then the deterministic ones. Its ``backend`` is "graph" or "jax".

    References
    ----------
    Phan, Pradhan and Jankowiak (2019), Composable effects for flexible and accelerated probabilistic programming.
    """
    if not callable(model):
        raise TypeError(f"model must be a NumPyro model's function, not {model!r}.")
    import_extra("numpyro", "numpyro")
    from fastmc.interop.numpyro.model import NumPyroModel

    return NumPyroModel(model, args, kwargs)
