"""Densities that call a user's function, in Python or compiled."""

import numpy as np

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport intptr_t
from libc.string cimport memcpy
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

from fastmc._core.models.density cimport Density

cnp.import_array()

ctypedef int (*LogpFunction)(intptr_t dim, double* x, double* value, double* gradient,
                             void* user_data) noexcept nogil


cdef cnp.ndarray copy_point(const double* x, cnp.npy_intp dim):
    # Always a new array, since users' functions keep and overwrite what they are given.
    cdef cnp.ndarray point = cnp.PyArray_EMPTY(1, &dim, cnp.NPY_DOUBLE, 0)
    memcpy(cnp.PyArray_DATA(point), x, dim * sizeof(double))
    return point


cdef str describe(const double* x, Py_ssize_t dim):
    return np.array2string(copy_point(x, dim), separator=", ", threshold=20, floatmode="unique")


cdef double as_value(value, str name) except? -1:
    if isinstance(value, float):
        return value
    if isinstance(value, tuple):
        raise ValueError("logp returned a tuple, not a number. If that is (value, gradient), pass grad=True.")
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must return a real number, but returned {value!r}.")
    if array.size != 1:
        raise ValueError(f"{name} must return one number, but returned shape {array.shape}. Sum its terms.")
    return array.item()


cdef int copy_gradient(gradient, double* grad, Py_ssize_t dim) except -1:
    if gradient is None:
        raise TypeError("The gradient must be an array, but None was returned.")
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(gradient, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    if cnp.PyArray_SIZE(array) != dim or cnp.PyArray_NDIM(array) > 1:
        raise ValueError(f"The gradient has shape {np.shape(array)}, but must have shape ({dim},).")
    memcpy(grad, cnp.PyArray_DATA(array), dim * sizeof(double))
    return 0


cdef class PythonDensity(Density):
    cdef object function, gradient
    cdef str name

    def __init__(self, function, gradient, Py_ssize_t dim, str name="logp"):
        """gradient is None, a callable, or True if function returns it as well."""
        self.function, self.gradient, self.name = function, gradient, name
        self.dim, self.has_gradient, self.calls_python = dim, gradient is not None, True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        with gil:
            try:
                return self.call(x, grad)
            except Exception as error:
                error.add_note(f"fastmc was evaluating the log density at {describe(x, self.dim)}.")
                raise

    cdef double call(self, const double* x, double* grad) except? -1:
        result, gradient = self.function(copy_point(x, self.dim)), None
        if self.gradient is True:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                subject = "With grad=True, logp" if self.name == "logp" else self.name
                raise ValueError(f"{subject} must return (value, gradient), not {result!r}.")
            result, gradient = result
        cdef double value = as_value(result, self.name)
        if grad != NULL and isfinite(value):
            if self.gradient is not True:
                gradient = self.gradient(copy_point(x, self.dim))
            copy_gradient(gradient, grad, self.dim)
        return value


cdef void* unwrap(callback, void** user_data) except NULL:
    capsule = tuple.__getitem__(callback, 0)
    user_data[0] = PyCapsule_GetContext(capsule)
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef class CompiledDensity(Density):
    cdef LogpFunction function
    cdef void* user_data
    cdef object owner

    def __init__(self, callback, bint has_gradient, Py_ssize_t dim):
        """callback is a scipy.LowLevelCallable whose signature the caller has checked."""
        self.function, self.owner = <LogpFunction> unwrap(callback, &self.user_data), callback
        self.dim, self.has_gradient, self.n_work = dim, has_gradient, 2 * dim

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double value = 0
        memcpy(work, x, self.dim * sizeof(double))  # the function may overwrite its argument
        if grad == NULL:
            grad = work + self.dim
        cdef int status = self.function(self.dim, work, &value, grad, self.user_data)
        if status != 1:
            report_failure(status, x, self.dim)
        return value


cdef int report_failure(int status, const double* x, Py_ssize_t dim) except -1 with gil:
    raise RuntimeError(
        f"The compiled log density returned {status} at {describe(x, dim)}. It must return 1 for success; "
        "a numba cfunc that raises returns 0."
    )
