"""SciPy's distributions as measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.quadrature.measures import Gaussian, Measure, Uniform


@storable
class Marginals(Gaussian):
    """Independent distributions. The kernel sees standard normal scores, and f the quantiles at those."""

    def __init__(self, parts: Sequence[Any]) -> None:
        super().__init__(np.zeros(len(parts)), 1)
        # A file can hold one of SciPy's own as its name and arguments.
        self.parts = [(_name(part), part.args, part.kwds) if _name(part) else part for part in parts]

    def __repr__(self) -> str:
        return f"<Marginals: {self.dim} axes>"

    def to_user(self, x: FloatArray) -> FloatArray:
        columns = []
        for part, scores in zip(self.parts, x.T, strict=True):
            given = _family(part[0])(*part[1], **part[2]) if isinstance(part, tuple) else part
            lower, upper = (given.ppf, given.isf) if hasattr(given, "ppf") else (given.icdf, given.iccdf)
            tails = ndtr(-np.abs(scores))
            columns.append(np.where(scores < 0, lower(tails), upper(tails)))
        return np.column_stack(columns)


def _family(name: str) -> Any:
    from scipy import stats  # slow to import

    return family if isinstance(family := getattr(stats, name, None), stats.rv_continuous) else None


def _name(part: Any) -> str | None:
    """Of a frozen distribution from scipy.stats itself."""
    family = getattr(part, "dist", None)
    return family.name if family is not None and type(_family(family.name)) is type(family) else None


def _has_quantiles(part: Any) -> bool:
    return hasattr(part, "ppf") or hasattr(part, "icdf")


def from_scipy(given: Any) -> Measure | None:
    """The measure of a distribution or a list of independent ones; None for anything else."""
    if type(given).__name__ == "multivariate_normal_frozen":  # SciPy does not export the class
        return Gaussian(given.mean, given.cov)
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if not any(map(_has_quantiles, parts)):
        return None
    for axis, part in enumerate(parts):
        if not _has_quantiles(part) or getattr(part, "shapes", None):
            raise TypeError(f"Axis {axis} needs a SciPy distribution with its parameters, such as stats.gamma(2).")
        if np.ndim(median := part.median()) or not np.isfinite(median):
            raise ValueError(
                f"The distribution of axis {axis} has the median {median}. It needs valid, scalar parameters."
            )
        if hasattr(part, "pmf") and part.pmf(part.ppf(0.5) if hasattr(part, "ppf") else median) > 0:
            raise ValueError(
                f"The distribution of axis {axis} is discrete. Sum over its values, or pass draws from it."
            )
    names = set(map(_name, parts))
    if names == {"uniform"}:
        return Uniform(*np.transpose([part.support() for part in parts]))
    if names == {"norm"}:
        return Gaussian([part.mean() for part in parts], [part.var() for part in parts])
    return Marginals(parts)
