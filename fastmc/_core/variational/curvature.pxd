# One pass over a GLM's tiles for its value, gradient and Hessian.
# Fetch it once:  cdef CurvedSum curved_sum = <CurvedSum> vector_table("variational.curvature_vector")
from fastmc._core.models.glm cimport Tiles

# Returns the log likelihood of a family with no parameter of its own. Adds its gradient to grad, and minus its Hessian
# to the lower triangle of hessian. work: (coefficients + 1) * lanes * 3 doubles.
ctypedef double (*CurvedSum)(int kind, const Tiles* tiles, const double* coefficients, double* grad, double* hessian,
                             double* work) noexcept nogil
