# What every Metropolis-type kernel does about a log density that cannot be a proper posterior's.
from libc.math cimport INFINITY, fabs


cdef inline int refuse(Py_ssize_t coordinate) except -1 with gil:
    if coordinate < 0:
        raise ValueError(
            "The log density is +inf at a point that a chain reached. Bound the parameters away from the "
            "singularity, or use a prior that removes it."
        )
    raise ValueError(
        f"A chain ran off to infinity in coordinate {coordinate}, which suggests an improper posterior. "
        "Give every parameter a proper prior."
    )


cdef inline int check_proper(Py_ssize_t dim, const double* x, double logp) except -1 nogil:
    cdef Py_ssize_t j
    if logp == INFINITY:
        refuse(-1)
    for j in range(dim):
        if fabs(x[j]) > 1e100:
            refuse(j)
    return 0
