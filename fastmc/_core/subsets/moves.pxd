# What the chains and the particles share: drawing an item, and the swap move.
from numpy.random cimport bitgen_t

from fastmc._core.random cimport exponential
from fastmc._core.subsets.state cimport SetState


cdef inline Py_ssize_t any_below(bitgen_t* rng, Py_ssize_t n) noexcept nogil:
    # Uniform to within n / 2^53, without the unpredictable branch of a rejection loop.
    return <Py_ssize_t> (rng.next_double(rng.state) * n)


cdef inline int try_swap(SetState state, double temperature, bitgen_t* rng) except -1 nogil:
    # One Metropolis step on exp(temperature * F) among sets of this size. Returns whether it moved.
    cdef Py_ssize_t size = state.size[0]
    if size == 0 or size == state.n:
        return 0
    cdef Py_ssize_t leaving = state.order[any_below(rng, size)]
    cdef Py_ssize_t joining = state.order[size + any_below(rng, state.n - size)]
    if not -temperature * state.swap_gain(leaving, joining) < exponential(rng):
        return 0
    state.flip(leaving)
    state.flip(joining)
    return 1
