from libc.stdint cimport int64_t

from fastmc._core.models.density cimport Density


cdef class Dispersion(Density):
    # The part of a GLM's log likelihood that does not involve the linear predictor, as a function of
    # the family's own parameter alone (dim 1), or as a constant if the family has none (dim 0).
    cdef int kind
    cdef double constant, total_weight, log_y_sum
    cdef Py_ssize_t n_counts, n_large  # the last n_large go to the vector loop
    cdef double* counts  # ascending: a negative binomial's distinct responses, or a gamma's distinct precisions
    cdef double* count_weights


# With r = exp(power * t) / scale for a parameter exp(t), r is exponential if order is 1 and half-normal if it is 2.
ctypedef struct ScalePrior:
    double scale, power
    int order

cdef ScalePrior as_scale_prior(scale) except *  # from a fastmc.linear.priors.Scale
cdef double scale_log_prior(ScalePrior prior, double t, double* slope) noexcept nogil  # of t; sets slope


cdef class GLMPrior(Density):
    # The prior on the standardised coefficients u, the logs of the scales, and the groupings' effects, in that order.
    # Each u[j] is an independent normal, except that the first normal applies to first_row @ u.
    # The last n_groupings scales are the sds of the effects.
    cdef Py_ssize_t n_coefficients, n_scales, n_groupings
    cdef double constant
    cdef double* mean
    cdef double* inverse_sd
    cdef double* first_row
    cdef ScalePrior* scales
    cdef const int64_t[::1] edges  # grouping k's effects are x[edges[k]:edges[k + 1]]

    cdef double scales_and_effects(self, const double* x, double* grad) noexcept nogil
