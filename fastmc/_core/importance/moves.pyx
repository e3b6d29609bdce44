"""Metropolis moves for particles.

In coordinates z where a normal fitted to the particles is standard, a move draws a momentum v and rotates
(z, v) by an angle, which leaves that normal invariant. A small angle gives a random walk, and a right angle
an independent draw. A gradient move adds a kick before and after, along the gradient of the tempered density
over the normal. Both kinds are reversible and keep volume (Beskos, Roberts, Stuart and Voss 2008).

A row of `states` or `proposals` holds the log target, the log start, 1 if the gradients are known, the point, and
then, if the target has a gradient, the gradients of those two. A row of `outcomes` holds the log of the factor
that the proposal itself puts in the Metropolis ratio, and the squared jump in z.
"""

import numpy as np

from libc.math cimport cos, exp, isfinite, sin
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cpdef enum:  # columns
    TARGET, START, KNOWN, POINT

cdef enum:  # passes over the island
    PLAIN, REFRESH, KICKED, N_PASSES

ctypedef struct Progress:
    int current  # pass
    Py_ssize_t particle, evaluations


cdef class Proposer(Kernel):
    """One step serves up to `batch` particles, and one iteration proposes a move for all of an island's.

    A row of `settings` holds the angle, and 1 for a gradient move. If `lazy`, other moves leave the gradients
    unknown, and they are computed when next needed.
    """

    cdef Density target, start
    cdef const double[:, ::1] settings, factor, whitener
    cdef const double[::1] mean
    cdef double[:, ::1] states, proposals, outcomes
    cdef double beta
    cdef bint lazy
    cdef Py_ssize_t batch
    cdef Progress* progress
    cdef Py_ssize_t* members  # of the batch. The next five arrays have a row for each.
    cdef double* points
    cdef double* values
    cdef double* gradients
    cdef double* z
    cdef double* v
    cdef double* spare  # two vectors
    cdef double* work

    def __init__(self, Density target not None, Density start not None, Py_ssize_t batch, bint lazy, states,
                 settings, proposals, outcomes):
        cdef Py_ssize_t size = batch * target.dim
        self.target, self.start, self.batch, self.lazy = target, start, batch, lazy
        self.states, self.settings, self.proposals, self.outcomes = states, settings, proposals, outcomes
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.members = <Py_ssize_t*> self.reserve(batch * sizeof(Py_ssize_t))
        self.points, self.values, self.gradients = self.doubles(size), self.doubles(batch), self.doubles(size)
        self.z, self.v, self.spare = self.doubles(size), self.doubles(size), self.doubles(2 * target.dim)
        self.work = self.doubles(max(target.n_work, start.n_work))

    @property
    def evaluations(self):
        return self.progress.evaluations

    def aim(self, double beta, mean, factor, whitener):
        """Set the temperature, and the normal: x = mean + z @ factor, and whitener is the inverse of factor."""
        self.beta, self.mean, self.factor, self.whitener = beta, mean, factor, whitener

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t k, i, d = self.target.dim, count = self.gather()
        cdef int current = self.progress.current
        if current == REFRESH:
            for k in range(count):
                memcpy(self.points + k * d, &self.states[self.members[k], POINT], d * sizeof(double))
            self.evaluate(count, &self.states[0, 0], True)
        else:
            for k in range(count):
                self.rotate(k, current == KICKED, rng)
            self.evaluate(count, &self.proposals[0, 0], current == KICKED or self.target.has_gradient and not self.lazy)
            for k in range(count):
                i = self.members[k]
                if current == KICKED:
                    self.kick(k, &self.proposals[i, 0])
                self.outcomes[i, 0] -= 0.5 * algebra.dot(d, self.v + k * d, self.v + k * d)
        if self.progress.particle < self.states.shape[0]:
            return UNFINISHED
        self.progress.particle, self.progress.current = 0, (current + 1) % N_PASSES
        return FINISHED if self.progress.current == 0 else UNFINISHED

    cdef Py_ssize_t gather(self) noexcept nogil:
        # List the next particles that this pass serves, and return their number.
        cdef Py_ssize_t count = 0, i = self.progress.particle
        cdef int current = self.progress.current
        while count < self.batch and i < self.states.shape[0]:
            if (self.settings[i, 1] == 0) == (current == PLAIN) and not (current == REFRESH and self.states[i, KNOWN]):
                self.members[count] = i
                count += 1
            i += 1
        self.progress.particle = i
        return count

    cdef void rotate(self, Py_ssize_t k, bint kicks, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t j, i = self.members[k], d = self.target.dim
        cdef const double* state = &self.states[i, 0]
        cdef double* x = self.points + k * d
        cdef double* z = self.z + k * d
        cdef double* v = self.v + k * d
        cdef double* jump = self.spare
        cdef double sine = sin(self.settings[i, 0]), cosine = cos(self.settings[i, 0])
        algebra.add_scaled(d, state + POINT, -1, &self.mean[0], jump)
        for j in range(d):
            v[j] = normal(rng)
        algebra.matvec_transposed(d, d, &self.whitener[0, 0], jump, z)
        self.outcomes[i, 0] = 0.5 * algebra.dot(d, v, v)
        if kicks:
            self.kick(k, state)
        for j in range(d):
            jump[j] = (cosine - 1) * z[j] + sine * v[j]
            v[j] = cosine * v[j] - sine * z[j]
            z[j] += jump[j]
        self.outcomes[i, 1] = algebra.dot(d, jump, jump)
        algebra.matvec_transposed(d, d, &self.factor[0, 0], jump, x)
        algebra.add_scaled(d, x, 1, state + POINT, x)

    cdef void kick(self, Py_ssize_t k, const double* row) noexcept nogil:
        cdef Py_ssize_t j, d = self.target.dim
        cdef double angle = self.settings[self.members[k], 0]
        cdef double* gradient = self.spare
        cdef double* force = self.spare + d
        for j in range(d):
            gradient[j] = self.beta * row[POINT + d + j] + (1 - self.beta) * row[POINT + 2 * d + j]
        algebra.matvec(d, d, &self.factor[0, 0], gradient, force)
        algebra.add_scaled(d, force, 1, self.z + k * d, force)
        if isfinite(algebra.dot(d, force, force)):  # any force that depends on the point alone is valid
            algebra.add_scaled(d, self.v + k * d, sin(angle) / (1 + cos(angle)), force, self.v + k * d)

    cdef int evaluate(self, Py_ssize_t count, double* rows, bint with_gradients) except -1 nogil:
        # Fill the members' rows from the batch's points.
        cdef Py_ssize_t k, d = self.target.dim
        cdef double* row
        cdef double log_start
        if count:
            self.target.logp_several(
                count, self.points, self.values, self.gradients if with_gradients else NULL, self.work
            )
        self.progress.evaluations += count
        for k in range(count):
            row = rows + self.members[k] * self.states.shape[1]
            memcpy(row + POINT, self.points + k * d, d * sizeof(double))
            log_start = self.start.logp(row + POINT, row + POINT + 2 * d if with_gradients else NULL, self.work)
            row[KNOWN] = with_gradients
            if with_gradients:
                memcpy(row + POINT + d, self.gradients + k * d, d * sizeof(double))
            if self.progress.current != REFRESH:  # where `start` is a stand-in, a state holds the true value
                row[TARGET], row[START] = self.values[k], log_start
        return 0


def accept(double[:, ::1] states, const double[:, ::1] proposals, const double[:, ::1] outcomes, Py_ssize_t dim,
           double beta, const double[::1] uniforms):
    """Copy to `states` each proposal whose chance exceeds its uniform, and return the chances."""
    result = np.empty(states.shape[0])
    cdef double[::1] chances = result
    cdef double log_odds
    cdef Py_ssize_t i
    with nogil:
        for i in range(states.shape[0]):
            log_odds = beta * (proposals[i, TARGET] - states[i, TARGET]) + outcomes[i, 0]
            if beta < 1:
                log_odds += (1 - beta) * (proposals[i, START] - states[i, START])
            chances[i] = 1 if log_odds >= 0 else exp(log_odds) if log_odds < 0 else 0  # NaN rejects
            if uniforms[i] < chances[i]:
                memcpy(
                    &states[i, 0], &proposals[i, 0],
                    (states.shape[1] if proposals[i, KNOWN] else POINT + dim) * sizeof(double),
                )
    return result
