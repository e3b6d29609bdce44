# Products with scattered rows of a matrix. Memory sets their speed, so reading a row also fetches a later one.
# Fetch the table once:  cdef const Gather* gather = <Gather*> vector_table("models.gather_vector")
from libc.stdint cimport int64_t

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
