"""Diagonal, low-rank and dense metrics for Hamiltonian kernels."""

from fastmc._core.mcmc.phase cimport padded
from fastmc._core.memory cimport view
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef Metric reserve_metric(Arena arena, Py_ssize_t dim, Py_ssize_t max_rank, bint may_be_dense) except *:
    return Metric(
        dim, max_rank, may_be_dense, <Py_ssize_t*> arena.reserve(sizeof(Py_ssize_t)), arena.doubles(dim),
        arena.doubles(max_rank), arena.doubles(padded(dim) * (dim if may_be_dense else max_rank)),
        arena.doubles(dim + max_rank),
    )


cdef object dense_view(const Metric* metric):
    return view(metric.matrix, metric.dim * padded(metric.dim)).reshape(metric.dim, -1)


cdef int write_metric(Metric* metric, form) except -1:
    cdef bint dense = not isinstance(form, tuple)
    if not (metric.may_be_dense if dense else len(form[2]) <= metric.max_rank):
        raise ValueError("This kernel has no room for a metric of that form.")
    if dense:
        dense_view(metric)[:] = 0
        dense_view(metric)[:, :metric.dim] = form
        metric.rank[0] = -1
    else:
        scale, directions, stretch = form
        view(metric.scale, metric.dim)[:] = scale
        view(metric.matrix, len(stretch) * metric.dim)[:] = directions.ravel()
        view(metric.stretch, len(stretch))[:] = stretch
        metric.rank[0] = len(stretch)
    return 0


cdef object read_metric(const Metric* metric):
    cdef Py_ssize_t dim = metric.dim, rank = metric.rank[0]
    if rank < 0:
        return dense_view(metric)[:, :dim].copy()
    directions = view(metric.matrix, rank * dim).reshape(rank, dim)
    return view(metric.scale, dim).copy(), directions.copy(), view(metric.stretch, rank).copy()


cdef void stretch_along(const Metric* metric, const double* v, double* out) noexcept nogil:
    cdef Py_ssize_t k, dim = metric.dim, rank = metric.rank[0]
    cdef double* components = metric.scratch + dim
    algebra.matvec(rank, dim, metric.matrix, v, components)
    for k in range(rank):
        components[k] *= metric.stretch[k] - 1
    algebra.matvec_transposed(rank, dim, metric.matrix, components, metric.scratch)
    algebra.add_scaled(dim, v, 1, metric.scratch, out)


cdef void to_model(const Metric* metric, const double* whitened, double* out) noexcept nogil:
    cdef Py_ssize_t j
    if metric.rank[0] < 0:
        algebra.matvec(metric.dim, padded(metric.dim), metric.matrix, whitened, out)
        return
    if metric.rank[0] > 0:
        stretch_along(metric, whitened, out)
        whitened = out
    for j in range(metric.dim):
        out[j] = metric.scale[j] * whitened[j]


cdef void to_whitened(const Metric* metric, const double* gradient, double* out) noexcept nogil:
    cdef Py_ssize_t j
    if metric.rank[0] < 0:
        algebra.matvec_transposed(metric.dim, padded(metric.dim), metric.matrix, gradient, out)
        return
    for j in range(metric.dim):
        out[j] = metric.scale[j] * gradient[j]
    if metric.rank[0] > 0:
        stretch_along(metric, out, out)
