# The vector loops of set functions. Fetch the table with vector_table("subsets.loops_vector").
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t

from fastmc._core.subsets.state cimport Scan

cdef enum:
    MAX_LANES = 8  # rows of similarities, and columns of a factor, are padded with zeros to a multiple of this
    TILE = 3  # `pivots` takes matrices whose side is a multiple of this

ctypedef struct Leaders:  # each column's largest and second largest similarity among the members
    Py_ssize_t width
    double* first
    double* second

ctypedef struct Digest:  # of a row of similarities
    double largest  # to 20 bits, and negative or not finite if any entry is
    uint64_t fingerprint, rounded_sum

ctypedef struct Gram:  # as GramState describes it
    Py_ssize_t n, rank
    const double* matrix
    double tolerance, det_power, residual_power, floor

ctypedef struct Loops:
    Py_ssize_t lanes
    # In place, in whole vectors: log(p / (1 - p)) for 0 <= p < 1, with -709 for 0; and its inverse.
    void (*logits)(Py_ssize_t n, double* values) noexcept nogil
    void (*sigmoids)(Py_ssize_t n, double* values) noexcept nogil
    # These three take any width. `digest` also rounds the row up to whole units, if they fit in 16 bits.
    uint64_t (*fingerprint)(Py_ssize_t width, const double* row, const uint64_t* keys) noexcept nogil
    Digest (*digest)(Py_ssize_t width, const double* row, const uint64_t* keys, double per_unit,
                     uint16_t* out) noexcept nogil
    int64_t (*rounded_excess)(Py_ssize_t width, const uint16_t* row, const uint16_t* floor,
                              const uint16_t* later) noexcept nogil  # it fetches the row at `later` meanwhile
    # The sum of max(row - floor, 0).
    double (*excess)(Py_ssize_t width, const double* row, const double* floor) noexcept nogil
    double (*swap_excess)(const Leaders* top, const double* leaving, const double* joining) noexcept nogil
    void (*admit)(Leaders* top, const double* row) noexcept nogil
    # Rescan the columns in which `row` was a leader, over the members that remain.
    void (*dismiss)(Leaders* top, const double* row, const double* matrix, const int64_t* members,
                    Py_ssize_t size) noexcept nogil
    # x = inverse(C) x, for a lower triangular C stored by columns, where x is zero before `first`.
    # C, the reciprocals of its diagonal and x are zero for MAX_LANES entries beyond `size`.
    void (*solve)(Py_ssize_t size, Py_ssize_t first, const double* factor, Py_ssize_t stride,
                  const double* reciprocals, double* x) noexcept nogil
    void (*rotate)(Py_ssize_t n, double cosine, double sine, double* a, double* b) noexcept nogil
    # The Cholesky pivots of one principal submatrix in each lane, taking its diagonal as 1. items and
    # out are [side][lane]; work holds side * side * lanes doubles.
    void (*pivots)(Py_ssize_t side, const double* matrix, Py_ssize_t stride, const int64_t* items, double* work,
                   double* out) noexcept nogil
    # SetState.scan, with at most `capacity` members and flips. members has room for n + 1 items, and work for
    # (capacity + 4) * (n + 2 * MAX_LANES) doubles.
    Py_ssize_t (*scan)(const Gram* gram, const Scan* rule, uint8_t* mask, int64_t* members, double* work,
                       Py_ssize_t capacity) noexcept nogil
