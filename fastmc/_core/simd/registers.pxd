# Operations on vectors that a compiler does well only if it is told how. For `*_vector.pxi` templates alone.
from fastmc._core.simd.vector cimport LANES, vd


cdef extern from "fastmc/_core/simd/vector.h" nogil:
    """
    VECTOR_OP vd vheld(vd v) {
    #ifdef __AVX2__
        __asm__("" : "+v"(v));
    #endif
        return v;
    }

    VECTOR_OP void vexchange(vd* a, vd* b, int bit) {
        vd x = *a, y = *b;
    #ifdef __clang__
        for (int k = 0; k < LANES; k++) (*a)[k] = k & bit ? y[k ^ bit] : x[k], (*b)[k] = k & bit ? y[k] : x[k ^ bit];
    #else
        static const union { uint64_t each[8]; vbits all; } lanes = {{0, 1, 2, 3, 4, 5, 6, 7}};
        vbits from = lanes.all + (lanes.all & bit) / bit * (LANES - bit);
        *a = __builtin_shuffle(x, y, from), *b = __builtin_shuffle(x, y, from + bit);
    #endif
    }
    """
    vd vheld(vd v)  # the same value, kept in a register and not loaded again for each use
    void vexchange(vd* a, vd* b, int bit)  # swaps a's lanes whose numbers have this bit with b's that lack it


cdef inline void exchange_all(vd* square, int bit) noexcept nogil:
    cdef int k
    for k in range(LANES):
        if bit < LANES and not k & bit:
            vexchange(square + k, square + k + bit, bit)


cdef inline void vtranspose(vd* square) noexcept nogil:
    # Of LANES vectors.
    exchange_all(square, 1)
    exchange_all(square, 2)
    exchange_all(square, 4)
