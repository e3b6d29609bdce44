import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmc.quadrature import RBF, Matern, kernels
from tests.support.quadrature import SMOOTHNESSES, gram, make_kernel


@pytest.mark.vector
@pytest.mark.parametrize("nu", SMOOTHNESSES)
@pytest.mark.parametrize(("size", "dim"), [(1, 1), (31, 2), (64, 3), (65, 7), (1100, 2)])
def test_gram_rows_and_sums_match_the_definition(nu, size, dim, monkeypatch):
    monkeypatch.setattr(kernels, "_WORK_PER_BLOCK", 1000 * dim)  # several blocks
    rng = np.random.default_rng(0)
    x, y, lengths = rng.normal(size=(9, dim)), rng.normal(size=(size, dim)), rng.uniform(0.5, 2, dim)
    kernel, weights, expected = make_kernel(nu, lengths), rng.normal(size=size), gram(nu, lengths, x, y)
    assert_allclose(kernel(x, y), expected, rtol=1e-12)
    assert_allclose(kernel.sums(x, y, weights, 2), expected @ weights, atol=1e-11)
    assert_allclose(kernel.sums(y, x, np.ones(9), 2), expected.sum(axis=0), atol=1e-11)
    assert_allclose(kernel.symmetric_sums(y, weights, 2), gram(nu, lengths, y, y) @ weights, atol=1e-11)


@pytest.mark.vector
@pytest.mark.parametrize("nu", SMOOTHNESSES)
def test_distant_points_give_zero_and_never_nan(nu):
    points = np.outer([0, 1e3, 1e100, 1e200], np.ones(80))
    assert_array_equal(make_kernel(nu, 1)(points, points), np.eye(4))


def test_a_large_offset_costs_no_accuracy():
    x = np.arange(5.0)
    assert_allclose(Matern(1.5, 3)(x + 1.7e15, x + 1.7e15), Matern(1.5, 3)(x, x), rtol=1e-14)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: RBF(0), ValueError, "positive"),
        (lambda: RBF([1, np.nan]), ValueError, "row 1"),
        (lambda: RBF([[1]]), ValueError, "one per dimension"),
        (lambda: RBF("long"), TypeError, "lengthscale"),
        (lambda: Matern(2), ValueError, "0.5, 1.5 or 2.5"),
        (lambda: Matern("5/2"), TypeError, "nu"),
        (lambda: RBF()([0], [1]), ValueError, "no length scale"),
        (lambda: RBF([1, 2])([0], [1]), ValueError, "2 length scales"),
        (lambda: RBF(1)([[0, 1]], [1]), ValueError, "2 columns"),
    ],
)
def test_bad_kernels_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
