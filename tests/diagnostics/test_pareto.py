import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc.diagnostics.pareto import pareto_k, pareto_smooth, pareto_threshold
from tests.support.checks import psis_as_in_r

FIXTURE = -0.6 * np.log((np.arange(1, 1001) - 0.5) / 1000)


def test_k_of_exact_pareto_quantiles():
    """The figure is that of R's loo."""
    assert pareto_k(FIXTURE) == pytest.approx(0.583865, abs=1e-6)


def test_each_row_may_have_its_own_efficiency():
    log_weights, r_eff = np.random.default_rng(0).standard_normal((3, 4000)), [0.2, 1, 1.7]
    weights, k = pareto_smooth(log_weights, r_eff=r_eff)
    for row, efficiency in enumerate(r_eff):
        expected, expected_k = psis_as_in_r(log_weights[row], efficiency)
        np.testing.assert_allclose([*weights[row], k[row]], [*expected, expected_k], rtol=1e-8)


def test_an_impossible_draw_gets_no_weight():
    np.testing.assert_allclose(pareto_smooth(np.r_[np.zeros(50), [-np.inf] * 435])[0], np.r_[[0.02] * 50, [0] * 435])
    possible = np.random.default_rng(0).standard_normal(50)
    weights, k = pareto_smooth(np.r_[possible, [-np.inf] * 435])
    np.testing.assert_allclose([*weights[:50], k], [*pareto_smooth(possible)[0], pareto_k(possible)])


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
def test_importance_sampling_of_a_narrow_support():
    """About 160 draws are inside, so the tolerance is over five standard errors."""
    model = mc.Target(lambda x: 0.0 if 0 < x[0] < 0.4 else -np.inf, 1)
    result = mc.importance.sample(model, stats.uniform(-5, 10), rng=0)
    assert result.summary()["sd"][0] == pytest.approx(0.4 / 12**0.5, abs=0.022)


@pytest.mark.parametrize("n", [100, 4000])
@pytest.mark.parametrize("r_eff", [1.0, 0.3])
def test_k_and_weights_match_arviz(n, r_eff):
    log_weights = np.random.default_rng(0).standard_normal((5, n)) * np.array([[0.01], [0.3], [1], [3], [20]])
    expected, expected_k = psis_as_in_r(log_weights, r_eff)
    weights, k = pareto_smooth(log_weights, r_eff=r_eff)
    np.testing.assert_allclose(k, expected_k, atol=1e-9)
    np.testing.assert_allclose(weights, expected, rtol=1e-8)


def test_any_axis_and_any_shift_give_the_same_and_leave_the_input_alone():
    log_weights = np.random.default_rng(1).standard_normal((500, 3, 2))
    original = log_weights.copy()
    weights, k = pareto_smooth(log_weights, axis=0)
    one_weights, one_k = pareto_smooth(log_weights[:, 2, 1] - 1000)
    assert k[2, 1] == pytest.approx(one_k)
    np.testing.assert_allclose(weights[:, 2, 1], one_weights)
    np.testing.assert_array_equal(log_weights, original)


@pytest.mark.parametrize("n", [1, 10, 1000])
def test_equal_weights_pass(n):
    weights, k = pareto_smooth(1e-14 * np.random.default_rng(2).standard_normal(n))
    assert k < pareto_threshold(n)
    np.testing.assert_allclose(weights, 1 / n)


@pytest.mark.parametrize("log_weights", [np.arange(20.0), np.r_[np.zeros(990), np.ones(10)], -1e4 * np.arange(1000)])
def test_a_tail_without_a_fit_fails(log_weights):
    weights, k = pareto_smooth(log_weights)
    assert k == np.inf
    assert weights.sum() == pytest.approx(1)


def test_a_tail_that_spans_hundreds_of_orders_does_not_overflow():
    weights, k = pareto_smooth(-8.0 * np.arange(1000))
    assert 10 < k < np.inf
    assert np.isfinite(weights).all()


@pytest.mark.parametrize(
    ("log_weights", "message"),
    [([-np.inf] * 30, "Every log weight"), ([0, np.nan], "row 1"), ([0, np.inf], "row 1"), ([], "at least one")],
)
def test_bad_weights_are_refused(log_weights, message):
    with pytest.raises(ValueError, match=message):
        pareto_k(log_weights)
