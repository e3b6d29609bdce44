"""One pass over a GLM's rows for several chains, with the rows divided among the threads."""

from functools import partial
from queue import SimpleQueue
from threading import Thread

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcmp, memcpy

from fastmc._core.memory cimport Arena, view
from fastmc._core.models.density cimport SEVERAL

cdef extern from *:
    Py_ssize_t __sync_fetch_and_add(Py_ssize_t* counter, Py_ssize_t amount) nogil

# A smaller table stays in the cache, and a pass over it is too short to be worth a pause.
LEAST_SHARED_BYTES = 1 << 23

cdef enum:
    BLOCKS_BETWEEN_SIGNALS = 64  # at most about 0.2 s

# OpenMP would spin until every thread had had its turn, which on a busy machine takes many times as long as the pass.
# These threads sleep between passes, and nothing waits for one that comes late.
cdef list helpers = []
cdef object jobs = SimpleQueue()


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
        Pass(tickets[first:first + SEVERAL]).run(threads)


def do_jobs():
    while True:
        jobs.get()()


cdef class Pass(Arena):
    # Each thread takes the next block until none is left.
    cdef list tickets
    cdef PackedGLM model
    cdef Py_ssize_t count, size, next_block
    cdef double* x
    cdef double* parts  # for each block, `size` doubles: count values, followed by their gradients
    cdef object reports  # from each helper, how many blocks it summed

    def __init__(self, list tickets):
        self.tickets, self.model, self.reports = tickets, (<Ticket?> tickets[0]).model, SimpleQueue()
        self.count, self.size = len(tickets), len(tickets) * (1 + self.model.dim)
        self.x = self.copy_of(np.array([view((<Ticket?> ticket).point, self.model.dim) for ticket in tickets]))
        self.parts = self.doubles(self.model.n_blocks * self.size)

    cdef Py_ssize_t take_blocks(self, Py_ssize_t most, double* work) noexcept:
        cdef Py_ssize_t taken = 0, block
        cdef double* part
        with nogil:
            while taken < most:
                block = __sync_fetch_and_add(&self.next_block, 1)
                if block >= self.model.n_blocks:
                    break
                part = self.parts + block * self.size
                self.model.add_block(block, self.count, self.x, part, part + self.count, work)
                taken += 1
        return taken

    def assist(self, size_t work_address):
        self.reports.put(self.take_blocks(self.model.n_blocks, <double*> work_address))

    def run(self, Py_ssize_t threads):
        cdef Py_ssize_t d = self.model.dim, left = self.model.n_blocks, taken, block, c, j
        cdef double* work = self.doubles(self.model.n_work)
        cdef double* total = self.doubles(self.size)
        cdef Ticket ticket
        for c in range(min(threads, left) - 1):
            if c == len(helpers):
                helper = Thread(target=do_jobs, name="fastmc", daemon=True)
                helper.start()
                helpers.append(helper)
            jobs.put(partial(self.assist, <size_t> self.doubles(self.model.n_work)))
        self.model.begin_sums(self.count, self.x, total, total + self.count)
        try:
            while taken := self.take_blocks(BLOCKS_BETWEEN_SIGNALS, work):
                left -= taken
                PyErr_CheckSignals()
        finally:  # so that Ctrl-C stops the helpers too
            __sync_fetch_and_add(&self.next_block, self.model.n_blocks)
        while left:
            left -= self.reports.get()
        for block in range(self.model.n_blocks):
            for j in range(self.size):
                total[j] += self.parts[block * self.size + j]
        for c, ticket in enumerate(self.tickets):
            memcpy(ticket.gradient, total + self.count + c * d, d * sizeof(double))
            ticket.value, ticket.is_answered = total[c], True
