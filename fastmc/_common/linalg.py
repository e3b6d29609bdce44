"""Large factorisations and products that give way to Ctrl-C."""

from collections.abc import Callable
from contextvars import copy_context
from threading import Thread
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.threads import Task, single_threaded_blas
from fastmc._common.types import FloatArray

T = TypeVar("T")

_QUICK_SIZE = 250_000  # entries; even the SVD of such a matrix takes only a tenth of a second
_COLUMNS_AT_ONCE = 256


def interruptibly(routine: Callable[..., T], matrix: np.ndarray, *args: Any, **kwargs: Any) -> T:
    """Call a LAPACK or BLAS routine that releases the GIL, and changes none of its arguments.

    Nothing can stop such a call, so a long one runs on a thread of its own, which Ctrl-C abandons.
    """
    if matrix.size < _QUICK_SIZE:
        return routine(matrix, *args, **kwargs)
    # The interpreter waits for this thread when it exits, as it must: BLAS frees its buffers then.
    task = Task(single_threaded_blas()(routine), matrix, *args, **kwargs)
    Thread(target=copy_context().run, args=[task.run], daemon=False).start()
    return task.result()


def triangular_root(*blocks: FloatArray) -> FloatArray:
    """An upper triangular R with a non-negative diagonal, whose R'R is the sum of B'B over the blocks."""
    root = np.asarray(interruptibly(np.linalg.qr, np.vstack(blocks), mode="r"))
    return root * np.where(np.diag(root) < 0, -1, 1)[:, None]


def invert_upper(root: FloatArray) -> FloatArray:
    """The inverse of an upper triangular matrix. SciPy's solver keeps the GIL, so it gets some columns at a time."""
    inverse = np.zeros_like(root, order="F")
    for first in range(0, len(root), _COLUMNS_AT_ONCE):
        size = min(first + _COLUMNS_AT_ONCE, len(root))
        inverse[:size, first:size] = solve_triangular(root[:size, :size], np.eye(size, size - first, -first))
    return inverse
