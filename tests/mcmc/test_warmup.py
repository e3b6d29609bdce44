"""What warm-up decides for itself: how bold a step to take, and when to stop."""

import numpy as np
import pytest
from scipy import special

import fastmc as mc
from fastmc.geometry.far_mass import mass_beyond
from fastmc.mcmc import HMC, NUTS
from tests.support.checks import assert_moments, ignoring_problems, sample_quietly
from tests.support.executors import PicklingThreads, assert_same
from tests.support.targets import normal


def wide_normal(x):
    return -0.5 * x @ x, -x


def counted(dim, logp):
    calls = []
    return mc.Target(lambda x: calls.append(None) or logp(x), dim, grad=True), calls


def acceptance(model, method=None):
    return sample_quietly(model, method, draws=300, rng=0).stats["acceptance_rate"].mean()


def test_the_step_is_tuned_to_its_target():
    model = mc.Target(lambda x: -2.5 * np.sum(np.log(4 + x**2)), 10, grad="auto")
    assert 0.75 < acceptance(model) < 0.88
    assert acceptance(model, NUTS(target_accept=0.95)) > 0.92


def test_a_normal_of_any_size_takes_two_gradients_a_draw():
    """False alarms: 1 seed in 10,000."""
    posterior = mc.sample(mc.Target(lambda x: -0.5 * x @ x, 300, grad="auto"), rng=0)
    assert posterior.stats["n_steps"].mean() < 2.7
    np.testing.assert_allclose(posterior.stats["acceptance_rate"], 1, atol=1e-6)
    assert_moments(posterior, 0, 1)


@pytest.mark.parametrize("dim", [1, 20])
def test_a_rare_heavy_tail_in_any_direction_gets_full_trajectories(dim):
    """Quarter turns would miss this tail in a third of runs, and give an sd of 1 for 1.7."""
    along = np.full(dim, dim**-0.5)

    def logp(x):
        return np.logaddexp(np.log(0.98), np.log(0.002) + 0.495 * (along @ x) ** 2) - 0.5 * x @ x

    posterior = sample_quietly(mc.Target(logp, dim, grad="auto"), chains=12, draws=20, rng=0)
    assert (posterior.stats["tree_depth"] == 0).any(axis=1).sum() <= 2


def _with_a_wide_part(x):
    """A tenth of the mass is ten times as wide, at a density that is 14 lower."""
    return np.logaddexp(np.log(0.9) - 0.5 * x @ x, np.log(0.1) - 5 * np.log(10) - 0.5 * x @ x / 100)


def test_a_wide_component_of_low_density_gets_full_trajectories():
    posterior = sample_quietly(mc.Target(_with_a_wide_part, 5, grad="auto"), chains=12, draws=20, rng=0)
    assert (posterior.stats["tree_depth"] == 0).any(axis=1).sum() <= 2


def test_far_mass_is_weighed_against_the_draws():
    rng, density = np.random.default_rng(0), mc.Target(_with_a_wide_part, 5, grad="auto").density
    narrow = rng.standard_normal((4, 1000, 5))
    assert mass_beyond(density, narrow) == pytest.approx(0.1 / 0.9, rel=0.5)
    assert mass_beyond(density, narrow * np.where(rng.random((4, 1000, 1)) < 0.1, 10, 1)) < 0.02
    assert mass_beyond(density, narrow * np.where(rng.random((4, 1000, 1)) < 0.015, 10, 1)) > 0.02


@pytest.mark.parametrize(("dim", "n_wide", "width"), [(10, 3, 30), (40, 1, 100), (5, 5, 300)])
def test_far_mass_is_found_in_a_few_coordinates_or_at_a_great_width(dim, n_wide, width):
    def logp(x):
        squares, rest = np.sum(x[:n_wide] ** 2), x @ x - np.sum(x[:n_wide] ** 2)
        return np.logaddexp(-squares / 2, np.log(0.25 / width**n_wide) - squares / width**2 / 2) - rest / 2

    narrow = np.random.default_rng(0).standard_normal((4, 1000, dim))
    assert mass_beyond(mc.Target(logp, dim).density, narrow) == pytest.approx(0.25, rel=0.5)


def test_mass_that_no_chain_reaches_lengthens_the_run_and_is_reported():
    def logp(x):
        return np.logaddexp(-0.5 * x @ x, -20 * np.log(20) - 0.5 * x @ x / 400)

    with pytest.warns(mc.ConvergenceWarning, match="mass far outside"):
        assert mc.sample(mc.Target(logp, 20, grad="auto"), init=np.zeros(20), rng=0).thin == 64


def test_a_thin_ridge_that_the_chains_follow_is_not_taken_for_missed_mass():
    target = mc.Target(lambda x: -x @ x / 18 - 0.5 * ((np.exp(x[0]) * x[1] - 1) / 0.4) ** 2, 2, grad="auto")
    assert all(mc.sample(target, init=[0, 1], rng=seed).problems == [] for seed in range(4))


def test_quarter_turns_keep_a_skewed_distribution():
    """It fails if their ends are always accepted. False alarms: 1 seed in 10,000."""
    posterior = mc.sample(mc.Target(lambda x: 40 * x[0] - np.exp(x[0]), 1, grad="auto"), draws=100_000, rng=0)
    assert (posterior.stats["tree_depth"] == 0).mean() > 0.5
    assert_moments(posterior, special.digamma(40), special.polygamma(1, 40) ** 0.5)


def test_a_posterior_that_is_far_from_normal_gets_quarter_turns_too():
    """The log of an exponential variable. It fails if ends are always accepted. False alarms: 1 seed in 10,000."""
    posterior = mc.sample(mc.Target(lambda x: np.sum(x - np.exp(x)), 3, grad="auto"), chains=16, draws=20_000, rng=0)
    stops_short = (posterior.stats["tree_depth"] == 0).mean(axis=1) > 0.8  # about half do, as its tail is borderline
    assert stops_short.sum() >= 2
    assert_moments(
        mc.Posterior(posterior.draws[stops_short], posterior.variables, "NUTS"), -np.euler_gamma, np.pi / 6**0.5
    )


def test_a_nearly_normal_posterior_starts_from_its_curvature():
    """With no warm-up at all, the scales alone would give an ESS of under 50."""
    covariance = 0.999 ** np.abs(np.subtract.outer(range(30), range(30)))
    posterior = sample_quietly(normal(np.full(30, 50), covariance), warmup=0, rng=0)
    assert posterior.stats["n_steps"].mean() < 6
    assert posterior.summary()["ess_bulk"].min() > 1000


@pytest.mark.parametrize("sampler", [NUTS(target_accept=0.01), HMC(target_accept=0.01, length=4)], ids=["NUTS", "HMC"])
def test_halved_steps_keep_the_distribution(sampler):
    """So low a target has many steps halved. It fails without the check of the way back.

    False alarms: 1 seed in 10,000.
    """
    model = mc.Target(lambda x: x[0] - np.exp(x[0]), 1, grad="auto")
    posterior = sample_quietly(model, sampler, draws=100_000, rng=0)
    assert_moments(posterior, -np.euler_gamma, np.pi / 6**0.5)


@pytest.mark.parametrize("sampler", [NUTS(), HMC()], ids=["NUTS", "HMC"])
def test_a_settled_chain_cuts_only_the_default_warmup_short(sampler):
    """False alarms: 1 seed in 10,000."""
    model, calls = counted(100, wide_normal)
    costs = {}
    for warmup in (0, 1000, None):
        calls.clear()
        posterior = sample_quietly(model, sampler, chains=1, draws=500, warmup=warmup, rng=0)
        costs[warmup] = len(calls) - posterior.stats["n_steps"].sum()
    assert costs[None] - costs[0] < 0.6 * (costs[1000] - costs[0])
    assert np.ptp(posterior.stats["step_size"]) == 0
    assert_moments(posterior, 0, 1)


def test_a_shortened_warmup_gives_one_chain_however_it_is_run():
    model, options = mc.Target(wide_normal, 100, grad=True), {"chains": 1, "rng": 0}
    whole = sample_quietly(model, draws=12, **options)
    np.testing.assert_array_equal(sample_quietly(model, draws=4, thin=3, **options).draws, whole.draws[:, 2::3])
    with PicklingThreads(1) as pool, ignoring_problems():
        parts = mc.sample(model, draws=5, executor=pool, **options)
        parts.extend(7)
    assert_same(parts, whole)


def test_correlations_get_the_whole_warmup():
    """Ending after 400 iterations leaves trajectories of 15 steps or more."""
    covariance = 0.9 ** np.abs(np.subtract.outer(range(110), range(110)))
    posterior = sample_quietly(normal(np.zeros(110), covariance), chains=1, draws=100, rng=0)
    assert posterior.stats["n_steps"].mean() < 15


def test_a_rough_metric_gets_no_long_trajectories():
    """Warm-up takes 1,600 to 1,900 gradients. With uncut trajectories a third of chains take thousands more."""
    precisions = np.logspace(-6, 6, 5)
    model, calls = counted(5, lambda x: (-0.5 * x @ (precisions * x), -precisions * x))
    sample_quietly(model, chains=8, draws=1, rng=0)
    assert len(calls) < 8 * 2000
