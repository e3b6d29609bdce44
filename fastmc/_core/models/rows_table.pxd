# The vector routines behind passes that read a GLM's rows in place.
# Fetch the table once:  cdef const RowsVector* passes = <RowsVector*> vector_table("models.rows_vector")
# In all of them, any intercept must be a column of the tiles.
from fastmc._core.models.glm cimport Tiles

ctypedef struct RowsVector:
    # Writes every row's linear predictor, offset included.
    void (*predict)(const Tiles* tiles, const double* coefficients, double* eta) noexcept nogil

    # Writes the length of lower @ x for every row x. lower is lower triangular and n_columns square.
    void (*whitened_norms)(const Tiles* tiles, const double* lower, double* norms) noexcept nogil
