"""One pass over a GLM's rows for several chains, with the rows divided among the threads."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.string cimport memcmp, memcpy

from fastmc._core.memory cimport Arena, view
from fastmc._core.models.density cimport SEVERAL

# A smaller table stays in the cache, and a pass over it is too short to be worth a pause.
LEAST_SHARED_BYTES = 1 << 23


cdef class Ticket(Density):
    def __init__(self, PackedGLM model not None):
        self.model, self.point, self.gradient = model, self.doubles(model.dim), self.doubles(model.dim)
        self.dim, self.n_rows, self.n_work, self.has_gradient = model.dim, model.n_rows, model.n_work, True

    cdef bint holds(self, const double* x) noexcept nogil:
        return self.is_answered and memcmp(x, self.point, self.dim * sizeof(double)) == 0

    cdef bint ask(self, const double* x) noexcept nogil:
        self.is_answered = self.holds(x)
        memcpy(self.point, x, self.dim * sizeof(double))
        return self.is_answered

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        if not self.holds(x):
            return self.model.logp(x, grad, work)
        if grad != NULL:
            memcpy(grad, self.gradient, self.dim * sizeof(double))
        return self.value


def ticket_for(Density density not None):
    """A new ticket if chains gain by sharing their passes over this density's rows, and otherwise None."""
    return Ticket(density) if isinstance(density, PackedGLM) and density.n_bytes >= LEAST_SHARED_BYTES else None


def answer_together(list tickets, int threads):
    """Evaluate the points that these tickets, all of one model, were last asked for."""
    for first in range(0, len(tickets), SEVERAL):
        PyErr_CheckSignals()
        answer_several(tickets[first:first + SEVERAL], threads)


cdef answer_several(list tickets, int threads):
    cdef PackedGLM model = (<Ticket?> tickets[0]).model
    cdef Py_ssize_t count = len(tickets), d = model.dim, size = count * (1 + d), block, c, j
    cdef Ticket ticket
    cdef Arena scratch = Arena()
    threads = min(threads, model.n_blocks)
    cdef double* x = scratch.copy_of(np.array([view((<Ticket?> ticket).point, d) for ticket in tickets]))
    cdef double* work = scratch.doubles(threads * model.n_work)
    # The total and then each block's part: count values, followed by their gradients.
    cdef double* total = scratch.doubles((1 + model.n_blocks) * size)
    cdef double* parts = total + size
    with nogil:
        model.begin_sums(count, x, total, total + count)
        if threads == 1:  # stays out of the OpenMP runtime, which a forked child cannot enter
            for block in range(model.n_blocks):
                model.add_block(block, count, x, total, total + count, work)
        else:
            for block in prange(model.n_blocks, num_threads=threads, schedule="dynamic"):
                model.add_block(
                    block, count, x, parts + block * size, parts + block * size + count,
                    work + threadid() * model.n_work,
                )
            for block in range(model.n_blocks):
                for j in range(size):
                    total[j] += parts[block * size + j]
    for c, ticket in enumerate(tickets):
        memcpy(ticket.gradient, total + count + c * d, d * sizeof(double))
        ticket.value, ticket.is_answered = total[c], True
