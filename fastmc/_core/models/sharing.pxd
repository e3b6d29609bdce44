from fastmc._core.models.density cimport Density
from fastmc._core.models.packed cimport PackedGLM


cdef class Ticket(Density):
    # One chain's place in a pass over the rows that several chains share. It is only a cache: logp gives
    # the same bits for any point, and for the one that was last answered it reads no rows.
    cdef PackedGLM model
    cdef double* point
    cdef double* gradient
    cdef double value
    cdef bint is_answered

    # Whether x has been answered. If not, the next call of answer_together does that.
    cdef bint ask(self, const double* x) noexcept nogil
    cdef bint holds(self, const double* x) noexcept nogil
