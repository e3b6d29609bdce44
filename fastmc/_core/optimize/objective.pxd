from fastmc._core.memory cimport Arena

ctypedef struct Evaluation:
    double value, variance  # the variances are those of the estimates, not of single rows
    double* gradient
    double* gradient_variance


cdef class Objective(Arena):
    # A loss known only through noisy estimates. It owns its random stream, so it serves one run.
    cdef readonly Py_ssize_t dim

    # Fills `out` from fresh data. Anything in it may be inf or NaN. Raising stops the run.
    cdef int evaluate(self, const double* x, Evaluation* out) except -1 nogil
