"""The No-U-Turn trajectory, with multinomial sampling, grown one leapfrog step at a time.

A quarter turn gives an independent draw. Going on to the U-turn costs twice as much or more, and gives a mirror image,
which helps means but not tails. So once warm-up has measured the widest coordinate, most trajectories stop at its
quarter turn, and their end is accepted or rejected.
"""

cimport cython
from libc.math cimport INFINITY, M_PI_2, asin, ceil, exp, sin
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.mcmc.hamiltonian cimport ROUGH_STEPS, HamiltonianKernel
from fastmc._core.mcmc.phase cimport FIRST, LAST, MOMENTUM, SPAN, Phase
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform

cdef const Phase* phase = <Phase*> vector_table("mcmc.phase_vector")

cdef double QUARTER_TURN = 1.7  # a little over pi / 2, to offset the correlation that rejections leave
cdef double FULL_SHARE = 0.1  # of trajectories go on to their U-turn even so, so that a chain can leave any far place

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

    def __init__(self, density, start, tuning, int max_depth):
        HamiltonianKernel.__init__(self, density, start, tuning)
        self.max_depth, self.tree = max_depth, <Tree*> self.reserve(sizeof(Tree))
        self.ends[0], self.ends[1], self.candidate = self.new_point(), self.head, self.new_point()
        self.spans = self.doubles((max_depth + 2) * SPAN * self.n)

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        self.progress.depth = 0
        if self.progress.width and uniform(rng) > FULL_SHARE and self.begin_quarter_turn(rng):
            return
        self.copy_point(self.ends[0], self.current)
        self.copy_point(self.ends[1], self.current)
        self.tree[0] = Tree(True, 0, 0, 0, 0, 1, 0, 0)
        phase.write_leaf(self.n, self.current + MOMENTUM * self.n, self.spans)
        self.begin_branch(rng)

    cdef bint begin_quarter_turn(self, bitgen_t* rng) noexcept nogil:
        # False if that would take more steps than a tree may have.
        cdef double n_steps, step = self.progress.step_size
        if self.progress.is_normal and self.progress.iteration >= self.warmup:
            n_steps = ceil(QUARTER_TURN / (2 * asin(step / 2)))
            step = 2 * sin(QUARTER_TURN / n_steps / 2)
        else:  # at random, so that no narrower coordinate always comes back to where it was
            n_steps = ceil(M_PI_2 * self.progress.width * (0.5 + uniform(rng)) / step)
        if not n_steps < (<int64_t> 1) << self.max_depth:
            return False
        self.begin_fixed(<int64_t> n_steps, step)
        return True

    cdef void begin_branch(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t d = self.n
        cdef bint forward = uniform(rng) < 0.5
        self.tree.forward, self.tree.n_branch_leaves, self.tree.branch_weight = forward, 0, 0
        self.tree.n_spans = 0
        memcpy(self.spans + FIRST * d, self.ends[not forward] + MOMENTUM * d, d * sizeof(double))
        memcpy(self.spans + LAST * d, self.ends[forward] + MOMENTUM * d, d * sizeof(double))

    cdef bint add_leaf_turns(self, const double* point) noexcept nogil:
        # Spans merge as the digits of a binary counter carry.
        cdef Tree* tree = self.tree
        cdef int64_t carries = tree.n_branch_leaves
        tree.n_branch_leaves += 1
        tree.n_spans += 1
        phase.write_leaf(self.n, point + MOMENTUM * self.n, self.spans + tree.n_spans * SPAN * self.n)
        while carries & 1:
            tree.n_spans -= 1
            if phase.merge_turns(self.n, self.spans + tree.n_spans * SPAN * self.n):
                return True
            carries >>= 1
        return False

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        if self.progress.steps_left:
            return HamiltonianKernel.extend_trajectory(self, rng)
        cdef Tree* tree = self.tree
        cdef double* end = self.ends[tree.forward]
        cdef double step = self.progress.step_size if tree.forward else -self.progress.step_size, rescale, error
        cdef int outcome = self.take_step(end, step, &error)
        if outcome != FINISHED:
            return outcome
        # Tuning goes by the whole step, or halving would let it grow without limit.
        cdef double whole_error = self.stride.whole_energy - self.progress.initial_energy
        tree.n_leaves += 1
        tree.acceptance_sum += exp(-whole_error) if whole_error > 0 else 1
        self.progress.acceptance = tree.acceptance_sum / tree.n_leaves
        if error == INFINITY or self.add_leaf_turns(end):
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
        if phase.merge_turns(self.n, self.spans):
            return FINISHED
        if tree.n_leaves >= ROUGH_STEPS and self.is_rough():
            return FINISHED
        if self.progress.depth == self.max_depth:
            self.progress.n_saturated += 1
            return FINISHED
        self.begin_branch(rng)
        return UNFINISHED
