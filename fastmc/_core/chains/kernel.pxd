from numpy.random cimport bitgen_t

from fastmc._core.memory cimport Arena

cdef enum:  # what step returns
    UNFINISHED = 0  # call again: this iteration has more work to do
    FINISHED = 1  # one iteration is complete
    # It cannot go on until its plan's `serve` has been called. Until then, step must return this again and
    # change nothing, so that draws do not depend on when the driver serves it.
    PAUSED = 2


cdef class Kernel(Arena):
    # One chain's transition. It owns everything that chain writes, and knows nothing of threads,
    # clocks or storage. Adaptation follows the kernel's own count of iterations.
    #
    # All that changes while it runs lives in Arena memory and holds no pointers (keep scalars in a
    # struct there), so export_state and restore_state work for every kernel, and chains on different
    # threads share no cache line.
    cdef readonly Py_ssize_t width  # values in one draw
    cdef readonly object draw_type  # their NumPy type; float64 unless the kernel sets another
    cdef readonly dict stat_types  # name -> NumPy type, in the order that record writes them

    # Do a short piece of work, about one pass over the data at most. The driver may stop between any
    # two calls, which is how a long iteration gives way to Ctrl-C. After raising, the kernel must
    # still be at a valid state.
    cdef int step(self, bitgen_t* rng) except -1 nogil

    # Write the current draw and statistics. Counts cover all iterations since the previous call, and
    # restart here. It is also called once when warm-up ends, and that output is discarded.
    cdef void record(self, void* draw, double* stats) noexcept nogil
