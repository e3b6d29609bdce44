"""The No-U-Turn trajectory, with multinomial sampling, grown one leapfrog step at a time."""

cimport cython
from libc.math cimport exp
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, PAUSED, UNFINISHED
from fastmc._core.mcmc.hamiltonian cimport MOMENTUM, ROUGH_STEPS, HamiltonianKernel, is_divergent
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

# A span of the trajectory is three vectors: its first and last momenta, and the sum of all of them.
cdef enum:
    FIRST, LAST, TOTAL, SPAN

ctypedef struct Tree:
    bint forward
    int64_t n_leaves, n_branch_leaves  # the branch is the half being added
    int n_spans  # finished spans of the branch, waiting on the stack for their siblings
    double lowest_error  # weights are exp(lowest_error - energy error), so none overflows
    double weight, branch_weight, acceptance_sum


@cython.final
cdef class NUTSKernel(HamiltonianKernel):
    cdef int max_depth
    cdef Tree* tree
    cdef double* ends[2]  # backward, forward
    cdef double* candidate
    cdef double* spans  # the trajectory so far, then the branch's stack
    cdef double* partial

    def __init__(self, density, start, tuning, int max_depth):
        HamiltonianKernel.__init__(self, density, start, tuning)
        self.max_depth, self.tree = max_depth, <Tree*> self.reserve(sizeof(Tree))
        self.ends[0], self.ends[1], self.candidate = self.new_point(), self.new_point(), self.new_point()
        self.spans, self.partial = self.doubles((max_depth + 2) * SPAN * self.dim), self.doubles(self.dim)

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        self.copy_point(self.ends[0], self.current)
        self.copy_point(self.ends[1], self.current)
        self.tree[0] = Tree(True, 0, 0, 0, 0, 1, 0, 0)
        self.progress.depth = 0
        self.write_leaf(self.spans, self.current)
        self.begin_branch(rng)

    cdef void begin_branch(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t d = self.dim
        cdef bint forward = uniform(rng) < 0.5
        self.tree.forward, self.tree.n_branch_leaves, self.tree.branch_weight = forward, 0, 0
        self.tree.n_spans = 0
        memcpy(self.spans + FIRST * d, self.ends[not forward] + MOMENTUM * d, d * sizeof(double))
        memcpy(self.spans + LAST * d, self.ends[forward] + MOMENTUM * d, d * sizeof(double))

    cdef void write_leaf(self, double* span, const double* point) noexcept nogil:
        cdef int part
        for part in range(SPAN):
            memcpy(span + part * self.dim, point + MOMENTUM * self.dim, self.dim * sizeof(double))

    cdef bint turns(self, const double* first, const double* last, const double* total) noexcept nogil:
        return algebra.dot(self.dim, first, total) <= 0 or algebra.dot(self.dim, last, total) <= 0

    cdef bint merge_turns(self, double* early, bint single_leaves) noexcept nogil:
        # Joins a span with the one stacked after it. The two checks across the seam catch orbits
        # that close between the halves, which the check of the whole can miss.
        cdef Py_ssize_t d = self.dim
        cdef const double* late = early + SPAN * d
        if not single_leaves:
            algebra.add_scaled(d, early + TOTAL * d, 1, late + FIRST * d, self.partial)
            if self.turns(early + FIRST * d, late + FIRST * d, self.partial):
                return True
            algebra.add_scaled(d, late + TOTAL * d, 1, early + LAST * d, self.partial)
            if self.turns(early + LAST * d, late + LAST * d, self.partial):
                return True
        algebra.add_scaled(d, early + TOTAL * d, 1, late + TOTAL * d, early + TOTAL * d)
        memcpy(early + LAST * d, late + LAST * d, d * sizeof(double))
        return self.turns(early + FIRST * d, early + LAST * d, early + TOTAL * d)

    cdef bint add_leaf_turns(self, const double* point) noexcept nogil:
        # Spans merge as the digits of a binary counter carry.
        cdef Tree* tree = self.tree
        cdef int64_t carries = tree.n_branch_leaves
        cdef bint single_leaves = True
        tree.n_branch_leaves += 1
        tree.n_spans += 1
        self.write_leaf(self.spans + tree.n_spans * SPAN * self.dim, point)
        while carries & 1:
            tree.n_spans -= 1
            if self.merge_turns(self.spans + tree.n_spans * SPAN * self.dim, single_leaves):
                return True
            carries >>= 1
            single_leaves = False
        return False

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        cdef Tree* tree = self.tree
        cdef double* end = self.ends[tree.forward]
        cdef double step = self.progress.step_size if tree.forward else -self.progress.step_size, rescale
        if self.must_wait(end, step):
            return PAUSED
        cdef double error = self.leapfrog(end, step)
        tree.n_leaves += 1
        tree.acceptance_sum += exp(-error) if error > 0 else 1
        self.progress.acceptance = tree.acceptance_sum / tree.n_leaves
        if is_divergent(error):
            self.progress.n_divergent += 1
            return FINISHED
        if self.add_leaf_turns(end):
            return FINISHED

        if error < tree.lowest_error:
            rescale, tree.lowest_error = exp(error - tree.lowest_error), error
            tree.weight *= rescale
            tree.branch_weight *= rescale
        cdef double weight = exp(tree.lowest_error - error)
        tree.branch_weight += weight
        if uniform(rng) * tree.branch_weight < weight:
            self.copy_point(self.candidate, end)
        if tree.n_branch_leaves < (<int64_t> 1) << self.progress.depth:
            return UNFINISHED

        # The branch is whole. Favouring it over the old half moves the chain further.
        if uniform(rng) * tree.weight < tree.branch_weight:
            self.copy_point(self.current, self.candidate)
        tree.weight += tree.branch_weight
        self.progress.depth += 1
        if self.merge_turns(self.spans, self.progress.depth == 1):
            return FINISHED
        if tree.n_leaves >= ROUGH_STEPS and self.is_rough():
            return FINISHED
        if self.progress.depth == self.max_depth:
            self.progress.n_saturated += 1
            return FINISHED
        self.begin_branch(rng)
        return UNFINISHED
