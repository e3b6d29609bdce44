"""Limits that a density has without declaring them."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc.chains.search import find_peaks
from fastmc.models.walls import Walled, wall_in
from tests.support.checks import sample_quietly, z_limit
from tests.support.executors import PicklingThreads, assert_same

Y = np.linspace(-2, 2, 8)


def exponentials(x):
    return (-x.sum(), -np.ones(len(x))) if (x > 0).all() else (-np.inf, x)


def normal_where(is_inside, dim=2):
    return mc.Target(lambda x: (-0.5 * x @ x, -x) if is_inside(x) else (-np.inf, x), dim, grad=True)


def pole(x):
    with np.errstate(all="ignore"):
        return (-np.inf, x) if x[0] < 0 else (-0.5 * np.log(x[0]) - x[0], -0.5 / x - 1)


@pytest.mark.parametrize(
    ("model", "law", "init"),
    [
        (mc.Target(exponentials, 20, grad=True), stats.expon, None),
        (mc.Target(exponentials, 3, grad=True), stats.expon, [1e-3, 1, 30]),
        (normal_where(lambda x: ((x >= -0.3) & (x <= 1.7)).all(), 3), stats.truncnorm(-0.3, 1.7), None),
        (normal_where(lambda x: (x >= 0).all()), stats.halfnorm, [0, 0]),
        (normal_where(lambda x: (x >= 1).all()), stats.truncnorm(1, np.inf), [2, 2]),
        (normal_where(lambda x: x[0] < -2), stats.truncnorm(-np.inf, -2), None),
        (mc.Target(pole, 1, grad=True), stats.gamma(0.5), None),
    ],
)
def test_a_default_run_takes_walls_for_bounds(model, law, init):
    """Without that, most draws diverge. False alarms: 1 seed in 10,000 for each."""
    posterior = mc.sample(model, init=init, rng=0)
    assert (posterior.problems, posterior.thin) == ([], 1)
    for share in (0.02, 0.5, 0.98):
        is_below = 1.0 * (law.cdf(posterior.draws[..., 0]) < share)
        error = np.sqrt(share * (1 - share) / mc.diagnostics.ess_bulk(is_below))
        assert abs(is_below.mean() - share) < z_limit(3) * error


@pytest.mark.parametrize(
    "is_inside",
    [
        lambda x: x[0] < x[1],
        lambda x: x @ x < 1,
        lambda x: x.max() > 0.5,
        lambda x: not 0.3 < x[0] < 0.5,
        lambda x: x[0] * x[1] > 0,
    ],
    ids=["oblique", "round", "with a door", "with a gap", "in two quadrants"],
)
def test_no_mass_is_shut_out_by_an_edge_that_is_not_a_bound(is_inside):
    model = normal_where(is_inside)
    peak = find_peaks(model, np.random.default_rng(0), True, 1)[0]
    assert wall_in(model, peak, peak.point[None]) is None


def test_a_bound_is_found_beside_an_oblique_edge():
    model = normal_where(lambda x: x[0] > 0.25 and x[1] < x[2], 3)
    peak = find_peaks(model, np.random.default_rng(0), True, 1)[0]
    bounds = wall_in(model, peak, peak.point[None]).bounds
    np.testing.assert_equal([bounds.low, bounds.high], [[0.25, -np.inf, -np.inf], [np.inf] * 3])


def test_a_scale_has_its_wall_found_though_its_effects_hold_it_away():
    def schools(x):
        return np.where(
            x[0] > 0, -8 * np.log(x[0]) - 0.5 * (x[0] ** 2 + np.sum((x[1:] / x[0]) ** 2 + (x[1:] - Y) ** 2)), -np.inf
        )

    model = mc.Target(schools, 9, grad="auto")
    for seed in range(10):
        peak = find_peaks(model, np.random.default_rng(seed), True, 1)[0]
        assert wall_in(model, peak, peak.point[None]).bounds.low[0] == 0


def test_a_way_round_a_wall_that_only_the_draws_show_is_a_problem():
    points = np.random.default_rng(0).standard_normal((4000, 2))
    for door, n_problems in [(2, 1), (np.inf, 0)]:
        chart = Walled(
            normal_where(lambda x, door=door: x[0] > 0 or x[1] > door),
            np.array([[0, -np.inf], [np.inf] * 2]),
            np.ones(2),
        )
        assert sum("goes on beyond" in problem for problem in chart.space.mapping_problems(points)) == n_problems


@pytest.mark.parametrize(
    ("width", "low", "high", "dim"),
    [(1, 10, 30, 1), (1, 20, 21, 2), (1, -60.5, -60, 1), (1, 1e5, 2e5, 2), (1e-6, -3, -2, 2), (1, 15, 16, 20)],
)
def test_a_distant_part_of_the_support_is_reached_or_reported(width, low, high, dim):
    def logp(x):
        is_inside = (x > 0) & (x < width)
        return np.where(np.all(is_inside[1:]) & (is_inside[0] | (x[0] > low) & (x[0] < high)), 0 * x[0], -np.inf)

    posterior = sample_quietly(mc.Target(logp, dim, grad="auto"), init=[width / 2] * dim, rng=0)
    is_reached = ((low < posterior.draws[..., 0]) & (posterior.draws[..., 0] < high)).any()
    assert is_reached or any("limit in 'x[0]'" in problem for problem in posterior.problems)


def test_a_function_that_fails_far_behind_a_wall_does_not_lose_the_run():
    def logp(x):
        return exponentials(x) if x.min() > -1e6 else [][0]

    assert mc.sample(mc.Target(logp, 2, grad=True), init=[1, 1], rng=0).problems == []


def test_the_walls_travel_to_other_processes():
    model = mc.Target(exponentials, 2, grad=True)
    with PicklingThreads(1) as pool:
        assert_same(mc.sample(model, executor=pool, rng=0), mc.sample(model, rng=0))


@pytest.mark.parametrize("method", [None, mc.mcmc.HMC()], ids=["NUTS", "HMC"])
def test_an_edge_that_stays_does_not_shrink_the_step_without_end(method):
    """The lesser of two normals has the mean -1 / sqrt(pi). False alarms: 1 seed in 10,000."""
    model = mc.Target(lambda x: np.where(x[0] < x[1], -0.5 * x @ x, -np.inf), 2, grad="auto")
    posterior = sample_quietly(model, method, rng=0)
    assert np.median(posterior.stats["step_size"]) > 0.05
    assert abs(posterior.summary()["mean"][0] + np.pi**-0.5) < z_limit(1) * posterior.summary()["mcse"][0]
