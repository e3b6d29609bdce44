"""Any input to `expand` and `find_mode` gives the mode or a clear error."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import fastmc as mc
from fastmc.optimize import ModeNotFoundError, expand, find_mode
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays


@quick(30)
@given(st.data(), st.integers(2, 70), st.integers(1, 9))
def test_a_logistic_expansion_peaks_at_the_mode_for_any_shape_and_form(data, n, p):
    X, y = data.draw(tame_arrays((n, p))), np.arange(n) % 2
    model = mc.GLM(data.draw(forms_of(X)), data.draw(forms_of(y)), "logistic", intercept=False, prior_scale=1)
    beta = model.constrain(expand(model).mode)
    chances = expit(X @ beta)
    gradient, curvature = X.T @ (y - chances) - beta, X.T * (chances * (1 - chances)) @ X + np.eye(p)
    assert gradient @ np.linalg.solve(curvature, gradient) < 0.1**2  # the squared distance left, in sds


@quick(60)
@given(wild_arrays((4, 2)), wild_arrays(4), st.sampled_from(["gaussian", "poisson", "gamma", "negative_binomial"]))
def test_extreme_data_give_a_finite_expansion_or_a_refusal(X, y, family):
    with refusing("X", "y", "column", "mode", errors=(ValueError, ModeNotFoundError)):
        expansion = expand(mc.GLM(X, np.abs(y), family))
        assert np.isfinite([*expansion.mode, *expansion.root.ravel(), expansion.value]).all()


@quick(40)
@given(st.data(), st.integers(1, 4), st.integers(-6, 6))
def test_a_normals_mode_is_found_from_any_start_but_an_extreme_one(data, dim, exponent):
    sd = 10.0**exponent
    mean = sd * data.draw(tame_arrays(dim))

    def log_density(x):
        with np.errstate(over="ignore"):
            return -0.5 * np.sum(((x - mean) / sd) ** 2), (mean - x) / sd**2

    def assert_found_from(start):
        expansion = find_mode(mc.Target(log_density, dim, grad=True), start)
        assert_allclose(expansion.mode, mean, atol=0.01 * sd)
        assert_allclose(expansion.root.T @ expansion.root * sd**2, np.eye(dim), atol=0.01)

    assert_found_from(data.draw(tame_arrays(dim).flatmap(forms_of)))
    with refusing("start", "mode", errors=(ValueError, ModeNotFoundError)):
        assert_found_from(data.draw(wild_arrays(dim)))
