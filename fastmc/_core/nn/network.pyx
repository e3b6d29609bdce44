"""A stack of plain and highway layers, and its posterior as a prior plus a sum over rows."""

import numpy as np

from libc.math cimport M_PI, exp, log
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport RowDensity
from fastmc._core.nn.passes cimport LINEAR, TILE_ROWS, Layer, Passes
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Passes* passes = <Passes*> vector_table("nn.passes_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef double HALF_LOG_2PI = 0.5 * log(2 * M_PI)


cdef class Stack(Arena):
    """Hidden layers and a linear output layer. `sizes` runs from the inputs to the outputs."""

    cdef readonly Py_ssize_t n_parameters, n_gates
    cdef Py_ssize_t n_layers, n_tiles, widest  # n_tiles: doubles that the tiles of all layers take
    cdef Layer* layers
    cdef Layer* last

    def __init__(self, sizes, gated, int activation):
        cdef Py_ssize_t i, inputs = 0
        cdef Layer* layer
        if not (len(sizes) == len(gated) + 1 > 1 and 0 < min(sizes) <= max(sizes) < 2**31) or any(
            is_gated and n_in != n_out for is_gated, n_in, n_out in zip(gated, sizes, sizes[1:])
        ):
            raise ValueError("These sizes do not make a network.")  # as in a file that was edited
        self.n_layers, self.widest, self.n_tiles = len(sizes) - 1, max(sizes), sizes[0] * TILE_ROWS
        self.layers = <Layer*> self.reserve(self.n_layers * sizeof(Layer))
        self.last = &self.layers[self.n_layers - 1]
        for i in range(self.n_layers):
            layer = &self.layers[i]
            layer.n_in, layer.n_out = sizes[i], sizes[i + 1]
            layer.gated = layer != self.last and gated[i]
            layer.activation = LINEAR if layer == self.last else activation
            layer.n_sums = layer.n_out * (1 + layer.gated)
            layer.first_parameter, layer.inputs, layer.units = self.n_parameters, inputs, self.n_tiles
            layer.outputs = inputs = layer.units + layer.gated * layer.n_sums * TILE_ROWS
            self.n_tiles = layer.outputs + layer.n_out * TILE_ROWS
            self.n_parameters += layer.n_sums * (layer.n_in + 1)
            self.n_gates += layer.gated * layer.n_out

    cdef Py_ssize_t forward(self, const double* parameters, const double* X, const int64_t* rows, Py_ssize_t m,
                            double* tiles) noexcept nogil:
        # Pass at most TILE_ROWS rows of X, the first m if rows is NULL. Returns the tiles' stride.
        cdef Py_ssize_t i, j, n_in = self.layers[0].n_in, stride = (m + passes.lanes - 1) // passes.lanes * passes.lanes
        cdef const double* row
        for i in range(stride):
            j = min(i, m - 1)  # padding repeats a real row, so that it is as finite as they are
            row = X + n_in * (j if rows == NULL else rows[j])
            for j in range(n_in):
                tiles[j * stride + i] = row[j]
        for i in range(self.n_layers):
            passes.forward(&self.layers[i], parameters, tiles, stride)
        return stride

    def predict(self, const double[::1] parameters, const double[:, ::1] X, bint with_gates=False):
        """The outputs (rows, outputs), or the gates of all highway layers side by side (rows, gates)."""
        if len(parameters) < self.n_parameters or X.shape[1] != self.layers[0].n_in:
            raise ValueError("The parameters or the columns do not fit this network.")
        result = np.empty((len(X), self.n_gates if with_gates else self.last.n_out))
        cdef double[:, ::1] out = result
        cdef Arena scratch = Arena()
        cdef double* tiles = scratch.doubles(self.n_tiles)
        cdef Py_ssize_t first, m, stride, column, k, i, j
        cdef const Layer* layer
        cdef const double* source
        with nogil:
            for first from 0 <= first < X.shape[0] by TILE_ROWS:
                m, column = min(X.shape[0] - first, TILE_ROWS), 0
                stride = self.forward(&parameters[0], &X[first, 0], NULL, m, tiles)
                for k in range(self.n_layers):
                    layer = &self.layers[k]
                    if layer.gated if with_gates else layer == self.last:
                        source = tiles + layer.units + layer.gated * layer.n_out * stride
                        for i in range(m):
                            for j in range(layer.n_out):
                                out[first + i, column + j] = source[j * stride + i]
                        column += layer.n_out
        return result


cdef class NetworkDensity(RowDensity):
    """Independent normal priors, and a softmax or normal likelihood for the outputs of `stack`.

    y holds class numbers in one column if `categorical`. Otherwise the log of each output's noise sd is
    `log_sigma`, plus a parameter if the prior has more of them than the stack.
    """

    cdef Stack stack
    cdef const double[:, ::1] X
    cdef const double[:, ::1] y
    cdef bint categorical
    cdef double* prior_mean
    cdef double* prior_precision
    cdef double* log_sigma
    cdef double prior_constant, row_constant

    def __init__(self, Stack stack, X, y, bint categorical, log_sigma, double row_constant, prior_mean, prior_sd):
        self.stack, self.X, self.y, self.categorical, self.row_constant = stack, X, y, categorical, row_constant
        self.prior_mean, self.prior_precision = self.copy_of(prior_mean), self.copy_of(prior_sd**-2.0)
        self.log_sigma = self.copy_of(log_sigma)
        self.dim, self.n_rows, self.has_gradient = len(prior_mean), len(X), True
        self.prior_constant = -np.log(prior_sd).sum() - self.dim * HALF_LOG_2PI
        self.n_work = stack.n_tiles + TILE_ROWS * (2 * stack.widest + passes.lanes)

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.log_prior(x, grad, work) + self.add_rows(x, NULL, NULL, self.n_rows, grad, NULL, NULL, True, work)

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t j, count, first = 0
        cdef double total = 0
        cdef double* slopes
        while first < self.dim:  # in pieces, so that the sum is a vector dot product
            count = min(self.dim - first, TILE_ROWS * self.stack.widest)
            slopes = work + count if grad == NULL else grad + first
            for j in range(count):
                work[j] = self.prior_mean[first + j] - x[first + j]
                slopes[j] = work[j] * self.prior_precision[first + j]
            total += algebra.dot(count, work, slopes)
            first += count
        return self.prior_constant - 0.5 * total

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        # The first tile overwrites the stack's part, which saves a pass over it.
        cdef Py_ssize_t kept = self.stack.n_parameters if m else 0
        if grad != NULL:
            memset(grad + kept, 0, (self.dim - kept) * sizeof(double))
        if grad_squares != NULL:
            memset(grad_squares + kept, 0, (self.dim - kept) * sizeof(double))
        return self.add_rows(x, rows, scales, m, grad, grad_squares, values, False, work)

    cdef double add_rows(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m, double* grad,
                         double* squares, double* values, bint accumulate, double* work) noexcept nogil:
        # As `batch`, where rows NULL means the first m.
        cdef int64_t tile[TILE_ROWS]
        cdef double weights[TILE_ROWS]
        cdef double terms[TILE_ROWS]
        cdef double* delta = work + self.stack.n_tiles
        cdef double total = 0
        cdef Py_ssize_t first, count, stride, i, k
        for first from 0 <= first < m by TILE_ROWS:
            count = min(m - first, TILE_ROWS)
            for i in range(count):
                tile[i] = first + i if rows == NULL else rows[first + i]
                weights[i] = 1 if scales == NULL else scales[first + i]
            stride = self.stack.forward(x, &self.X[0, 0], tile, count, work)
            memset(delta, 0, self.stack.last.n_out * stride * sizeof(double))
            if self.categorical:
                self.softmax_terms(work + self.stack.last.outputs, tile, weights, count, stride, terms, delta)
            else:
                self.normal_terms(x, work + self.stack.last.outputs, tile, weights, count, stride, terms, delta, grad,
                                  squares)
            for i in range(count):
                total += weights[i] * terms[i]
                if values != NULL:
                    values[first + i] = weights[i] * terms[i]
            if grad != NULL or squares != NULL:
                for k in range(self.stack.n_layers - 1, -1, -1):
                    passes.backward(&self.stack.layers[k], x, work, stride, delta, k > 0, grad, squares,
                                    accumulate or first > 0, delta + TILE_ROWS * self.stack.widest)
        return total

    cdef void softmax_terms(self, double* outputs, const int64_t* tile, const double* weights, Py_ssize_t count,
                            Py_ssize_t stride, double* terms, double* delta) noexcept nogil:
        # Each row's log likelihood, and its weighted slopes in the outputs.
        cdef double log_totals[TILE_ROWS]
        cdef Py_ssize_t i, k, label
        for i in range(count):
            terms[i] = outputs[<Py_ssize_t> self.y[tile[i], 0] * stride + i]
        passes.softmax(self.stack.last.n_out, stride, outputs, log_totals)
        for i in range(count):
            terms[i] -= log_totals[i]
            label = <Py_ssize_t> self.y[tile[i], 0]
            for k in range(self.stack.last.n_out):
                delta[k * stride + i] = weights[i] * ((k == label) - outputs[k * stride + i])

    cdef void normal_terms(self, const double* x, const double* outputs, const int64_t* tile, const double* weights,
                           Py_ssize_t count, Py_ssize_t stride, double* terms, double* delta, double* grad,
                           double* squares) noexcept nogil:
        # The same, and it adds the slopes in any noise parameters to grad and squares.
        cdef Py_ssize_t i, k, place
        cdef double log_sigma, inverse_sigma, z, slope
        for i in range(count):
            terms[i] = self.row_constant - self.stack.last.n_out * HALF_LOG_2PI
        for k in range(self.stack.last.n_out):
            place = self.stack.n_parameters + k
            log_sigma = self.log_sigma[k] + (x[place] if place < self.dim else 0)
            inverse_sigma = exp(-log_sigma)
            for i in range(count):
                z = (self.y[tile[i], k] - outputs[k * stride + i]) * inverse_sigma
                terms[i] -= 0.5 * z * z + log_sigma
                delta[k * stride + i] = weights[i] * z * inverse_sigma
                slope = weights[i] * (z * z - 1)
                if place < self.dim and grad != NULL:
                    grad[place] += slope
                if place < self.dim and squares != NULL:
                    squares[place] += slope * slope

    def sums(self, const double[::1] x, const int64_t[::1] rows, double scale, bint with_squares):
        """`evaluate_batch` for valid rows and one scale, skipping the squares unless they are wanted."""
        values, gradient = np.empty(len(rows)), np.empty(self.dim)
        squares = np.empty(self.dim) if with_squares else None
        cdef double[::1] out = values, grad = gradient, grad_squares = squares, scales = np.full(len(rows), scale)
        # Not an Arena, which would spend as long zeroing the scratch as a small batch takes.
        cdef double[::1] scratch = np.empty(self.n_work + 8)
        cdef double* work = &scratch[0] + (8 - <size_t> &scratch[0] // sizeof(double) % 8)
        with nogil:
            self.batch(&x[0], &rows[0], &scales[0], rows.shape[0], &grad[0],
                       &grad_squares[0] if with_squares else NULL, &out[0], work)
        return values, gradient, squares
