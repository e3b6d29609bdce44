"""Funnels in a density that does not show its hierarchy."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc.chains import Request
from fastmc.chains.search import find_peaks
from fastmc.chains.starts import find_start
from fastmc.models.charts import typical_place
from fastmc.models.funnels import straighten
from tests.support.checks import sample_quietly, z_limit
from tests.support.executors import PicklingThreads, assert_same
from tests.support.targets import standard_normal

Y, SIGMA = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def neal(x):
    return -(x[0] ** 2) / 18 - 4.5 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0])


def schools(x):
    mu, tau, theta = x[0], x[1], x[2:]
    prior = -0.5 * (mu / 5) ** 2 - np.log1p((tau / 5) ** 2) - 8 * np.log(tau) - 0.5 * np.sum((theta - mu) ** 2) / tau**2
    return prior - 0.5 * np.sum(((Y - theta) / SIGMA) ** 2)


def walk(x):
    """A random walk with the log precision x[0], which is Normal(3, 2)."""
    return -((x[0] - 3) ** 2) / 8 + 10 * x[0] - 0.5 * np.exp(x[0]) * (x[1] ** 2 + np.sum(np.diff(x[1:]) ** 2))


SCHOOLS = mc.Target(schools, 10, grad="auto", bounds=[(None, None), (0, None), *[(None, None)] * 8])


def assert_quantiles(posterior, column, cdf):
    assert posterior.thin == 1
    assert min(posterior.summary()["ess_tail"]) > 1000
    for share in (0.02, 0.5, 0.98):
        is_below = 1.0 * (cdf(posterior.draws[..., column]) < share)
        ess = mc.diagnostics.describe_chains(is_below[..., None])["ess_bulk"][0]
        assert abs(is_below.mean() - share) < z_limit(3) * np.sqrt(share * (1 - share) / ess)


@pytest.mark.parametrize(("logp", "dim", "scale"), [(neal, 10, stats.norm(0, 3)), (walk, 21, stats.norm(3, 2))])
def test_a_default_run_has_the_quantiles_of_the_scale(logp, dim, scale):
    """False alarms: 1 seed in 10,000."""
    assert_quantiles(mc.sample(mc.Target(logp, dim, grad="auto"), rng=0), 0, scale.cdf)


def test_a_funnel_is_found_from_a_given_start_and_the_chains_begin_there():
    """False alarms: 1 seed in 10,000."""
    model, init = mc.Target(neal, 10, grad="auto"), np.linspace(2, -1, 10)
    assert_quantiles(mc.sample(model, init=init, rng=0), 0, stats.norm(0, 3).cdf)
    start = find_start(model, Request(2, None, init, 1, np.random.default_rng(0)), needs_gradient=True)
    np.testing.assert_allclose(start.model.space.constrain(start.points), [init, init], atol=1e-9)


def test_centred_schools_match_quadrature():
    """False alarms: 1 seed in 10,000."""
    tau = np.linspace(0, 60, 3000)
    weights = [stats.multivariate_normal(cov=np.diag(SIGMA**2 + t**2) + 25).pdf(Y) / (25 + t**2) for t in tau]
    shares = np.cumsum(weights) / np.sum(weights)
    assert_quantiles(mc.sample(SCHOOLS, rng=0), 1, lambda draws: np.interp(draws, tau, shares))


def test_the_chart_has_the_same_posterior_and_its_own_gradient():
    chart, _ = straighten(SCHOOLS, [typical_place(SCHOOLS.density)])
    point, steps = np.random.default_rng(0).normal(size=10), 1e-6 * np.eye(10)
    slopes = (chart.to_base(point + steps)[0] - chart.to_base(point - steps)[0]) / 2e-6
    placed, (value, gradient) = chart.to_base(point[None])[0], chart.density.evaluate(point)
    assert value == pytest.approx(SCHOOLS.density.evaluate(placed[0])[0] + np.linalg.slogdet(slopes)[1], abs=1e-6)
    rises = [chart.density.evaluate(point + step)[0] - chart.density.evaluate(point - step)[0] for step in steps]
    np.testing.assert_allclose(gradient, np.divide(rises, 2e-6), atol=1e-6)
    np.testing.assert_allclose(chart.from_base(placed)[0], point)


def test_a_scale_that_data_hold_is_left_alone():
    y = np.random.default_rng(0).normal(size=(100, 3))
    held = mc.Target(lambda x: -300 * x[0] - 0.5 * np.sum((y - x[1:]) ** 2) * np.exp(-2 * x[0]), 4, grad="auto")
    for model in (held, standard_normal(5)):
        assert straighten(model, [typical_place(model.density)])[0] is model


@pytest.mark.parametrize("seed", range(3))
def test_a_neck_that_outlasts_floating_point_is_reported(seed):
    """A flat prior on the log of the scale makes the posterior improper."""
    model = mc.Target(lambda x: schools(np.concatenate([x[:1], np.exp(x[1:2]), x[2:]])), 10, grad="auto")
    assert any("within rounding" in problem for problem in sample_quietly(model, thin=1, rng=seed).problems)


def test_a_chart_still_reports_mass_within_rounding_of_a_bound():
    model = mc.Target(lambda x: neal(x[1:]) - 0.9 * np.log1p(-x[0]), 11, grad="auto", bounds=[(0, 1), *[None] * 10])
    assert any("rounding of a bound" in problem for problem in sample_quietly(model, thin=1, rng=0).problems)


def test_the_chart_travels_with_the_chains():
    with PicklingThreads(1) as pool:
        assert_same(mc.sample(SCHOOLS, executor=pool, rng=0), mc.sample(SCHOOLS, rng=0))


def test_a_non_centred_hierarchy_is_left_alone():
    """Its data narrow it where the scale is large, but not as a prior would. Straightening it causes divergences."""
    rng = np.random.default_rng(5)
    errors = rng.uniform(1, 4, 12)
    y = rng.normal(2, np.hypot(1.5, errors))

    def logp(x):
        misses = (y - x[0] - np.exp(x[1]) * x[2:]) / errors
        return -(x[0] ** 2) / 50 + x[1] - np.log1p(np.exp(2 * x[1]) / 25) - 0.5 * (x[2:] @ x[2:] + misses @ misses)

    model = mc.Target(logp, 14, grad="auto")
    assert all(straighten(model, find_peaks(model, rng, True, 8))[0] is model for _ in range(20))
