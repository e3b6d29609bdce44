"""A Stan model, through the BridgeStan C interface, which any number of threads may call at once.

stanli's own interface has a quicker mode, but crashes on a thread that has no tape for Stan's derivatives.
"""

import ctypes

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from fastmc._core.models.density cimport Density

cdef extern from "<stdbool.h>":
    ctypedef bint flag "bool"

# Each takes a place for an error message last, which may be NULL.
ctypedef int (*Gradient)(void* model, flag drops_constants, flag has_jacobian, const double* x, double* value,
                         double* gradient, char** error) noexcept nogil
ctypedef int (*Constrain)(void* model, flag transformed, flag generated, const double* x, double* out, void* rng,
                          char** error) noexcept nogil
ctypedef void* (*NewStream)(unsigned int seed, char** error) noexcept nogil
ctypedef void (*FreeStream)(void* rng) noexcept nogil


cdef void* address(function) except NULL:
    return <void*> <size_t> ctypes.cast(function, ctypes.c_void_p).value


cdef class StanDensity(Density):
    cdef object owner
    cdef void* model
    cdef Gradient gradient

    def __init__(self, model):
        """model is a bridgestan.StanModel."""
        self.owner, self.model = model, address(model.model)
        self.gradient = <Gradient> address(model.stanlib.bs_log_density_gradient)
        self.dim, self.n_work, self.has_gradient = model.param_unc_num(), model.param_unc_num(), True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double value
        if self.gradient(self.model, True, True, x, &value, work if grad == NULL else grad, NULL):
            return -INFINITY  # a rejection, or an invalid argument
        return value

    def constrain(self, const double[:, ::1] points, const uint32_t[::1] seeds, double[:, ::1] out):
        """Write whole draws, and return the number of rows written before any that Stan rejects.

        Each row has a random stream of its own if there are seeds.
        """
        library, width = self.owner.stanlib, self.owner.param_num(include_tp=True, include_gq=True)
        if (points.shape[1], len(out), out.shape[1]) != (self.dim, len(points), width):
            raise ValueError(f"The points need {self.dim} columns, and give {width}.")
        cdef Constrain constrain = <Constrain> address(library.bs_param_constrain)
        cdef NewStream new_stream = <NewStream> address(library.bs_rng_construct)
        cdef FreeStream free_stream = <FreeStream> address(library.bs_rng_destruct)
        cdef void* rng = new_stream(1, NULL)
        cdef Py_ssize_t row = 0
        with nogil:
            while row < points.shape[0]:
                if seeds is not None:
                    free_stream(rng)
                    rng = new_stream(seeds[row], NULL)
                if constrain(self.model, True, True, &points[row, 0], &out[row, 0], rng, NULL):
                    break
                row += 1
            free_stream(rng)
        return row
