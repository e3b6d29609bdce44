# One block's levels under the surrogate. Level j has q effects u ~ N(0, L L'), and the log likelihood
# weight * (h'u - u'Hu / 2). With R R' = I + weight L'HL and c = weight R^-1 L'h, u = L R^-T (c + a standard normal).
# Arrays of levels are (effect, level), H is (effect, effect, level), and small matrices are by rows.
from libc.math cimport copysign

ctypedef struct Sparse:
    Py_ssize_t n_rows
    const int32_t* starts
    const int32_t* columns
    const double* values

ctypedef struct Block:
    Py_ssize_t q, m, first_term
    Py_ssize_t place, sds, correlations  # in x; sds is -1 if the scale is fixed
    const double* scales  # of the sds' half-normal priors, or the fixed sd
    const double* H
    const double* rotation  # the axes on which a smooth's H is diagonal; otherwise NULL
    bint moves_levels
    Sparse pushes  # the precision's columns for this block, in the rows of effects that `pushed` lists
    const int32_t* pushed


cdef inline double sparse_dot(const Sparse* matrix, Py_ssize_t row, const double* x) noexcept nogil:
    cdef Py_ssize_t e = matrix.starts[row], stop = matrix.starts[row + 1]
    cdef const int32_t* at = matrix.columns
    cdef const double* values = matrix.values
    cdef double a = 0, b = 0, c = 0, d = 0
    while e + 4 <= stop:
        a += values[e] * x[at[e]]
        b += values[e + 1] * x[at[e + 1]]
        c += values[e + 2] * x[at[e + 2]]
        d += values[e + 3] * x[at[e + 3]]
        e += 4
    while e < stop:
        a += values[e] * x[at[e]]
        e += 1
    return (a + b) + (c + d)


cdef inline double dot(Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    if n > 8:
        return algebra.dot(n, a, b)
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void factor_and_solve(Py_ssize_t n, double* R, double* c) noexcept nogil:
    # Replaces a matrix's lower triangle by its Cholesky factor R with the diagonal inverted, and c by R^-1 c.
    cdef Py_ssize_t a, b
    for a in range(n):
        for b in range(a):
            R[a * n + b] = (R[a * n + b] - dot(b, R + a * n, R + b * n)) * R[b * n + b]
        R[a * n + a] = 1 / sqrt(R[a * n + a] - dot(a, R + a * n, R + a * n))
        c[a] = (c[a] - dot(a, R + a * n, c)) * R[a * n + a]


cdef inline void solve_transposed(Py_ssize_t n, const double* R, double* c) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(n - 1, -1, -1):
        c[a] *= R[a * n + a]
        for b in range(a):
            c[b] -= R[a * n + b] * c[a]


cdef double prior_factor(const Block* block, const double* x, double* L) noexcept nogil:
    # Sets L from the log sds and the partial correlations' inverse tanhs. Returns their log prior, up to a constant.
    if block.sds < 0:
        L[0] = block.scales[0]
        return 0
    cdef Py_ssize_t q = block.q, a, b
    cdef const double* angle = x + block.correlations
    cdef double total = 0, left, small, kept
    for a in range(q):
        left = exp(x[block.sds + a])
        total += x[block.sds + a] - 0.5 * (left / block.scales[a]) * (left / block.scales[a])
        for b in range(a):
            small = exp(-fabs(angle[0]))
            kept = 2 * small / (1 + small * small)
            L[a * q + b] = left * copysign(1 - small * kept, angle[0])
            left *= kept
            total += (2 * LKJ + q - 2 - b) * log(kept)
            angle += 1
        L[a * q + a] = left
    return total


cdef inline void condition(const Block* block, Py_ssize_t j, const double* L, const double* h, double weight,
                           double* R, double* c) noexcept nogil:
    cdef Py_ssize_t q = block.q, m = block.m, a, b, i, k
    cdef double total
    for a in range(q):
        c[a] = 0
        for b in range(a + 1):
            R[a * q + b] = a == b
        for i in range(q):
            total = 0
            for k in range(a, q):
                total += block.H[(i * q + k) * m + j] * L[k * q + a]
            for b in range(min(a, i) + 1):
                R[a * q + b] += weight * total * L[i * q + b]
            if i >= a:
                c[a] += weight * L[i * q + a] * h[i * m + j]
    factor_and_solve(q, R, c)


cdef double log_marginal(const Block* block, const double* L, const double* h, double weight,
                         double* work) noexcept nogil:
    # The likelihood of L with the effects integrated out. One and two effects have closed forms, many times quicker.
    cdef Py_ssize_t q = block.q, m = block.m, j, a
    cdef const double* H = block.H
    cdef double squares = 0, logs = 0, product = 1, determinant, first = weight * L[0] * L[0]
    cdef double cross = 0, second = 0, both = 0
    if q == 2:
        cross, second = weight * L[0] * L[2], weight * (L[2] * L[2] + L[3] * L[3])
        both = first * weight * L[3] * L[3]
    cdef Py_ssize_t done = m // 4 * 4 if q == 1 else 0
    cdef double[4] d
    for j in range(done // 4):  # four levels share a division
        for a in range(4):
            d[a] = 1 + first * H[4 * j + a]
        determinant = (d[0] * d[1]) * (d[2] * d[3])
        squares += (
            (h[4 * j] * h[4 * j] * d[1] + h[4 * j + 1] * h[4 * j + 1] * d[0]) * (d[2] * d[3])
            + (h[4 * j + 2] * h[4 * j + 2] * d[3] + h[4 * j + 3] * h[4 * j + 3] * d[2]) * (d[0] * d[1])
        ) / determinant
        product *= determinant
        if product > 1e150:
            logs, product = logs + log(product), 1
    squares *= weight * first
    for j in range(done, m):
        if q == 1:
            determinant = 1 + first * H[j]
            squares += weight * first * h[j] * h[j] / determinant
        elif q == 2:
            determinant = (
                1 + first * H[j] + 2 * cross * H[m + j] + second * H[3 * m + j]
                + both * max(H[j] * H[3 * m + j] - H[m + j] * H[m + j], 0.0)
            )
            squares += weight / determinant * (
                h[j] * (h[j] * (first + both * H[3 * m + j]) + 2 * h[m + j] * (cross - both * H[m + j]))
                + h[m + j] * h[m + j] * (second + both * H[j])
            )
        else:
            condition(block, j, L, h, weight, work + q, work)
            squares += dot(q, work, work)
            determinant = 1
            for a in range(q):
                determinant /= work[q + a * q + a] * work[q + a * q + a]
        product *= determinant
        if product > 1e100:
            logs, product = logs + log(product), 1
    return 0.5 * (squares - logs - log(product))


cdef void to_effects(const Block* block, const double* L, const double* h, double weight, const double* scores,
                     double* u, double* work) noexcept nogil:
    cdef Py_ssize_t q = block.q, m = block.m, j, a
    cdef double variance, prior = 1 / (L[0] * L[0])
    if q == 1:
        for j in range(m):
            variance = 1 / (prior + weight * block.H[j])
            u[j] = variance * weight * h[j] + sqrt(variance) * scores[j]
        return
    for j in range(m):
        condition(block, j, L, h, weight, work + q, work)
        for a in range(q):
            work[a] += scores[a * m + j]
        solve_transposed(q, work + q, work)
        for a in range(q):
            u[a * m + j] = dot(a + 1, L + a * q, work)


cdef void to_scores(const Block* block, const double* L, const double* h, const double* u, double* scores,
                    double* work) noexcept nogil:
    # The inverse of to_effects, at a weight of 1.
    cdef Py_ssize_t q = block.q, m = block.m, j, a, b
    cdef double* R = work + 2 * q
    cdef double* white = work + q
    cdef double precision, prior = 1 / (L[0] * L[0])
    if q == 1:
        for j in range(m):
            precision = prior + block.H[j]
            scores[j] = (precision * u[j] - h[j]) / sqrt(precision)
        return
    for j in range(m):
        condition(block, j, L, h, 1, R, work)
        for a in range(q):
            white[a] = (u[a * m + j] - dot(a, L + a * q, white)) / L[a * q + a]
            scores[a * m + j] = white[a] / R[a * q + a] - work[a]
            for b in range(a):
                scores[b * m + j] += R[a * q + b] * white[a]


cdef void invert_square(Py_ssize_t q, const double* L, double* precision, Py_ssize_t stride,
                        double* work) noexcept nogil:
    # (L L')^-1. Row b of `work` is column b of L's inverse.
    cdef Py_ssize_t a, b
    for b in range(q):
        for a in range(q):
            work[b * q + a] = ((a == b) - dot(a, L + a * q, work + b * q)) / L[a * q + a]
        for a in range(b + 1):
            precision[a * stride + b] = precision[b * stride + a] = dot(q, work + a * q, work + b * q)
