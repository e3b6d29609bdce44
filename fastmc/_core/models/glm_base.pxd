from fastmc._core.models.density cimport Density


cdef class Dispersion(Density):
    # The part of a GLM's log likelihood that does not involve the linear predictor, as a function of
    # the family's own parameter alone (dim 1), or as a constant if the family has none (dim 0).
    cdef int kind
    cdef double constant, total_weight, log_y_sum
    cdef Py_ssize_t n_counts, n_large  # the last n_large go to the vector loop
    cdef double* counts  # negative binomial: the distinct responses, ascending
    cdef double* count_weights


cdef class GLMPrior(Density):
    # The prior on the standardised coefficients u, then on the log of the family's own parameter.
    # Each u[j] is an independent normal, except that the first normal applies to first_row @ u.
    cdef int kind
    cdef Py_ssize_t n_coefficients
    cdef double constant, extra_scale
    cdef double* mean
    cdef double* inverse_sd
    cdef double* first_row


# The log prior of t, the log of the family's own parameter, with its Jacobian. Sets slope.
cdef double extra_log_prior(int kind, double scale, double t, double* slope) noexcept nogil
