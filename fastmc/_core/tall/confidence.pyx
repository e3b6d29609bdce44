"""The confidence sampler: Metropolis decisions from growing subsamples, with Taylor proxies."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, ceil, exp, fabs, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport UNFINISHED
from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.models.glm cimport Family
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential, index_below
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.tall.reader cimport BATCH, RowReader
from fastmc._core.tall.whitened cimport WalkKernel

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    FIRST_LOOK = 16
    FULL_PASS_SHARE = 4  # a scattered row costs as much as this many consecutive ones

cdef double GROWTH = 1.5

ctypedef struct Proxy:
    bint is_built
    int64_t age  # in steps
    double value


cdef class LookingKernel(WalkKernel):
    cdef int64_t n_rows
    cdef double delta

    cdef const double* draw_changes(self, bitgen_t* rng, Py_ssize_t count) except NULL nogil:
        # The changes in the remainders of up to BATCH rows, drawn uniformly.
        with gil:
            raise NotImplementedError

    cdef void count_full_pass(self) noexcept nogil:
        self.tally.rows_read += self.n_rows
        self.tally.full_passes += 1

    cdef int test(self, bitgen_t* rng, double threshold, double largest) except -2 nogil:
        # 1 if the remainders' changes sum to less than threshold, -1 if to more, and 0 if no subsample can tell.
        cdef int64_t n_rows = self.n_rows, n = 0, wanted = FIRST_LOOK, look = 1
        cdef double total = 0, squares = 0, mean, level, error
        cdef const double* changes
        cdef Py_ssize_t count, k
        while FULL_PASS_SHARE * wanted <= n_rows:
            while n < wanted:
                count = min(wanted - n, BATCH)
                changes = self.draw_changes(rng, count)
                for k in range(count):
                    total += changes[k]
                    squares += changes[k] * changes[k]
                n += count
                self.tally.rows_read += count
            # The empirical Bernstein bound, at a level that sums to less than delta over all looks.
            mean, level = total / n, log(6.0 * look * look / self.delta) / n
            error = sqrt(2 * level * max(squares / n - mean * mean, 0)) + 6 * largest * level
            if fabs(mean - threshold / n_rows) > error:
                return 1 if mean < threshold / n_rows else -1
            wanted, look = <int64_t> ceil(GROWTH * wanted), look + 1
        return 0


@cython.final
cdef class ConfidenceKernel(LookingKernel):
    """At z, no row's remainder about the origin exceeds largest_bound * exp(growth * |z|) * |z|**3."""

    cdef Density prior, dispersion
    cdef RowReader reader
    cdef Family family
    cdef Py_ssize_t n_coefficients
    cdef int64_t refresh
    cdef double largest_bound, growth
    cdef double scales[2]
    cdef Proxy* proxy
    cdef double* anchor  # where the proxy is expanded, as z
    cdef double* anchor_point
    cdef double* gradient
    cdef double* hessian
    cdef double* points[2]
    cdef double* steps[2]  # from anchor_point to each of points
    cdef double* work

    def __init__(self, walk, model, double largest_bound, double growth, double delta, int64_t refresh):
        WalkKernel.__init__(self, *walk)
        self.prior, self.dispersion = model.prior_density, model.dispersion
        self.reader = RowReader(model.design.rows(model.response))
        self.n_rows = self.reader.rows.n_rows
        cdef Py_ssize_t p = self.reader.rows.n_coefficients, side
        self.n_coefficients, self.family = p, Family(self.reader.rows.kind, self.point[p] if self.width > p else 0)
        self.largest_bound, self.growth, self.delta, self.refresh = largest_bound, growth, delta, refresh
        self.proxy = <Proxy*> self.reserve(sizeof(Proxy))
        self.anchor, self.anchor_point = self.doubles(self.width), self.doubles(self.width)
        self.gradient, self.hessian, self.work = self.doubles(p), self.doubles(p * p), self.doubles(p)
        for side in range(2):
            self.points[side], self.steps[side] = self.doubles(self.width), self.doubles(p)

    cdef void build_proxy(self) noexcept nogil:
        self.locate(self.anchor, self.anchor_point)
        self.proxy[0] = Proxy(True, 0, self.reader.expand(&self.family, self.anchor_point, self.gradient, self.hessian))
        self.count_full_pass()

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        if self.refresh and self.proxy.age == self.refresh:
            memcpy(self.anchor, self.z, self.width * sizeof(double))
            self.proxy.is_built = False
        if not self.proxy.is_built:
            self.build_proxy()
            return UNFINISHED
        self.proxy.age += 1
        self.propose(rng)

        cdef Py_ssize_t p = self.n_coefficients, side, j
        cdef double* scales = self.scales
        cdef double margin = exponential(rng), quadratic = 0, spread = 0, sign, distance
        cdef double anchor_distance = sqrt(algebra.dot(p, self.anchor, self.anchor))
        cdef const double* z
        for side in range(2):
            z, sign, distance = self.proposal if side else self.z, 2 * side - 1, 0
            self.locate(z, self.points[side])
            algebra.add_scaled(p, self.points[side], -1, self.anchor_point, self.steps[side])
            scales[side] = exp(self.points[side][p] - self.family.log_extra) if self.width > p else 1
            margin += sign * self.prior.logp(self.points[side], NULL, NULL)
            margin += sign * self.dispersion.logp(self.points[side] + p, NULL, NULL)
            quadratic += sign * scales[side] * self.proxy_at(self.steps[side])
            for j in range(p):
                distance += (z[j] - self.anchor[j]) * (z[j] - self.anchor[j])
            distance = sqrt(distance)
            spread += scales[side] * distance * distance * distance * exp(self.growth * (anchor_distance + distance))

        cdef int verdict = self.test(rng, margin + quadratic, self.largest_bound * spread)
        if verdict == 0:
            self.count_full_pass()
            return self.conclude(
                margin + self.reader.change(0, self.reader.rows.n_rows, self.points[0], self.points[1]) > 0
            )
        return self.conclude(verdict > 0)

    cdef double proxy_at(self, const double* step) noexcept nogil:
        cdef Py_ssize_t p = self.n_coefficients
        algebra.matvec(p, p, self.hessian, step, self.work)
        return self.proxy.value + algebra.dot(p, self.gradient, step) - 0.5 * algebra.dot(p, self.work, step)

    cdef const double* draw_changes(self, bitgen_t* rng, Py_ssize_t count) except NULL nogil:
        cdef Py_ssize_t k
        for k in range(count):
            self.reader.chosen[k] = index_below(rng, self.n_rows)
        self.reader.fetch(count, self.anchor_point, self.steps[0], self.steps[1])
        self.reader.remainders(&self.family, self.scales[0], self.scales[1])
        return self.reader.changes


@cython.final
cdef class TracedConfidenceKernel(LookingKernel):
    """The proxy is the surrogate of fastmc/tall/traced.py, and its correction gives the other rows' remainders."""

    cdef Density tilt, whole
    cdef RowDensity remainders
    cdef const double[::1] cumulative
    cdef double radius, largest_bound
    cdef double* centre
    cdef double* steps[2]
    cdef double* values[2]
    cdef double* work
    cdef int64_t* chosen

    def __init__(self, walk, surrogate, correction, double delta):
        WalkKernel.__init__(self, *walk)
        self.tilt, self.whole, self.remainders = surrogate.tilt, correction.whole, correction.rows[0]
        self.cumulative, self.largest_bound = correction.cumulative, np.diff(correction.cumulative, prepend=0).max()
        self.centre, self.radius = self.copy_of(surrogate.centre), correction.radius
        self.n_rows, self.delta = correction.n_rows, delta
        self.work = self.doubles(max(self.tilt.n_work, self.whole.n_work, self.remainders.n_work))
        self.chosen = <int64_t*> self.reserve(BATCH * sizeof(int64_t))
        for side in range(2):
            self.steps[side], self.values[side] = self.doubles(self.width), self.doubles(BATCH)

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        self.propose(rng)
        cdef double margin = exponential(rng), proxy = 0, spread = 0, square
        cdef const double* z
        cdef int side, verdict = 0
        for side in range(2):
            z = self.proposal if side else self.z
            square = algebra.dot(self.width, z, z)
            spread += square * sqrt(square) if square <= self.radius * self.radius else INFINITY
            proxy += (2 * side - 1) * (
                self.tilt.logp(z, NULL, self.work) - 0.5 * square + algebra.dot(self.width, z, self.centre)
            )
            self.displace(z, self.steps[side])
        self.tally.rows_read += self.tilt.n_rows
        if spread < INFINITY:
            verdict = self.test(rng, margin + proxy, self.largest_bound * spread)
        if verdict != 0:
            return self.conclude(verdict > 0)
        self.count_full_pass()
        for side in range(2):
            self.locate(self.proposal if side else self.z, self.steps[side])
            margin += (2 * side - 1) * self.whole.logp(self.steps[side], NULL, self.work)
        return self.conclude(margin > 0)

    cdef const double* draw_changes(self, bitgen_t* rng, Py_ssize_t count) except NULL nogil:
        cdef Py_ssize_t k, side
        cdef int64_t i
        for k in range(count):
            self.chosen[k] = index_below(rng, self.n_rows)
        for side in range(2):
            self.remainders.batch(self.steps[side], self.chosen, NULL, count, NULL, NULL, self.values[side], self.work)
        for k in range(count):
            i = self.chosen[k]  # the surrogate has any row whose bound is zero
            if self.cumulative[i] > (self.cumulative[i - 1] if i else 0):
                self.values[1][k] -= self.values[0][k]
            else:
                self.values[1][k] = 0
        return self.values[1]
