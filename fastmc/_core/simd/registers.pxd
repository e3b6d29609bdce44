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

    VECTOR_OP vd vhalves(const double* low, const double* high) {
    #if LANES == 8
        return _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(low)), _mm256_loadu_pd(high), 1);
    #elif LANES == 4
        return _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(low)), _mm_loadu_pd(high), 1);
    #else
        return (vd){*low, *high};
    #endif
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
    vd vhalves(const double* low, const double* high)  # half a vector from each place
    void vexchange(vd* a, vd* b, int bit)  # swaps a's lanes whose numbers have this bit with b's that lack it


cdef inline void exchange_all(vd* square, int bit) noexcept nogil:
    cdef int k
    for k in range(LANES):
        if bit < LANES // 2 and not k & bit:
            vexchange(square + k, square + k + bit, bit)


cdef inline void vload_transposed(const double** rows, Py_ssize_t first, vd* square) noexcept nogil:
    # LANES columns of LANES rows, from the `first` on. Loading by halves saves the dearest round of exchanges.
    cdef int k, half = LANES // 2
    for k in range(half):
        square[k] = vhalves(rows[k] + first, rows[k + half] + first)
        square[k + half] = vhalves(rows[k] + first + half, rows[k + half] + first + half)
    exchange_all(square, 1)
    exchange_all(square, 2)
