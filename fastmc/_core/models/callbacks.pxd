cimport numpy as cnp

cdef cnp.ndarray copy_point(const double* x, cnp.npy_intp dim)
cdef str describe(const double* x, Py_ssize_t dim)

# The function in a scipy.LowLevelCallable. Sets user_data.
cdef void* unwrap(callback, void** user_data) except NULL
cdef int report_failure(int status, const double* x, Py_ssize_t dim) except -1 with gil
