# The line search's belief about the loss along a line: a once-integrated Wiener process, given noisy
# values and slopes. Its mean is a cubic spline. Point 0 is the start, at t = 0.

cdef enum:
    MAX_POINTS = 8

ctypedef struct Spline:
    int n
    double value_noise, slope_noise  # variances
    double t[MAX_POINTS]  # in the order of arrival
    # Observations alternate, value then slope, so a new point adds two rows to the Cholesky factor.
    double factor[2 * MAX_POINTS][2 * MAX_POINTS]
    double whitened[2 * MAX_POINTS]  # the observations, solved by the factor

ctypedef struct Belief:
    double t, value, slope  # posterior means
    # Prior covariances of the value and of the slope with the observations, solved by the factor.
    double value_weights[2 * MAX_POINTS]
    double slope_weights[2 * MAX_POINTS]


cdef void observe(Spline* spline, double t, double value, double slope) noexcept nogil
cdef void predict(const Spline* spline, double t, Belief* belief) noexcept nogil
cdef double wolfe_probability(const Spline* spline, const Belief* origin, const Belief* belief) noexcept nogil
cdef double expected_improvement(const Spline* spline, const Belief* belief, double lowest) noexcept nogil

# Where the mean has a local minimum strictly between two neighbouring points; NaN if it has none.
cdef double cell_minimum(const Belief* left, const Belief* right) noexcept nogil
