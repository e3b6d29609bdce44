"""Summaries and plots show what the draws support, whatever their weights, tails and scales."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc._common.variables import Variable
from tests.support.regression import regress_briefly

X = [Variable("x")]


def test_a_posteriors_weights_are_used():
    draws = np.random.default_rng(0).standard_normal((4, 1000, 1)) + np.array([0, 10, 0, 10])[:, None, None]
    weights = np.repeat([[1.0], [0], [3], [0]], 1000, axis=1)
    posterior = mc.Posterior(draws, X, "by hand", weights=weights)
    assert posterior.summary()["mean"][0] == pytest.approx(np.average(draws[..., 0], weights=weights))
    assert posterior.summary()["q97.5"][0] < 3
    assert posterior.to_arviz()["posterior"]["x"].max() < 5
    with pytest.raises(ValueError, match="weights must have shape"):
        mc.Posterior(draws, X, "by hand", weights=weights[0])


@pytest.mark.parametrize(
    ("law", "has_mean", "has_sd"),
    [(stats.levy(), 0, 0), (stats.cauchy(), 0, 0), (stats.t(5), 1, 1), (stats.lognorm(1), 1, 1), (stats.expon(), 1, 1)],
)
def test_only_moments_that_the_tails_support_are_shown(law, has_mean, has_sd):
    """Over 100 samples, each verdict is right at least 95 times."""
    draws, names = law.rvs((4, 1000, 100), random_state=0), [Variable("x", (100,))]
    weighted = mc.WeightedSample(draws.reshape(-1, 100), np.ones(4000), names, "by hand")
    for summary in mc.Posterior(draws, names, "by hand").summary(), weighted.summary():
        shown = np.isfinite([summary["mean"], summary["sd"]]).mean(axis=1)
        np.testing.assert_allclose(shown, [has_mean, has_sd], atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_shape_of_poisson_counts_shows_quantiles_alone(seed):
    counts = np.random.default_rng(0).poisson(5, 300)
    summary = mc.sample(mc.GLM(np.empty((300, 0)), counts, "negative_binomial"), rng=seed).summary()
    assert np.isnan([summary["mean"][1], summary["sd"][1]]).all()
    assert summary["q50"][1] > 30
    assert "Read the quantiles" in repr(summary)


@pytest.mark.usefixtures("close_figures")
def test_sharp_modes_stay_sharp_in_a_plot():
    points = 10.0 * (np.arange(3000) % 6) + 0.2 * np.random.default_rng(0).standard_normal(3000)
    x, height = mc.WeightedSample(points[:, None], np.ones(3000), X, "by hand").plot().axes[0].lines[0].get_data()
    np.testing.assert_allclose(np.interp([10, 15, 20], x, height), [1 / 3, 0, 1 / 3], atol=0.06)


@pytest.mark.usefixtures("close_figures")
def test_a_small_slope_stands_clear_of_zero_beside_a_large_intercept():
    draws = np.random.default_rng(0).normal([5000, 0.019], [100, 0.001], (4, 100, 2))
    axes = mc.Posterior(draws, [Variable("a"), Variable("b")], "by hand").plot(kind="forest").axes[0]
    low, high = axes.get_xlim()
    assert low <= 0
    assert axes.lines[0].get_xdata()[1] > 0.5 * (high - low)


@pytest.mark.usefixtures("close_figures")
def test_a_skewed_predictive_plot_is_no_spike():
    rng = np.random.default_rng(0)
    table = {"x": (x := rng.normal(size=500)), "y": rng.gamma(2, np.exp(3 * x))}
    height = regress_briefly("y ~ x", table, "gamma").plot(kind="predictive", rng=0).axes[0].lines[-1].get_ydata()
    assert (height > height.max() / 4).mean() > 0.4
