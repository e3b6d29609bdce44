# Stirling's series, for a `Real` that the including file defines: a double, or a vector of them.

cdef enum:
    STIRLING_FROM = 12  # the series is accurate to rounding from here on


cdef inline Real stirling_series(Real r, Real* slope) noexcept nogil:
    # With r = 1 / x: log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, and its derivative in x. Differences of
    # log Gamma lose every digit at large shapes; differences of this lose none.
    cdef Real s = r * r
    slope[0] = -s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s * (1.0 / 132)))))
    return r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * (1.0 / 1188)))))
