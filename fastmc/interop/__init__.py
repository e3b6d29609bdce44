"""PyMC models. The modules here import PyMC, so they load when `from_pymc` is called."""

from collections.abc import Iterable
from typing import Any

from fastmc._common.extras import import_extra
from fastmc.models.base import ContinuousModel

__all__ = ["from_pymc"]


def from_pymc(model: Any = None, *, deterministics: bool | str | Iterable[str] = True) -> ContinuousModel:
    """Compile a PyMC model's log density and gradient, so that its chains run in parallel without the GIL.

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
        the free variables on the constrained scale and then the deterministics.

    References
    ----------
    Abril-Pla et al. (2023), "PyMC: a modern, and comprehensive probabilistic programming framework in Python".
    """
    pymc = import_extra("pymc", "pymc")
    import_extra("numba", "pymc")
    from fastmc.interop.model import PyMCModel

    model = pymc.modelcontext(model)
    if not (type(model).__module__.startswith("pymc.model") or isinstance(model, pymc.Model)):
        raise TypeError(f"model must be a pymc.Model, not a {type(model).__name__}.")
    return PyMCModel(model, deterministics)
