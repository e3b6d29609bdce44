# The vector loops behind Covariance and the choice of nodes. Each works on whole groups of `group`
# doubles, so every array has room for `count` rounded up to that.

cdef enum:
    # Each family is the product of one-dimensional kernels.
    SQUARED_EXPONENTIAL, MATERN_12, MATERN_32, MATERN_52, CAUCHY

ctypedef struct Pivot:
    # One step of a pivoted Cholesky factorisation of the candidates' Gram matrix.
    Py_ssize_t rank, capacity  # rows of the factor so far, and rows that it has room for
    const double* column  # (rank): the factor's entries for the chosen candidate
    double root  # the square root of its conditional variance
    double coefficient  # its residual kernel mean, over root
    double jitter, least_variance  # a candidate with less conditional variance than that scores zero

ctypedef struct QuadratureLoops:
    Py_ssize_t group
    # out[j] = k(x, y_j), where coordinate a of y_j is columns[a * stride + j].
    void (*gram_row)(int family, Py_ssize_t dim, const double* x, const double* columns, Py_ssize_t stride,
                     Py_ssize_t count, double* out) noexcept nogil
    # fitted += step * (row - fitted), and then witness = means - fitted.
    void (*blend)(Py_ssize_t count, double step, const double* row, const double* means, double* fitted,
                  double* witness) noexcept nogil
    # Appends a row to `factor`, laid out as (count / group, capacity, group), and conditions `residuals`
    # and `variances` on the pivot. `row` comes in as its Gram row and leaves as each candidate's gain.
    void (*condition)(Py_ssize_t count, const Pivot* pivot, double* factor, double* residuals,
                      double* variances, double* row) noexcept nogil
    # The first index of the largest value.
    Py_ssize_t (*argmax)(Py_ssize_t count, const double* values) noexcept nogil
