"""Kernel means of boxes and Gaussians, in coordinates already multiplied by the kernel's rates."""

import math

import numpy as np
from scipy.special import erf, erfcx, gammainc, ndtr, voigt_profile

from fastmc._common.types import FloatArray
from fastmc.quadrature.kernels import CAUCHY

# A Matérn factor is exp(-u) times the polynomial with these coefficients.
_POLYNOMIALS = {0.5: (1.0, 0.0, 0.0), 1.5: (1.0, 1.0, 0.0), 2.5: (1.0, 1.0, 1 / 3)}
_FRACTION_FROM, _FRACTION_TERMS = 3.0, 64
_POINT_MASS = 1e-50  # a smaller sd gives the same kernel means, but squares overflow on the way


def _integral_to(nu: float, u: FloatArray) -> FloatArray:
    """The integral of the one-dimensional kernel from 0 to u."""
    if nu == math.inf:
        return math.sqrt(math.pi) / 2 * erf(u)
    if nu == CAUCHY:
        return np.arctan(u)
    _, linear, square = _POLYNOMIALS[nu]
    size = np.minimum(np.abs(u), 750)
    tail = (linear + 2 * square + square * size) * size * np.exp(-size)
    return np.copysign(-(1 + linear + 2 * square) * np.expm1(-size) - tail, u)


def box_mean(nu: float, above_low: FloatArray, below_high: FloatArray, width: FloatArray) -> FloatArray:
    """E k(x, Y) for uniform Y, from x - low and high - x, each of shape (m, dim)."""
    return ((_integral_to(nu, above_low) + _integral_to(nu, below_high)) / width).prod(axis=1)


def box_total(nu: float, width: FloatArray) -> float:
    """E k(Y, Y'). Incomplete gamma functions keep it accurate for a box far narrower than the length scale."""
    if nu == math.inf:
        moment = -np.expm1(-(width**2)) / 2
    elif nu == CAUCHY:
        moment = np.log1p(width**2) / 2
    else:
        moment = sum(c * math.factorial(k + 1) * gammainc(k + 2, width) for k, c in enumerate(_POLYNOMIALS[nu]))
    return float(np.prod(2 * (_integral_to(nu, width) - moment / width) / width))


def gaussian_mean(nu: float, offsets: FloatArray, cov: FloatArray) -> FloatArray:
    """E k(x, Y) for Gaussian Y, from x - mean of shape (..., m, dim) and cov of shape (..., dim, dim).

    Only the RBF allows correlations.
    """
    variances = np.diagonal(cov, axis1=-2, axis2=-1)[..., None, :]
    if nu == CAUCHY:
        return (math.pi * voigt_profile(offsets, np.sqrt(variances), 1)).prod(axis=-1)
    if nu < math.inf:
        sd = np.broadcast_to(np.maximum(np.sqrt(variances), _POINT_MASS), offsets.shape)
        return (_one_side(nu, offsets / sd, sd) + _one_side(nu, -offsets / sd, sd)).prod(axis=-1)
    # Scale to a unit diagonal first, as eigenvalues are accurate only relative to the largest.
    unit = np.sqrt(1 + 2 * variances)
    values, vectors = np.linalg.eigh((np.eye(cov.shape[-1]) + 2 * cov) / unit / unit.mT)
    roots = np.sqrt(np.maximum(values[..., None, :], unit.max(axis=-1, keepdims=True) ** -2))
    whitened = offsets @ (vectors / roots / unit.mT)
    return np.exp(-np.einsum("...j,...j->...", whitened, whitened) - np.log(unit * roots).sum(axis=-1))


def gaussian_even_powers(mean: FloatArray, cov: FloatArray) -> FloatArray:
    """The means of `measures.even_powers`: by each axis's moments, the cumulants of a squared length, and Stein."""
    squares, variances, shifted, squared_cov = mean**2, np.diag(cov), cov @ mean, cov @ cov
    m2, m3 = squares + variances, mean * (squares + 3 * variances)
    m4 = mean * m3 + 3 * variances * m2
    m6 = mean * (mean * m4 + 4 * variances * m3) + 5 * variances * m4
    first, second, third = np.sum([m2 - 1, m4 - 2 * m2 + 1, m6 - 3 * m4 + 3 * m2 - 1], axis=1)
    variance = 2 * np.trace(squared_cov) + 4 * mean @ shifted
    skew = 8 * np.vdot(squared_cov, cov) + 24 * shifted @ shifted
    joint = 8 * shifted @ (m3 - mean) + np.diag(squared_cov) @ (12 * m2 - 4)
    cube = first**3 + 3 * first * variance + skew
    return np.array([first, second, first**2 + variance, third, first * second + joint, cube])


def _one_side(nu: float, t: FloatArray, sd: FloatArray) -> FloatArray:
    """The integral over s > 0 of the Matérn factor at sd * s, times the standard normal density at s - t."""
    slope, density = sd - t, np.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    # m0, m1 and m2 are the integrals of 1, s and s**2 against exp(-sd * s) times that density.
    m0 = density * math.sqrt(math.pi / 2) * erfcx(np.abs(slope) / math.sqrt(2))
    rising = slope < 0
    m0[rising] = np.exp((sd * (sd / 2 - t))[rising]) * ndtr(-slope[rising])
    m1 = density - slope * m0
    m2 = m0 - slope * m1
    if (steep := slope > _FRACTION_FROM).any():
        # Those differences cancel here, but a continued fraction gives the ratios m2 / m1 and m1 / m0.
        b, ratio = slope[steep], 0.0
        for k in range(_FRACTION_TERMS, 1, -1):
            ratio = k / (b + ratio)
        m1[steep] = m0[steep] / (b + ratio)
        m2[steep] = m1[steep] * ratio
    _, linear, square = _POLYNOMIALS[nu]
    return m0 + sd * (linear * m1 + square * sd * m2)
