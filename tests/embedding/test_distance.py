import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from fastmc.embedding import RandomVariable, median_kernel, mmd
from tests.support.quadrature import SMOOTHNESSES, dense_mmd, make_kernel

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 2)), RNG.normal(0.3, 1, size=(200, 2))
WEIGHTS = RNG.normal(1, 1, size=300)


@pytest.mark.parametrize("nu", SMOOTHNESSES)
def test_mmd_matches_the_dense_formula(nu):
    expected = dense_mmd(nu, 0.7, X, WEIGHTS / WEIGHTS.sum(), Y, np.full(200, 1 / 200))
    assert_allclose(mmd(RandomVariable(X, WEIGHTS), Y, make_kernel(nu, 0.7)), expected, rtol=1e-10)


def test_mmd_is_a_distance_that_ignores_units_and_threads():
    assert mmd(X, X[::-1]) == mmd([1, 1], [1]) == 0
    assert mmd(X, Y, threads=1) == mmd(Y, X, threads=2) == mmd(X, Y, median_kernel(X, Y))
    assert_allclose(mmd(X * [1e9, 1e-9] + [1e9, 0], Y * [1e9, 1e-9] + [1e9, 0]), mmd(X, Y), rtol=1e-3)


def test_the_default_length_scale_is_the_median_distance():
    assert_allclose(median_kernel(X[:, 0]).lengthscale, np.median(pdist(X[:, :1])), rtol=0.02)


def test_bad_pairs_are_refused():
    with pytest.raises(ValueError, match="shape"):
        mmd(X, Y[:, 0])
    with pytest.raises(ValueError, match="limit is 250,000"):
        mmd(np.arange(300_000), [0])
    with pytest.raises(TypeError, match="kernel"):
        mmd(X, Y, 1.0)


def test_named_columns_are_matched_by_name():
    table = pd.DataFrame(np.random.default_rng(0).normal([0, 5, 9], size=(50, 3)), columns=["a", "b", "c"])
    assert mmd(table, table[["b", "c", "a"]]) == 0
