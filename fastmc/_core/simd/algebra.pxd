# Small dense linear algebra for use inside chains, where a BLAS call costs more than the work.
# Fetch the table once:  cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
# Matrices are row-major. No pointer need be aligned.

ctypedef struct Algebra:
    double (*dot)(Py_ssize_t n, const double* a, const double* b) noexcept nogil
    # out = y + scale * x; out may be y.
    void (*add_scaled)(Py_ssize_t n, const double* y, double scale, const double* x,
                       double* out) noexcept nogil
    # out = matrix @ x
    void (*matvec)(Py_ssize_t rows, Py_ssize_t columns, const double* matrix, const double* x,
                   double* out) noexcept nogil
    # out = matrix.T @ x
    void (*matvec_transposed)(Py_ssize_t rows, Py_ssize_t columns, const double* matrix,
                              const double* x, double* out) noexcept nogil
