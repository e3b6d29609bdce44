# Runs the instructions of instructions.pxd.

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int32_t, int64_t, intptr_t
from libc.string cimport memcpy, memset

from fastmc._core.graph.instructions cimport (
    ABS, ABSORB, ARCSINH, ARCTAN2, BLOCK, BROADCAST, CHOLESKY, COPY, COS, DIGAMMA, DIV, DOT, EQUAL, ERF, EXP, EXPIT,
    EXPM1, FINITE, FLOOR, FMA, FMA_SVS, FMA_SVV, FMA_VVS, GAMMALN, GATHER, GATHER_RUNS, HELD, LESS, LESS_EQUAL, LOAD,
    LOG, LOG1P, LOG_DET, LOG_NDTR, LOGADDEXP, LOOP, MATMUL, MATVEC, MAXIMUM, POW, RECURRENCE, RMATVEC, SCALARS,
    SCALES_AT_BLOCK, SCATTER, SCATTER_RUNS, SIN, SOLVE, SOLVE_LOWER, SOLVE_UPPER, SQRT, SUM, SUM_LOG1P,
    SUM_LOGADDEXP, TAIL, TAKE, TILE, WHERE, WORK, WORK_AT_BLOCK, ZERO, ZERO_AT_BLOCK, Batch, Code, Instruction,
    Interpreter, Scalar,
)
from fastmc._core.simd.vector cimport (
    LANES, vabs, vd, vexp_bounded, vif_less, vload, vlog, vlog1p_unit, vmax, vset, vsqrt, vstore, vsum,
)

cdef enum:
    STANDARDISES = 0

include "fastmc/_core/graph/elementwise.pxi"
include "fastmc/_core/graph/blocks.pxi"
include "fastmc/_core/graph/dense.pxi"
include "fastmc/_core/models/strided.pxi"


cdef inline double* operand(const Instruction* step, const intptr_t* bases, int place) noexcept nogil:
    return <double*> (bases[step.bases[place]] + step.offsets[place])


cdef inline void run_scalars(const Scalar* step, Py_ssize_t count, double* work) noexcept nogil:
    cdef const Scalar* end = step + count
    while step < end:
        if step.op == FMA:
            work[step.result] = work[step.a] * work[step.b] + work[step.c]
        else:
            work[step.result] = on_numbers(step.op, work[step.a], work[step.b], work[step.c])
        step += 1


cdef inline void multiply_add(bint a_is_scalar, bint c_is_scalar, Py_ssize_t n, double* out, const double* a,
                              const double* b, const double* c) noexcept nogil:
    cdef vd factor = vset(a[0]), addend = vset(c[0])
    cdef Py_ssize_t i = 0, k
    while i + 8 * LANES <= n:  # most instructions are these, and a loop's own work would halve their speed
        for k in range(8):
            vstore(out + i, (factor if a_is_scalar else vload(a + i)) * vload(b + i)
                   + (addend if c_is_scalar else vload(c + i)))
            i += LANES
    while i < n:
        vstore(out + i, (factor if a_is_scalar else vload(a + i)) * vload(b + i)
               + (addend if c_is_scalar else vload(c + i)))
        i += LANES


cdef inline void run_block(const Instruction* step, const intptr_t* bases, Py_ssize_t start, Py_ssize_t n,
                           const int64_t* rows) noexcept nogil:
    # `rows` has the block's row numbers in a loop over the batch, and is otherwise NULL.
    cdef double* out = operand(step, bases, 0)
    cdef const double* a = operand(step, bases, 1)
    cdef const double* b = operand(step, bases, 2)
    cdef const double* c = operand(step, bases, 3)
    cdef const int32_t* indices = <const int32_t*> b
    cdef int64_t op = step.op
    cdef Strided matrix
    cdef const int64_t* chosen
    cdef Py_ssize_t i, count
    if op == FMA:
        multiply_add(False, False, n, out, a, b, c)
    elif op == FMA_SVS:
        multiply_add(True, True, n, out, a, b, c)
    elif op == FMA_SVV:
        multiply_add(True, False, n, out, a, b, c)
    elif op == FMA_VVS:
        multiply_add(False, True, n, out, a, b, c)
    elif op == SUM:
        out[0] = (out[0] if start else 0) + total(SUM, n, a, a)
    elif op == DOT:
        out[0] = (out[0] if start else 0) + total(DOT, n, a, b)
    elif op == SUM_LOG1P:
        out[0] = (out[0] if start else 0) + sum_log1p(n, a)
    elif op == SUM_LOGADDEXP:
        out[0] = (out[0] if start else 0) + total(MAXIMUM, n, a, b) + sum_log1p(n, c)
    elif op == BROADCAST:
        if start == 0 or step.bases[0] != WORK:  # a block of its own stays filled
            for i from 0 <= i < n by LANES:
                vstore(out + i, vset(a[0]))
    elif op < FMA_SVS:
        on_block(op, n, out, a, b, c)
    elif op == LOAD:  # the block's rows of a matrix that is read in place, as tiles
        matrix = Strided(a, step.n, step.m, step.k)
        for i from 0 <= i < n by <Py_ssize_t> TILE:
            count, chosen = min(<Py_ssize_t> TILE, n - i), rows + i if rows != NULL else NULL
            load_tile(&matrix, start + i, chosen, count, count, NULL, NULL, out + i * step.n)
    else:
        if op >= SCATTER and start == 0:
            memset(out, 0, step.n * sizeof(double))
        if step.m:  # the matrix is what LOAD wrote
            start, rows = 0, NULL
        if rows != NULL:
            on_chosen_rows(op, n, rows, step.n, out, a, b)
        elif op == GATHER:
            for i in range(n):
                out[i] = a[indices[start + i]]
        elif op == SCATTER:
            for i in range(n):
                out[indices[start + i]] += a[i]
        elif op == GATHER_RUNS:
            gather_runs(n, out, a, runs_of_block(indices, start))
        elif op == SCATTER_RUNS:
            scatter_runs(n, out, a, runs_of_block(indices, start))
        elif op == MATVEC:
            matvec(n, step.n, out, a, b + start * step.n)
        elif op == RMATVEC:
            rmatvec(n, step.n, out, a, b + start * step.n)


cdef void run(const Code* code, double* work, const Batch* batch) noexcept nogil:
    cdef const Instruction* step = code.instructions
    cdef const Instruction* end = step + code.count
    cdef intptr_t bases[5]
    cdef Py_ssize_t start, length, k
    bases[<int> WORK], bases[<int> ZERO] = <intptr_t> work, 0
    while step < end:
        if step.op == SCALARS:
            run_scalars(code.scalars + step.n, step.m, work)
        elif step.op == LOOP:
            length = step.n if step.n else batch.count
            for start from 0 <= start < length by <Py_ssize_t> BLOCK:
                bases[<int> WORK_AT_BLOCK], bases[<int> ZERO_AT_BLOCK] = <intptr_t> (work + start), 8 * start
                bases[<int> SCALES_AT_BLOCK] = 0 if step.n else <intptr_t> (batch.scales + start)
                for k in range(1, step.m + 1):
                    run_block(step + k, bases, start, min(<Py_ssize_t> BLOCK, length - start),
                              batch.rows + start if step.n == 0 else NULL)
            step += step.m
        elif step.op == COPY:
            memcpy(operand(step, bases, 0), operand(step, bases, 1), step.n * sizeof(double))
        else:
            on_arrays(step, operand(step, bases, 0), operand(step, bases, 1), operand(step, bases, 2),
                      operand(step, bases, 3))
        step += 1


cdef Interpreter table = Interpreter(run)
TABLE = PyCapsule_New(&table, NULL, NULL)
