# The elementwise operations: on one number, and on a block of them.

from libc.math cimport (
    INFINITY, M_PI, M_SQRT1_2, NAN, asinh, atan2, cos, erf, erfc, exp, expm1, fabs, floor, lgamma, log, log1p, pow,
    sin, sqrt, tan,
)

cdef extern from *:
    ctypedef void flattened "__attribute__((flatten)) void"  # inlines every call, which gcc would judge too much

ctypedef vd Real

include "fastmc/_core/models/stirling.pxi"


cdef inline vd vlog_gamma(vd x, bint slope) noexcept nogil:
    # log Gamma or its slope for a positive x, by Stirling's series and, below its reach, Gamma's recurrence.
    cdef vd product = x, product_slope = vset(1), series_slope, reach = vset(STIRLING_FROM)
    cdef int k
    for k in range(1, STIRLING_FROM):
        product_slope = product_slope * (x + <double> k) + product
        product = product * (x + <double> k)
    cdef vd y = vif_less(x, reach, x + reach, x)
    cdef vd r = vset(1) / y
    cdef vd series = stirling_series(r, &series_slope)
    if slope:
        return vlog(y) - 0.5 * r + series_slope - vif_less(x, reach, product_slope / product, vset(0))
    return (y - 0.5) * (vlog(y) - 1.0) + 0.4189385332046727 + series - vlog(vif_less(x, reach, product, vset(1)))


cdef inline vd vlog1p(vd x) noexcept nogil:
    cdef vd u = x + 1.0  # what this rounds away matters only near 1, where 2 - u will do for 1 / u
    return vlog(u) + (x - (u - 1.0)) * vmax(vset(0), vset(2) - u)


cdef inline vd vexpm1(vd x) noexcept nogil:
    cdef vd series = vset(1)
    cdef int k
    for k in range(13, 1, -1):
        series = series * x * (1.0 / k) + 1.0
    return vif_less(vabs(x), vset(0.3), series * x, vexp_bounded(x) - 1.0)


cdef inline vd vround(vd x) noexcept nogil:
    return (x + 6755399441055744.0) - 6755399441055744.0


cdef inline vd vsine(vd x, double turn) noexcept nogil:
    # sin(x + turn * pi), for a turn of 0 or 1/2.
    cdef vd whole = vround(x * (1 / M_PI) + turn), series = vset(1)
    cdef vd k = whole - turn
    x = ((x - k * 3.1415926534682512) - k * 1.2154201012607932e-10) - k * 4.044532497591901e-21
    cdef int j
    for j in range(20, 0, -2):
        series = series * (x * x) * (-1.0 / (j * (j + 1))) + 1.0
    return series * x * (vset(1) - 4.0 * vabs(0.5 * whole - vround(0.5 * whole)))


cdef double digamma(double x) noexcept nogil:
    if x <= 0:
        return digamma(1 - x) - M_PI / tan(M_PI * x)
    return vsum(vlog_gamma(vset(x), True)) / LANES if x < INFINITY else x


cdef double log_ndtr(double x) noexcept nogil:
    if x > -20:
        return log1p(-0.5 * erfc(x * M_SQRT1_2)) if x > 0 else log(0.5 * erfc(-x * M_SQRT1_2))
    cdef double series = 1
    cdef int k
    for k in range(19, 0, -2):
        series = 1 - k * series / (x * x)
    return -0.5 * x * x - 0.9189385332046727 + log(series / -x)


cdef inline double choice(int64_t op, double a, double b, double c) noexcept nogil:
    # The operations that a compiler can vectorise by itself.
    if op == HELD:
        return a
    if op == FINITE:
        return a if fabs(a) < INFINITY else 0.0
    if op == ABS:
        return fabs(a)
    if op == LESS:
        return 1.0 if a < b else 0.0
    if op == LESS_EQUAL:
        return 1.0 if a <= b else 0.0
    if op == EQUAL:
        return 1.0 if a == b else 0.0
    if op == WHERE:
        return b if a != 0 else c
    if op == MAXIMUM:
        return a if (a > b) | (a != a) else b
    return a * (b if a != 0 else 0.0)  # ABSORB: a zero times anything is zero


cdef inline double on_numbers(int64_t op, double a, double b, double c) noexcept nogil:
    if op == DIV:
        return a / b
    elif op == EXP:
        return exp(a)
    elif op == EXPM1:
        return expm1(a)
    elif op == LOG:
        return log(a)
    elif op == LOG1P:
        return log1p(a)
    elif op == SQRT:
        return sqrt(a)
    elif op == SIN:
        return sin(a)
    elif op == COS:
        return cos(a)
    elif op == GAMMALN:
        return lgamma(a)
    elif op == DIGAMMA:
        return digamma(a)
    elif op == TAIL:  # exp(-|a|), which the next two take as their last operand. Two infinities differ by NaN.
        return exp(-fabs(a)) if a == a else 0
    elif op == LOGADDEXP:
        return choice(MAXIMUM, a, b, 0) + log1p(c)
    elif op == EXPIT:
        return (1 if a > 0 else b) / (1 + b) if a == a else NAN
    elif op == POW:
        return pow(a, b)
    elif op == FLOOR:
        return floor(a)
    elif op == ARCTAN2:
        return atan2(a, b)
    elif op == ARCSINH:
        return asinh(a)
    elif op == ERF:
        return erf(a)
    elif op == LOG_NDTR:
        return log_ndtr(a)
    return choice(op, a, b, c)


cdef inline vd vlarger(vd a, vd b) noexcept nogil:
    # NaN if either is.
    return vif_less(a, vset(INFINITY), vmax(a, b), a)


cdef inline vd on_vectors(int64_t op, vd a, vd b, vd c) noexcept nogil:
    if op == FMA:
        return a * b + c
    if op == DIV:
        return a / b
    if op == EXP:
        return vexp_bounded(a)
    if op == EXPM1:
        return vexpm1(a)
    if op == LOG:
        return vlog(a)
    if op == LOG1P:
        return vlog1p(a)
    if op == SQRT:
        return vsqrt(a)
    if op == SIN or op == COS:
        return vsine(a, 0.5 * (op == COS))
    if op == GAMMALN or op == DIGAMMA:
        return vlog_gamma(a, op == DIGAMMA)
    if op == TAIL:
        return vexp_bounded(vmax(-vabs(a), vset(-709.1)))
    if op == LOGADDEXP:
        return vlarger(a, b) + vlog1p_unit(c)
    return vif_less(vset(0), a, vset(1), vif_less(a, vset(1), b, a)) / (b + 1.0)  # EXPIT


cdef inline void each_vector(int64_t op, Py_ssize_t n, double* out, const double* a, const double* b, const double* c,
                             double low, double high) noexcept nogil:
    # If low < high, the vector form holds only between them, and any other element is done again as a number.
    cdef vd x, outside = vset(0)
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        x = vload(a + i)
        vstore(out + i, on_vectors(op, x, vload(b + i), vload(c + i)))
        if low < high:
            outside = vif_less(vset(low), x, vif_less(x, vset(high), outside, vset(1)), vset(1))
    if low < high and vsum(outside) != 0:
        for i in range(n):
            if not low < a[i] < high:
                out[i] = on_numbers(op, a[i], 0, 0)


cdef inline void each_choice(int64_t op, Py_ssize_t n, double* out, const double* a, const double* b,
                             const double* c) noexcept nogil:
    cdef Py_ssize_t i, lane
    cdef double results[LANES]
    for i from 0 <= i < n by LANES:
        for lane in range(LANES):
            results[lane] = choice(op, a[i + lane], b[i + lane], c[i + lane])
        vstore(out + i, vload(results))


cdef flattened on_block(int64_t op, Py_ssize_t n, double* out, const double* a, const double* b,
                        const double* c) noexcept nogil:
    # Each operation is passed on as a constant, so that it gets a loop of its own.
    cdef Py_ssize_t i
    if op == DIV:
        each_vector(DIV, n, out, a, b, c, 0, 0)
    elif op == EXP:
        each_vector(EXP, n, out, a, b, c, -708, 709)
    elif op == EXPM1:
        each_vector(EXPM1, n, out, a, b, c, -708, 709)
    elif op == LOG:
        each_vector(LOG, n, out, a, b, c, 1e-300, 1e300)
    elif op == LOG1P:
        each_vector(LOG1P, n, out, a, b, c, -0.999, 1e300)
    elif op == SQRT:
        each_vector(SQRT, n, out, a, b, c, 0, 0)
    elif op == SIN:
        each_vector(SIN, n, out, a, b, c, -1e6, 1e6)
    elif op == COS:
        each_vector(COS, n, out, a, b, c, -1e6, 1e6)
    elif op == GAMMALN:
        each_vector(GAMMALN, n, out, a, b, c, 1e-300, 1e300)
    elif op == DIGAMMA:
        each_vector(DIGAMMA, n, out, a, b, c, 1e-300, 1e300)
    elif op == TAIL:
        each_vector(TAIL, n, out, a, b, c, 0, 0)
    elif op == LOGADDEXP:
        each_vector(LOGADDEXP, n, out, a, b, c, 0, 0)
    elif op == EXPIT:
        each_vector(EXPIT, n, out, a, b, c, 0, 0)
    elif op == HELD:
        each_choice(HELD, n, out, a, b, c)
    elif op == FINITE:
        each_choice(FINITE, n, out, a, b, c)
    elif op == ABS:
        each_choice(ABS, n, out, a, b, c)
    elif op == LESS:
        each_choice(LESS, n, out, a, b, c)
    elif op == LESS_EQUAL:
        each_choice(LESS_EQUAL, n, out, a, b, c)
    elif op == EQUAL:
        each_choice(EQUAL, n, out, a, b, c)
    elif op == WHERE:
        each_choice(WHERE, n, out, a, b, c)
    elif op == MAXIMUM:
        each_choice(MAXIMUM, n, out, a, b, c)
    elif op == ABSORB:
        each_choice(ABSORB, n, out, a, b, c)
    else:
        for i in range(n):
            out[i] = on_numbers(op, a[i], b[i], c[i])
