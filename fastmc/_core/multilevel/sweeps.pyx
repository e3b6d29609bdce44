"""Block updates of a multilevel model under a frozen quadratic surrogate, corrected to the true likelihood.

fastmc/multilevel/surrogate.py builds the constants. The chain keeps the surrogate's gradient g in step with x, so
only the corrections read rows. A Gaussian likelihood is its surrogate divided by sigma squared, and needs none.
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, fabs, isfinite, log, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.memory cimport view
from fastmc._core.multilevel.rows cimport CHUNK, Coded, GroupedRows
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential, index_below, normal, stream_of, uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    LKJ = 2  # as in linear/correlations.py
    REFRESH = 64  # sweeps between recomputations of g, which gathers rounding error
    MAX_WIDTHS = 16  # in a slice's bracket
    MAX_SHRINKS = 100

cdef enum:  # what a slice step holds fixed
    SCORES, EFFECTS, SUMS, PREDICTOR, N_SLICES

include "fastmc/_core/multilevel/levels.pxi"
include "fastmc/_core/multilevel/thinning.pxi"

ctypedef struct Nest:
    Py_ssize_t parent, child  # blocks
    const int32_t* parent_of
    const double* counts

ctypedef struct State:
    int64_t sweeps, n_proposed, n_accepted, rows_read
    Py_ssize_t side  # which half of `eta` and `values` is current
    double weight  # of the surrogate
    double squares  # what the present slice step needs of the effects


@cython.final
cdef class SweepKernel(Kernel):
    cdef GroupedRows rows
    cdef Thinning thinning  # or None, and then corrections are passes
    cdef list kept
    cdef object jump  # between modes, or None
    cdef Py_ssize_t p, first_effect, n_blocks, n_terms, n_nests, n_axes, n_columns
    cdef int64_t warmup, uncorrected, repeats
    cdef bint is_gaussian, records_plainly
    cdef double squares_at_origin
    cdef Block* blocks
    cdef Nest* nests
    cdef Sparse ridges, ridge_pushes
    cdef const int32_t* term_of  # for each entry of x; n_terms for a coefficient
    cdef const int32_t* axis_spans  # (axis, 3): its first entry of x, its length, and its first entry of `axes`
    cdef const double* axes
    cdef const double* axis_pushes  # (axis, dim): the surrogate's precision times each axis; the coefficients' first
    cdef const double* axis_curvatures
    cdef const double* axis_overlaps
    cdef const double* ridge_curvatures
    cdef const double* origin
    cdef const double* origin_slopes
    cdef const double* prior_mean
    cdef const double* column_centres
    cdef const double* column_scales
    cdef State* state
    cdef double* x  # followed by g
    cdef double* g
    cdef double* saved
    cdef double* widths
    cdef double* precisions  # the prior's, between terms
    cdef double* pulls
    cdef double* eta
    cdef double* values
    cdef double* u
    cdef double* h
    cdef double* scores
    cdef double* moved
    cdef double* ratios
    cdef double* L
    cdef double* products
    cdef double* work

    def __init__(self, surrogate, tables, jump, start, int64_t warmup, int64_t uncorrected, int64_t repeats):
        """A draw is `repeats` sweeps. The first `warmup` sweeps tune the slices, and `uncorrected` accept any move."""
        layout, self.kept, self.jump = surrogate.layout, [], jump
        self.rows, self.is_gaussian, self.squares_at_origin = layout.rows, layout.is_gaussian, surrogate.squares
        self.warmup, self.uncorrected, self.repeats = warmup, uncorrected, repeats
        self.width, self.stat_types = len(start), {"acceptance_rate": np.float64, "rows_read": np.int64}
        self.p, self.first_effect, self.n_terms = self.rows.first_own, layout.blocks[0].place, self.rows.n_terms
        self.n_blocks, self.n_nests, self.n_axes = len(layout.blocks), len(layout.nests), len(surrogate.axis_spans)
        self.term_of, self.prior_mean = self.integers(layout.term_of), self.reals(layout.prior_mean)
        self.origin, self.origin_slopes = self.reals(surrogate.origin), self.reals(surrogate.slopes)
        self.axis_spans, self.axes = self.integers(surrogate.axis_spans), self.reals(surrogate.axes)
        self.axis_pushes, self.axis_overlaps = self.reals(surrogate.axis_pushes), self.reals(surrogate.axis_overlaps)
        self.axis_curvatures = self.reals(surrogate.axis_curvatures)
        design, self.records_plainly = layout.model.design, layout.is_plain
        self.column_centres, self.column_scales = self.reals(design.centre), self.reals(design.scale)
        self.n_columns = len(design.scale)
        if layout.ridges is not None:
            self.ridges, self.ridge_pushes = self.sparse(layout.ridges), self.sparse(surrogate.ridge_pushes)
            self.ridge_curvatures = self.reals(surrogate.ridge_curvatures)
        # These hold pointers, so they stay out of the arena, which is the chain's state.
        self.blocks = <Block*> self.reals(np.zeros(self.n_blocks * sizeof(Block)))
        self.nests = <Nest*> self.reals(np.zeros(self.n_nests * sizeof(Nest)))
        for k, (block, (H, rotation, pushes, pushed)) in enumerate(zip(layout.blocks, surrogate.blocks)):
            self.blocks[k] = Block(
                block.q, block.m, block.first_term, block.place, block.sds, block.correlations,
                self.reals(block.scales), self.reals(H), self.reals(rotation), block.moves_levels,
                self.sparse(pushes), self.integers(pushed),
            )
        for k, (parent, child, parent_of) in enumerate(layout.nests):
            self.nests[k] = Nest(parent, child, self.integers(parent_of), self.reals(np.bincount(parent_of)))

        cdef Py_ssize_t dim = self.width, q = max([b.q for b in layout.blocks]), r = self.n_axes
        cdef Py_ssize_t most = max([b.q * b.m for b in layout.blocks])
        self.state = <State*> self.reserve(sizeof(State))
        self.x, self.saved = self.copy_of(np.append(start, np.zeros(dim))), self.doubles(2 * dim)
        self.g, self.pulls = self.x + dim, self.doubles(dim)
        self.widths = self.copy_of(np.full(N_SLICES * self.first_effect, 0.5))
        self.precisions = self.copy_of(np.eye(self.n_terms + 1))
        self.u, self.h, self.scores = self.doubles(most), self.doubles(most), self.doubles(most)
        self.moved, self.ratios = self.doubles(most), self.doubles(most)
        self.L, self.products = self.doubles(q * q), self.doubles(q * q)
        self.work = self.doubles(max(CHUNK + self.rows.n_dense, r * r + r, 2 * q * q + 2 * q))
        self.thinning = None if tables is None else Thinning(self.rows, tables, surrogate.origin)
        if not self.is_gaussian and tables is None:
            self.eta, self.values = self.doubles(2 * self.rows.n_padded), self.doubles(2 * self.rows.n_padded)
        self.arrive()

    cdef void arrive(self) noexcept nogil:
        # Brings all that is kept up to date with an x that no sweep led to.
        self.state.weight = exp(-2 * self.x[self.p]) if self.is_gaussian else 1
        if self.eta != NULL:
            self.try_rows(True)
            self.state.side = 1 - self.state.side
        self.refresh()

    cdef const double* reals(self, values) except? NULL:
        if values is None or np.size(values) == 0:
            return NULL
        cdef const double[::1] flat = np.ascontiguousarray(values, np.float64).ravel()
        self.kept.append(flat)
        return &flat[0]

    cdef const int32_t* integers(self, values) except? NULL:
        cdef const int32_t[::1] flat = np.ascontiguousarray(values, np.int32).ravel()
        self.kept.append(flat)
        return &flat[0] if len(flat) else NULL

    cdef Sparse sparse(self, rows) except *:
        return Sparse(rows.shape[0], self.integers(rows.indptr), self.integers(rows.indices), self.reals(rows.data))

    # The surrogate.

    cdef void push(self, const Block* block, const double* change) noexcept nogil:
        # Brings g up to date with a change in this block's effects.
        cdef Py_ssize_t i
        for i in range(self.p):
            self.g[i] -= algebra.dot(block.q * block.m, self.axis_pushes + i * self.width + block.place, change)
        for i in range(block.pushes.n_rows):
            self.g[block.pushed[i]] -= sparse_dot(&block.pushes, i, change)

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t dim = self.width, k
        algebra.add_scaled(dim, self.x, -1, self.origin, self.pulls)
        algebra.matvec_transposed(self.p, dim, self.axis_pushes, self.pulls, self.g)
        algebra.add_scaled(dim, self.origin_slopes, -1, self.g, self.g)
        for k in range(self.n_blocks):
            self.push(self.blocks + k, self.pulls + self.blocks[k].place)

    cdef double rise(self, const double* x, const double* g) noexcept nogil:
        # Of the surrogate, from x with the gradient g to the present point.
        algebra.add_scaled(self.width, self.x, -1, x, self.pulls)
        return 0.5 * (algebra.dot(self.width, self.pulls, g) + algebra.dot(self.width, self.pulls, self.g))

    cdef void isolate(self, const Block* block) noexcept nogil:
        # Sets u, h and L for this block, given all the others.
        cdef Py_ssize_t q = block.q, m = block.m, a, b, j
        if block.rotation == NULL:
            memcpy(self.u, self.x + block.place, q * m * sizeof(double))
            memcpy(self.h, self.g + block.place, q * m * sizeof(double))
        else:
            algebra.matvec(m, m, block.rotation, self.x + block.place, self.u)
            algebra.matvec(m, m, block.rotation, self.g + block.place, self.h)
        for a in range(q):
            for b in range(q):
                for j in range(m):
                    self.h[a * m + j] += block.H[(a * q + b) * m + j] * self.u[b * m + j]
        prior_factor(block, self.x, self.L)

    cdef void shift(self, const Block* block, const double* change) noexcept nogil:
        if block.rotation != NULL:
            algebra.matvec_transposed(block.m, block.m, block.rotation, change, self.scores)
            change = self.scores
        algebra.add_scaled(block.q * block.m, self.x + block.place, 1, change, self.x + block.place)
        self.push(block, change)

    cdef void set_pulls(self) noexcept nogil:
        # Sets the prior's precisions, and minus its gradient.
        cdef Py_ssize_t stride = self.n_terms + 1, k, a, b
        cdef const Block* block
        cdef double* precision
        cdef double* pull
        memset(self.pulls, 0, self.width * sizeof(double))
        algebra.add_scaled(self.p, self.x, -1, self.prior_mean, self.work)
        for a in range(self.p):
            self.pulls[a] = dot(self.p, self.axis_overlaps + a * self.n_axes, self.work)
        for k in range(self.n_blocks):
            block = self.blocks + k
            precision = self.precisions + block.first_term * (stride + 1)
            prior_factor(block, self.x, self.L)
            invert_square(block.q, self.L, precision, stride, self.work)
            for a in range(block.q):
                pull = self.pulls + block.place + a * block.m
                for b in range(block.q):
                    algebra.add_scaled(
                        block.m, pull, precision[a * stride + b], self.x + block.place + b * block.m, pull
                    )

    # Slice steps (Neal 2003).

    cdef double height(self, int held, Py_ssize_t k) except? -1 nogil:
        # The log density of the scales of block or nest k, or of the family's own parameter.
        cdef const Block* block = self.blocks + k
        cdef Py_ssize_t j, q
        cdef double total
        if held == PREDICTOR:
            total = -0.5 * self.state.squares * exp(-2 * self.x[self.p]) if self.is_gaussian else self.try_rows(False)
            return total + self.rows.own_terms(self.x)
        if held == SUMS:
            return self.nest_height(self.nests + k)
        total, q = prior_factor(block, self.x, self.L), block.q
        if held == SCORES:
            return total + log_marginal(block, self.L, self.h, self.state.weight, self.work)
        invert_square(q, self.L, self.work + q * q, q, self.work)
        for j in range(q):
            total -= block.m * log(self.L[j * q + j])
        return total - 0.5 * dot(q * q, self.work + q * q, self.products)

    cdef double slice(self, Py_ssize_t i, int held, Py_ssize_t k, double height, bitgen_t* rng) except? -1 nogil:
        # Updates x[i], given its present height, and returns the new one. That is the last height to be computed.
        cdef double* width = self.widths + held * self.first_effect + i
        cdef double start = self.x[i], floor = height - exponential(rng)
        cdef double[2] ends
        cdef Py_ssize_t side, n_steps = index_below(rng, MAX_WIDTHS), _
        ends[0] = start - width[0] * uniform(rng)
        ends[1] = ends[0] + width[0]
        for side in range(2):
            for _ in range(MAX_WIDTHS - 1 - n_steps if side else n_steps):
                self.x[i] = ends[side]
                if not self.height(held, k) > floor:
                    break
                ends[side] += (2 * side - 1) * width[0]
        for _ in range(MAX_SHRINKS):
            self.x[i] = ends[0] + (ends[1] - ends[0]) * uniform(rng)
            height = self.height(held, k)
            if height > floor:
                if self.state.sweeps < self.warmup:
                    width[0] += 0.1 * (min(4 * fabs(self.x[i] - start), 5.0) - width[0])
                return height
            ends[self.x[i] > start] = self.x[i]
        self.x[i] = start
        return self.height(held, k)

    cdef int slice_scales(self, Py_ssize_t k, int held, bint is_forward, bitgen_t* rng) except -1 nogil:
        cdef const Block* block = self.blocks + k
        cdef Py_ssize_t q = block.q, count = q * (q + 1) // 2, turn, a
        if block.sds < 0:
            return 0
        cdef double height = self.height(held, k)
        for turn in range(count):
            a = turn if is_forward else count - 1 - turn
            height = self.slice(block.sds + a if a < q else block.correlations + a - q, held, k, height, rng)
        return 0

    # Moves that are reversible under the surrogate.

    cdef int move_scales(self, Py_ssize_t k, bint is_forward, bitgen_t* rng) except -1 nogil:
        # With the levels' scores held, so that well-informed levels act centred and the others non-centred.
        cdef const Block* block = self.blocks + k
        cdef Py_ssize_t size = block.q * block.m, j
        if block.sds < 0 and not self.is_gaussian:
            return 0
        self.isolate(block)
        if self.is_gaussian:
            for j in range(size):
                self.scores[j] = normal(rng)
        else:
            to_scores(block, self.L, self.h, self.u, self.scores, self.work)
        self.slice_scales(k, SCORES, is_forward, rng)
        to_effects(block, self.L, self.h, self.state.weight, self.scores, self.moved, self.work)
        algebra.add_scaled(size, self.moved, -1, self.u, self.moved)
        self.shift(block, self.moved)
        return 0

    cdef void move_on_axes(self, bitgen_t* rng) noexcept nogil:
        # A Gibbs draw within the span of the axes: the coefficients, small terms, and what trades off against those.
        cdef Py_ssize_t r = self.n_axes, a, b
        cdef double weight = self.state.weight
        cdef double* step = self.work + r * r
        cdef const double* precisions
        cdef const int32_t* span
        self.set_pulls()
        algebra.add_scaled(self.width, self.pulls, -weight, self.g, self.pulls)
        for a in range(r):
            span = self.axis_spans + 3 * a
            step[a] = -dot(span[1], self.axes + span[2], self.pulls + span[0])
            precisions = self.precisions + self.term_of[span[0]] * (self.n_terms + 1)
            for b in range(a + 1):
                self.work[a * r + b] = (
                    weight * self.axis_curvatures[a * r + b]
                    + precisions[self.term_of[self.axis_spans[3 * b]]] * self.axis_overlaps[a * r + b]
                )
        factor_and_solve(r, self.work, step)
        for a in range(r):
            step[a] += normal(rng)
        solve_transposed(r, self.work, step)
        if not isfinite(dot(r, step, step)):  # at scales so extreme that the factor has no digits left
            return
        for a in range(r):
            span = self.axis_spans + 3 * a
            algebra.add_scaled(span[1], self.x + span[0], step[a], self.axes + span[2], self.x + span[0])
        algebra.matvec_transposed(r, self.width, self.axis_pushes, step, self.pulls)
        algebra.add_scaled(self.width, self.g, -1, self.pulls, self.g)

    cdef void move_on_ridges(self, bint is_forward, bitgen_t* rng) noexcept nogil:
        # Each raises one level, and lowers those of another grouping that lie mostly within it.
        cdef Py_ssize_t n = self.ridges.n_rows, stride = self.n_terms + 1, turn, row, e, term, other, level
        cdef const double* precisions
        cdef double slope, curvature, step, effect
        if n:
            self.set_pulls()
        for turn in range(n):
            row = turn if is_forward else n - 1 - turn
            slope = self.state.weight * sparse_dot(&self.ridges, row, self.g)
            curvature = self.state.weight * self.ridge_curvatures[row]
            for e in range(self.ridges.starts[row], self.ridges.starts[row + 1]):
                term = self.term_of[self.ridges.columns[e]]
                precisions = self.precisions + term * stride
                level = self.ridges.columns[e] - self.rows.coded[term].place
                curvature += precisions[term]
                for other in range(self.n_terms):
                    if precisions[other] != 0:
                        effect = self.x[self.rows.coded[other].place + level]
                        slope -= self.ridges.values[e] * precisions[other] * effect
            step = slope / curvature + normal(rng) / sqrt(curvature)
            for e in range(self.ridges.starts[row], self.ridges.starts[row + 1]):
                self.x[self.ridges.columns[e]] += step * self.ridges.values[e]
            for e in range(self.ridge_pushes.starts[row], self.ridge_pushes.starts[row + 1]):
                self.g[self.ridge_pushes.columns[e]] -= step * self.ridge_pushes.values[e]

    cdef int move_under_surrogate(self, bitgen_t* rng) except -1 nogil:
        # Forwards or backwards at random, which makes the whole sequence reversible.
        cdef bint is_forward = self.is_gaussian or uniform(rng) < 0.5
        cdef Py_ssize_t turn, k
        for turn in range(self.n_blocks + 2):
            k = turn if is_forward else self.n_blocks + 1 - turn
            if k < self.n_blocks:
                self.move_scales(k, is_forward, rng)
            elif k == self.n_blocks:
                self.move_on_ridges(is_forward, rng)
            else:
                self.move_on_axes(rng)
        return 0

    # Moves that read the rows.

    cdef double try_rows(self, bint predicts) noexcept nogil:
        # Fills the spare half of `eta` and `values` for the present x, and returns the gain in log likelihood.
        cdef Py_ssize_t n = self.rows.n_padded, now = self.state.side * n, spare = n - now, chunk, first
        cdef double gain = 0
        self.state.rows_read += self.rows.n_rows
        for chunk in range(n // CHUNK):
            first = chunk * CHUNK
            if predicts:
                self.rows.predict(first, self.x, self.eta + spare + first, self.work)
            else:
                memcpy(self.eta + spare + first, self.eta + now + first, CHUNK * sizeof(double))
            gain += self.rows.terms(
                first, self.x, self.eta + spare + first, self.values + spare + first, self.work, NULL
            ) - add_up(self.values + now + first)
        return gain

    cdef int move_and_correct(self, bitgen_t* rng) except -1 nogil:
        memcpy(self.saved, self.x, 2 * self.width * sizeof(double))
        self.move_under_surrogate(rng)
        cdef double ratio
        if self.thinning is None:
            ratio = self.try_rows(True) - self.rise(self.saved, self.saved + self.width)
        else:
            ratio = self.thinning.correct_all(self.saved, self.x, rng)
        self.state.n_proposed += 1
        if isfinite(ratio) and (-ratio < exponential(rng) or self.state.sweeps < self.uncorrected):
            self.state.side, self.state.n_accepted = 1 - self.state.side, self.state.n_accepted + 1
        else:
            memcpy(self.x, self.saved, 2 * self.width * sizeof(double))
        return 0

    cdef void propose_levels(self, const Block* block, bitgen_t* rng) noexcept nogil:
        # From a Student-t with 6 degrees of freedom, since a level with no events has a heavier tail than a normal.
        # Sets `moved` to the changes, and `ratios` to their log acceptance ratios under the surrogate.
        cdef Py_ssize_t q = block.q, m = block.m, j, a
        cdef double before, after, stretch
        self.isolate(block)
        to_scores(block, self.L, self.h, self.u, self.scores, self.work)
        for j in range(m):
            before, after, stretch = 0, 0, sqrt(3 / (exponential(rng) + exponential(rng) + exponential(rng)))
            for a in range(q):
                before += self.scores[a * m + j] * self.scores[a * m + j]
                self.scores[a * m + j] = stretch * normal(rng)
                after += self.scores[a * m + j] * self.scores[a * m + j]
            self.ratios[j] = 0.5 * (before - after + (6 + q) * log((6 + after) / (6 + before)))
        to_effects(block, self.L, self.h, 1, self.scores, self.moved, self.work)
        algebra.add_scaled(q * m, self.moved, -1, self.u, self.moved)

    cdef void try_levels(self, const Block* block) noexcept nogil:
        # As try_rows, but each level's gain over the surrogate's is added to its ratio.
        cdef Py_ssize_t n = self.rows.n_padded, now = self.state.side * n, q = block.q, m = block.m
        cdef Py_ssize_t chunk, first, a, b, i
        cdef const Coded* terms = self.rows.coded + block.first_term
        cdef const int32_t* codes = terms.codes
        cdef const double* old_eta = self.eta + now
        cdef const double* old_values = self.values + now
        cdef const double* source
        cdef const double* change
        cdef double* eta = self.eta + n - now
        cdef double* values = self.values + n - now
        cdef double* ratios = self.ratios
        for a in range(q):
            for i in range(m):
                ratios[i] -= self.moved[a * m + i] * self.g[block.place + a * m + i]
            for b in range(q):
                for i in range(m):
                    ratios[i] += 0.5 * self.moved[a * m + i] * block.H[(a * q + b) * m + i] * self.moved[b * m + i]
        self.state.rows_read += self.rows.n_rows
        for chunk in range(n // CHUNK):
            first = chunk * CHUNK
            for a in range(block.q):
                source, change = <const double*> eta if a else old_eta, self.moved + a * m
                if terms[a].values == NULL:
                    for i in range(first, first + CHUNK):
                        eta[i] = source[i] + change[codes[i]]
                else:
                    for i in range(first, first + CHUNK):
                        eta[i] = source[i] + change[codes[i]] * terms[a].values[i]
            self.rows.terms(first, self.x, eta + first, values + first, self.work, NULL)
            for i in range(first, first + CHUNK):
                ratios[codes[i]] += values[i] - old_values[i]

    cdef int move_levels(self, const Block* block, bitgen_t* rng) except -1 nogil:
        # A grouping's levels share no row, so one pass accepts or rejects each by itself.
        cdef Py_ssize_t n = self.rows.n_padded, now = self.state.side * n, a, i
        cdef const int32_t* codes = self.rows.coded[block.first_term].codes
        cdef char* is_rejected = <char*> self.scores
        cdef double* eta = self.eta
        cdef double* values = self.values
        self.propose_levels(block, rng)
        if self.thinning is None:
            self.try_levels(block)
        else:
            self.thinning.correct_levels(self.x, block, self.moved, self.ratios, rng)
        for i in range(block.m):
            is_rejected[i] = not -self.ratios[i] < exponential(rng)
            for a in range(block.q if is_rejected[i] else 0):
                self.moved[a * block.m + i] = 0
        for i in range(n if self.thinning is None else 0):
            if is_rejected[codes[i]]:
                eta[n - now + i], values[n - now + i] = eta[now + i], values[now + i]
        self.state.side = 1 - self.state.side
        self.shift(block, self.moved)
        return 0

    cdef int move_own(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t i
        if self.is_gaussian:
            self.state.squares = self.squares_at_origin - 2 * self.rise(self.origin, self.origin_slopes)
            self.slice(self.p, PREDICTOR, 0, self.height(PREDICTOR, 0), rng)
            self.state.weight = exp(-2 * self.x[self.p])
            return 0
        for i in range(self.p, self.p + self.rows.n_own):
            self.slice(i, PREDICTOR, 0, self.rows.own_terms(self.x), rng)
            self.state.side = 1 - self.state.side
        return 0

    # Moves that change no row's predictor, so that only priors enter.

    cdef int move_scales_alone(self, Py_ssize_t k, bitgen_t* rng) except -1 nogil:
        cdef const Block* block = self.blocks + k
        cdef const double* u = self.x + block.place
        cdef Py_ssize_t a, b
        for a in range(block.q):
            for b in range(block.q):
                self.products[a * block.q + b] = algebra.dot(block.m, u + a * block.m, u + b * block.m)
        return self.slice_scales(k, EFFECTS, True, rng) if self.products[0] > 0 else 0

    cdef double nest_height(self, const Nest* nest) noexcept nogil:
        # h has each parent's mean of the sums, and state.squares the sums' spread about those.
        cdef const Block* parent = self.blocks + nest.parent
        cdef const Block* child = self.blocks + nest.child
        cdef double outer, inner, product = 1, variance
        cdef double total = prior_factor(parent, self.x, &outer) + prior_factor(child, self.x, &inner)
        cdef double ratio = (outer / inner) * (outer / inner), squares = self.state.squares
        cdef Py_ssize_t j
        for j in range(parent.m):
            variance = 1 + nest.counts[j] * ratio
            squares += nest.counts[j] * self.h[j] * self.h[j] / variance
            product *= variance
            if product > 1e100:
                total, product = total - 0.5 * log(product), 1
        return total - 0.5 * (log(product) + squares / (inner * inner)) - child.m * log(inner)

    cdef int move_nest(self, Py_ssize_t k, bitgen_t* rng) except -1 nogil:
        # The sums of parent and child are held. They follow a one-way normal model, whose parents integrate out.
        cdef const Nest* nest = self.nests + k
        cdef const Block* parent = self.blocks + nest.parent
        cdef const Block* child = self.blocks + nest.child
        cdef double* parents = self.x + parent.place
        cdef double* children = self.x + child.place
        cdef double squares = 0, outer, inner, variance
        cdef Py_ssize_t j
        memset(self.u, 0, parent.m * sizeof(double))
        for j in range(child.m):
            self.u[nest.parent_of[j]] += children[j]
        for j in range(parent.m):
            self.u[j] /= nest.counts[j]
            self.h[j] = parents[j] + self.u[j]
        for j in range(child.m):
            squares += (children[j] - self.u[nest.parent_of[j]]) * (children[j] - self.u[nest.parent_of[j]])
        self.state.squares = squares
        self.slice(parent.sds, SUMS, k, self.slice(child.sds, SUMS, k, self.nest_height(nest), rng), rng)
        outer, inner = exp(-2 * self.x[parent.sds]), exp(-2 * self.x[child.sds])
        for j in range(parent.m):
            variance = 1 / (outer + nest.counts[j] * inner)
            self.moved[j] = variance * nest.counts[j] * inner * self.h[j] + sqrt(variance) * normal(rng) - parents[j]
            parents[j] += self.moved[j]
        for j in range(child.m):
            children[j] -= self.moved[nest.parent_of[j]]
        return 0

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t k
        if self.jump is not None:
            with gil:
                if self.jump(view(self.x, self.width), uniform(rng), uniform(rng)):
                    self.arrive()
        if self.state.sweeps % REFRESH == 0:
            self.refresh()
        if self.is_gaussian:
            self.move_under_surrogate(rng)
        else:
            self.move_and_correct(rng)
            for k in range(self.n_blocks):
                if self.blocks[k].moves_levels:
                    self.move_levels(self.blocks + k, rng)
                self.move_scales_alone(k, rng)
        for k in range(self.n_nests):
            self.move_nest(k, rng)
        self.move_own(rng)
        if self.thinning is not None:
            self.state.rows_read, self.thinning.n_read = self.state.rows_read + self.thinning.n_read, 0
        self.state.sweeps += 1
        return UNFINISHED if self.state.sweeps % self.repeats else FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        # If only the first few values differ on the user's scale, converting them here saves a copy of the draws.
        cdef double* theta = <double*> draw
        cdef Py_ssize_t j, lead = self.p - self.n_columns
        memcpy(draw, self.x, self.width * sizeof(double))
        if self.records_plainly:
            for j in range(self.n_columns):
                theta[lead + j] /= self.column_scales[j]
                theta[0] -= theta[lead + j] * self.column_centres[j]
            for j in range(self.p, self.first_effect):
                theta[j] = exp(theta[j])
        stats[0] = self.state.n_accepted / <double> self.state.n_proposed if self.state.n_proposed else 1
        stats[1] = self.state.rows_read
        self.state.n_accepted = self.state.n_proposed = self.state.rows_read = 0

    def run(self, generator, double[:, ::1] draws):
        """Fill `draws` with the point after each sweep, and return the mean of each statistic."""
        cdef bitgen_t* rng = stream_of(generator)
        cdef double[:, ::1] stats = np.empty((len(draws), 2))
        cdef Py_ssize_t i
        for i in range(draws.shape[0]):
            PyErr_CheckSignals()
            with nogil:
                self.step(rng)
                self.record(&draws[i, 0], &stats[i, 0])
                memcpy(&draws[i, 0], self.x, self.width * sizeof(double))
        return np.mean(stats, axis=0)


cdef inline double add_up(const double* values) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i
    for i in range(CHUNK // 4):
        a, b, c, d = a + values[4 * i], b + values[4 * i + 1], c + values[4 * i + 2], d + values[4 * i + 3]
    return (a + b) + (c + d)
