import numpy as np
import pytest

import fastmc as mc
from fastmc.linear.leverage import leverages
from fastmc.optimize import expand


@pytest.mark.vector
@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 1), (33, 2), (700, 6), (3001, 130)])
@pytest.mark.parametrize("intercept", [True, False])
def test_leverages_match_dense_algebra(n_rows, n_columns, intercept):
    rng = np.random.default_rng(0)
    X, offset = 3 + rng.standard_normal((n_rows, n_columns)), rng.normal(size=n_rows)
    y, weights = rng.gamma(2, size=n_rows), rng.integers(1, 4, n_rows)
    model = mc.GLM(X, y, "gamma", intercept=intercept, offset=offset, weights=weights)
    expansion = expand(model)
    eta, norms = leverages(model.design, model.response, expansion.whitening, threads=2)
    rows = model.design.standardised(slice(None))
    np.testing.assert_allclose(eta, rows @ expansion.point[:-1] + offset, atol=1e-11)
    np.testing.assert_allclose(norms, np.linalg.norm(rows @ expansion.factor[:-1], axis=1), rtol=1e-11)
