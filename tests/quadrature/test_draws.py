import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmc as mc
from bench.baseline import quadrature as baseline
from bench.baseline.integrands import HEAVY_DRAWS
from bench.quadrature_coverage import draws_study
from fastmc._common.variables import Variable
from fastmc.embedding import RandomVariable, mmd
from fastmc.quadrature import RBF, design, draws, integrate
from fastmc.results.weighted import WeightedSample
from tests.support.quadrature import autoregressive, dense_mmd

XY = [Variable("x"), Variable("y")]
POINTS = np.random.default_rng(0).normal(size=(600, 2))
WEIGHTS = np.exp(POINTS[:, 0] / 4) * (POINTS[:, 1] > -1)  # too mild a tail to widen the error bar


def first(x):
    return x[:, 0]


def test_compression_matches_numpy():
    means, total = baseline.sample_means(POINTS)
    chosen = baseline.sequential(POINTS, means, 30)
    weights, distance = baseline.bayesian_weights(POINTS[chosen], means[chosen], total)
    rule = design(POINTS, 30, kernel=RBF(1))
    assert_array_equal(rule.nodes, POINTS[chosen])
    assert_allclose([*rule.weights, rule.mmd], [*weights, distance], rtol=1e-5)


@pytest.mark.parametrize(
    "result",
    [
        WeightedSample(POINTS, WEIGHTS, XY, "test"),
        mc.Posterior(POINTS.reshape(2, 300, 2), XY, "test", weights=WEIGHTS.reshape(2, 300)),
    ],
)
def test_the_weights_of_a_result_are_used(result):
    rule, shares = design(result, 40, kernel=RBF(1)), WEIGHTS / WEIGHTS.sum()
    assert (rule.nodes[:, 1] > -1).all()
    assert_allclose(rule.mmd, dense_mmd(np.inf, 1, rule.nodes, rule.weights, POINTS, shares), rtol=1e-5)
    integral = integrate(first, result, 60)
    assert_allclose(integral.value, shares @ POINTS[:, 0], atol=1e-3)
    assert_allclose(integral.monte_carlo_sd, np.linalg.norm(shares * (POINTS[:, 0] - integral.value)), rtol=0.25)


def test_the_monte_carlo_error_is_that_of_f_at_every_draw():
    chains = autoregressive(np.random.default_rng(0), 4, 500, 2, 0.9)
    for measure in (chains, mc.Posterior(chains, XY, "test")):
        result = integrate(lambda x: np.sin(x[:, 0]), measure, 60)
        assert_allclose([result.monte_carlo_sd, result.sd], mc.diagnostics.mcse(np.sin(chains[..., 0])), rtol=0.01)
    islands = WeightedSample(chains.reshape(-1, 2), np.ones(2000), XY, "test", islands=np.arange(2000) // 100)
    assert_allclose(integrate(first, islands, 60).sd, islands.summary()["mcse"][0], rtol=0.01)


@pytest.mark.slow
def test_intervals_cover_the_mean_of_the_distribution_behind_the_draws():
    """Under 84% of 150 intervals, if the true rate is 94%, has a chance below 1 in 10,000 for all three."""
    rng, exact, hits = np.random.default_rng(0), np.array([0, 1, 0.5]), []
    for _ in range(150):
        chains = autoregressive(rng, 4, 500, 2, 0.8)
        low, high = integrate(lambda x: np.column_stack([x[:, 0], x[:, 1] ** 2, x[:, 0] > x[:, 1]]), chains).interval()
        hits.append((low < exact) & (exact < high))
    assert np.mean(hits, axis=0).min() > 0.84


@pytest.mark.slow
@pytest.mark.parametrize("name", HEAVY_DRAWS)
def test_intervals_cover_under_heavy_tailed_draws(name):
    """Under 85% of 100 intervals, if the true rate is 94% or more, has a chance below 1 in 1,000."""
    assert draws_study(1, name)[0] >= 0.85


def test_a_mean_that_does_not_exist_is_a_problem():
    with pytest.warns(mc.ConvergenceWarning, match="or not exist"):
        integrate(np.positive, np.random.default_rng(0).pareto(0.8, 1000))


@pytest.mark.parametrize(("count", "edge"), [(1000, 1.65), (4000, 2)])
def test_a_rare_event_is_no_heavy_tail(count, edge):
    """A warning would fail the test. False alarms: 4 seeds in 100 for the first case, and none for the second."""
    x = np.random.default_rng(0).standard_normal(count)
    result = integrate(lambda x: np.hstack([x > edge, np.maximum(x - edge, 0)]), x, rng=0)
    assert_allclose(result.monte_carlo_sd[0], (x > edge).std() / np.sqrt(count), rtol=0.3)


def test_problems_of_the_draws_are_passed_on():
    assert design(mc.Posterior(POINTS[None], XY, "test", problems=["A chain is stuck."]), 5).problems
    with pytest.warns(mc.ConvergenceWarning, match="stuck"):
        integrate(first, mc.Posterior(POINTS[None], XY, "test", problems=["A chain is stuck."]), 30)
    with pytest.warns(mc.ConvergenceWarning, match="sorted"):
        integrate(first, np.sort(POINTS[:, 0]), 30)


@pytest.mark.parametrize("size", [1000, 40_000])
def test_few_distinct_draws_are_their_own_rule(size):
    states = np.random.default_rng(0).random((size, 3)) < 0.3
    rule = design(states, 100, rng=0)
    result, values = rule.integrate(lambda x: x @ [1, 2, 4]), states @ [1, 2, 4]
    assert (len(rule.nodes), rule.mmd) == (8, 0)
    assert_allclose([result.value, result.sd], [values.mean(), mc.diagnostics.mcse(1.0 * values)])


def test_arrays_as_users_have_them():
    whole = np.round(8 * POINTS)
    expected = design(whole, 20)
    read_only = np.broadcast_to(whole, whole.shape)
    table = pd.DataFrame({"a": whole[:, 0].astype(int), "b": whole[:, 1].astype(np.float32)})
    for given in (np.asfortranarray(whole), whole[::-1].copy()[::-1], read_only, whole.tolist(), table):
        assert_array_equal(design(given, 20).weights, expected.weights)


def test_unequal_axes_and_constant_columns():
    plain = design(np.column_stack([POINTS, np.zeros(600)]), 30)
    scaled = design(np.column_stack([POINTS * [1e200, 1e-200], np.full(600, 1.7e9)]), 30)
    assert_allclose(scaled.weights, plain.weights, rtol=1e-6)


def test_a_rule_does_not_see_later_changes_to_the_draws():
    points = POINTS.copy()
    rule = design(points, 30)
    before = rule.integrate(first).value
    points += 1
    assert rule.integrate(first).value == before


def test_a_subsample_chooses_the_nodes_but_the_weights_fit_every_draw(monkeypatch):
    """The reported MMD is a random estimate, biased upwards; the limits are over four of its sds away."""
    monkeypatch.setattr(draws, "MAX_EXACT", 1000)
    monkeypatch.setattr(draws, "SUBSAMPLE", 1000)
    points = np.random.default_rng(0).normal(size=(12_000, 3))
    rule = design(points, 60, rng=0)
    assert 0.9 < rule.mmd / mmd(RandomVariable(rule.nodes, rule.weights), points, rule.kernel) < 2.5
    assert abs(rule.integrate(first).value - points[:, 0].mean()) < 0.005  # a subsample's mean is 0.03 away


@pytest.mark.slow
def test_a_million_draws_need_little_more_than_their_own_memory():
    points = np.random.default_rng(0).normal(size=(10**6, 4))
    tracemalloc.start()
    rule = design(points, 100, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * points.nbytes
    assert_allclose(rule.weights @ rule.nodes, points.mean(axis=0), atol=0.01)
    assert_allclose(rule.integrate(first).monte_carlo_sd, 1e-3, rtol=0.1)
