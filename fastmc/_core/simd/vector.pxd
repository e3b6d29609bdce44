# The vector type and its elementary functions, for `*_vector.pxi` templates alone.
# Cython believes that `vd` is a double, so + - * / work on it, with scalars too. It cannot catch a
# scalar assigned to a `vd` or divided by one, or a comparison of two: use vset and vif_less.

cdef extern from "fastmc/_core/simd/vector.h" nogil:
    ctypedef double vd
    enum: LANES
    void prefetch(const void* address)
    vd vset(double value)
    vd vload(const double* source)
    void vstore(double* target, vd v)
    vd vabs(vd v)
    vd vif_less(vd a, vd b, vd then, vd otherwise)
    vd vmin(vd a, vd b)
    vd vmax(vd a, vd b)
    vd vsqrt(vd v)
    double vsum(vd v)
    vd vpow2(vd shifted)
    vd vsplit(vd v, vd* exponent)


cdef enum:
    ABREAST = 4  # the most vectors that vexp_each takes


cdef inline void vexp_each(Py_ssize_t n, vd* x) noexcept nogil:
    # exp(x) in place for -709.1 <= x <= 710, to a few units in the last place. The ends give 0 and inf.
    # Each step waits for the last, so the vectors take turns at every one. n should be a constant.
    cdef vd shifted[ABREAST]
    cdef vd r2[ABREAST]
    cdef vd even[ABREAST]
    cdef vd odd[ABREAST]
    cdef vd power
    cdef Py_ssize_t k
    for k in range(n):
        shifted[k] = x[k] * 1.4426950408889634 + 6755399441055744.0
    for k in range(n):
        power = shifted[k] - 6755399441055744.0
        x[k] = (x[k] - power * 0.6931471803691238) - power * 1.9082149292705877e-10
        r2[k] = x[k] * x[k]
    # Taylor's series to degree 12, its even and odd halves side by side to shorten the chain.
    for k in range(n):
        even[k] = (r2[k] * (1.0 / 479001600.0) + (1.0 / 3628800.0)) * r2[k] + (1.0 / 40320.0)
        odd[k] = (r2[k] * (1.0 / 39916800.0) + (1.0 / 362880.0)) * r2[k] + (1.0 / 5040.0)
    for k in range(n):
        even[k] = ((even[k] * r2[k] + (1.0 / 720.0)) * r2[k] + (1.0 / 24.0)) * r2[k] + 0.5
        odd[k] = ((odd[k] * r2[k] + (1.0 / 120.0)) * r2[k] + (1.0 / 6.0)) * r2[k] + 1.0
    for k in range(n):
        x[k] = ((even[k] * x[k] + odd[k]) * x[k] + 1.0) * vpow2(shifted[k])


cdef inline vd vexp_bounded(vd x) noexcept nogil:
    vexp_each(1, &x)
    return x


cdef inline vd vexp_negative(vd x) noexcept nogil:
    # exp(x) for x <= 0.
    return vexp_bounded(vmax(vset(-709.1), x))


cdef inline vd vexp(vd x) noexcept nogil:
    return vexp_negative(vmin(vset(710.0), x))


cdef inline vd vlog_ratio(vd s) noexcept nogil:
    # log((1 + s) / (1 - s)) for |s| <= 0.1716, by the series of 2 atanh(s).
    cdef vd s2 = s * s, s4 = s2 * s2
    cdef vd low = s4 * (2.0 / 17.0) + (2.0 / 13.0)
    cdef vd high = s4 * (2.0 / 19.0) + (2.0 / 15.0)
    low = low * s4 + (2.0 / 9.0)
    high = high * s4 + (2.0 / 11.0)
    low = low * s4 + (2.0 / 5.0)
    high = high * s4 + (2.0 / 7.0)
    low = low * s4 + 2.0
    high = high * s4 + (2.0 / 3.0)
    return s * (high * s2 + low)


cdef inline vd vlog(vd x) noexcept nogil:
    # log(x) for a finite, positive, normal x.
    cdef vd exponent
    cdef vd mantissa = vsplit(x, &exponent)
    return exponent * 0.6931471805599453 + vlog_ratio((mantissa - 1.0) / (mantissa + 1.0))


cdef inline vd vlog1p_unit(vd x) noexcept nogil:
    # log(1 + x) for 0 <= x <= 1, with full relative accuracy near zero.
    cdef vd halve = vif_less(vset(0.41421356237309503), x, vset(1.0), vset(0.0))
    return halve * 0.6931471805599453 + vlog_ratio((x - halve) / (x + 2.0 + halve))
