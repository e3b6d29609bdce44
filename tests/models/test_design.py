import numpy as np
import pytest

import fastmc as mc
from fastmc._common.checksums import checksum
from fastmc.linear.design import merge_repeats
from tests.support.targets import glm_data


def test_a_column_that_varies_only_by_rounding_is_constant():
    X, y = glm_data("logistic", 200, 1)
    rounded = np.where(np.arange(200) % 2, 0.1 + 0.2, 0.3)
    noisy, clean = (mc.GLM(np.column_stack([X, column]), y, "logistic") for column in (rounded, np.full(200, 0.3)))
    np.testing.assert_array_equal(noisy.design.scale, clean.design.scale)
    with pytest.warns(mc.ConvergenceWarning, match="cannot determine 'x1'"):
        assert np.abs(mc.sample(noisy, rng=0)["Intercept"]).max() < 10


@pytest.mark.parametrize("order", ["C", "F"])
def test_merging_matches_numpy_across_blocks(order):
    rng = np.random.default_rng(0)
    n_rows = 150_000
    X, offset = rng.integers(0, 30, (n_rows, 3)).astype(float, order=order), rng.integers(0, 2, n_rows)
    y, weights = rng.poisson(2, n_rows), rng.integers(0, 3, n_rows)
    model = mc.GLM(X, y, "poisson", weights=weights, offset=offset)
    design, response = model.linear.likelihood.merged
    _, first, group = np.unique(X @ [2, 60, 1800] + offset, return_index=True, return_inverse=True)
    by_appearance = np.argsort(first)
    np.testing.assert_array_equal(design.X, X[first[by_appearance]])
    np.testing.assert_array_equal(response.offset, offset[first[by_appearance]])
    np.testing.assert_array_equal(response.weights, np.bincount(group, weights)[by_appearance])
    np.testing.assert_allclose(response.weights * response.y, np.bincount(group, weights * y)[by_appearance])
    assert merge_repeats(model.design, model.response, len(first))[0] is not model.design
    assert merge_repeats(model.design, model.response, len(first) - 1)[0] is model.design


@pytest.mark.vector
def test_the_checksum_ignores_layout_but_not_order_or_sign():
    X, _ = glm_data("logistic", 70_003, 11)
    tables = [X, np.asfortranarray(X), X[::-1], X[:, ::-1], X * np.where(np.arange(11) == 1, -1, 1)]
    first, same, *others = (checksum(table) for table in tables)
    assert first == same
    assert first not in others
