"""Functions that follow f away from the centre, which a process has beside its kernel.

To a kernel, a function that changes alike in every direction is as rare as any other shape. So it puts its nodes in one
shell, where they share an error that leaving one out cannot show. Real functions change like that all the time. With
these trends in the process, the nodes spread out to measure them, and what error is left varies from node to node.

An estimate follows only the polynomials. Its rivals also follow waves in the distance from the centre, so that they do
not share the bias that polynomials leave, as in an f that levels off.
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.measures import Measure, even_powers

_POLYNOMIAL_ORDERS = np.array([1, 2, 2, 3, 3, 3])  # half their degrees
_FREQUENCIES = 0.4 * np.arange(1, 13)  # in radians for each sd of the squared distance
# These are beside a kernel of amplitude one, at its default length scale.
_POLYNOMIAL_SDS, _WAVE_SDS = 2.5 * 0.2**_POLYNOMIAL_ORDERS, 0.35 / (1 + _FREQUENCIES**2)
_NUMBERS_PER_BLOCK = 1 << 16
_LARGEST = 1e4  # reached only far from all mass, where any more would drown the kernel in rounding


class Trends:
    """The trends at some points, less their means under the measure. So they add nothing to a kernel's mean."""

    def __init__(self, measure: Measure, x: FloatArray, with_waves: bool = False) -> None:
        blocks = np.array_split(x, 1 + x.size // _NUMBERS_PER_BLOCK)  # as x may be millions of draws
        with np.errstate(all="ignore"):
            means, sizes = measure.power_moments
            powers = np.vstack([even_powers(measure.standardise(block)) for block in blocks])
            values = (powers - means) * (_POLYNOMIAL_SDS / sizes)
            if with_waves:
                first = np.exp(1j * _FREQUENCIES[0] / sizes[0] * powers[:, :1])
                waves = np.cumprod(np.broadcast_to(first, (len(x), len(_FREQUENCIES))), axis=1)
                waves = (waves - measure.wave_means(_FREQUENCIES / sizes[0])) * _WAVE_SDS
                values = np.hstack([values, waves.real, waves.imag])
        values *= 1 - 1 / measure.dim  # on one axis, a kernel expects these shapes often enough
        self._values = np.nan_to_num(values, copy=False).clip(-_LARGEST, _LARGEST, out=values)
        self._orders = np.pad(_POLYNOMIAL_ORDERS, (0, values.shape[1] - len(means)), constant_values=2)
        self._lengths = measure.resolve(None).lengthscale

    def beside(self, kernel: CovarianceFunction) -> FloatArray:
        """T, where T T' adds to the kernel's matrix. High orders fade as the length scale grows, as a kernel's do."""
        stretch = np.exp(np.log(kernel.lengthscale / self._lengths).mean())
        return self._values / max(stretch, 1) ** self._orders
