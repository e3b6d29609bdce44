"""Estimates of the gradient: from all rows, from a uniform batch, or with control variates."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isfinite
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from fastmc._core.models.density cimport LOOKAHEAD, Density, RowDensity
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport index_below, stream_of, uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

# A row's Hessian times a move is the change in its gradient over this share of the move, scaled up.
cdef double SECANT = 1e-3


cdef class Gradient(Arena):
    cdef int estimate(self, const double* x, double* grad, double* work, bitgen_t* rng) except -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define estimate.")

    def evaluate(self, points, generator):
        """An independent estimate at each row of points."""
        cdef const double[:, ::1] x = np.ascontiguousarray(points).reshape(len(points), self.dim)
        gradients = np.zeros_like(x)
        cdef double[:, ::1] grad = gradients
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        cdef bitgen_t* rng = stream_of(generator)
        cdef Py_ssize_t i
        for i in range(x.shape[0]):
            PyErr_CheckSignals()
            with nogil:
                self.estimate(&x[i, 0], &grad[i, 0], work, rng)
        return gradients


cdef class FullGradient(Gradient):
    cdef Density density

    def __init__(self, Density density not None):
        self.density, self.dim, self.n_work, self.n_rows = density, density.dim, density.n_work, density.n_rows

    cdef int estimate(self, const double* x, double* grad, double* work, bitgen_t* rng) except -1 nogil:
        if not isfinite(self.density.logp(x, grad, work)):
            grad[0] = NAN
        return 0


cdef void draw_rows(bitgen_t* rng, int64_t n_rows, int64_t* rows, Py_ssize_t count) noexcept nogil:
    # Lemire's (2019) multiply-and-reject, on both halves of each 64 random bits. rows has one spare place.
    cdef Py_ssize_t k = 0
    if n_rows >> 31:
        for k in range(count):
            rows[k] = index_below(rng, n_rows)
        return
    cdef uint32_t reject_below = (<uint32_t> -n_rows) % <uint32_t> n_rows
    cdef uint64_t bits, low, high
    while k < count:
        bits = rng.next_uint64(rng.state)
        low, high = (<uint32_t> bits) * <uint64_t> n_rows, (bits >> 32) * <uint64_t> n_rows
        rows[k] = low >> 32
        k += <uint32_t> low >= reject_below
        rows[k] = high >> 32
        k += <uint32_t> high >= reject_below


cdef class BatchGradient(Gradient):
    # The textbook estimate. Rows are drawn some way ahead, so that they can be fetched before they are needed.
    cdef RowDensity density

    def __init__(self, RowDensity density not None, Py_ssize_t batch_size):
        self.density, self.dim, self.n_rows = density, density.dim, batch_size
        self.n_work = density.n_work + self.dim + batch_size + LOOKAHEAD + 2

    cdef int estimate(self, const double* x, double* grad, double* work, bitgen_t* rng) except -1 nogil:
        cdef double* part = work + self.density.n_work
        cdef int64_t* is_drawn = <int64_t*> (part + self.dim)
        cdef int64_t* rows = is_drawn + 1
        if is_drawn[0]:
            memmove(rows, rows + self.n_rows, LOOKAHEAD * sizeof(int64_t))
        else:
            draw_rows(rng, self.density.n_rows, rows, LOOKAHEAD)
            is_drawn[0] = True
        draw_rows(rng, self.density.n_rows, rows + LOOKAHEAD, self.n_rows)
        cdef double value = self.density.batch_ahead(x, rows, self.n_rows, part, work)
        value += self.density.log_prior(x, grad, work)
        algebra.add_scaled(self.dim, grad, <double> self.density.n_rows / self.n_rows, part, grad)
        if not isfinite(value):
            grad[0] = NAN
        return 0


ctypedef struct Slot:
    double keep  # the chance of taking this slot's own row, not its alias
    int64_t alias


cdef class RowSampler(Arena):
    # Rows in proportion to given sizes, by Walker's alias method, beside `exact` rows that are always read.
    cdef Slot* slots
    cdef const double[::1] probabilities
    cdef const int64_t[::1] exact
    cdef readonly Py_ssize_t n_exact

    def __init__(self, sizes, exact):
        self.probabilities, self.exact, self.n_exact = sizes / sizes.sum(), exact, len(exact)
        cdef Py_ssize_t n = len(sizes), n_small = 0, first_large = n, i, small, large
        cdef int64_t[::1] waiting = np.empty(n, np.int64)  # slots under one from the left, the rest from the right
        cdef Slot* slots = <Slot*> self.reserve(n * sizeof(Slot))
        cdef int64_t likeliest = np.argmax(sizes)
        with nogil:
            for i in range(n):
                slots[i] = Slot(n * self.probabilities[i], likeliest)
                if slots[i].keep < 1:
                    waiting[n_small] = i
                    n_small += 1
                else:
                    first_large -= 1
                    waiting[first_large] = i
            while n_small > 0 and first_large < n:
                small, large = waiting[n_small - 1], waiting[first_large]
                slots[small].alias = large
                slots[large].keep -= 1 - slots[small].keep
                if slots[large].keep < 1:
                    waiting[n_small - 1] = large
                    first_large += 1
                else:
                    n_small -= 1
        self.slots = slots

    cdef void draw(self, bitgen_t* rng, Py_ssize_t count, int64_t* rows, double* scales) noexcept nogil:
        # Writes the exact rows and then `count` more. Separate loops let the cache misses overlap.
        cdef Py_ssize_t k
        cdef int64_t[2] choices
        for k in range(self.n_exact):
            rows[k], scales[k] = self.exact[k], 1
        rows, scales = rows + self.n_exact, scales + self.n_exact
        draw_rows(rng, self.probabilities.shape[0], rows, count)
        for k in range(count):
            scales[k] = uniform(rng)
        for k in range(count):
            choices[0], choices[1] = self.slots[rows[k]].alias, rows[k]
            rows[k] = choices[scales[k] < self.slots[rows[k]].keep]
        for k in range(count):
            scales[k] = 1 / (count * self.probabilities[rows[k]])


cdef class ControlledGradient(Gradient):
    # The exact gradient of a Taylor expansion at `centre`, plus a batch's estimate of what that leaves out.
    cdef RowDensity density
    cdef RowSampler sampler
    cdef Py_ssize_t batch_size
    cdef double* centre
    cdef double* centre_gradient
    cdef double* hessian

    def __init__(self, RowDensity density not None, Py_ssize_t batch_size, centre, gradient, hessian=None,
                 RowSampler sampler=None):
        """Without a Hessian the expansion is of first order, and without a sampler rows are uniform."""
        self.density, self.sampler, self.batch_size, self.dim = density, sampler, batch_size, density.dim
        self.centre, self.centre_gradient = self.copy_of(centre), self.copy_of(gradient)
        self.hessian = NULL if hessian is None else self.copy_of(hessian)
        self.n_rows = batch_size + (0 if sampler is None else sampler.n_exact)
        self.n_work = density.n_work + 3 * self.dim + 2 * self.n_rows + 1

    cdef int estimate(self, const double* x, double* grad, double* work, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t dim = self.dim, j
        cdef double* part = work + self.density.n_work
        cdef double* nearby = part + 2 * dim
        cdef double* scales = nearby + dim
        cdef int64_t* rows = <int64_t*> (scales + self.n_rows)
        if self.sampler is None:
            draw_rows(rng, self.density.n_rows, rows, self.n_rows)
            for j in range(self.n_rows):
                scales[j] = <double> self.density.n_rows / self.n_rows
        else:
            self.sampler.draw(rng, self.batch_size, rows, scales)
        self.density.prefetch_rows(rows, self.n_rows)
        memcpy(grad, self.centre_gradient, dim * sizeof(double))
        self.add_batch(x, 1, rows, scales, grad, work)
        if self.hessian == NULL:
            return self.add_batch(self.centre, -1, rows, scales, grad, work)
        for j in range(dim):
            nearby[j] = self.centre[j] + SECANT * (x[j] - self.centre[j])
        self.add_batch(nearby, -1 / SECANT, rows, scales, grad, work)
        self.add_batch(self.centre, 1 / SECANT - 1, rows, scales, grad, work)
        algebra.add_scaled(dim, nearby, -1, self.centre, nearby)
        algebra.matvec(dim, dim, self.hessian, nearby, part)
        algebra.add_scaled(dim, grad, 1 / SECANT, part, grad)
        return 0

    cdef int add_batch(self, const double* x, double factor, const int64_t* rows, const double* scales,
                       double* grad, double* work) except -1 nogil:
        cdef double* part = work + self.density.n_work
        cdef double* prior = part + self.dim
        if not (isfinite(self.density.log_prior(x, prior, work))
                and isfinite(self.density.batch(x, rows, scales, self.n_rows, part, NULL, NULL, work))):
            part[0] = NAN
        algebra.add_scaled(self.dim, part, 1, prior, part)
        algebra.add_scaled(self.dim, grad, factor, part, grad)
        return 0


cdef class WhitenedGradient(Gradient):
    # Another estimate, in the coordinates z of x = centre + factor z.
    cdef Gradient inner
    cdef double* centre
    cdef double* factor

    def __init__(self, Gradient inner not None, centre, factor):
        self.inner, self.centre, self.factor = inner, self.copy_of(centre), self.copy_of(factor)
        self.dim, self.n_rows, self.n_work = inner.dim, inner.n_rows, inner.n_work + 2 * inner.dim

    cdef int estimate(self, const double* z, double* grad, double* work, bitgen_t* rng) except -1 nogil:
        cdef double* x = work + self.inner.n_work
        cdef double* inner_grad = x + self.dim
        algebra.matvec(self.dim, self.dim, self.factor, z, x)
        algebra.add_scaled(self.dim, x, 1, self.centre, x)
        self.inner.estimate(x, inner_grad, work, rng)
        algebra.matvec_transposed(self.dim, self.dim, self.factor, inner_grad, grad)
        return 0
