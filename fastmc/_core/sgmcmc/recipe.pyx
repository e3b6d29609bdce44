"""Kernels whose coefficients depend on the state: the general recipe, and the two Riemannian samplers."""

from libc.math cimport sqrt
from libc.string cimport memset
from numpy.random cimport bitgen_t

from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal
from fastmc._core.sgmcmc.diffusion cimport Diffusion
from fastmc._core.sgmcmc.fields cimport Field, is_mirrored, take_root
from fastmc._core.sgmcmc.gradient cimport Gradient
from fastmc._core.simd.algebra cimport Algebra

from fastmc._core.sgmcmc.fields import RootField

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef void multiply_transposed(const double* root, Py_ssize_t n, bint dense, const double* x,
                              double* out) noexcept nogil:
    cdef Py_ssize_t j
    if dense:
        algebra.matvec_transposed(n, n, root, x, out)
    else:
        for j in range(n):
            out[j] = root[j] * x[j]


cdef void draw_noise(const double* root, Py_ssize_t n, bint dense, double scale, double* noise,
                     bitgen_t* rng) noexcept nogil:
    # Scaled standard normals, for the rows of root that are not zero.
    cdef Py_ssize_t j
    for j in range(n):
        noise[j] = scale * normal(rng) if root[j * (n + 1) if dense else j] else 0


cdef class RecipeKernel(Diffusion):
    # z += h ((D + Q) grad + Gamma) + N(0, h (2 D - h B)), where grad is that of -H.
    cdef Field D, Q, B, gamma, energy_gradient  # all but D may be None
    cdef bint dense_noise
    cdef double* factored_h  # the step for which `root` was last found
    cdef double* d
    cdef double* q
    cdef double* b
    cdef double* root
    cdef double* drift
    cdef double* term
    cdef double* scratch

    def __init__(self, Gradient gradient, start, pace, Field D not None, Field Q, Field B, Field gamma,
                 Field energy_gradient):
        super().__init__(gradient, start, pace)
        self.D, self.Q, self.B, self.gamma, self.energy_gradient = D, Q, B, gamma, energy_gradient
        self.dense_noise = D.dense or (B is not None and B.dense)
        self.d, self.q, self.b = self.doubles(D.count), self.room_for(Q), self.room_for(B)
        self.root = self.doubles(self.size * (self.size if self.dense_noise else 1))
        self.factored_h, self.drift, self.term = self.doubles(1), self.doubles(self.size), self.doubles(self.size)
        self.scratch = self.doubles(max([(<Field> field).n_work for field in (D, Q, B) if field is not None]))

    cdef double* room_for(self, Field field) except NULL:
        return self.doubles(0 if field is None else field.count)

    cdef int move(self, double h, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t n = self.size, j
        self.update_matrices(h)
        if self.energy_gradient is None:
            for j in range(self.dim, n):
                self.grad[j] = -self.z[j]
        else:
            self.energy_gradient.evaluate(self.z, self.term, self.scratch)
            for j in range(n):
                self.grad[j] = (self.grad[j] if j < self.dim else 0) - self.term[j]
        self.D.multiply(self.d, self.grad, self.drift)
        if self.Q is not None:
            self.Q.multiply(self.q, self.grad, self.term)
            algebra.add_scaled(n, self.drift, 1, self.term, self.drift)
        if self.gamma is not None:
            self.gamma.evaluate(self.z, self.term, self.scratch)
            algebra.add_scaled(n, self.drift, 1, self.term, self.drift)
        else:
            self.D.add_divergence(self.z, self.drift, self.scratch)
            if self.Q is not None:
                self.Q.add_divergence(self.z, self.drift, self.scratch)
        draw_noise(self.root, n, self.dense_noise, sqrt(h), self.scratch, rng)
        multiply_transposed(self.root, n, self.dense_noise, self.scratch, self.term)
        for j in range(n):
            self.z[j] += h * self.drift[j] + self.term[j]
        return 0

    cdef int update_matrices(self, double h) except -1 nogil:
        cdef bint first = self.clock.steps == 0, stale = first or not self.D.constant
        if self.Q is not None and (first or not self.Q.constant):
            self.Q.evaluate(self.z, self.q, self.scratch)
            if not is_mirrored(self.q, self.size, -1):
                self.Q.refuse(self.z, "skew-symmetric")
        if stale:
            self.D.evaluate(self.z, self.d, self.scratch)
            if not self.factor(0):
                self.D.refuse(self.z, "symmetric and positive semidefinite")
        if self.B is not None and (stale or h != self.factored_h[0] or not self.B.constant):
            self.B.evaluate(self.z, self.b, self.scratch)
            if not self.factor(h):
                with gil:
                    raise ValueError(
                        f"2 D - h B is not symmetric and positive semidefinite at h = {h:g}: the gradient noise "
                        "is more than the diffusion allows. Use a smaller step_size or a larger D."
                    )
        return 0

    cdef bint factor(self, double h) noexcept nogil:
        # Sets root to that of 2 D - h B.
        memset(self.root, 0, self.size * (self.size if self.dense_noise else 1) * sizeof(double))
        self.add_to_root(self.d, self.D.dense, 2)
        if h:
            self.add_to_root(self.b, self.B.dense, -h)
        self.factored_h[0] = h
        return take_root(self.root, self.size, self.dense_noise)

    cdef void add_to_root(self, const double* matrix, bint dense, double factor) noexcept nogil:
        cdef Py_ssize_t n = self.size, j
        if dense == self.dense_noise:
            algebra.add_scaled(n * n if dense else n, self.root, factor, matrix, self.root)
        else:
            for j in range(n):
                self.root[j * (n + 1)] += factor * matrix[j]


cdef class RiemannianKernel(Diffusion):
    # With R' R the inverse metric, and R grad written f:
    #   SGRLD   theta += R' (h f + sqrt(2 h) noise) + h div(R' R)
    #   SGRHMC  r += h (f + div R) + R' (sqrt(2 h) noise - h R r);  theta += h R' r
    cdef Field root_field, gamma  # gamma may be None
    cdef Field differenced
    cdef double* root
    cdef double* correction
    cdef double* force
    cdef double* noise
    cdef double* term
    cdef double* scratch

    def __init__(self, Gradient gradient, start, pace, Field inverse_metric not None, Field gamma):
        super().__init__(gradient, start, pace)
        self.root_field, self.gamma = RootField(inverse_metric), gamma
        self.differenced = inverse_metric if self.size == self.dim else self.root_field
        self.root, self.scratch = self.doubles(inverse_metric.count), self.doubles(inverse_metric.n_work)
        self.correction, self.force = self.doubles(self.dim), self.doubles(self.dim)
        self.noise, self.term = self.doubles(self.dim), self.doubles(self.dim)

    cdef int move(self, double h, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t n = self.dim, j
        cdef bint dense = self.root_field.dense
        cdef double* r = self.z + n
        if self.clock.steps == 0 or not self.root_field.constant:
            self.root_field.evaluate(self.z, self.root, self.scratch)
        if self.gamma is None:
            memset(self.correction, 0, n * sizeof(double))
            self.differenced.add_divergence(self.z, self.correction, self.scratch)
        else:
            self.gamma.evaluate(self.z, self.correction, self.scratch)
        self.root_field.multiply(self.root, self.grad, self.force)
        draw_noise(self.root, n, dense, sqrt(2 * h), self.noise, rng)
        if self.size == n:
            algebra.add_scaled(n, self.noise, h, self.force, self.noise)
            multiply_transposed(self.root, n, dense, self.noise, self.term)
            for j in range(n):
                self.z[j] += self.term[j] + h * self.correction[j]
            return 0
        self.root_field.multiply(self.root, r, self.term)
        algebra.add_scaled(n, self.noise, -h, self.term, self.noise)
        multiply_transposed(self.root, n, dense, self.noise, self.term)
        for j in range(n):
            r[j] += h * (self.force[j] + self.correction[j]) + self.term[j]
        multiply_transposed(self.root, n, dense, r, self.term)
        algebra.add_scaled(n, self.z, h, self.term, self.z)
        return 0
