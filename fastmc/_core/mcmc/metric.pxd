from fastmc._core.memory cimport Arena

# A linear map A from whitened to model coordinates, so that A A' is the inverse mass matrix.
#   rank >= 0:  A = diag(scale) (I + U' diag(stretch - 1) U), with `rank` orthonormal rows in U = matrix
#   rank < 0:   A = matrix, dense, with its rows padded as in phase.pxd; so must vectors be
ctypedef struct Metric:
    Py_ssize_t dim, max_rank
    bint may_be_dense
    Py_ssize_t* rank
    double* scale
    double* stretch
    double* matrix
    double* scratch

cdef Metric reserve_metric(Arena arena, Py_ssize_t dim, Py_ssize_t max_rank, bint may_be_dense) except *
# The Python form of a metric is a dense matrix, or the tuple (scale, U, stretch).
cdef int write_metric(Metric* metric, form) except -1
cdef object read_metric(const Metric* metric)
cdef void to_model(const Metric* metric, const double* whitened, double* out) noexcept nogil  # A v
cdef void to_whitened(const Metric* metric, const double* gradient, double* out) noexcept nogil  # A' g
