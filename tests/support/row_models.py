"""A robust regression as a user would write it: Student-t errors with 4 degrees of freedom."""

import functools

import numba
import numpy as np
from numba import types

from fastmc.models import DataTarget

NU = 4.0
POINTER = types.CPointer(types.float64)
LOGLIK = types.intc(types.intp, POINTER, POINTER, POINTER, POINTER, types.voidptr)
LOGP = types.intc(types.intp, POINTER, POINTER, POINTER, types.voidptr)


def robust_data(n_rows, n_columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) * np.logspace(0, 1, n_columns) + 1
    X[:, 0] = 1
    return X, X @ rng.standard_normal(n_columns) + 2 * rng.standard_t(NU, n_rows)


def loglik(theta, X, y):
    sigma = theta[-1]
    r = (y - X @ theta[:-1]) / sigma
    pull = (NU + 1) * r / (NU + r * r) / sigma
    values = -np.log(sigma) - (NU + 1) / 2 * np.log1p(r * r / NU)
    return values, np.column_stack([X * pull[:, None], pull * r - 1 / sigma])


def logprior(theta):
    return -0.005 * theta @ theta, -0.01 * theta


@functools.cache
def compiled_functions():
    @numba.cfunc(LOGLIK)
    def row_loglik(dim, theta, row, value, gradient, _):
        sigma, r = theta[dim - 1], row[dim - 1]
        for j in range(dim - 1):
            r -= row[j] * theta[j]
        r /= sigma
        pull = (NU + 1) * r / (NU + r * r) / sigma
        value[0] = -np.log(sigma) - (NU + 1) / 2 * np.log1p(r * r / NU)
        for j in range(dim - 1):
            gradient[j] = row[j] * pull
        gradient[dim - 1] = pull * r - 1 / sigma
        return 1

    @numba.cfunc(LOGP)
    def prior(dim, theta, value, gradient, _):
        value[0] = 0.0
        for j in range(dim):
            value[0] -= 0.005 * theta[j] ** 2
            gradient[j] = -0.01 * theta[j]
        return 1

    return row_loglik, prior


def robust_regression(X, y, compiled=False):
    likelihood, prior = compiled_functions() if compiled else (loglik, logprior)
    p = np.shape(X)[1]
    return DataTarget(likelihood, (X, y), p + 1, logprior=prior, bounds=[None] * p + [(0, None)])
