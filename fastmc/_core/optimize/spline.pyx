"""The surrogate of Mahsereci and Hennig's line search; spline.pxd describes it."""

import numpy as np

from libc.math cimport M_PI, M_SQRT1_2, NAN, asin, erfc, exp, fabs, sin, sqrt

cdef double OFFSET = 10  # of the process's origin, so that the start has some prior variance
cdef double JITTER = 1e-10
cdef double CERTAIN = 1e-9  # a variance below this is jitter
cdef double DECREASE = 0.05, CURVATURE = 0.5  # the Wolfe constants c1 and c2

cdef enum:
    N_NODES = 24

cdef double[N_NODES] NODES, WEIGHTS  # Gauss-Legendre on [0, 1]
_nodes, _weights = np.polynomial.legendre.leggauss(N_NODES)
NODES = (_nodes + 1) / 2
WEIGHTS = _weights / 2


cdef inline double value_value(double a, double b) noexcept nogil:
    cdef double least = min(a, b) + OFFSET
    return least * least * (least / 3 + fabs(a - b) / 2)


cdef inline double value_slope(double a, double b) noexcept nogil:
    a, b = a + OFFSET, b + OFFSET
    return a * a / 2 if a < b else b * (a - b / 2)


cdef inline double slope_slope(double a, double b) noexcept nogil:
    return min(a, b) + OFFSET


cdef inline double inner(const Spline* spline, const double* a, const double* b) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(2 * spline.n):
        total += a[i] * b[i]
    return total


cdef void predict(const Spline* spline, double t, Belief* belief) noexcept nogil:
    cdef int i, k
    cdef double at, for_value, for_slope
    for i in range(2 * spline.n):
        at = spline.t[i // 2]
        if i % 2 == 0:
            for_value, for_slope = value_value(t, at), value_slope(at, t)
        else:
            for_value, for_slope = value_slope(t, at), slope_slope(t, at)
        for k in range(i):
            for_value -= spline.factor[i][k] * belief.value_weights[k]
            for_slope -= spline.factor[i][k] * belief.slope_weights[k]
        belief.value_weights[i] = for_value / spline.factor[i][i]
        belief.slope_weights[i] = for_slope / spline.factor[i][i]
    belief.t = t
    belief.value = inner(spline, belief.value_weights, spline.whitened)
    belief.slope = inner(spline, belief.slope_weights, spline.whitened)


cdef inline double value_variance(const Spline* spline, const Belief* at) noexcept nogil:
    return max(value_value(at.t, at.t) - inner(spline, at.value_weights, at.value_weights), 0)


cdef inline double slope_variance(const Spline* spline, const Belief* at) noexcept nogil:
    return max(slope_slope(at.t, at.t) - inner(spline, at.slope_weights, at.slope_weights), 0)


cdef void observe(Spline* spline, double t, double value, double slope) noexcept nogil:
    cdef Belief before
    cdef int k, row = 2 * spline.n
    predict(spline, t, &before)
    for k in range(row):
        spline.factor[row][k], spline.factor[row + 1][k] = before.value_weights[k], before.slope_weights[k]
    cdef double value_sd = sqrt(value_variance(spline, &before) + spline.value_noise + JITTER)
    cdef double shared = (value_slope(t, t) - inner(spline, before.value_weights, before.slope_weights)) / value_sd
    cdef double slope_sd = sqrt(max(slope_variance(spline, &before) - shared * shared, 0) + spline.slope_noise + JITTER)
    spline.factor[row][row] = value_sd
    spline.factor[row + 1][row], spline.factor[row + 1][row + 1] = shared, slope_sd
    spline.whitened[row] = (value - before.value) / value_sd
    spline.whitened[row + 1] = (slope - before.slope - shared * spline.whitened[row]) / slope_sd
    spline.t[spline.n] = t
    spline.n += 1


cdef double cell_minimum(const Belief* left, const Belief* right) noexcept nogil:
    cdef double width = right.t - left.t, chord = (right.value - left.value) / width
    cdef double square = (3 * chord - 2 * left.slope - right.slope) / width
    cdef double cube = (left.slope + right.slope - 2 * chord) / (width * width)
    cdef double discriminant = square * square - 3 * cube * left.slope, root
    if not discriminant > 0:
        return NAN
    # Of the two ways to write the root, the one that does not cancel.
    if square > 0:
        root = -left.slope / (square + sqrt(discriminant))
    else:
        root = (sqrt(discriminant) - square) / (3 * cube)
    return left.t + root if 0 < root < width else NAN


cdef inline double normal_cdf(double z) noexcept nogil:
    return 0.5 * erfc(-z * M_SQRT1_2)


cdef double strip_probability(double h, double upper, double lower, double correlation) noexcept nogil:
    # P(A < h, lower < B < upper) for standard normals, by integrating over the arcsine of the correlation.
    cdef double angle = asin(correlation), total = 0, sine, scale
    cdef int i
    for i in range(N_NODES):
        sine = sin(angle * NODES[i])
        scale = -0.5 / max(1 - sine * sine, 1e-300)
        total += WEIGHTS[i] * (
            exp(scale * (h * h + upper * (upper - 2 * h * sine)))
            - exp(scale * (h * h + lower * (lower - 2 * h * sine)))
        )
    return normal_cdf(h) * (normal_cdf(upper) - normal_cdf(lower)) + total * angle / (2 * M_PI)


cdef double wolfe_probability(const Spline* spline, const Belief* origin, const Belief* belief) noexcept nogil:
    # The two conditions are linear in the values and slopes at 0 and t. Even entries are values.
    cdef double t = belief.t
    cdef double[4] decrease = [1, DECREASE * t, -1, 0]
    cdef double[4] flattening = [0, -CURVATURE, 0, 1]
    cdef double[4] at = [0, 0, t, t]
    cdef const double* weights[4]
    weights[0] = &origin.value_weights[0]
    weights[1] = &origin.slope_weights[0]
    weights[2] = &belief.value_weights[0]
    weights[3] = &belief.slope_weights[0]
    cdef double decrease_variance = 0, flattening_variance = 0, shared = 0, covariance
    cdef int i, j
    for i in range(4):
        for j in range(4):
            if i % 2 == 0:
                covariance = value_value(at[i], at[j]) if j % 2 == 0 else value_slope(at[i], at[j])
            else:
                covariance = value_slope(at[j], at[i]) if j % 2 == 0 else slope_slope(at[i], at[j])
            covariance -= inner(spline, weights[i], weights[j])
            decrease_variance += decrease[i] * decrease[j] * covariance
            flattening_variance += flattening[i] * flattening[j] * covariance
            shared += decrease[i] * flattening[j] * covariance

    cdef double fall = origin.value + DECREASE * t * origin.slope - belief.value
    cdef double rise = belief.slope - CURVATURE * origin.slope
    if decrease_variance < CERTAIN and flattening_variance < CERTAIN:
        return fall >= 0 and rise >= 0
    if decrease_variance <= 0 or flattening_variance <= 0:
        return 0
    cdef double fall_sd = sqrt(decrease_variance), rise_sd = sqrt(flattening_variance)
    cdef double most_rise = 2 * CURVATURE * (fabs(origin.slope) + 2 * sqrt(slope_variance(spline, origin)))
    cdef double probability = strip_probability(
        fall / fall_sd, rise / rise_sd, (rise - most_rise) / rise_sd, max(-1, min(shared / (fall_sd * rise_sd), 1))
    )
    return min(probability, 1) if probability > 0 else 0


cdef double expected_improvement(const Spline* spline, const Belief* belief, double lowest) noexcept nogil:
    cdef double sd = sqrt(value_variance(spline, belief)), gain = lowest - belief.value
    if sd == 0:
        return max(gain, 0)
    cdef double z = gain / sd
    return gain * normal_cdf(z) + sd * exp(-0.5 * z * z) / sqrt(2 * M_PI)


cdef class Surrogate:
    """The belief given these observations, for inspection. The first must be at t = 0."""

    cdef Spline spline

    def __init__(self, t, values, slopes, double value_sd, double slope_sd):
        if not 1 <= len(t) <= MAX_POINTS:
            raise ValueError(f"The surrogate takes 1 to {MAX_POINTS} points, not {len(t)}.")
        self.spline.n, self.spline.value_noise, self.spline.slope_noise = 0, value_sd**2, slope_sd**2
        for at, value, slope in zip(t, values, slopes, strict=True):
            observe(&self.spline, at, value, slope)

    def table(self, const double[:] positions):
        """Four rows: the mean, the variance, the Wolfe probability and the expected improvement."""
        cdef Belief origin, belief
        cdef Py_ssize_t i
        predict(&self.spline, 0, &origin)
        cdef double lowest = origin.value
        for i in range(self.spline.n):
            predict(&self.spline, self.spline.t[i], &belief)
            lowest = min(lowest, belief.value)
        table = np.empty((4, len(positions)))
        for i in range(len(positions)):
            predict(&self.spline, positions[i], &belief)
            table[:, i] = (
                belief.value,
                value_variance(&self.spline, &belief),
                wolfe_probability(&self.spline, &origin, &belief),
                expected_improvement(&self.spline, &belief, lowest),
            )
        return table

    def minima(self):
        """The local minima of the mean between the points."""
        cdef Belief left, right
        knots, found = sorted(self.spline.t[i] for i in range(self.spline.n)), []
        for low, high in zip(knots, knots[1:]):
            predict(&self.spline, low, &left)
            predict(&self.spline, high, &right)
            found.append(cell_minimum(&left, &right))
        return np.array(found)[np.isfinite(found)]
