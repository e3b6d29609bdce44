"""The derivatives of a GLM's rows in their predictors."""

import numpy as np

from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")


def row_slopes(int kind, double log_extra, eta, y):
    """Each row's slope and curvature, at unit weight."""
    rows = np.zeros((4, (len(y) // vector.lanes + 1) * vector.lanes))
    rows[:2, :len(y)] = eta, y
    cdef double[:, ::1] at = rows
    cdef Family family = Family(kind, log_extra)
    cdef double unused = 0
    with nogil:
        vector.terms(&family, at.shape[1], &at[0, 0], &at[1, 0], NULL, NULL, &at[2, 0], &at[3, 0], &unused)
    return rows[2:, :len(y)]
