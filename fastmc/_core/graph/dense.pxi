# The operations on whole arrays. Matrices are stored by rows.


cdef inline void add_scaled(Py_ssize_t n, double* out, double scale, const double* x) noexcept nogil:
    cdef Py_ssize_t i, whole = n - n % LANES
    for i from 0 <= i < whole by LANES:
        vstore(out + i, vload(out + i) + scale * vload(x + i))
    for i in range(whole, n):
        out[i] += scale * x[i]


cdef inline void combine(Py_ssize_t count, Py_ssize_t width, double* out, const double* start, const double* weights,
                         const double* rows, double divisor) noexcept nogil:
    # (start - weights @ rows) / divisor, for `count` rows of this width. No more than `width` values are written.
    cdef Py_ssize_t i, j
    cdef vd sums
    cdef double lanes[LANES]
    if width == 1:
        out[0] = (start[0] - total(DOT, count, weights, rows)) / divisor
        return
    for j from 0 <= j < width by LANES:
        sums = vload(start + j)
        for i in range(count):
            sums -= weights[i] * vload(rows + i * width + j)
        vstore(lanes, sums * (1 / divisor))
        for i in range(min(LANES, width - j)):
            out[j + i] = lanes[i]


cdef void matmul(Py_ssize_t n, Py_ssize_t m, Py_ssize_t k, double* out, const double* a,
                 const double* b) noexcept nogil:
    # (n, m) by (m, k).
    cdef Py_ssize_t i
    memset(out, 0, n * k * sizeof(double))
    for i in range(n):
        combine(m, k, out + i * k, out + i * k, a + i * m, b, -1)


cdef void cholesky(Py_ssize_t n, double* out, const double* a) noexcept nogil:
    # Of the lower triangle. It has NaN if that is not positive definite.
    cdef Py_ssize_t i, j
    cdef double pivot
    memset(out, 0, n * n * sizeof(double))
    for j in range(n):
        pivot = a[j * n + j] - total(DOT, j, out + j * n, out + j * n)
        pivot = sqrt(pivot) if pivot > 0 else NAN
        out[j * n + j] = pivot
        for i in range(j + 1, n):
            out[i * n + j] = (a[i * n + j] - total(DOT, j, out + i * n, out + j * n)) * (1 / pivot)


cdef void solve_triangular(bint is_lower, Py_ssize_t n, Py_ssize_t k, double* out, const double* a,
                           const double* b) noexcept nogil:
    # b has k columns, and may be `out` itself.
    cdef Py_ssize_t step, i, first
    for step in range(n):
        i = step if is_lower else n - 1 - step
        first = 0 if is_lower else i + 1
        combine(step, k, out + i * k, b + i * k, a + i * n + first, out + first * k, a[i * n + i])


cdef double eliminate(Py_ssize_t n, Py_ssize_t k, double* a, double* b) noexcept nogil:
    # Makes a upper triangular by operations on rows, which b shares. Returns the sign of their determinant.
    cdef Py_ssize_t i, j, largest
    cdef double sign = 1, factor
    for j in range(n):
        largest = j
        for i in range(j + 1, n):
            if fabs(a[i * n + j]) > fabs(a[largest * n + j]):
                largest = i
        if largest != j:
            sign = -sign
            for i in range(j, n):
                a[j * n + i], a[largest * n + i] = a[largest * n + i], a[j * n + i]
            for i in range(k):
                b[j * k + i], b[largest * k + i] = b[largest * k + i], b[j * k + i]
        for i in range(j + 1, n):
            if a[i * n + j] != 0:
                factor = -a[i * n + j] / a[j * n + j]
                add_scaled(n - j - 1, a + i * n + j + 1, factor, a + j * n + j + 1)
                add_scaled(k, b + i * k, factor, b + j * k)
    return sign


cdef void solve(Py_ssize_t n, Py_ssize_t k, double* out, const double* a, const double* b,
                double* scratch) noexcept nogil:
    memcpy(scratch, a, n * n * sizeof(double))
    memcpy(out, b, n * k * sizeof(double))
    eliminate(n, k, scratch, out)
    solve_triangular(False, n, k, out, scratch, out)


cdef void log_det(Py_ssize_t n, double* out, const double* a, double* scratch) noexcept nogil:
    # The log of the determinant's size, and its sign.
    cdef Py_ssize_t j
    memcpy(scratch, a, n * n * sizeof(double))
    out[0], out[1] = 0, eliminate(n, 0, scratch, scratch)
    for j from 0 <= j < n * n by n + 1:
        out[0] += log(fabs(scratch[j]))
        out[1] *= (scratch[j] > 0) - (scratch[j] < 0)


cdef void recurrence(Py_ssize_t n, bint backwards, double* out, const double* a, const double* b) noexcept nogil:
    # out[t] = a[t] * out[t - 1] + b[t], from zero; or its adjoint, out[t] = a[t + 1] * out[t + 1] + b[t].
    cdef Py_ssize_t t, last = n - 1
    cdef double value = b[last if backwards else 0]
    out[last if backwards else 0] = value
    if backwards:
        for t in range(last, 0, -1):
            value = a[t] * value + b[t - 1]
            out[t - 1] = value
    else:
        for t in range(1, n):
            value = a[t] * value + b[t]
            out[t] = value


cdef inline void forward_backward(Py_ssize_t n, Py_ssize_t k, double* out, const double* chain,
                                  const double* emissions, double* scratch) noexcept nogil:
    # `chain` has the initial probabilities and then the transitions. `emissions` has each state's n likelihoods in
    # turn. The result is the log likelihood, then its gradients in the chain and in the emissions.
    cdef double* chain_slopes = out + 1
    cdef double* slopes = chain_slopes + k + k * k  # until the way back, the predicted probabilities
    cdef double* filtered = scratch + 2 * k + n
    cdef double* inverses = scratch + 2 * k
    cdef double* behind = scratch
    cdef double* ahead = scratch + k
    cdef double product = 1, mass, value
    cdef Py_ssize_t t, i, j
    memset(out, 0, (1 + k + k * k) * sizeof(double))
    for t in range(n):
        mass = 0
        for j in range(k):
            value = chain[j] if t == 0 else 0
            if t:
                for i in range(k):
                    value += filtered[(t - 1) * k + i] * chain[k + i * k + j]
            slopes[j * n + t] = value
            filtered[t * k + j] = value * emissions[j * n + t]
            mass += filtered[t * k + j]
        inverses[t] = 1 / mass
        for j in range(k):
            filtered[t * k + j] *= inverses[t]
        if product * mass < 1e-200:
            out[0] += log(product)
            product = 1
        product *= mass
    out[0] = out[0] + log(product) if product == product else -INFINITY
    for j in range(k):
        behind[j] = 1
    for t in range(n - 1, -1, -1):
        for j in range(k):
            slopes[j * n + t] *= behind[j] * inverses[t]
            ahead[j] = emissions[j * n + t] * inverses[t] * behind[j]
        if t:
            for i in range(k):
                value = 0
                for j in range(k):
                    value += chain[k + i * k + j] * ahead[j]
                    chain_slopes[k + i * k + j] += filtered[(t - 1) * k + i] * ahead[j]
                behind[i] = value
    memcpy(chain_slopes, ahead, k * sizeof(double))


cdef void on_arrays(const Instruction* step, double* out, const double* a, const double* b,
                    double* scratch) noexcept nogil:
    if step.op == MATMUL:
        matmul(step.n, step.m, step.k, out, a, b)
    elif step.op == CHOLESKY:
        cholesky(step.n, out, a)
    elif step.op == SOLVE_LOWER or step.op == SOLVE_UPPER:
        solve_triangular(step.op == SOLVE_LOWER, step.n, step.m, out, a, b)
    elif step.op == SOLVE:
        solve(step.n, step.m, out, a, b, scratch)
    elif step.op == LOG_DET:
        log_det(step.n, out, a, scratch)
    elif step.op == RECURRENCE:
        recurrence(step.n, step.m, out, a, b)
    elif step.m == 2:  # the commonest number of states, whose loops then unroll
        forward_backward(step.n, 2, out, a, b, scratch)
    else:
        forward_backward(step.n, step.m, out, a, b, scratch)
