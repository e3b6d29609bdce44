/* A vector of doubles as wide as the compile flags allow. Arithmetic on it is written in Cython. */
#ifndef FASTMC_VECTOR_H
#define FASTMC_VECTOR_H
#include <math.h>
#include <stdint.h>
#include <string.h>

/* NATIVE names the x86 instruction for an operation that gcc would otherwise spell out in four. */
#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 8
#define NATIVE(operation) _mm512_##operation##_pd
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 4
#define NATIVE(operation) _mm256_##operation##_pd
#elif defined(__SSE2__)
#include <emmintrin.h>
#define LANES 2
#define NATIVE(operation) _mm_##operation##_pd
#else
#define LANES 2
#endif

typedef double vd __attribute__((vector_size(8 * LANES)));
typedef uint64_t vbits __attribute__((vector_size(8 * LANES)));

#define VECTOR_OP static inline __attribute__((always_inline))
#define prefetch(address) __builtin_prefetch(address)

VECTOR_OP vd vset(double value) { return value - (vd){0}; }
VECTOR_OP vd vload(const double* from) { vd v; memcpy(&v, from, sizeof v); return v; }
VECTOR_OP void vstore(double* to, vd v) { memcpy(to, &v, sizeof v); }
VECTOR_OP vd vabs(vd v) { return (vd)((vbits)v & 0x7fffffffffffffffULL); }

VECTOR_OP vd vif_less(vd a, vd b, vd then, vd otherwise) {
    vbits less = (vbits)(a < b);
    return (vd)((less & (vbits)then) | (~less & (vbits)otherwise));
}

/* Both return b when either is NaN, so put the value that may be NaN second. */
#ifdef NATIVE
VECTOR_OP vd vmin(vd a, vd b) { return NATIVE(min)(a, b); }
VECTOR_OP vd vmax(vd a, vd b) { return NATIVE(max)(a, b); }
#else
VECTOR_OP vd vmin(vd a, vd b) { return vif_less(a, b, a, b); }
VECTOR_OP vd vmax(vd a, vd b) { return vif_less(b, a, a, b); }
#endif

VECTOR_OP vd vsqrt(vd v) {
    for (int lane = 0; lane < LANES; lane++) v[lane] = sqrt(v[lane]);
    return v;
}

VECTOR_OP double vsum(vd v) {
    for (int half = LANES / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++) v[lane] += v[lane + half];
    return v[0];
}

/* 2^k, where `shifted` is k + 1.5 * 2^52 and so holds k in its low bits. k = -1023 gives zero. */
VECTOR_OP vd vpow2(vd shifted) { return (vd)(((vbits)shifted + 1023) << 52); }

/* For a positive normal v: v = mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)). */
VECTOR_OP vd vsplit(vd v, vd* exponent) {
    vbits biased = ((vbits)v + (0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL)) >> 52;
    *exponent = (vd)(biased | 0x4330000000000000ULL) - (0x1p52 + 1023);
    return (vd)((vbits)v - ((biased - 1023) << 52));
}
#endif
