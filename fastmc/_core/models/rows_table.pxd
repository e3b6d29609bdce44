# The vector routines behind passes that read a GLM's rows in place.
# Fetch the table once:  cdef const RowsVector* passes = <RowsVector*> vector_table("models.rows_vector")
# In all of them, any intercept must be a column of the tiles.
from libc.stdint cimport uint64_t

from fastmc._core.models.glm cimport Tiles

ctypedef struct Strided:  # a matrix where it lies; the steps count doubles
    const double* data
    Py_ssize_t n_columns, row_step, column_step

ctypedef struct RowsVector:
    # Writes (x - centre) * inverse_scale for `count` rows, at most a tile's. Padding repeats the last row.
    void (*load)(const Strided* x, Py_ssize_t first, Py_ssize_t count, const double* centre,
                 const double* inverse_scale, double* tile) noexcept nogil

    # The same for one vector, as it is. NULL stands for ones. Returns the tile's next column.
    double* (*load_vector)(const double* values, Py_ssize_t count, double* column) noexcept nogil

    # Sums every entry's bits times odd factors for its row and its column. work: one tile of x.
    uint64_t (*checksum)(const Strided* x, Py_ssize_t start, Py_ssize_t stop, const uint64_t* column_factors,
                         double* work) noexcept nogil

    # Writes every row's linear predictor, offset included.
    void (*predict)(const Tiles* tiles, const double* coefficients, double* eta) noexcept nogil

    # Writes the length of lower @ x for every row x. lower is lower triangular and n_columns square.
    void (*whitened_norms)(const Tiles* tiles, const double* lower, double* norms) noexcept nogil
