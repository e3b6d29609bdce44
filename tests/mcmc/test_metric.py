import numpy as np
import pytest

import fastmc as mc
from fastmc.mcmc.metric import LowRank, diagonal, learn_metric
from tests.support.checks import assert_moments, sample_quietly
from tests.support.targets import normal


def autoregressive(dim, correlation):
    return correlation ** np.abs(np.subtract.outer(range(dim), range(dim)))


def test_a_gaussians_covariance_is_exact_from_points_that_are_not_draws():
    covariance = 4 * autoregressive(8, 0.95)
    points = np.random.default_rng(0).uniform(5, 6, (40, 8))
    factor = learn_metric(points, -points @ np.linalg.inv(covariance), diagonal(np.ones(8)), "auto")
    np.testing.assert_allclose(factor @ factor.T, covariance, rtol=1e-3)


def test_noise_is_not_taken_for_correlation():
    points = 10 * np.random.default_rng(0).standard_t(3, (100, 40))
    metric = learn_metric(points, -4 * points / (300 + points**2), diagonal(np.ones(40)), "auto")
    assert isinstance(metric, LowRank)
    assert len(metric.stretch) == 0


@pytest.mark.vector
@pytest.mark.parametrize("dim", [3, 30])
def test_correlations_are_learnt_by_default(dim):
    """False alarms: 1 seed in 10,000."""
    posterior = sample_quietly(normal(np.zeros(dim), autoregressive(dim, 0.999)), warmup=400, draws=300, rng=0)
    assert posterior.stats["n_steps"].mean() < 10
    assert_moments(posterior, 0, 1)


def test_a_low_rank_metric_serves_hundreds_of_dimensions():
    """The covariance is I + 9 * ones, whose long axis is 52 times the others. False alarms: 1 seed in 10,000."""

    def logp(x):
        gradient = x.sum() * 9 / 2701 - x
        return 0.5 * gradient @ x, gradient

    posterior = sample_quietly(mc.Target(logp, 300, grad=True), chains=2, rng=0)
    assert posterior.stats["n_steps"].mean() < 20
    assert_moments(posterior, 0, np.sqrt(10))


def test_every_chain_finds_a_long_axis_that_no_coordinate_shows():
    """A chain that misses it has an ESS under 30. False alarms: none in 14 seeds."""
    model = mc.Target(lambda x: 0.5 * (x.sum() ** 2 * 9 / 2701 - x @ x), 300, grad="auto")
    along = sample_quietly(model, chains=6, thin=1, rng=0).draws.sum(axis=2)
    assert min(mc.diagnostics.ess_bulk(chain) for chain in along) > 150
