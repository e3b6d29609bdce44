# Each family's log likelihood as a function of the linear predictor, one vector of rows at a time.
from libc.math cimport NAN, exp

from fastmc._core.models.glm cimport (
    GAMMA, GAUSSIAN, LOGISTIC, NEGATIVE_BINOMIAL, POISSON, PROBIT, Family, has_own_parameter,
)
from fastmc._core.simd.vector cimport (
    LANES, prefetch, vabs, vd, vexp_each, vexp_negative, vif_less, vload, vlog, vlog1p_unit, vmax, vmin, vset, vstore,
    vsum,
)

cdef enum:
    LINE = 8  # doubles in a cache line
    GROUP = LANES // 2  # vectors whose exponentials are taken together: as many as the registers hold
    MAX_FACTORS = 512  # in each lane of a LogisticSum's product, so that it cannot overflow

# With equal weights the logistic's logarithms merge: the sum is total - log(product), each factor at most 2.
ctypedef struct LogisticSum:
    vd total, product

ctypedef struct Terms:
    vd value, slope, curvature, extra_slope

# (1 + 2a) exp(a^2) erfc(a) as a polynomial in (a - 4) / (a + 4), interpolated at Chebyshev points.
cdef double[23] SCALED_ERFC = [
    1.6403183696752708e-09, -6.984021100158542e-09, -1.673812797437216e-08, 9.290772873032215e-08,
    7.202517584836005e-08, -8.019174684327191e-07, 2.968409172531307e-07, 5.6894090899650724e-06,
    -1.1224122281497544e-05, -2.4387691264306046e-05, 0.00015062257137043143, -0.0001992610018544279,
    -0.0007577735257382458, 0.005031971017234254, -0.016197734020451597, 0.03716751538360477,
    -0.06633036581541651, 0.0937328350110569, -0.10103906603618064, 0.06809705425420673,
    0.015379652102618402, -0.139621116840557, 1.2329951186255526,
]


cdef inline vd capped_exp(vd x) noexcept nogil:
    # Stays finite, so that a row of weight zero adds zero. No sampler accepts a point near the cap.
    return vexp_negative(vmin(vset(700.0), x))


cdef inline Terms binomial_terms(vd eta, vd successes, vd trials) noexcept nogil:
    cdef Terms terms
    cdef vd small = vexp_negative(-vabs(eta)), likely = vset(1) / (1.0 + small), unlikely = small * likely
    cdef vd surprises = vif_less(eta, vset(0), successes, trials - successes)
    cdef vd excess = surprises - trials * unlikely
    terms.value = -surprises * vabs(eta) - trials * vlog1p_unit(small)
    terms.slope = vif_less(eta, vset(0), excess, -excess)
    terms.curvature = trials * likely * unlikely
    terms.extra_slope = vset(0)
    return terms


cdef inline Terms probit_terms(vd eta, vd y) noexcept nogil:
    cdef Terms terms
    cdef vd size = vabs(eta), a = size * 0.7071067811865476, t = (a - 4.0) / (a + 4.0), erfcx = vset(0)
    cdef int k
    for k in range(23):
        erfcx = erfcx * t + SCALED_ERFC[k]
    erfcx = erfcx / (1.0 + 2.0 * a)
    cdef vd odds = 0.5 * erfcx * vexp_negative(-a * a)
    odds = odds / (1.0 - odds)  # of the unlikely outcome
    cdef vd unlikely_hazard = vset(0.7978845608028654) / erfcx, likely_hazard = unlikely_hazard * odds
    cdef vd surprises = vif_less(eta, vset(0), y, 1.0 - y), expected = 1.0 - surprises
    cdef vd excess = surprises * unlikely_hazard - expected * likely_hazard
    terms.value = surprises * (vlog(0.5 * erfcx) - a * a) - expected * vlog1p_unit(odds)
    terms.slope = vif_less(eta, vset(0), excess, -excess)
    terms.curvature = (
        surprises * unlikely_hazard * vmax(vset(0), unlikely_hazard - size)
        + expected * likely_hazard * (likely_hazard + size)
    )
    terms.extra_slope = vset(0)
    return terms


cdef inline Terms negative_binomial_terms(vd eta, vd y, double shape, double log_shape) noexcept nogil:
    # No term here grows with the shape, so the Poisson limit loses no digits.
    cdef Terms terms
    cdef vd s = eta - log_shape, small = vexp_negative(-vabs(s)), large = vset(1) / (1.0 + small)
    cdef vd softplus = vmax(vset(0), s) + vlog1p_unit(small)
    cdef vd pull = (y + shape) * large * vif_less(s, vset(0), small, vset(1))
    terms.value = y * eta - (y + shape) * softplus
    terms.slope = y - pull
    terms.curvature = (y + shape) * small * large * large
    terms.extra_slope = pull - shape * softplus
    return terms


cdef inline Terms family_terms(int kind, vd eta, vd y, double extra, double log_extra) noexcept nogil:
    cdef Terms terms
    if kind == LOGISTIC:
        return binomial_terms(eta, y, vset(1))
    if kind == PROBIT:
        return probit_terms(eta, y)
    if kind == NEGATIVE_BINOMIAL:
        return negative_binomial_terms(eta, y, extra, log_extra)
    if kind == POISSON:
        terms.curvature = capped_exp(eta)
        terms.value = y * eta - terms.curvature
        terms.slope = y - terms.curvature
        terms.extra_slope = vset(0)
    elif kind == GAMMA:
        terms.curvature = vmin(vset(1e300), extra * y * capped_exp(-eta))
        terms.value = extra * (1.0 - eta) - terms.curvature
        terms.slope = terms.curvature - extra
        terms.extra_slope = terms.value
    elif kind == GAUSSIAN:
        terms.curvature = vset(extra)
        terms.slope = extra * (y - eta)
        terms.extra_slope = terms.slope * (y - eta)
        terms.value = -0.5 * terms.extra_slope
    else:
        terms = Terms(vset(NAN), vset(NAN), vset(NAN), vset(NAN))
    return terms


cdef inline const double* prefetch_lines(const double* start, Py_ssize_t n_lines) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(n_lines):
        prefetch(start + line * LINE)
    return start + n_lines * LINE


cdef inline void add_logistic(Py_ssize_t n, const double* eta, const double* y, LogisticSum* sum, double* slopes,
                              bint wants_slopes, double* curvatures, const double* ahead,
                              Py_ssize_t lines) noexcept nogil:
    # slopes is scratch even when they are not wanted. curvatures may be NULL.
    cdef vd product = sum.product, total = sum.total, linear, small, response, likely, unlikely
    cdef vd group[GROUP]
    cdef Py_ssize_t i = 0, k
    while i + GROUP * LANES <= n:
        ahead = prefetch_lines(ahead, GROUP * (lines - lines // 2))
        for k in range(GROUP):
            group[k] = vmax(vset(-709.1), -vabs(vload(eta + i + k * LANES)))
        vexp_each(GROUP, group)
        for k in range(GROUP):
            vstore(slopes + i + k * LANES, group[k])
        i += GROUP * LANES
    while i < n:
        vstore(slopes + i, vexp_negative(-vabs(vload(eta + i))))
        i += LANES
    i = 0
    while i < n:
        ahead = prefetch_lines(ahead, lines // 2)
        linear, small, response = vload(eta + i), vload(slopes + i), vload(y + i)
        product *= 1.0 + small
        total += response * linear - vmax(vset(0), linear)
        if curvatures != NULL:  # for Newton's method, which needs the digits of a row that is fitted almost perfectly
            likely = vset(1) / (1.0 + small)
            unlikely = small * likely
            vstore(slopes + i, vif_less(linear, vset(0), response - unlikely, (response - 1.0) + unlikely))
            vstore(curvatures + i, likely * unlikely)
        elif wants_slopes:
            vstore(slopes + i, response - vif_less(linear, vset(0), small, vset(1)) / (1.0 + small))
        i += LANES
    sum[0] = LogisticSum(total, product)


cdef inline double take_logistic(LogisticSum* sum) noexcept nogil:
    cdef double value = vsum(sum.total - vlog(sum.product))
    sum[0] = LogisticSum(vset(0), vset(1))
    return value


cdef inline double prefetching_terms(const Family* family, Py_ssize_t n, const double* eta, const double* y,
                                     const double* weights, double* values, double* slopes, double* curvatures,
                                     double* extra_slope, const double* ahead, Py_ssize_t lines) noexcept nogil:
    # This reads little memory of its own, so each vector also fetches `lines` cache lines from `ahead` on.
    cdef int kind = family.kind
    cdef double log_extra = family.log_extra, extra = 0
    if has_own_parameter(kind):
        extra = exp(-2 * log_extra if kind == GAUSSIAN else log_extra)  # the precision, or the shape
    cdef vd total = vset(0), extra_total = vset(0), weight = vset(1)
    cdef Terms row
    cdef Py_ssize_t i = 0
    while i < n:
        ahead = prefetch_lines(ahead, lines)
        row = family_terms(kind, vload(eta + i), vload(y + i), extra, log_extra)
        if weights != NULL:
            weight = vload(weights + i)
        total += weight * row.value
        extra_total += weight * row.extra_slope
        vstore(slopes + i, weight * row.slope)
        if values != NULL:
            vstore(values + i, weight * row.value)
        if curvatures != NULL:
            vstore(curvatures + i, weight * row.curvature)
        i += LANES
    extra_slope[0] += vsum(extra_total)
    return vsum(total)


cdef double terms(const Family* family, Py_ssize_t n, const double* eta, const double* y, const double* weights,
                  double* values, double* slopes, double* curvatures, double* extra_slope) noexcept nogil:
    cdef LogisticSum sum = LogisticSum(vset(0), vset(1))
    if family.kind == LOGISTIC and weights == NULL and values == NULL and n <= MAX_FACTORS:
        add_logistic(n, eta, y, &sum, slopes, True, curvatures, eta, 0)
        return take_logistic(&sum)
    return prefetching_terms(family, n, eta, y, weights, values, slopes, curvatures, extra_slope, eta, 0)
