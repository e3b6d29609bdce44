# The loops of a leapfrog step and of NUTS's tree. Fetch the table with vector_table("mcmc.phase_vector").
# Every vector has n values, where n is the dimension padded with zeros to a multiple of 8.

# A point of phase space is one array. These index its four vectors; the log density and the energy follow them.
# Momenta are whitened, so the kinetic energy is half their square.
cdef enum:
    POSITION, GRADIENT, FORCE, MOMENTUM, SCALARS

# A span of a trajectory is three vectors: its first and last momenta, and the sum of all of them.
cdef enum:
    FIRST, LAST, TOTAL, SPAN

ctypedef struct Phase:
    # For a diagonal metric: the half of a step before the gradient, and the half after, which gives momentum squared.
    void (*drift)(Py_ssize_t n, const double* point, double push, double reach, const double* scale,
                  double* moved) noexcept nogil
    double (*kick)(Py_ssize_t n, double* moved, double push, const double* scale) noexcept nogil
    void (*write_leaf)(Py_ssize_t n, const double* momentum, double* span) noexcept nogil
    # Joins a span with the one stacked after it, and says whether the result turns back on itself.
    bint (*merge_turns)(Py_ssize_t n, double* early) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t dim) noexcept nogil:
    return (dim + 7) // 8 * 8
