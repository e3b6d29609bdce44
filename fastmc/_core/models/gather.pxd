# Products with scattered rows of a matrix. Memory sets their speed, so reading a row also fetches a later one.
# Fetch the table once:  cdef const Gather* gather = <Gather*> vector_table("models.gather_vector")
from libc.stdint cimport int64_t

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

ctypedef struct Source:  # steps count doubles
    const double* x
    const double* centre
    Py_ssize_t n_columns, row_step, column_step

ctypedef struct Gather:
    # Writes the rows less the centre to block, and adds their products with beta to eta. Each function reads
    # count rounded up to four rows, and fetches the n_later rows at `later`, at most that many.
    void (*predict)(const Source* source, const int64_t* rows, Py_ssize_t count, const double* beta, double* block,
                    double* eta, const int64_t* later, Py_ssize_t n_later) noexcept nogil

    # Adds block.T @ slopes to total.
    void (*accumulate)(Py_ssize_t n_columns, const double* block, Py_ssize_t count, const double* slopes,
                       double* total) noexcept nogil


cdef inline void fetch_row(const Source* source, int64_t row) noexcept nogil:
    cdef const double* first = source.x + row * source.row_step
    cdef Py_ssize_t j = 0, last = source.n_columns - 1, skip = 8 if source.column_step == 1 else 1
    while j < last:
        __builtin_prefetch(first + j * source.column_step)
        j += skip
    __builtin_prefetch(first + last * source.column_step)
