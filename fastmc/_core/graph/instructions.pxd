# What a traced graph is compiled to. graph/assembly.py writes it, and interpreter_vector.pxi runs it.

from libc.stdint cimport int32_t, int64_t

cpdef enum Op:
    # Elementwise, on scalars or in a loop. FMA is a * b + c.
    FMA, DIV, EXP, EXPM1, LOG, LOG1P, SQRT, SIN, COS, GAMMALN, DIGAMMA, TAIL, LOGADDEXP, EXPIT
    HELD, FINITE, ABS, LESS, LESS_EQUAL, EQUAL, WHERE, MAXIMUM, ABSORB, POW, FLOOR, ARCTAN2, ARCSINH, ERF, LOG_NDTR
    # In a loop alone. The letters say which of FMA's operands are scalars.
    FMA_SVS, FMA_SVV, FMA_VVS, BROADCAST, TAKE, GATHER, GATHER_RUNS, MATVEC, LOAD
    # In a loop, adding to a result that is whole once the loop ends.
    SUM, DOT, SUM_LOG1P, SUM_LOGADDEXP, SCATTER, SCATTER_RUNS, RMATVEC
    # On whole arrays.
    COPY, MATMUL, CHOLESKY, SOLVE_LOWER, SOLVE_UPPER, SOLVE, LOG_DET, RECURRENCE, HMM
    # Run m scalar instructions from the n-th; or the next m instructions, over n elements or the batch if n is 0.
    SCALARS, LOOP

cpdef enum Size:
    BLOCK = 256  # elements that a loop takes at a time
    TILE = 32  # rows of a matrix that are stored together, column by column
    CHUNK = 2048  # the most rows in one batch

cpdef enum Base:  # what an operand's offset is from
    WORK, WORK_AT_BLOCK, ZERO_AT_BLOCK, ZERO, SCALES_AT_BLOCK

ctypedef struct Scalar:  # operands are places in the scratch
    int32_t op, result, a, b, c

ctypedef struct Instruction:
    int64_t op
    int64_t offsets[4]  # in bytes: of the result, and of three operands
    int64_t bases[4]
    int64_t n, m, k  # sizes, whose meanings depend on the operation

ctypedef struct Code:
    const Instruction* instructions
    Py_ssize_t count
    const Scalar* scalars

ctypedef struct Batch:
    const int64_t* rows
    const double* scales  # with a vector of slack
    Py_ssize_t count

ctypedef struct Interpreter:
    void (*run)(const Code* code, double* work, const Batch* batch) noexcept nogil
