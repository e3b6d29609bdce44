from cpython.pycapsule cimport PyCapsule_New

from fastmc._core.nn.passes cimport LINEAR, TANH, Layer, Passes
from fastmc._core.simd.vector cimport (
    LANES, vd, vexp_bounded, vexp_negative, vif_less, vload, vlog, vmax, vmin, vset, vstore, vsum,
)

# out[r, c] = start + the sum over k < depth of left[r * row_step + k * depth_step] * right[k, c], where
# start is bias[r] if there is a bias, out[r, c] if `accumulate`, and otherwise 0. The rows of `right`
# are padded to whole vectors; those of `out` need not be.
ctypedef struct Product:
    Py_ssize_t rows, columns, depth
    const double* left
    Py_ssize_t row_step, depth_step
    const double* right
    const double* bias
    bint accumulate
    double* out

# A block's width is a type, so that each gets its own code with the sums in registers. gcc does not
# copy a function this large for a constant argument.
ctypedef struct OneVector:
    vd vectors[1]
ctypedef struct TwoVectors:
    vd vectors[2]
ctypedef struct ThreeVectors:
    vd vectors[3]
ctypedef fused Width:
    OneVector
    TwoVectors
    ThreeVectors


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES * LANES


cdef inline void multiply_block(Product p, Py_ssize_t row, Py_ssize_t column, int n_rows, Width* width) noexcept nogil:
    cdef int n_vectors = sizeof(Width) // sizeof(vd)
    cdef vd sums[4][3]
    cdef double last[LANES]
    cdef Py_ssize_t k, step = padded(p.columns)
    cdef int r, v
    cdef const double* left = p.left + row * p.row_step
    cdef const double* right = p.right + column
    cdef double* out = p.out + row * p.columns + column
    cdef Py_ssize_t n_last = p.columns - column - (n_vectors - 1) * LANES
    for r in range(n_rows):
        for v in range(n_vectors):
            sums[r][v] = vset(p.bias[row + r] if p.bias != NULL else 0)
    for k in range(p.depth):
        for r in range(n_rows):
            for v in range(n_vectors):
                sums[r][v] += left[r * p.row_step] * vload(right + v * LANES)
        left += p.depth_step
        right += step
    for r in range(n_rows):
        for v in range(n_vectors):
            if v == n_vectors - 1 and n_last < LANES:
                vstore(last, sums[r][v])
                store_part(out + v * LANES, last, n_last, p.accumulate)
            else:
                vstore(out + v * LANES, sums[r][v] + vload(out + v * LANES) if p.accumulate else sums[r][v])
        out += p.columns


cdef void store_part(double* out, const double* values, Py_ssize_t count, bint accumulate) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        out[k] = out[k] + values[k] if accumulate else values[k]


cdef inline void multiply_columns(Product p, Py_ssize_t column, Width* width) noexcept nogil:
    cdef Py_ssize_t row, whole = p.rows - p.rows % 4
    for row from 0 <= row < whole by 4:
        multiply_block(p, row, column, 4, width)
    for row in range(whole, p.rows):
        multiply_block(p, row, column, 1, width)


cdef void multiply(Product p) noexcept nogil:
    cdef Py_ssize_t column = 0, n_vectors
    while column < p.columns:
        n_vectors = padded(p.columns - column) // LANES
        n_vectors = 2 if n_vectors == 4 else min(n_vectors, 3)
        if n_vectors == 3:
            multiply_columns(p, column, <ThreeVectors*> NULL)
        elif n_vectors == 2:
            multiply_columns(p, column, <TwoVectors*> NULL)
        else:
            multiply_columns(p, column, <OneVector*> NULL)
        column += n_vectors * LANES


cdef inline void exponentiate(double* values, Py_ssize_t count, double scale) noexcept nogil:
    # Short loops, and the division in a third, let the CPU overlap many vectors. The limits keep a gate, and its
    # square in the variances, clear of slow subnormals.
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        vstore(values + i, vmax(vset(-100.0), vmin(vset(100.0), scale * vload(values + i))))
    for i from 0 <= i < count by LANES:
        vstore(values + i, vexp_bounded(vload(values + i)))


cdef inline vd activation_slope(int activation, vd h) noexcept nogil:
    return 1.0 - h * h if activation == TANH else vif_less(vset(0.0), h, vset(1.0), vset(0.0))


cdef void forward(const Layer* layer, const double* parameters, double* tiles, Py_ssize_t stride) noexcept nogil:
    cdef const double* weights = parameters + layer.first_parameter
    cdef const double* x = tiles + layer.inputs
    cdef double* h = tiles + layer.units
    cdef double* y = tiles + layer.outputs
    cdef Py_ssize_t i, size = layer.n_out * stride
    cdef vd gate
    multiply(Product(
        layer.n_sums, stride, layer.n_in, weights, layer.n_in, 1, x, weights + layer.n_sums * layer.n_in, False, h
    ))
    if layer.activation == TANH:
        exponentiate(h, size, -2)
        for i from 0 <= i < size by LANES:
            vstore(h + i, vset(2.0) / (1.0 + vload(h + i)) - 1.0)
    elif layer.activation != LINEAR:
        for i from 0 <= i < size by LANES:
            vstore(h + i, vmax(vset(0.0), vload(h + i)))
    if layer.gated:
        exponentiate(h + size, size, -1)
        for i from 0 <= i < size by LANES:
            gate = vset(1.0) / (1.0 + vload(h + size + i))
            vstore(h + size + i, gate)
            vstore(y + i, vload(x + i) + gate * (vload(h + i) - vload(x + i)))


cdef void sum_over_rows(const Layer* layer, Py_ssize_t stride, const double* slopes, const double* inputs_by_row,
                        double* out, bint accumulate) noexcept nogil:
    cdef double* biases = out + layer.n_sums * layer.n_in
    cdef Py_ssize_t i, j
    cdef vd total
    multiply(Product(layer.n_sums, layer.n_in, stride, slopes, stride, 1, inputs_by_row, NULL, accumulate, out))
    for j in range(layer.n_sums):
        total = vset(0)
        for i from 0 <= i < stride by LANES:
            total += vload(slopes + j * stride + i)
        biases[j] = vsum(total) + (biases[j] if accumulate else 0)


cdef inline void square(double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        vstore(values + i, vload(values + i) * vload(values + i))


cdef void backward(const Layer* layer, const double* parameters, double* tiles, Py_ssize_t stride, double* delta,
                   bint propagate, double* grad, double* squares, bint accumulate, double* work) noexcept nogil:
    cdef const double* x = tiles + layer.inputs
    cdef double* slopes = tiles + layer.units  # H and T become the slopes in their weighted sums
    cdef Py_ssize_t i, j, k, size = layer.n_out * stride, n_in = layer.n_in, width = padded(n_in)
    cdef int activation = layer.activation
    cdef vd h, gate, through
    if layer.gated:
        for i from 0 <= i < size by LANES:
            h, gate = vload(slopes + i), vload(slopes + size + i)
            through = vload(delta + i) * gate
            vstore(slopes + i, through * activation_slope(activation, h))
            vstore(slopes + size + i, through * (h - vload(x + i)) * (1.0 - gate))
            vstore(delta + i, vload(delta + i) - through)
    else:
        for i from 0 <= i < size by LANES:
            through = vload(delta + i)
            if activation != LINEAR:
                through *= activation_slope(activation, vload(slopes + i))
            vstore(slopes + i, through)
    if propagate:
        multiply(Product(
            n_in, stride, layer.n_sums, parameters + layer.first_parameter, 1, n_in, slopes, NULL, layer.gated, delta
        ))

    for i from 0 <= i < stride by LANES:
        for k in range(LANES):
            vstore(work + (i + k + 1) * width - LANES, vset(0))
        for j in range(n_in):
            for k in range(LANES):
                work[(i + k) * width + j] = x[j * stride + i + k]
    if grad != NULL:
        sum_over_rows(layer, stride, slopes, work, grad + layer.first_parameter, accumulate)
    if squares != NULL:  # a row's gradient is an outer product, and so is its square
        square(slopes, layer.n_sums * stride)
        square(work, stride * width)
        sum_over_rows(layer, stride, slopes, work, squares + layer.first_parameter, accumulate)


cdef void softmax(Py_ssize_t n_classes, Py_ssize_t stride, double* logits, double* log_totals) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef vd largest, total, term
    for i from 0 <= i < stride by LANES:
        largest, total = vload(logits + i), vset(0)
        for k in range(1, n_classes):
            largest = vmax(largest, vload(logits + k * stride + i))
        for k in range(n_classes):
            term = vexp_negative(vload(logits + k * stride + i) - largest)
            vstore(logits + k * stride + i, term)
            total += term
        for k in range(n_classes):
            vstore(logits + k * stride + i, vload(logits + k * stride + i) / total)
        vstore(log_totals + i, largest + vlog(total) + 0.0 * total)  # vlog alone would hide a NaN


cdef Passes table = Passes(LANES, forward, backward, softmax)
TABLE = PyCapsule_New(&table, NULL, NULL)
