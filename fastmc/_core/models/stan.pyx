"""A Stan model that any number of threads may call at once.

Draws are written through the BridgeStan C interface. Gradients come from stanli's own, since only there does its fast
mode reduce data to sufficient statistics. A model of that interface serves one caller, so callers borrow copies.
"""

import ctypes

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from fastmc._core.models.density cimport Density

cdef extern from "<stdbool.h>":
    """
    static _Thread_local int has_tape;
    """
    ctypedef bint flag "bool"
    int has_tape

ctypedef int (*Gradient)(void* model, const double* x, double* value, double* gradient) noexcept nogil
# These take a place for an error message last, which may be NULL.
ctypedef int (*Value)(void* model, flag drops_constants, flag has_jacobian, const double* x, double* value,
                      char** error) noexcept nogil
ctypedef int (*Constrain)(void* model, flag transformed, flag generated, const double* x, double* out, void* rng,
                          char** error) noexcept nogil
ctypedef void* (*NewStream)(unsigned int seed, char** error) noexcept nogil
ctypedef void (*FreeStream)(void* rng) noexcept nogil


ctypedef struct Copy:
    void* model
    Copy* next


cdef void* address(function) except NULL:
    return <void*> <size_t> ctypes.cast(function, ctypes.c_void_p).value


cdef class StanDensity(Density):
    cdef object owner, build
    cdef list copies
    cdef Copy* idle
    cdef cython.pymutex lock
    cdef Gradient gradient
    cdef void* model
    cdef Value value

    def __init__(self, bridge, build, gradient):
        """bridge is a bridgestan.StanModel. build() gives a stanli.Model and its handle, which `gradient` takes."""
        self.owner, self.build, self.copies, self.gradient = bridge, build, [], <Gradient> address(gradient)
        self.model, self.value = address(bridge.model), <Value> address(bridge.stanlib.bs_log_density)
        self.dim, self.n_work, self.has_gradient = bridge.param_unc_num(), bridge.param_unc_num(), True

    cdef Copy* new_copy(self) except NULL with gil:
        self.copies.append(built := self.build())
        cdef Copy* copy = <Copy*> self.reserve(sizeof(Copy))
        copy.model = address(built[1])
        return copy

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        global has_tape
        cdef double value
        cdef Copy* copy
        if not has_tape:  # Stan's derivatives need one on each thread, and only BridgeStan's calls make it
            self.value(self.model, True, True, x, &value, NULL)
            has_tape = True
        with self.lock:
            copy = self.idle
            self.idle = NULL if copy == NULL else copy.next
        if copy == NULL:
            copy = self.new_copy()
        if self.gradient(copy.model, x, &value, work if grad == NULL else grad):
            value = -INFINITY  # a rejection, or an invalid argument
        with self.lock:
            copy.next, self.idle = self.idle, copy
        return value

    def constrain(self, const double[:, ::1] points, const uint32_t[::1] seeds, bint is_whole, double[:, ::1] out):
        """Write the parameters, or whole draws, and return the number of rows written before any that Stan rejects.

        Each row has a random stream of its own if there are seeds.
        """
        library, width = self.owner.stanlib, self.owner.param_num(include_tp=is_whole, include_gq=is_whole)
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
                if constrain(self.model, is_whole, is_whole, &points[row, 0], &out[row, 0], rng, NULL):
                    break
                row += 1
            free_stream(rng)
        return row
