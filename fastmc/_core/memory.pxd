cdef class Arena:
    # Owns zeroed C memory for as long as it lives. Each piece starts on a cache line and fills
    # whole lines, so vector loads are aligned and two threads never write to one line.
    cdef list pieces
    cdef void* reserve(self, Py_ssize_t n_bytes) except NULL
    cdef double* doubles(self, Py_ssize_t count) except NULL
    cdef double* copy_of(self, values) except NULL  # as float64, in C order


# A NumPy array over C memory, valid only while the memory's owner lives.
cdef object view(double* data, Py_ssize_t count)
