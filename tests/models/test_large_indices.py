"""Row numbers and offsets beyond 32 bits, on data that take no memory."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.user_rows import CompiledRows, PythonRows
from fastmc._core.sgmcmc.gradient import BatchGradient
from fastmc.models.callbacks import as_low_level
from fastmc.models.data_target import LOGLIK_SIGNATURE
from tests.support.row_models import compiled_functions, loglik, logprior, robust_data, robust_regression
from tests.support.targets import glm_data

SIZE = 2**32 + 2**20


@pytest.fixture
def sparse(tmp_path):
    """34 GB of zeros in a file, of which only the pages that get written exist."""
    path = tmp_path / "sparse"
    yield np.asarray(np.memmap(path, np.float64, "w+", shape=SIZE))
    path.unlink()


def spread_out(X, sparse, order):
    """X, with its rows or its columns so far apart that the last starts beyond entry 2**32."""
    steps = (2**32 // (len(X) - 1) + 1, 1) if order == "C" else (1, 2**32 // (X.shape[1] - 1) + 1)
    view = np.lib.stride_tricks.as_strided(sparse, X.shape, (8 * steps[0], 8 * steps[1]))
    view[:] = X
    return view


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_glm_reads_entries_that_are_far_apart(sparse, order):
    X, y = glm_data("poisson", 20, 3)
    near, far, point = mc.GLM(X, y, "poisson"), mc.GLM(spread_out(X, sparse, order), y, "poisson"), np.full(4, 0.2)
    assert not far.design.X.flags.owndata
    for density in far.density, far.rows:
        np.testing.assert_allclose(np.hstack(density.evaluate(point)), np.hstack(near.density.evaluate(point)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_data_target_reads_entries_that_are_far_apart(sparse, order, compiled):
    X, y = robust_data(20)
    near, far = (robust_regression(rows, y, compiled) for rows in (X, spread_out(X, sparse, order)))
    np.testing.assert_allclose(np.hstack(far.log_density(np.ones(4))), np.hstack(near.log_density(np.ones(4))))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_batch_reads_rows_whose_numbers_need_64_bits(sparse, compiled):
    rows, theta = np.array([2**31 + 1, SIZE - 1, 7]), np.array([0.5, 2.0])
    sparse[rows] = 1, 2, 3
    X, prior = np.broadcast_to(1.0, (SIZE, 1)), PythonDensity(logprior, True, 2, "logprior")
    if compiled:
        function = as_low_level("loglik", compiled_functions()[0], LOGLIK_SIGNATURE)
        density = CompiledRows(function, (X, sparse[:, None]), prior)
    else:
        density = PythonRows(loglik, (X, sparse), prior)
    values, gradients = loglik(theta, X[:3], np.array([1, 2, 3]))
    found = density.evaluate_batch(theta, rows)
    np.testing.assert_allclose(np.hstack(found[:2]), np.hstack([values, gradients.sum(axis=0)]))


class RowNumbers:
    """An array whose every entry is its own index."""

    flags = SimpleNamespace(c_contiguous=False)

    def __init__(self, n_rows):
        self.n_rows = n_rows

    def __len__(self):
        return self.n_rows

    def __getitem__(self, rows):
        return rows.copy()


@pytest.mark.parametrize("n_rows", [2**31 - 1, 3 * 2**30, 3 * 2**40])
def test_batches_are_uniform_over_any_number_of_rows(n_rows):
    """False alarms: 1 seed in 10,000 for each size."""
    seen = []

    def record(theta, rows):
        seen.extend(rows)
        return np.zeros(len(rows)), np.ones((len(rows), 1))

    density = PythonRows(record, (RowNumbers(n_rows),), PythonDensity(logprior, True, 1, "logprior"))
    gradient = BatchGradient(density, 2000).evaluate(np.zeros((1, 1)), np.random.default_rng(0))
    assert gradient.item() == pytest.approx(n_rows)
    assert stats.kstest(np.array(seen) / n_rows, "uniform").pvalue > 1e-4
