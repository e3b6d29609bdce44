"""Metropolis proposals for the particles of one island.

In coordinates z where a normal fitted to the particles is standard, a move draws a momentum v and rotates
(z, v) by an angle, which leaves that normal invariant. A small angle gives a random walk, and a right angle
an independent draw. A gradient move adds a kick before and after, along the gradient of the tempered density
over the normal. Both kinds are reversible and keep volume (Beskos, Roberts, Stuart and Voss 2008).
"""

from libc.math cimport cos, isfinite, sin
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef class Proposer(Kernel):
    """One step proposes a move for one particle, and one iteration for all of the island's.

    A row of `states` or `proposals` holds the log target, the log start, the point, and then, if the target has
    a gradient, the gradients of those two. A row of `settings` holds the angle, and 1 for a gradient move.
    A row of `outcomes` gets the fall in kinetic energy and the squared jump in z.
    """

    cdef Density target, start
    cdef const double[:, ::1] states, settings, factor, whitener
    cdef const double[::1] mean
    cdef double[:, ::1] proposals, outcomes
    cdef double beta
    cdef double* vectors
    cdef double* work
    cdef Py_ssize_t* done

    def __init__(self, Density target not None, Density start not None, states, settings, proposals, outcomes):
        self.target, self.start = target, start
        self.states, self.settings, self.proposals, self.outcomes = states, settings, proposals, outcomes
        self.vectors, self.work = self.doubles(4 * target.dim), self.doubles(max(target.n_work, start.n_work))
        self.done = <Py_ssize_t*> self.reserve(sizeof(Py_ssize_t))

    def aim(self, double beta, mean, factor, whitener):
        """Set the temperature, and the normal: x = mean + factor @ z, and whitener is the inverse of factor."""
        self.beta, self.mean, self.factor, self.whitener = beta, mean, factor, whitener

    cdef void kick(self, const double* state, const double* z, double size, double* v) noexcept nogil:
        cdef Py_ssize_t j, d = self.target.dim
        cdef double* gradient = self.vectors + 2 * d
        cdef double* force = self.vectors + 3 * d
        for j in range(d):
            gradient[j] = self.beta * state[2 + d + j] + (1 - self.beta) * state[2 + 2 * d + j]
        algebra.matvec_transposed(d, d, &self.factor[0, 0], gradient, force)
        algebra.add_scaled(d, force, 1, z, force)
        if isfinite(algebra.dot(d, force, force)):  # any force that depends on the point alone is valid
            algebra.add_scaled(d, v, size, force, v)

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t j, i = self.done[0], d = self.target.dim
        cdef const double* state = &self.states[i, 0]
        cdef double* proposal = &self.proposals[i, 0]
        cdef double* z = self.vectors
        cdef double* v = z + d
        cdef double* jump = v + d
        cdef double* x = proposal + 2
        cdef double sine = sin(self.settings[i, 0]), cosine = cos(self.settings[i, 0])
        cdef bint kicks = self.settings[i, 1] != 0, has_gradient = self.target.has_gradient

        algebra.add_scaled(d, state + 2, -1, &self.mean[0], jump)
        algebra.matvec(d, d, &self.whitener[0, 0], jump, z)
        for j in range(d):
            v[j] = normal(rng)
        cdef double twice_kinetic = algebra.dot(d, v, v)
        if kicks:
            self.kick(state, z, sine / (1 + cosine), v)
        for j in range(d):
            jump[j] = (cosine - 1) * z[j] + sine * v[j]
            v[j] = cosine * v[j] - sine * z[j]
            z[j] += jump[j]
        self.outcomes[i, 1] = algebra.dot(d, jump, jump)
        algebra.matvec(d, d, &self.factor[0, 0], jump, x)
        algebra.add_scaled(d, x, 1, state + 2, x)

        proposal[0] = self.target.logp(x, x + d if has_gradient else NULL, self.work)
        proposal[1] = self.start.logp(x, x + 2 * d if has_gradient else NULL, self.work)
        if kicks:
            self.kick(proposal, z, sine / (1 + cosine), v)
        self.outcomes[i, 0] = 0.5 * (twice_kinetic - algebra.dot(d, v, v))
        self.done[0] = (i + 1) % self.states.shape[0]
        return FINISHED if self.done[0] == 0 else UNFINISHED
