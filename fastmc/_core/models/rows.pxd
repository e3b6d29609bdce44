from fastmc._core.models.glm cimport Tiles


cdef class Rows:
    # A GLM's data, read where they lie: X may have any strides, and is never written.
    # Column j enters the model as (X[:, j] - centre[j]) * inverse_scale[j].
    cdef const double[:, :] x
    cdef const double[::1] y, weights, offset, centre, inverse_scale  # weights, offset: None if absent
    cdef readonly int kind
    cdef readonly bint intercept
    cdef readonly Py_ssize_t n_rows, n_columns, n_coefficients

    # The description, without data, of the tiles that `load` is to write.
    cdef Tiles layout(self, bint intercept_column, bint always_weighted) noexcept nogil

    # Standardise rows start to stop into tiles at `data`, and set tiles.data, tiles.count and tiles.upcoming.
    # Padding repeats the last row, with weight zero if the layout is weighted.
    cdef void load(self, Py_ssize_t start, Py_ssize_t stop, Tiles* tiles, double* data) noexcept nogil
