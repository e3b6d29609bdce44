# The vector routines behind generalised linear models, and the data they work on.
# Fetch the table once:  cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:  # the fused kernels, which a Family names through glm_base.KERNELS
    LOGISTIC, PROBIT, POISSON, NEGATIVE_BINOMIAL, GAMMA, GAUSSIAN


cdef inline bint has_own_parameter(int kind) noexcept nogil:
    return kind == NEGATIVE_BINOMIAL or kind == GAMMA or kind == GAUSSIAN


ctypedef struct Family:
    int kind
    double log_extra  # the family's own parameter, log shape or log sigma, if it has one

# A tile holds tile_rows rows by column: n_columns predictors, then y, then the weights and the
# offsets if there are any. y is a mean response (a proportion for binomial rows), so a row's log
# likelihood is its weight times a function of y and the linear predictor eta.
ctypedef struct Tiles:
    const double* data
    Py_ssize_t count, n_columns
    Py_ssize_t stride  # doubles from one tile to the next
    bint intercept  # coefficient 0 is an intercept, which has no column
    bint weighted, has_offset
    const double* last_weights  # for an unweighted last tile that is padded; otherwise NULL
    const double* upcoming  # if not NULL, rows to fetch during the arithmetic on these: a stride for each tile

# One point's sum over some tiles.
ctypedef struct PointSum:
    Family family
    const double* coefficients
    double* grad  # added to; NULL for every point of a call, or for none
    double value, extra_slope  # added to

ctypedef struct GLMVector:
    Py_ssize_t lanes, tile_rows

    # Sums the part of the log likelihood that involves eta (see Dispersion for the rest) over n rows,
    # n a multiple of lanes. weights NULL means ones. Per row it writes the weighted value, its slope
    # in eta, and minus its second derivative; values and curvatures may be NULL. The sum's slope in
    # log_extra is added to extra_slope.
    double (*terms)(const Family* family, Py_ssize_t n, const double* eta, const double* y,
                    const double* weights, double* values, double* slopes, double* curvatures,
                    double* extra_slope) noexcept nogil

    # The same sum over whole tiles. Adds its gradient in the coefficients to grad, unless that is
    # NULL. curvatures is NULL or has room for every row. work: (n_columns + 1) * lanes doubles.
    double (*tile_sum)(const Family* family, const Tiles* tiles, const double* coefficients, double* grad,
                       double* extra_slope, double* curvatures, double* work) noexcept nogil

    # tile_sum at up to SEVERAL points, which take turns at each tile while it is in the cache. A point's
    # bits do not depend on the others. work: count * (n_columns + 1) * lanes doubles.
    void (*tile_sums)(const Tiles* tiles, Py_ssize_t count, PointSum* points, double* work) noexcept nogil

    # Adds X.T diag(curvatures) X to the lower triangle of hessian, n_columns square. Any intercept must
    # be a column here. work: 3 * count * tile_rows doubles.
    void (*add_hessian)(const Tiles* tiles, const double* curvatures, double* hessian,
                        double* work) noexcept nogil

    # Updates four numbers per column: its weighted sum, its weighted sum of squares, and the least
    # and greatest of its nonzero values among rows of positive weight. The tiles must be weighted.
    void (*scan_columns)(const Tiles* tiles, double* moments) noexcept nogil

    # The weighted sum of log Gamma(y + shape) - log Gamma(shape) - y log(shape) over n counts y of 12 or more, n a
    # multiple of lanes, given Stirling's error at the shape. Its slope in log(shape) is added to slope.
    double (*count_terms)(Py_ssize_t n, const double* counts, const double* weights, double shape, double error,
                          double error_slope, double* slope) noexcept nogil
