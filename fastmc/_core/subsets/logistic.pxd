# Logistic regressions on sets, a tile of SETS at a time. Fetch with vector_table("subsets.logistic_vector").
# A predictor is a row of SETS doubles, one for each set.
from libc.stdint cimport uint16_t

cdef enum:
    SETS = 32
    MAX_PREDICTORS = 40
    MAX_PAIRS = 820  # of predictors, each with itself included
    LEVELS = 65536  # probabilities are rounded to multiples of 1 / LEVELS, so that 16 random bits draw exactly

ctypedef struct Regression:
    Py_ssize_t size
    const double* coefficients
    Py_ssize_t rows[MAX_PREDICTORS]  # where each predictor starts within a tile

ctypedef struct Logistic:
    # Multiplies `product` by the probability of `outcome`, which is first drawn unless `bits` is NULL.
    # No probability is nearer than `least` levels to 0 or 1.
    void (*visit)(const Regression* model, const double* tile, double least, const uint16_t* bits, double* outcome,
                  double* product) noexcept nogil
    # The log likelihood over all tiles, its gradient, and the lower triangle of its negative Hessian.
    double (*expand)(const Regression* model, const double* tiles, Py_ssize_t n_tiles, Py_ssize_t tile_size,
                     Py_ssize_t outcome, double* gradient, double* hessian) noexcept nogil
