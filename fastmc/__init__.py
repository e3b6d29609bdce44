"""Monte Carlo inference at the speed of the hardware."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from fastmc._config import show_config
from fastmc._include import get_include
from fastmc._version import __version__
from fastmc.glm import GLM
from fastmc.interop import from_numpyro, from_pymc, from_stan
from fastmc.loading import load
from fastmc.models import DataTarget, Program, Target
from fastmc.results import ConvergenceWarning, Posterior, WeightedSample
from fastmc.sampling import sample

if TYPE_CHECKING:
    from fastmc.crossvalidation import compare, loo
    from fastmc.regression import regress

__all__ = [
    "GLM",
    "ConvergenceWarning",
    "DataTarget",
    "Posterior",
    "Program",
    "Target",
    "WeightedSample",
    "__version__",
    "compare",
    "from_numpyro",
    "from_pymc",
    "from_stan",
    "get_include",
    "load",
    "loo",
    "regress",
    "sample",
    "show_config",
]
_LAZY = {"compare": "crossvalidation", "loo": "crossvalidation", "regress": "regression"}


def _subpackages() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def __getattr__(name: str) -> Any:
    # Subpackages load on first use, so that nobody waits for the ones they do not need.
    if name in _LAZY:
        return getattr(importlib.import_module(f"fastmc.{_LAZY[name]}"), name)
    if name not in _subpackages():
        raise AttributeError(f"module 'fastmc' has no attribute {name!r}")
    return importlib.import_module(f"fastmc.{name}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in _subpackages() if not name.startswith("_"))]
