# NumPy's variates through `bitgen_t`. A stream belongs to one thread at a time, and its
# Generator must outlive the pointer.
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint64_t
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_interval, random_standard_exponential, random_standard_normal,
)


cdef inline bitgen_t* stream_of(generator) except NULL:
    return <bitgen_t*> PyCapsule_GetPointer(generator.bit_generator.capsule, "BitGenerator")


cdef inline double uniform(bitgen_t* rng) noexcept nogil:
    return rng.next_double(rng.state)


cdef inline double normal(bitgen_t* rng) noexcept nogil:
    return random_standard_normal(rng)


cdef inline double exponential(bitgen_t* rng) noexcept nogil:
    return random_standard_exponential(rng)


cdef inline int64_t index_below(bitgen_t* rng, int64_t n) noexcept nogil:
    return <int64_t> random_interval(rng, <uint64_t> (n - 1))
