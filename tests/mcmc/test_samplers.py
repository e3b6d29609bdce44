"""The samplers against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from fastmc.mcmc import HMC, NUTS, AdaptiveMetropolis
from tests.support.checks import assert_moments, sample_quietly, z_limit
from tests.support.targets import normal, standard_normal

SAMPLERS = [NUTS(), HMC(), AdaptiveMetropolis()]


def name_of(sampler):
    return type(sampler).__name__


def funnel(x):
    precision, squares = np.exp(min(-x[0], 500)), x[1:] @ x[1:]
    gradient = -precision * x
    gradient[0] = 0.5 * (precision * squares - len(x) + 1) - x[0] / 9
    return -(x[0] ** 2) / 18 - 0.5 * ((len(x) - 1) * x[0] + precision * squares), gradient


@pytest.mark.parametrize(
    "sampler", [NUTS(0.5), NUTS(0.9, max_depth=2), HMC(0.6), HMC(0.7, n_steps=2), AdaptiveMetropolis()], ids=repr
)
def test_one_kernel_leaves_the_funnel_invariant(sampler):
    """Chains started at exact draws end at exact, independent draws. False alarms: 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    start = rng.standard_normal((3000, 3)) * [3, 1, 1]
    start[:, 1:] *= np.exp(start[:, :1] / 2)
    target = mc.Target(funnel, 3, grad=True)
    end = sample_quietly(target, sampler, chains=3000, init=start, warmup=0, draws=4, rng=rng).draws[:, -1]
    assert (end != start).any(axis=1).mean() > 0.7  # a stuck chain is invariant too
    assert stats.kstest(end[:, 0] / 3, stats.norm.cdf).pvalue > 5e-5
    assert stats.kstest((end[:, 1:] ** 2).sum(axis=1) * np.exp(-end[:, 0]), stats.chi2(2).cdf).pvalue > 5e-5


@pytest.mark.parametrize("sampler", [NUTS(0.3), NUTS(1.2), HMC(1.2)], ids=repr)
def test_long_runs_are_right_with_large_energy_errors(sampler):
    """The log of a gamma variable is skewed, and shows errors in the weights. False alarms: 1 seed in 10,000."""
    target = mc.Target(lambda x: (2 * x[0] - np.exp(x[0]), 2 - np.exp(x)), 1, grad=True)
    posterior = sample_quietly(target, sampler, warmup=0, draws=6000, init=[0.5], rng=0)
    assert_moments(posterior, special.digamma(2), np.sqrt(special.polygamma(1, 2)))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_a_correlated_normal_with_wild_scales_needs_no_tuning(sampler):
    """False alarms: 1 seed in 10,000."""
    sd = np.array([1e-5, 1e-2, 1, 1e2, 1e5])
    mean = np.array([1, -3, 200, 5e3, -1e6])
    correlation = 0.99 ** np.abs(np.subtract.outer(range(5), range(5)))
    assert_moments(mc.sample(normal(mean, correlation * np.outer(sd, sd)), sampler, rng=0), mean, sd)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_heavy_tails(sampler):
    """Student's t with 3 degrees of freedom, by its tail probabilities. False alarms: 1 seed in 10,000."""
    target = mc.Target(lambda x: (-2 * np.log1p(x * x / 3).sum(), -4 * x / (3 + x * x)), 2, grad=True)
    levels = np.array([0.025, 0.25, 0.75, 0.975])
    below = sample_quietly(target, sampler, draws=3000, rng=0).draws[..., None] < stats.t(3).ppf(levels)
    table = mc.diagnostics.describe_chains(below)
    assert np.abs((table["mean"] - levels) / table["mcse"]).max() < z_limit(8)


def test_divergences_are_reported():
    with pytest.warns(mc.ConvergenceWarning) as caught:
        posterior = mc.sample(mc.Target(funnel, 4, grad=True), NUTS(0.5), rng=0)
    assert any("divergent" in problem for problem in posterior.problems)
    assert [str(warning.message) for warning in caught] == posterior.problems
    assert caught[0].filename == __file__


@pytest.mark.parametrize("step_size", [0.05, 0.098, 0.1, 0.105, 0.2, 0.21, 0.39, 0.42, 0.6])
def test_no_step_size_saturates_the_tree_depth(step_size):
    """Near these steps an orbit closes between subtrees. False alarms: 1 seed in 10,000."""
    start = np.random.default_rng(0).standard_normal((4, 200))
    posterior = sample_quietly(standard_normal(200), NUTS(step_size), init=start, warmup=0, draws=100, rng=0)
    assert posterior.stats["n_steps"].max() * step_size < 4 * np.pi
    # The coordinates are uncorrelated, so their spread gives the error of their average.
    assert stats.ttest_1samp((posterior.draws**2).mean(axis=(0, 1)), 1).pvalue > 1e-4


def test_saturated_trees_are_reported():
    posterior = sample_quietly(standard_normal(2), NUTS(0.01, max_depth=3), warmup=0, draws=50, rng=0)
    assert any("maximum tree depth" in problem for problem in posterior.problems)
    assert posterior.stats["n_steps"].max() == 7


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
@pytest.mark.parametrize("warmup", [0, 1, 5, 20, 40, 41, 100])
def test_any_warmup_works(sampler, warmup):
    """False alarms: 1 seed in 10,000."""
    assert_moments(sample_quietly(standard_normal(2), sampler, warmup=warmup, draws=500, rng=0), 0, 1)


@pytest.mark.parametrize("warmup", [0, 1, 5, 20, 200])
def test_a_given_step_size_is_kept(warmup):
    posterior = sample_quietly(standard_normal(2), NUTS(0.37), warmup=warmup, draws=10, rng=0)
    assert (posterior.stats["step_size"] == 0.37).all()


def test_tuning_stops_with_the_warmup():
    step_sizes = mc.sample(standard_normal(3), rng=0).stats["step_size"]
    assert (step_sizes == step_sizes[:, :1]).all()


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_an_improper_posterior_ends_with_a_hint(sampler):
    target = mc.Target(lambda x: special.log_expit(x[0]), 1, grad=lambda x: special.expit(-x))
    try:
        messages = sample_quietly(target, sampler, chains=2, draws=200, rng=0).problems
    except ValueError as error:
        messages = [str(error)]
    assert any("improper posterior" in message for message in messages)


def test_an_infinite_density_is_refused():
    with pytest.raises(ValueError, match=r"\+inf"):
        mc.sample(mc.Target(lambda x: np.inf if x[0] > 2.5 else -0.5 * x @ x, 1), init=[0], rng=0)


def test_gradient_samplers_need_a_gradient():
    with pytest.raises(ValueError, match="needs a gradient"):
        mc.sample(mc.Target(sum, 2), NUTS())
