from libc.stdint cimport int32_t, int64_t

from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density
from fastmc._core.models.glm_base cimport ScalePrior

cdef enum:
    CHUNK = 256  # rows at a time; a multiple of every vector width

# A term in which each row has one level. `values` multiplies the level's effect; NULL means ones.
ctypedef struct Coded:
    Py_ssize_t place
    const int32_t* codes  # NULL if the term is among the dense columns
    const double* values


cdef class GroupedRows(Arena):
    # The rows of a multilevel model, padded with weightless ones to whole chunks. Read-only, so chains share one.
    # `terms` and `own_terms` are all that the sweeps know of a family.
    cdef readonly Py_ssize_t n_rows, n_padded, n_dense, n_terms, first_own, n_own
    cdef Coded* coded
    cdef const int64_t[::1] dense_places
    cdef double* columns  # (chunk, column, row)
    cdef double* offset
    cdef double* y
    cdef double* weights
    cdef int kind
    cdef Density dispersion
    cdef ScalePrior own_prior
    cdef list kept

    # The linear predictor of the chunk that begins at row `first`. work: n_dense doubles.
    cdef void predict(self, Py_ssize_t first, const double* x, double* eta, double* work) noexcept nogil

    # That chunk's log likelihood as far as it involves eta: the sum, and for each row its value, slope and minus its
    # second derivative. `values` and `curvatures` may be NULL.
    cdef double terms(self, Py_ssize_t first, const double* x, const double* eta, double* values, double* slopes,
                      double* curvatures) noexcept nogil

    # Those values for a chunk of rows gathered elsewhere, in a family with no parameter of its own.
    cdef void values_of(self, const double* eta, const double* y, const double* weights, double* values) noexcept nogil

    # The rest of the log likelihood, and the log prior of the family's own parameters.
    cdef double own_terms(self, const double* x) except? -1 nogil
