import numpy as np
import pytest

import fastmc as mc
from fastmc.optimize import expand
from tests.support.targets import FAMILIES, glm_data


@pytest.mark.vector
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prior_scale", [None, 0.7])
def test_the_expansion_holds_the_densitys_own_derivatives(family, prior_scale):
    X, y = glm_data(family, 601, 7)
    model = mc.GLM(X + 3, y, family, weights=np.arange(601) % 3, offset=0.1 * X[:, 0], prior_scale=prior_scale)
    expansion, p = expand(model), 8
    value, gradient = model.density.evaluate(expansion.point)
    assert expansion.value == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(expansion.gradient[:p], gradient[:p], atol=1e-8)
    assert expansion.shift @ expansion.shift < 0.1

    def slope(step):
        return model.density.evaluate(expansion.point + step)[1][:p]

    hessian = np.array([slope(-step) - slope(step) for step in 1e-5 * np.eye(model.dim)[:p]]) / 2e-5
    np.testing.assert_allclose((expansion.root.T @ expansion.root)[:p, :p], hessian, rtol=1e-5, atol=1e-5)


def test_threads_do_not_change_a_pass_over_many_blocks():
    model = mc.GLM(*glm_data("poisson", 30_000, 90), "poisson")
    assert model.n_rows > 2 * model.design.block_rows
    np.testing.assert_array_equal(expand(model, threads=1).root, expand(model, threads=3).root)
