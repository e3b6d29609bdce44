"""Random-walk Metropolis that learns its proposal during warm-up (Andrieu and Thoms 2008)."""

import numpy as np

cimport cython
from libc.math cimport exp, isnan, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.mcmc.limits cimport check_proper
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal, uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

ctypedef struct Walk:
    double logp, scale
    int64_t iteration, steps_per_draw, steps_done, n_axis_steps, n_joint_steps
    double acceptance_sum  # this and the two counts run since the last record
    int64_t n_steps, n_nan


@cython.final
cdef class MetropolisKernel(Kernel):
    """Warm-up moves along one axis at a time, to find each one's scale, and then along all at once."""

    cdef Density density
    cdef Py_ssize_t dim
    cdef int64_t warmup, axis_iterations
    cdef Walk* walk
    cdef double* x
    cdef double* proposal
    cdef double* noise
    cdef double* mean
    cdef double* root  # upper triangular; root' root is the learnt covariance
    cdef double* work

    def __init__(self, Density density not None, start, root, scale, int64_t warmup, int64_t steps_per_draw):
        """root is None if no covariance is known yet, and each coordinate's scale is then a first guess."""
        self.density, self.dim, self.width = density, density.dim, density.dim
        self.stat_types = {
            "lp": float, "acceptance_rate": float, "n_steps": int, "n_nan": int, "rows_read": int,
        }
        self.warmup, self.axis_iterations = warmup, (warmup + 5) // 6 if root is None else 0
        self.x, self.mean = self.copy_of(start), self.copy_of(start)
        self.root = self.copy_of(np.diag(scale) if root is None else root)
        self.proposal, self.noise = self.doubles(self.dim), self.doubles(self.dim)
        self.work = self.doubles(density.n_work)
        self.walk = <Walk*> self.reserve(sizeof(Walk))
        self.walk.logp, self.walk.scale = density.evaluate(start)[0], 2.38 / sqrt(self.dim)
        self.walk.steps_per_draw = steps_per_draw

    cdef double try_proposal(self, bitgen_t* rng) except -1 nogil:
        cdef Walk* walk = self.walk
        cdef double logp = self.density.logp(self.proposal, NULL, self.work)
        cdef double acceptance = 0 if isnan(logp) else exp(min(logp - walk.logp, 0))
        if uniform(rng) < acceptance:
            check_proper(self.dim, self.proposal, logp)
            memcpy(self.x, self.proposal, self.dim * sizeof(double))
            walk.logp = logp
        walk.n_steps += 1
        walk.n_nan += isnan(logp) != 0
        walk.acceptance_sum += acceptance
        return acceptance

    cdef int axis_step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t j = self.walk.n_axis_steps % self.dim
        cdef double* sd = self.root + j * self.dim + j
        memcpy(self.proposal, self.x, self.dim * sizeof(double))
        self.proposal[j] += 2.38 * sd[0] * normal(rng)
        # The gain stays high for long enough to cross many orders of magnitude.
        cdef double gain = 1 - 0.9 * self.walk.iteration / <double> self.axis_iterations
        sd[0] = max(sd[0] * exp(gain * (self.try_proposal(rng) - 0.44)), 1e-150)
        self.mean[j] = self.x[j]
        self.walk.n_axis_steps += 1
        return 0

    cdef void learn(self, double acceptance) noexcept nogil:
        # Weights grow as the square of time, which forgets the way in. The delay keeps the covariance
        # from collapsing onto the few directions that the first steps happen to take.
        cdef Walk* walk = self.walk
        cdef Py_ssize_t d = self.dim, i, j
        walk.n_joint_steps += 1
        walk.scale *= exp((acceptance - (0.234 + 0.206 / d)) * (walk.n_joint_steps + 10.0) ** -0.6)
        cdef double gain = 3 / (walk.n_joint_steps + 50 + 10.0 * d * d), keep = sqrt(1 - gain)
        cdef double radius, cosine, sine, entry
        cdef double* row
        cdef double* deviation = self.noise
        for j in range(d):
            deviation[j] = sqrt(gain) * (self.x[j] - self.mean[j])
            self.mean[j] += gain * (self.x[j] - self.mean[j])
        for i in range(d):  # a rank-one update of the Cholesky factor, by Givens rotations
            row = self.root + i * d
            radius = sqrt(keep * row[i] * keep * row[i] + deviation[i] * deviation[i])
            cosine, sine = keep * row[i] / radius, deviation[i] / radius
            for j in range(i, d):
                entry = keep * row[j]
                row[j] = cosine * entry + sine * deviation[j]
                deviation[j] = cosine * deviation[j] - sine * entry

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Walk* walk = self.walk
        cdef Py_ssize_t j
        cdef double acceptance
        if walk.iteration < self.axis_iterations:
            self.axis_step(rng)
        else:
            for j in range(self.dim):
                self.noise[j] = normal(rng)
            algebra.matvec_transposed(self.dim, self.dim, self.root, self.noise, self.proposal)
            algebra.add_scaled(self.dim, self.x, walk.scale, self.proposal, self.proposal)
            acceptance = self.try_proposal(rng)
            if walk.iteration < self.warmup:
                self.learn(acceptance)
        walk.steps_done += 1
        if walk.steps_done < walk.steps_per_draw:
            return UNFINISHED
        walk.steps_done = 0
        walk.iteration += 1
        return FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        cdef Walk* walk = self.walk
        memcpy(draw, self.x, self.dim * sizeof(double))
        stats[0], stats[1], stats[2] = walk.logp, walk.acceptance_sum / walk.n_steps, walk.n_steps
        stats[3], stats[4] = walk.n_nan, walk.n_steps * self.density.n_rows
        walk.acceptance_sum, walk.n_steps, walk.n_nan = 0, 0, 0
