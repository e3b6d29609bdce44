"""Curved ridges, found by climbs and followed by a shear."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from bench.posteriors import CASES
from fastmc._core.geometry.climb import Peak
from fastmc.chains import Request
from fastmc.chains.starts import find_start
from fastmc.geometry.curvature import normal_around
from fastmc.models.charts import typical_place
from fastmc.models.ridges import unbend
from fastmc.results.problems import smallest_ess
from tests.support.checks import sample_quietly, z_limit
from tests.support.executors import PicklingThreads, assert_same
from tests.support.targets import normal

DOSES = np.linspace(13, 15, 20)


def banana(x):
    return -0.5 * x[0] ** 2 - 0.5 * ((x[1] - x[0] ** 2) / 0.2) ** 2


def horn(x):
    return -0.5 * x[0] ** 2 - x[0] - 0.5 * ((x[1] * np.exp(-x[0]) - 1) / 0.05) ** 2


def saturation(k, v):
    """The logs of Michaelis and Menten's constants, under half-Cauchy priors. At large k only their ratio shows."""
    misses = (np.log(0.9 * (np.exp(k) + dose) / (1 + dose)) - v for dose in DOSES)
    return k + v - np.log1p(np.exp(2 * k)) - np.log1p(np.exp(2 * v)) - sum(miss**2 for miss in misses) / 0.08


def assert_shares(posterior, cdf):
    assert posterior.thin == 1
    for share in (0.01, 0.5, 0.99):
        is_below = 1.0 * (cdf(posterior.draws[..., 0]) < share)
        assert (ess := mc.diagnostics.ess_bulk(is_below)) > 500
        assert abs(is_below.mean() - share) < z_limit(3) * np.sqrt(share * (1 - share) / ess)


def test_a_default_run_has_the_quantiles_of_a_banana():
    """It fails without the shear. False alarms: 1 seed in 10,000."""
    assert_shares(mc.sample(mc.Target(banana, 2, grad="auto"), rng=0), stats.norm.cdf)


def test_a_default_run_enters_a_tail_that_bends_away():
    """Against quadrature. It fails without the shear. False alarms: 1 seed in 10,000."""
    k, v = np.linspace(-10, 11, 700), np.linspace(-2, 9, 700)
    masses = np.exp(saturation(k[:, None], v)).sum(axis=1)
    cdf = (np.cumsum(masses) - masses / 2) / masses.sum()
    posterior = mc.sample(mc.Target(lambda x: saturation(x[0], x[1]), 2, grad="auto"), rng=0)
    assert_shares(posterior, lambda draws: np.interp(draws, k, cdf))


def test_a_ridge_that_widens_is_followed_to_its_end():
    """False alarms: 1 seed in 10,000."""
    assert_shares(mc.sample(mc.Target(horn, 2, grad="auto"), rng=0), stats.norm.cdf)


@pytest.mark.parametrize("init", [None, np.zeros(6)])
def test_a_ridge_that_cannot_be_followed_gets_full_trajectories(init):
    model = mc.Target(lambda x: banana(x[:2]) + banana(x[2:4]) + banana(x[4:]), 6, grad="auto")
    assert (sample_quietly(model, draws=100, init=init, rng=0).stats["tree_depth"] > 0).mean() > 0.9


@pytest.mark.slow
def test_a_ridge_that_cannot_be_followed_is_run_for_longer_than_mixing_alone_would_ask():
    model = mc.Target(lambda x: banana(x[:2]) + banana(x[2:4]) + banana(x[4:]), 6, grad="auto")
    posterior = mc.sample(model, rng=0)
    assert smallest_ess(posterior.summary()).min() >= 2000
    assert not mc.sample(model, thin=posterior.thin // 2, rng=0).problems


@pytest.mark.parametrize("point", [[0.3, -0.1], [-1.7, 0.4], [7, 1], [-7, 0]])
def test_the_shear_keeps_the_density_and_has_its_gradient(point):
    model = mc.Target(horn, 2, grad="auto")
    chart, point = unbend(model, typical_place(model.density))[0], np.array(point, float)
    (placed,), (log_jacobian,) = chart.to_base(point[None])
    value, gradient = chart.density.evaluate(point)
    assert value == pytest.approx(horn(placed) + log_jacobian)
    up = chart.to_base(point[None] + [0, 1])[0][0]
    assert log_jacobian == pytest.approx(np.log(up[1] - placed[1]))
    np.testing.assert_allclose(chart.from_base(placed[None])[0], point, atol=1e-9)
    ahead, behind = ([chart.density.evaluate(point + side * step)[0] for step in 1e-6 * np.eye(2)] for side in (1, -1))
    np.testing.assert_allclose(gradient, np.subtract(ahead, behind) / 2e-6, rtol=1e-5, atol=1e-5)


def test_a_straight_ridge_is_left_to_the_metric():
    model = normal(np.zeros(3), 0.999 ** np.abs(np.subtract.outer(range(3), range(3))))
    assert unbend(model, typical_place(model.density)) == (None, False)


def test_rough_climbs_along_many_correlated_coordinates_are_not_taken_for_a_bend():
    case = CASES["softmax"]
    model = mc.Program(case.function, **case.data)
    requests = (Request(4, None, None, 1, np.random.default_rng(seed)) for seed in range(8))
    assert not any(find_start(model, request, needs_gradient=True).is_bent for request in requests)


def test_a_bent_tail_is_found_beyond_a_normal_core():
    def kinked(x):
        beyond = np.maximum(x[0] - 3.2, 0)
        return -0.5 * (x[0] ** 2 - beyond**2) + 2.9 * beyond - 0.5 * ((x[1] - 0.02 * x[0] ** 2 - beyond**2) / 0.2) ** 2

    model, peak = mc.Target(kinked, 2, grad="auto"), Peak(np.zeros(2), np.array([1, 0.2]), np.log(0.2))
    assert unbend(model, peak, fitted := normal_around(model.density, peak))[0]
    assert fitted


def test_the_shear_travels_to_other_processes():
    model = mc.Target(banana, 2, grad="auto")
    with PicklingThreads(1) as pool:
        assert_same(sample_quietly(model, draws=20, executor=pool, rng=0), sample_quietly(model, draws=20, rng=0))
