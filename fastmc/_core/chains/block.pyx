"""One block of work for all chains, in parallel and without the GIL."""

from cpython.ref cimport PyObject
from cython.parallel cimport prange
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, PAUSED, Kernel
from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport seconds
from fastmc._core.random cimport stream_of

ctypedef struct Chain:
    PyObject* kernel
    bitgen_t* rng
    int64_t* iterations
    unsigned char* draws
    double* stats

ctypedef struct Schedule:
    int64_t warmup, thin, last_iteration
    Py_ssize_t draw_bytes, n_stats
    double turn, deadline


cdef int take_turn(Chain* chain, const Schedule* schedule) except -1 nogil:
    # Returns 1 if the kernel paused.
    cdef double now = seconds(), before, stop = now + schedule.turn
    cdef int64_t iteration = chain.iterations[0], kept, row
    cdef int steps_per_look = 1, countdown = 1, outcome
    if now > schedule.deadline:
        return 0
    try:
        while iteration < schedule.last_iteration:
            outcome = (<Kernel> chain.kernel).step(chain.rng)
            if outcome == PAUSED:
                return 1
            if outcome == FINISHED:
                iteration += 1
                kept = iteration - schedule.warmup
                if kept >= 0 and kept % schedule.thin == 0:
                    row = max(kept // schedule.thin - 1, 0)
                    (<Kernel> chain.kernel).record(
                        chain.draws + row * schedule.draw_bytes, chain.stats + row * schedule.n_stats
                    )
            countdown -= 1
            if countdown == 0:
                before, now = now, seconds()
                if now > stop:
                    break
                # Reading the clock costs as much as the cheapest steps, so those share one look.
                steps_per_look = min(2 * steps_per_look, 16) if now - before < 2e-5 else 1
                countdown = steps_per_look
    finally:
        chain.iterations[0] = iteration
    return 0


def advance(list kernels, list streams, order, int64_t[::1] iterations, unsigned char[:, :, ::1] draws,
            double[:, :, ::1] stats, int64_t warmup, int64_t thin, int64_t last_iteration, int threads,
            double duration):
    """Run the chains listed in `order` for about `duration` seconds, or to `last_iteration`.

    Returns a list of those that paused.
    """
    cdef Py_ssize_t i, c, n = len(order)
    if last_iteration > warmup + thin * draws.shape[1]:
        raise ValueError("draws has no room for that many iterations.")
    cdef Arena arena = Arena()
    cdef Chain* chains = <Chain*> arena.reserve(n * sizeof(Chain))
    cdef int* paused = <int*> arena.reserve(n * sizeof(int))
    for i, c in enumerate(order):
        chains[i] = Chain(
            <PyObject*> <Kernel?> kernels[c], stream_of(streams[c]), &iterations[c], &draws[c, 0, 0], NULL
        )
        if stats.shape[2]:
            chains[i].stats = &stats[c, 0, 0]
    cdef Schedule schedule = Schedule(
        warmup, thin, last_iteration, draws.shape[2], stats.shape[2],
        duration * min(threads, n) / n, seconds() + 2 * duration,
    )
    if threads == 1:  # stays out of the OpenMP runtime, which a forked child cannot enter
        with nogil:
            for i in range(n):
                paused[i] = take_turn(&chains[i], &schedule)
    else:
        for i in prange(n, nogil=True, num_threads=threads, schedule="dynamic"):
            paused[i] = take_turn(&chains[i], &schedule)
    return [c for i, c in enumerate(order) if paused[i]]
