/* What differs between compilers and CPUs: OpenMP, instruction sets and the clock. */
#ifndef FASTMC_PLATFORM_H
#define FASTMC_PLATFORM_H
#include <time.h>

#ifdef _OPENMP
#include <omp.h>
#define FASTMC_OPENMP 1
#else
#define FASTMC_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#endif

#ifdef __x86_64__
#define fastmc_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define fastmc_has_avx512() (fastmc_has_avx2() && __builtin_cpu_supports("avx512f") \
    && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#else
#define fastmc_has_avx2() 0
#define fastmc_has_avx512() 0
#endif

#ifdef __clang__
#define FASTMC_COMPILER "clang " __clang_version__
#else
#define FASTMC_COMPILER "gcc " __VERSION__
#endif

static inline double fastmc_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
#endif
