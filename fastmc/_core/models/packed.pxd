from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density
from fastmc._core.models.glm cimport Tiles
from fastmc._core.models.glm_base cimport Dispersion, GLMPrior
from fastmc._core.models.rows cimport Rows


# Copies all the rows into tiles that live in `owner`'s memory. It gives way to Ctrl-C.
cdef Tiles pack_rows(Arena owner, Rows rows) except *


cdef class PackedGLM(Density):
    cdef GLMPrior prior
    cdef Dispersion dispersion
    cdef Tiles tiles
    cdef int kind
    cdef Py_ssize_t block_tiles, n_blocks
    cdef readonly Py_ssize_t n_bytes  # that one pass reads

    # logp_several is begin_sums, then add_block for each block in order. A block adds just once to each output,
    # so blocks can be summed apart, on any threads, and give the same bits. add_block takes SEVERAL points at most.
    cdef int begin_sums(self, Py_ssize_t count, const double* x, double* values, double* grads) except -1 nogil
    cdef void add_block(self, Py_ssize_t block, Py_ssize_t count, const double* x, double* values, double* grads,
                        double* work) noexcept nogil
