"""A density in coordinates that standardise each block of parameters given the scales and the earlier blocks.

fastmc/linear/grouped/conditionals.py states the map and chooses its constants.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

# A log scale this far from its reference has no mass that a float could hold, and would overflow further out.
cdef double MAX_LOG_RATIO = 100

ctypedef struct Block:
    Py_ssize_t place, size  # in the model's own vector
    Py_ssize_t first  # in the vector of all blocks, in their order
    Py_ssize_t own_scale  # which scale is its prior sd; -1 if the prior is fixed
    Py_ssize_t n_dense  # columns of dense_coupling
    const double* origin
    const double* basis  # NULL: the identity
    const double* information
    const double* prior_precision
    const double* pull
    const double* shares  # (1 + scales, size)
    const double* dense_coupling
    const double* sparse_coupling  # by compressed rows; NULL if there is none
    const int64_t* row_starts
    const int64_t* sparse_columns

# The scratch is this many vectors of length dim.
cdef enum:
    STRETCHED, POINT, GRADIENT, VALUES, VALUE_SLOPES, NOISE, MEAN, SD, INVERSE, FIRST, SECOND, VARIANCES, VECTORS


cdef class ConditionalDensity(Density):
    cdef Density base
    cdef Py_ssize_t n_blocks, first_scale, n_scales, n_directions
    cdef Block* blocks
    cdef double* reference  # the log scales at which the constants hold
    cdef double* powers  # scale h multiplies a variance by exp(powers[h] * (its log - reference[h]))
    cdef double* directions
    cdef double* stretches
    cdef double log_volume  # the part of the log Jacobian that is the same at every point

    def __init__(self, Density base, space):
        """space is a ConditionalSpace. Without a base, this only maps points."""
        blocks, reference, stretches = space.blocks, space.reference, space.stretches
        self.log_volume = space.log_volume
        self.n_directions = len(stretches)
        self.directions, self.stretches = self.copy_of(space.directions), self.copy_of(stretches)
        self.base, self.dim, self.has_gradient = base, space.directions.shape[1], True
        if base is not None:
            self.n_rows, self.n_work = base.n_rows, base.n_work + VECTORS * base.dim
        self.first_scale, self.n_scales, self.n_blocks = space.scales.start, len(reference), len(blocks)
        self.reference, self.powers = self.copy_of(reference), self.copy_of(space.powers)
        self.blocks = <Block*> self.reserve(len(blocks) * sizeof(Block))
        cdef Block* block = self.blocks
        cdef Py_ssize_t first = 0
        for given in blocks:
            block.place, block.size, block.first = given.place, len(given.pull), first
            block.own_scale, block.n_dense = given.own_scale, given.dense_coupling.shape[1]
            block.origin, block.pull = self.copy_of(given.origin), self.copy_of(given.pull)
            block.information, block.shares = self.copy_of(given.information), self.copy_of(given.shares)
            block.prior_precision = self.copy_of(given.prior_precision)
            block.dense_coupling = self.copy_of(given.dense_coupling)
            if given.basis is not None:
                block.basis = self.copy_of(given.basis)
            if given.sparse_coupling is not None:
                block.sparse_coupling = self.copy_of(given.sparse_coupling.data)
                block.row_starts = self.indices(given.sparse_coupling.indptr)
                block.sparse_columns = self.indices(given.sparse_coupling.indices + block.n_dense)
            first += block.size
            block += 1

    cdef const int64_t* indices(self, values) except NULL:
        cdef const int64_t[::1] copy = values.astype(np.int64)
        self.pieces.append(copy)
        return &copy[0]

    cdef void stretch(self, double* v) noexcept nogil:
        cdef Py_ssize_t k
        cdef const double* direction
        for k in range(self.n_directions):
            direction = self.directions + k * self.dim
            algebra.add_scaled(self.dim, v, (self.stretches[k] - 1) * algebra.dot(self.dim, direction, v), direction, v)

    cdef double condition(self, const Block* block, double* work) noexcept nogil:
        # Sets the block's mean and sd, given the values of earlier blocks. Returns the sum of the log sds.
        cdef Py_ssize_t d = self.dim, n = block.size, i, h, entry
        cdef const double* values = work + VALUES * d
        cdef const double* variances = work + VARIANCES * d
        cdef double* noise = work + NOISE * d + block.first
        cdef double* mean = work + MEAN * d + block.first
        cdef double* sd = work + SD * d + block.first
        cdef double* inverse = work + INVERSE * d + block.first
        cdef double own = 1 if block.own_scale < 0 else 1 / variances[block.own_scale]
        cdef double total, product = 1, log_sum = 0
        algebra.matvec(n, block.n_dense, block.dense_coupling, values, mean)
        if block.sparse_coupling != NULL:
            for i in range(n):
                total = 0
                for entry in range(block.row_starts[i], block.row_starts[i + 1]):
                    total += block.sparse_coupling[entry] * values[block.sparse_columns[entry]]
                mean[i] += total
        memcpy(noise, block.shares, n * sizeof(double))
        for h in range(self.n_scales):
            algebra.add_scaled(n, noise, variances[h], block.shares + (h + 1) * n, noise)
        for i in range(n):
            inverse[i] = 1 / (block.information[i] + block.prior_precision[i] * own * noise[i])
            mean[i] = (block.pull[i] - mean[i]) * inverse[i]
            sd[i] = sqrt(noise[i] * inverse[i])
            product *= sd[i]
            if not 1e-50 < product < 1e50:
                log_sum, product = log_sum + log(product), 1
        return log_sum + log(product)

    cdef void set_scales(self, const double* x, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t h
        for h in range(self.n_scales):
            out[self.first_scale + h] = x[self.first_scale + h]
            work[VARIANCES * self.dim + h] = exp(self.powers[h] * (x[self.first_scale + h] - self.reference[h]))

    cdef double forward(self, const double* given, double* point, double* work) noexcept nogil:
        # Writes the model's own point, and returns the log Jacobian.
        cdef Py_ssize_t d = self.dim, b, i
        cdef const Block* block
        cdef double* values
        cdef double* rotated
        cdef double log_jacobian = self.log_volume
        cdef double* x = work + STRETCHED * d
        memcpy(x, given, d * sizeof(double))
        self.stretch(x)
        self.set_scales(x, point, work)
        for b in range(self.n_blocks):
            block = self.blocks + b
            log_jacobian += self.condition(block, work)
            values = work + VALUES * d + block.first
            rotated = values if block.basis == NULL else work + FIRST * d
            for i in range(block.size):
                rotated[i] = work[MEAN * d + block.first + i] + work[SD * d + block.first + i] * x[block.place + i]
            if block.basis != NULL:
                algebra.matvec(block.size, block.size, block.basis, rotated, values)
            algebra.add_scaled(block.size, block.origin, 1, values, point + block.place)
        return log_jacobian

    cdef void backward(self, const Block* block, const double* x, double* grad, double* work) noexcept nogil:
        # The chain rule through one block: into its own coordinates, the scales, and earlier blocks' values.
        cdef Py_ssize_t d = self.dim, n = block.size, i, h, entry
        cdef const double* variances = work + VARIANCES * d
        cdef const double* noise = work + NOISE * d + block.first
        cdef const double* mean = work + MEAN * d + block.first
        cdef const double* sd = work + SD * d + block.first
        cdef const double* inverse = work + INVERSE * d + block.first
        cdef double* value_slopes = work + VALUE_SLOPES * d
        cdef double* slopes = value_slopes + block.first
        cdef double* noise_slopes = work + SECOND * d
        cdef double own = 1 if block.own_scale < 0 else 1 / variances[block.own_scale]
        cdef double by_log_variance, by_log_prior, own_slope = 0, slope
        if block.basis != NULL:
            algebra.matvec_transposed(n, n, block.basis, slopes, work + FIRST * d)
            slopes = work + FIRST * d
        for i in range(n):
            grad[block.place + i] = slopes[i] * sd[i]
            by_log_variance = 0.5 * (slopes[i] * sd[i] * x[block.place + i] + 1)
            by_log_prior = -(slopes[i] * mean[i] + by_log_variance) * block.prior_precision[i] * own * sd[i] * sd[i]
            own_slope += by_log_prior
            noise_slopes[i] = (by_log_variance + by_log_prior) / noise[i]
            slopes[i] *= -inverse[i]
        if block.own_scale >= 0:
            grad[self.first_scale + block.own_scale] -= self.powers[block.own_scale] * own_slope
        for h in range(self.n_scales):
            slope = algebra.dot(n, block.shares + (h + 1) * n, noise_slopes)
            grad[self.first_scale + h] += self.powers[h] * variances[h] * slope
        algebra.matvec_transposed(n, block.n_dense, block.dense_coupling, slopes, work + SECOND * d)
        algebra.add_scaled(block.n_dense, value_slopes, 1, work + SECOND * d, value_slopes)
        if block.sparse_coupling != NULL:
            for i in range(n):
                slope = slopes[i]
                for entry in range(block.row_starts[i], block.row_starts[i + 1]):
                    value_slopes[block.sparse_columns[entry]] += block.sparse_coupling[entry] * slope

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t d = self.dim, b, i
        cdef double* own = work + self.base.n_work
        cdef double* gradient = own + GRADIENT * d
        for i in range(self.n_scales):
            if fabs(x[self.first_scale + i] - self.reference[i]) > MAX_LOG_RATIO:
                return -INFINITY
        cdef double value = self.forward(x, own + POINT * d, own)
        value += self.base.logp(own + POINT * d, gradient if grad != NULL else NULL, work)
        if grad == NULL:
            return value
        for i in range(self.first_scale, self.first_scale + self.n_scales):
            grad[i] = gradient[i]
        for b in range(self.n_blocks):
            for i in range(self.blocks[b].size):
                own[VALUE_SLOPES * d + self.blocks[b].first + i] = gradient[self.blocks[b].place + i]
        for b in range(self.n_blocks - 1, -1, -1):
            self.backward(self.blocks + b, own + STRETCHED * d, grad, own)
        self.stretch(grad)
        return value

    def to_model(self, const double[:, ::1] points, double[:, ::1] out):
        """Write each of these points to `out` in the base density's coordinates. Returns their log Jacobians."""
        result = np.empty(points.shape[0])
        cdef double[::1] log_jacobians = result
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(VECTORS * self.dim)
        cdef Py_ssize_t row
        with nogil:
            for row in range(points.shape[0]):
                log_jacobians[row] = self.forward(&points[row, 0], &out[row, 0], work)
        return result

    def from_model(self, const double[::1] point, const double[::1] rotated):
        """Undo `to_model` but for the stretch. `rotated` is `point` less the origins, each block in its basis."""
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(VECTORS * self.dim)
        result = np.empty(self.dim)
        cdef double[::1] x = result
        cdef Py_ssize_t d = self.dim, b, i, at
        cdef const Block* block
        self.set_scales(&point[0], &x[0], work)
        for b in range(self.n_blocks):
            block = self.blocks + b
            self.condition(block, work)
            for i in range(block.size):
                at = block.first + i
                x[block.place + i] = (rotated[block.place + i] - work[MEAN * d + at]) / work[SD * d + at]
                work[VALUES * d + at] = point[block.place + i] - block.origin[i]
        return result
