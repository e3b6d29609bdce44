"""Aligned memory for compiled objects, allocated once and freed with its owner."""

import numpy as np

cimport numpy as cnp

cnp.import_array()

cdef enum:
    CACHE_LINE = 64


cdef class Arena:
    def __cinit__(self):
        self.pieces = []

    cdef void* reserve(self, Py_ssize_t n_bytes) except NULL:
        cdef cnp.npy_intp size = ((n_bytes + CACHE_LINE - 1) // CACHE_LINE + 1) * CACHE_LINE
        cdef cnp.ndarray raw = cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, False)
        cdef char* start = <char*> cnp.PyArray_DATA(raw)
        cdef Py_ssize_t skip = CACHE_LINE - <size_t> start % CACHE_LINE
        self.pieces.append(raw[skip:skip + n_bytes])
        return start + skip

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        return <double*> self.reserve(count * sizeof(double))

    cdef double* copy_of(self, values) except NULL:
        flat = np.ravel(values)
        cdef double* copy = self.doubles(flat.size)
        self.pieces[len(self.pieces) - 1].view(np.float64)[:] = flat
        return copy


cdef object view(double* data, Py_ssize_t count):
    cdef cnp.npy_intp size = count
    return cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_DOUBLE, data)
