"""Polynomials that follow f away from the centre, which a process has beside its kernel.

To a kernel, a function that rises alike in every direction is as rare as any other shape. So it puts its nodes in one
shell, where they share an error that leaving one out cannot show. Real functions rise like that all the time. With
these trends in the process, the nodes spread out to measure them, and what error is left varies from node to node.
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.measures import Measure, even_powers

_HALF_DEGREES = np.array([1, 2, 2, 3, 3, 3])
_SDS = 2.5 * 0.2**_HALF_DEGREES  # beside a kernel of amplitude one at its default length scale
_NUMBERS_PER_BLOCK = 1 << 16
_LARGEST = 100  # only where there is no mass; any more would drown the kernel in rounding


class Trends:
    """The even powers at some points, less their means under the measure. So they add nothing to a kernel's mean."""

    def __init__(self, measure: Measure, x: FloatArray) -> None:
        with np.errstate(all="ignore"):
            means, sizes = measure.power_moments
            sds = _SDS * (1 - 1 / measure.dim)  # on one axis, a kernel expects these shapes often enough
            blocks = np.array_split(x, 1 + x.size // _NUMBERS_PER_BLOCK)  # as x may be millions of draws
            values = np.vstack([(even_powers(measure.standardise(part)) - means) * (sds / sizes) for part in blocks])
        self._values = np.nan_to_num(values, copy=False).clip(-_LARGEST, _LARGEST, out=values)
        self._lengths = measure.resolve(None).lengthscale

    def beside(self, kernel: CovarianceFunction) -> FloatArray:
        """T, where T T' adds to the kernel's matrix. High powers fade as the length scale grows, as a kernel's do."""
        stretch = np.exp(np.log(kernel.lengthscale / self._lengths).mean())
        return self._values / max(stretch, 1) ** _HALF_DEGREES
