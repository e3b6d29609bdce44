"""Exact subsampling: a move on a surrogate, then a Poisson correction for the rows that it leaves out."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, cos, exp, fabs, isfinite, isnan, log, sin, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_poisson

from fastmc._core.chains.kernel cimport PAUSED, UNFINISHED
from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.models.glm cimport Family
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential, index_below, normal, uniform
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.tall.reader cimport BATCH, RowReader
from fastmc._core.tall.whitened cimport WhitenedKernel

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:  # what the next call of step does
    PROPOSE, INTEGRATE, SUBSAMPLE, READ_ALL, AWAIT_PASS, DECIDE

cdef enum:
    ROWS_PER_STEP = 16384  # of a full pass
    # One trajectory in FINE_ODDS takes FINE times as many steps, which frees a chain from a steep wall.
    FINE_ODDS = 8
    FINE = 4

ctypedef struct State:
    int phase
    int64_t left  # integrator steps, or rows, that this phase has yet to do
    double tilt, proposal_tilt  # log surrogate, less its standard normal
    double whole, proposal_whole  # a traced log posterior, if a full pass has found it; otherwise NaN
    double angle, energy
    double bound  # M: row i's remainder changes by at most c_i M
    double log_ratio
    int64_t n_passed, rows_drawn
    int64_t n_unused  # of the rows that were drawn ahead


@cython.final
cdef class SubsamplingKernel(WhitenedKernel):
    """The surrogate is N(centre, I) times exp(tilt). fastmc/tall/surrogate.py builds it and the correction.

    A streamed correction has no rows of its own. The kernel then pauses for `take_stream` or `take_pass`, and its
    exported state is not complete. A traced one (fastmc/tall/traced.py) computes its rows' remainders itself.
    """

    cdef Density tilt, prior, dispersion, whole
    cdef RowDensity remainders, exact_rows
    cdef object rounding
    cdef Arena row_scratch
    cdef RowReader reader
    cdef const double[::1] cumulative
    cdef bint has_correction, is_streamed, is_traced
    cdef const int64_t[::1] stream  # rows drawn ahead, which are used from the last
    cdef int64_t* drawn  # the stream's memory, if the kernel draws its own
    cdef Py_ssize_t n_coefficients
    cdef int64_t fewest_steps, most_steps
    cdef double total, radius, growth, most_draws
    cdef State* state
    cdef double* centre
    cdef double* shift
    cdef double* momentum
    cdef double* force
    cdef double* proposal_force
    cdef double* before
    cdef double* after
    cdef double* targets
    cdef int64_t* chosen
    cdef double* changes
    cdef double* work
    cdef double* row_work

    def __init__(self, surrogate, correction, start, int64_t fewest_steps, int64_t most_steps,
                 int64_t steps_per_draw):
        """A quarter turn takes fewest_steps. With no correction, the chain samples the surrogate."""
        whitening = surrogate.whitening
        WhitenedKernel.__init__(self, whitening.mean, whitening.factor, start, steps_per_draw)
        self.stat_types |= {"surrogate_acceptance_rate": np.float64, "rows_drawn": np.int64}
        self.tilt, self.centre = surrogate.tilt, self.copy_of(surrogate.centre)
        self.fewest_steps, self.most_steps = fewest_steps, most_steps
        self.state = <State*> self.reserve(sizeof(State))
        self.state.whole = NAN
        self.momentum, self.force = self.doubles(self.width), self.doubles(self.width)
        self.proposal_force = self.doubles(self.width)
        if correction is not None:
            self.take_correction(surrogate, correction)
        if self.tilt is not None:
            self.work = self.doubles(max(self.tilt.n_work, 0 if self.whole is None else self.whole.n_work))
            self.state.tilt = self.tilt.logp(self.z, self.force, self.work)

    cdef take_correction(self, surrogate, correction):
        self.has_correction, self.total = True, correction.total
        self.is_streamed, self.is_traced = correction.is_streamed, correction.is_traced
        self.radius, self.most_draws, self.targets = correction.radius, correction.most_draws, self.doubles(BATCH)
        self.before, self.after = self.doubles(self.width), self.doubles(self.width)
        if self.is_traced:
            self.exact_rows, self.whole = surrogate.model.rows, None if self.is_streamed else correction.whole
            self.n_coefficients, self.shift = self.width, self.doubles(self.width)
            self.chosen, self.changes = <int64_t*> self.reserve(BATCH * sizeof(int64_t)), self.doubles(BATCH)
        else:
            self.prior, self.dispersion = surrogate.model.prior_density, surrogate.model.dispersion
            self.n_coefficients, self.shift = surrogate.design.n_coefficients, self.copy_of(correction.shift)
            self.growth = correction.growth
        if not self.is_streamed:
            self.read_from(correction.rows, correction.cumulative)
            self.drawn = <int64_t*> self.reserve(BATCH * sizeof(int64_t))
            self.stream = <int64_t[:BATCH]> self.drawn

    cdef read_from(self, rows, cumulative):
        self.cumulative = cumulative
        if self.is_traced:
            (self.remainders, self.rounding), self.row_scratch = rows, Arena()
            self.row_work = self.row_scratch.doubles(self.remainders.n_work)
        else:
            self.reader = RowReader(rows)
            self.chosen, self.changes = self.reader.chosen, self.reader.changes

    def take_stream(self, rows, cumulative, stream):
        """Each entry of `stream` is an independent draw of a row in proportion to its bound, and is used once."""
        self.read_from(rows, cumulative)
        self.stream, self.state.n_unused = stream, len(stream)

    def awaited_pass(self):
        """The two points between which it needs the rows' change in log likelihood, or None."""
        if self.state.phase != AWAIT_PASS:
            return None
        return np.array([[self.before[j], self.after[j]] for j in range(self.width)]).T.copy()

    def take_pass(self, double change, int64_t n_rows):
        self.state.log_ratio += change
        self.tally.rows_read += n_rows
        self.state.phase = DECIDE

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t j
        cdef int phase = self.state.phase
        if phase == SUBSAMPLE:
            return self.subsample(rng)
        if phase == READ_ALL:
            return self.read_all(rng)
        if phase == AWAIT_PASS:
            return PAUSED
        if phase == DECIDE:
            return self.decide(rng)
        if self.tilt is None:
            for j in range(self.width):
                self.proposal[j] = self.centre[j] + normal(rng)
            return self.begin_correction(rng)
        if phase == PROPOSE:
            self.begin_trajectory(rng)
        return self.integrate(rng)

    cdef int settle(self, bint accepted) noexcept nogil:
        if accepted:
            self.state.tilt, self.state.whole = self.state.proposal_tilt, self.state.proposal_whole
            memcpy(self.force, self.proposal_force, self.width * sizeof(double))
        self.state.phase = PROPOSE
        return self.conclude(accepted)

    cdef double potential(self, const double* z, double tilt) noexcept nogil:
        cdef double squares = 0
        cdef Py_ssize_t j
        for j in range(self.width):
            squares += (z[j] - self.centre[j]) * (z[j] - self.centre[j])
        return 0.5 * squares - tilt

    # Stage 1: split HMC, which solves the Gaussian part exactly. It is reversible for the surrogate.

    cdef double kinetic(self) noexcept nogil:
        return 0.5 * algebra.dot(self.width, self.momentum, self.momentum)

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t j
        cdef int64_t fineness = FINE if index_below(rng, FINE_ODDS) == 0 else 1
        self.state.left = fineness * (self.fewest_steps + index_below(rng, self.most_steps - self.fewest_steps + 1))
        self.state.angle = 0.5 * M_PI * (0.8 + 0.4 * uniform(rng)) / (fineness * self.fewest_steps)
        for j in range(self.width):
            self.momentum[j], self.proposal[j], self.proposal_force[j] = normal(rng), self.z[j], self.force[j]
        self.state.energy = self.potential(self.z, self.state.tilt) + self.kinetic()
        self.state.phase = INTEGRATE

    cdef int integrate(self, bitgen_t* rng) except -1 nogil:
        cdef double half = 0.5 * self.state.angle, cosine = cos(self.state.angle), sine = sin(self.state.angle), u, p
        cdef Py_ssize_t j
        for j in range(self.width):
            u, p = self.proposal[j] - self.centre[j], self.momentum[j] + half * self.proposal_force[j]
            self.proposal[j], self.momentum[j] = self.centre[j] + u * cosine + p * sine, p * cosine - u * sine
        self.state.proposal_tilt = self.tilt.logp(self.proposal, self.proposal_force, self.work)
        algebra.add_scaled(self.width, self.momentum, half, self.proposal_force, self.momentum)
        self.tally.rows_read += self.tilt.n_rows
        self.state.left -= 1
        if not isfinite(self.state.proposal_tilt):
            return self.settle(False)
        if self.state.left > 0:
            return UNFINISHED
        cdef double energy = self.potential(self.proposal, self.state.proposal_tilt) + self.kinetic()
        if energy - self.state.energy < exponential(rng):
            return self.begin_correction(rng)
        return self.settle(False)

    # Stage 2. Every choice in it is symmetric in the two points, which detailed balance needs.

    cdef double relative_shape(self, const double* z) noexcept nogil:
        cdef Py_ssize_t p = self.n_coefficients
        return exp(self.factor[p, p] * z[p]) if self.width > p else 1

    cdef double cubic_bound(self) noexcept nogil:
        # Bounds the change in (e @ z)**3, times any shape, over unit vectors e. A traced row's remainder need not lie
        # along one vector.
        cdef Py_ssize_t p = self.n_coefficients, j
        cdef double a = algebra.dot(p, self.z, self.z), b = algebra.dot(p, self.proposal, self.proposal)
        cdef double s = algebra.dot(p, self.z, self.proposal), longer = sqrt(max(a, b)), apart = 0, bound
        if self.width > p:
            bound = self.relative_shape(self.z) * a * sqrt(a) + self.relative_shape(self.proposal) * b * sqrt(b)
        else:
            for j in range(p):
                apart += (self.proposal[j] - self.z[j]) * (self.proposal[j] - self.z[j])
            if self.is_traced:
                return INFINITY if longer > self.radius else min(a * sqrt(a) + b * sqrt(b), sqrt(apart) * (a + b + s))
            bound = min(longer * (0.5 * (a + b) + sqrt(0.25 * (a - b) * (a - b) + s * s)), sqrt(apart) * (a + b + s))
        return bound * exp(self.growth * (longer - self.radius)) if longer > self.radius else bound

    cdef int begin_correction(self, bitgen_t* rng) except -1 nogil:
        self.state.n_passed += 1
        self.state.proposal_whole = NAN
        if not self.has_correction:
            return self.settle(True)
        self.state.bound = self.cubic_bound()
        cdef double rate = self.total * self.state.bound
        if not rate <= self.most_draws:
            return self.begin_full_pass()
        self.state.log_ratio = (
            algebra.dot(self.width, self.shift, self.z) - algebra.dot(self.width, self.shift, self.proposal)
        )
        self.state.left = random_poisson(rng, rate)
        if self.state.left == 0:
            return self.decide(rng)
        self.displace(self.z, self.before)
        self.displace(self.proposal, self.after)
        self.state.phase = SUBSAMPLE
        return UNFINISHED

    cdef int decide(self, bitgen_t* rng) noexcept nogil:
        return self.settle(-self.state.log_ratio < exponential(rng))

    cdef void draw_rows(self, bitgen_t* rng) noexcept nogil:
        # The first row whose cumulative bound exceeds a uniform target. A step needs few, but the draws do not depend
        # on the state, so a batch of searches advances together and their cache misses overlap.
        cdef Py_ssize_t length = self.cumulative.shape[0], half, k
        cdef int64_t* drawn = self.drawn
        for k in range(BATCH):
            drawn[k], self.targets[k] = 0, uniform(rng) * self.cumulative[length - 1]
        while length > 1:
            half = length // 2
            for k in range(BATCH):
                drawn[k] += half * (self.cumulative[drawn[k] + half - 1] <= self.targets[k])
            length -= half
        self.state.n_unused = BATCH
        if not self.is_traced:
            self.reader.prefetch(drawn, BATCH)

    cdef int subsample(self, bitgen_t* rng) except -1 nogil:
        # Thinning keeps row i Poisson(forward) times, and the reverse move would at the rate forward - change.
        # The ratio of the two laws brings in exp(-change) for every row, drawn or not.
        if self.state.n_unused == 0:
            if self.is_streamed:
                return PAUSED
            self.draw_rows(rng)
        cdef Py_ssize_t count = min(self.state.left, self.state.n_unused, BATCH), k
        self.state.n_unused -= count
        memcpy(self.chosen, &self.stream[self.state.n_unused], count * sizeof(int64_t))
        cdef double limit, change, forward
        cdef int64_t i
        self.find_changes(count)
        for k in range(count):
            i, change = self.chosen[k], self.changes[k]
            limit = (self.cumulative[i] - (self.cumulative[i - 1] if i else 0)) * self.state.bound
            if not fabs(change) <= limit:
                self.check_excess(k, limit)
                change = limit if change > 0 else -limit
            forward = limit + min(change, 0)
            if uniform(rng) * limit < forward:
                self.state.log_ratio += log((forward - change) / forward)
        self.tally.rows_read += count
        self.state.rows_drawn += count
        self.state.left -= count
        return UNFINISHED if self.state.left else self.decide(rng)

    cdef int find_changes(self, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t p = self.n_coefficients
        cdef Family family
        if self.is_traced:
            self.remainders.batch(self.before, self.chosen, NULL, count, NULL, NULL, self.targets, self.row_work)
            self.remainders.batch(self.after, self.chosen, NULL, count, NULL, NULL, self.changes, self.row_work)
            algebra.add_scaled(count, self.changes, -1, self.targets, self.changes)
        else:
            family = Family(self.reader.rows.kind, self.point[p] if self.width > p else 0)
            self.reader.fetch(count, self.point, self.before, self.after)
            self.reader.remainders(&family, self.relative_shape(self.z), self.relative_shape(self.proposal))
        return 0

    cdef int check_excess(self, Py_ssize_t k, double limit) except -1 nogil:
        cdef double error = 1e-15 * self.cumulative[self.chosen[k]] * self.state.bound  # from summing the bounds
        if self.is_traced:
            with gil:
                error += self.rounding().evaluate_rows(<double[:self.width]> self.after, [self.chosen[k]])[0]
        else:
            error += self.reader.rounding[k]
        if fabs(self.changes[k]) <= limit * (1 + 1e-6) + error:
            return 0
        self.state.phase = PROPOSE
        with gil:
            raise RuntimeError(
                f"A row's log likelihood left its quadratic by {fabs(self.changes[k]):.3g}, beyond its bound "
                f"of {limit:.3g}, so the draws would be biased. If X has not changed during the run, this is a "
                "fault in fastmc: please report it, and use method=fastmc.mcmc.NUTS()."
            )

    cdef double without_rows(self, const double* point) except? -1 nogil:
        # The part of the log posterior that a pass over the rows leaves out.
        if self.is_traced:
            return self.exact_rows.log_prior(point, NULL, self.work)
        return self.prior.logp(point, NULL, NULL) + self.dispersion.logp(point + self.n_coefficients, NULL, NULL)

    cdef int begin_full_pass(self) except -1 nogil:
        self.locate(self.z, self.before)
        self.locate(self.proposal, self.after)
        self.state.log_ratio = (
            self.potential(self.proposal, self.state.proposal_tilt) - self.potential(self.z, self.state.tilt)
        )
        self.tally.full_passes += 1
        if self.is_traced and not self.is_streamed:
            if isnan(self.state.whole):
                self.state.whole = self.whole.logp(self.before, NULL, self.work)
            self.state.proposal_whole = self.whole.logp(self.after, NULL, self.work)
            self.state.log_ratio += self.state.proposal_whole - self.state.whole
            self.tally.rows_read += self.cumulative.shape[0]
            self.state.phase = DECIDE
            return UNFINISHED
        self.state.log_ratio += self.without_rows(self.after) - self.without_rows(self.before)
        if self.is_streamed:
            self.state.phase = AWAIT_PASS
        else:
            self.state.left, self.state.phase = self.reader.rows.n_rows, READ_ALL
        return UNFINISHED

    cdef int read_all(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t start = self.reader.rows.n_rows - self.state.left, count = min(self.state.left, ROWS_PER_STEP)
        self.state.log_ratio += self.reader.change(start, start + count, self.before, self.after)
        self.tally.rows_read += count
        self.state.left -= count
        return UNFINISHED if self.state.left else self.decide(rng)

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        stats[4], stats[5] = self.state.n_passed / <double> self.tally.n_steps, self.state.rows_drawn
        self.state.n_passed = self.state.rows_drawn = 0
        WhitenedKernel.record(self, draw, stats)
