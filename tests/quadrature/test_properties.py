"""Any input to quadrature gives a right answer or a clear error."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastmc.quadrature import Gaussian, GaussianMixture, Uniform, design, integrate
from fastmc.quadrature.rule import METHODS
from tests.support.checks import ignoring_problems
from tests.support.quadrature import SMOOTHNESSES, dense_mmd, gram, make_kernel
from tests.support.refusals import ODD_OPTIONS, refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

SHAPES = st.tuples(st.integers(1, 40), st.integers(1, 3))
NUS = st.sampled_from(SMOOTHNESSES)
MEASURES = st.sampled_from([Uniform(0, 1), Gaussian([0, 1], 1), np.linspace(0, 1, 60), np.arange(3.0)])


@quick(20)
@given(st.data(), SHAPES, NUS)
def test_a_gram_matrix_is_right_for_any_shape_and_form(data, shape, nu):
    x, y = data.draw(tame_arrays(shape)), data.draw(tame_arrays((3, shape[1])))
    lengths = data.draw(tame_arrays(shape[1], 1, 3))
    ours = make_kernel(nu, data.draw(forms_of(lengths)))(data.draw(forms_of(x)), data.draw(forms_of(y)))
    assert_allclose(ours, gram(nu, lengths, x, y), rtol=1e-12)


@quick(40)
@given(NUS, wild_arrays(1), wild_arrays((2, 1)))
def test_a_kernel_stays_between_zero_and_one_at_any_extreme(nu, lengthscale, x):
    with refusing("lengthscale", "x", "y"):
        matrix = make_kernel(nu, np.abs(lengthscale))(x, x)
        assert_array_equal(np.diag(matrix), 1)
        assert 0 <= matrix[0, 1] <= 1


@quick(20)
@given(st.data(), SHAPES, st.integers(1, 12), NUS, st.sampled_from(METHODS), st.booleans())
def test_any_draws_get_a_rule_with_the_mmd_that_it_states(data, shape, n, nu, method, non_negative):
    draws, weights = data.draw(tame_arrays(shape)), "non_negative" if non_negative else "bayesian"
    rule = design(data.draw(forms_of(draws)), n, kernel=make_kernel(nu, 1), method=method, weights=weights)
    assert len(rule.nodes) <= n
    assert_allclose(rule.weights.sum(), 1)
    assert not non_negative or rule.weights.min() > 0
    with np.errstate(invalid="ignore"):  # the root of a rounding error
        exact = dense_mmd(nu, 1, rule.nodes, rule.weights, draws, np.full(len(draws), 1 / len(draws)))
    assert_allclose(rule.mmd, np.nan_to_num(exact), atol=1e-5)


@quick(60)
@given(st.sampled_from(["box", "normal", "mixture", "draws"]), wild_arrays(2), wild_arrays(2), st.sampled_from(METHODS))
def test_an_extreme_measure_gives_finite_nodes_and_weights_or_a_refusal(kind, first, second, method):
    make = {
        "box": lambda: Uniform(*np.sort(first)),
        "normal": lambda: Gaussian(first, np.abs(second)),
        "mixture": lambda: GaussianMixture([1, 2], first, np.abs(second)),
        "draws": lambda: np.concatenate([first, second, np.arange(20)]),
    }
    with refusing("low", "high", "mean", "cov", "measure"), ignoring_problems():
        rule = design(make[kind](), 12, method=method, candidates=32, rng=0)
        assert np.isfinite([*rule.nodes.ravel(), *rule.weights, rule.mmd]).all()
        result = rule.integrate(np.cos(np.arange(len(rule.nodes))))
        assert np.isfinite(result.value)
        assert result.sd > 0


@quick(40)
@given(MEASURES, NUS, wild_arrays(1), wild_arrays((2, 1)))
def test_an_extreme_length_scale_gives_a_mean_between_zero_and_one_or_a_refusal(measure, nu, lengthscale, x):
    with refusing("lengthscale", "x"):
        kernel = make_kernel(nu, np.abs(lengthscale))
        assert np.isfinite(design(measure, 3, kernel=kernel, candidates=16, rng=0).weights).all()
        if hasattr(measure, "kernel_mean"):
            means = measure.kernel_mean(kernel, np.repeat(x, measure.dim, axis=1))
            assert 0 <= means.min() <= means.max() <= 1 + 1e-12


@quick(40)
@given(st.data(), MEASURES, st.sampled_from([1, 2, 5, 24]))
def test_any_values_give_an_interval_or_a_refusal(data, measure, n):
    rule = design(measure, n, candidates=None if len(np.shape(measure)) else 64, rng=0)
    values = data.draw(tame_arrays(len(rule.nodes)) | wild_arrays(len(rule.nodes)))
    with refusing("f is"), ignoring_problems():
        result = rule.integrate(data.draw(forms_of(values)))
        low, high = result.interval()
        assert low <= result.value <= high
        kept = values[np.isfinite(values)]
        assert_allclose(result.value, result.weights @ kept, atol=1e-9 * np.abs(kept).max() + 1e-300)
        assert repr(result)


@quick(40)
@given(st.sampled_from(["n", "kernel", "method", "threads", "progress", "rng"]), ODD_OPTIONS)
def test_any_option_runs_or_is_refused(option, value):
    with refusing(option, errors=(TypeError, ValueError)), ignoring_problems():
        assert np.isfinite(integrate(np.sin, np.arange(9.0), **{"n": 3, option: value}).value)
