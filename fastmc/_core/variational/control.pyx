"""The score-function gradient with a control variate."""

import numpy as np


def controlled_gradient(const double[:, :, ::1] scores, const double[:, ::1] blanket):
    """The mean over draws of scores * (blanket - a), as (element, parameter), with the a of least variance.

    scores is (parameter, draw, element), and blanket (draw, element). The best a is the mean of the blanket,
    weighted by squared scores. Each draw takes its a from the other draws: taking it from all would bias the mean.
    """
    cdef Py_ssize_t k, s, i, n_draws = blanket.shape[0], n = blanket.shape[1]
    result = np.zeros((scores.shape[0], n))
    cdef double[:, ::1] gradient = result
    cdef double[:, ::1] squares = np.empty((n_draws + 1, n)), products = np.empty((n_draws + 1, n))
    cdef double square, value
    # The other draws are those before plus those after. Subtracting a rare label's square would leave only rounding.
    with nogil:
        for k in range(scores.shape[0]):
            for i in range(n):
                squares[0, i] = products[0, i] = 0
            for s in range(n_draws):  # row s sums the draws before s
                for i in range(n):
                    square = scores[k, s, i] * scores[k, s, i] + 1e-200
                    squares[s + 1, i] = squares[s, i] + square
                    products[s + 1, i] = products[s, i] + square * blanket[s, i]
            for i in range(n):
                squares[n_draws, i] = products[n_draws, i] = 0
            for s in range(n_draws - 1, -1, -1):  # the last row sums the draws after s
                for i in range(n):
                    value = (products[s, i] + products[n_draws, i]) / (squares[s, i] + squares[n_draws, i])
                    gradient[k, i] += scores[k, s, i] * (blanket[s, i] - value)
                    square = scores[k, s, i] * scores[k, s, i] + 1e-200
                    squares[n_draws, i] += square
                    products[n_draws, i] += square * blanket[s, i]
    return result.T / n_draws
