import threading

import numpy as np
import pytest

from fastmc._common.linalg import interruptibly, invert_upper
from tests.support.checks import interrupt_after


@pytest.mark.parametrize("size", [1, 256, 601])
def test_invert_upper(size):
    root = np.triu(np.random.default_rng(0).normal(size=(size, size))) / size + np.eye(size)
    np.testing.assert_allclose(invert_upper(root) @ root, np.eye(size), atol=1e-12)


def test_a_large_call_returns_its_result_or_raises_its_error():
    np.testing.assert_array_equal(interruptibly(np.linalg.cholesky, 4 * np.eye(600)), 2 * np.eye(600))
    with pytest.raises(np.linalg.LinAlgError):
        interruptibly(np.linalg.cholesky, -np.eye(600))


def test_ctrl_c_does_not_wait_for_a_large_factorisation():
    matrix, before = np.random.default_rng(0).normal(size=(1000, 1000)), set(threading.enumerate())
    with interrupt_after(0.02), pytest.raises(KeyboardInterrupt):
        interruptibly(np.linalg.svd, matrix)
    (abandoned,) = set(threading.enumerate()) - before
    assert abandoned.is_alive()
    abandoned.join()
