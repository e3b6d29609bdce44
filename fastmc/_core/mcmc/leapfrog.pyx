"""Leapfrog steps, which are taken in 2, 4, ... parts where a whole one would change the energy too much.

A step is its own inverse only if the way back would be cut as finely, so that is checked, and a trajectory ends at a
step that fails. The idea is that of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025).

On a standard normal, a step of size h keeps the energy of a particle whose mass is lower by the factor 1 - h^2 / 4.
Weighting the kicks and the drift for that makes it an exact rotation by 2 asin(h / 2), in any dimension. It stays
reversible and keeps volume on every target, and its error comes only from the target's departure from that normal.
"""

from libc.math cimport INFINITY, isfinite, isnan, sqrt
from libc.string cimport memcpy

from fastmc._core.chains.kernel cimport FINISHED, PAUSED, UNFINISHED
from fastmc._core.mcmc.limits cimport check_proper
from fastmc._core.mcmc.metric cimport reserve_metric, to_model, to_whitened, write_metric
from fastmc._core.mcmc.phase cimport FORCE, GRADIENT, MOMENTUM, SCALARS, Phase, padded
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef const Phase* phase = <Phase*> vector_table("mcmc.phase_vector")

cdef enum:
    FINEST = 7  # this level is kept whatever its error, so that a jump in the density can be crossed
    WALL = 2  # from this level, leaving the support is taken for a wall, which no finer step would avoid

cdef double TOLERANCE = 3  # the range of energies within one step


cdef class LeapfrogKernel(Kernel):
    def __init__(self, Density density not None, tuning):
        self.ticket = density if isinstance(density, Ticket) else None
        self.density, self.dim, self.width, self.n = density, density.dim, density.dim, padded(density.dim)
        self.metric = reserve_metric(self, self.dim, tuning.max_rank, tuning.may_be_dense)
        write_metric(&self.metric, tuning.metric)
        self.stride, self.work = <Stride*> self.reserve(sizeof(Stride)), self.doubles(density.n_work)
        self.stride.rotates = tuning.is_whitened and tuning.may_rotate
        self.trial, self.walker, self.arrival = self.new_point(), self.new_point(), self.new_point()

    cdef double* new_point(self) except NULL:
        return self.doubles(SCALARS * self.n + 2)

    cdef void copy_point(self, double* target, const double* source) noexcept nogil:
        memcpy(target, source, (SCALARS * self.n + 2) * sizeof(double))

    cdef double drift(self, const double* point, double step) noexcept nogil:
        cdef Py_ssize_t n = self.n
        cdef double* moved = self.trial
        cdef double shrink = sqrt(1 - 0.25 * step * step) if self.stride.rotates else 1
        cdef double push = 0.5 * step / shrink, reach = step * shrink
        if self.metric.rank[0] == 0:
            phase.drift(n, point, push, reach, self.metric.scale, moved)
        else:
            algebra.add_scaled(n, point + MOMENTUM * n, push, point + FORCE * n, moved + MOMENTUM * n)
            to_model(&self.metric, moved + MOMENTUM * n, moved)
            algebra.add_scaled(n, point, reach, moved, moved)
        return push

    cdef double leapfrog(self, const double* point, double step) except? -1 nogil:
        cdef Py_ssize_t n = self.n
        cdef double* moved = self.trial
        cdef double* momentum = moved + MOMENTUM * n
        cdef double push = self.drift(point, step)
        cdef double squares, logp = self.density.logp(moved, moved + GRADIENT * n, self.work)
        self.stride.n_steps += 1
        if not isfinite(logp):
            check_proper(0, moved, logp)
            return -logp
        if self.metric.rank[0] == 0:
            squares = phase.kick(n, moved, push, self.metric.scale)
        else:
            to_whitened(&self.metric, moved + GRADIENT * n, moved + FORCE * n)
            algebra.add_scaled(n, momentum, push, moved + FORCE * n, momentum)
            squares = algebra.dot(n, momentum, momentum)
        moved[SCALARS * n], moved[SCALARS * n + 1] = logp, 0.5 * squares - logp
        return moved[SCALARS * n + 1]

    cdef int attempt(self, const double* origin, int level) noexcept nogil:
        self.copy_point(self.walker, origin)
        self.stride.level, self.stride.parts_left = level, 1 << level
        self.stride.lowest = self.stride.highest = origin[SCALARS * self.n + 1]
        return UNFINISHED

    cdef int end(self, int ending) noexcept nogil:
        self.stride.ending, self.stride.level, self.stride.is_checking = ending, 0, False
        return FINISHED

    cdef int advance(self, double* point, double step, bint may_halve) except -1 nogil:
        cdef Stride* stride = self.stride
        cdef bint is_whole = stride.level == 0 and not stride.is_checking
        cdef const double* origin = point if is_whole else self.walker
        if not is_whole:
            step = (-step if stride.is_checking else step) / (1 << stride.level)
        if self.ticket is not None:
            self.drift(origin, step)
            if not self.ticket.ask(self.trial):
                return PAUSED
        cdef double energy = self.leapfrog(origin, step)
        cdef bint is_outside = not isfinite(energy), is_last_try = not may_halve or stride.level == FINEST
        if is_whole:
            stride.whole_energy, stride.parts_left = INFINITY if is_outside else energy, 1
            stride.lowest = stride.highest = point[SCALARS * self.n + 1]
        stride.lowest, stride.highest = min(stride.lowest, energy), max(stride.highest, energy)
        stride.parts_left -= 1

        if is_outside or (not is_last_try and stride.highest - stride.lowest > TOLERANCE):
            is_last_try |= is_outside and stride.level >= WALL
            if not stride.is_checking:
                stride.n_nan += is_last_try and isnan(energy)
                return self.end(DIVERGED) if is_last_try else self.attempt(point, stride.level + 1)
            if is_last_try:
                return self.end(IRREVERSIBLE)
            if stride.level:
                return self.attempt(self.arrival, stride.level - 1)
            self.copy_point(point, self.arrival)
        elif stride.parts_left:
            self.copy_point(self.walker, self.trial)
            return UNFINISHED
        elif stride.is_checking:
            return self.end(IRREVERSIBLE)
        elif stride.level:
            self.copy_point(self.arrival, self.trial)
            stride.is_checking = True
            return self.attempt(self.arrival, stride.level - 1)
        else:
            self.copy_point(point, self.trial)
        return self.end(ARRIVED)
