"""Funnels, bends, spikes and many modes. Errors may be five of their own standard errors, from 20 islands."""

import numpy as np
import pytest
from scipy import integrate, stats

import fastmc as mc
from bench.baseline.evidence import PROBLEMS
from bench.evidence import finds_mode, normal, skewed
from fastmc.importance import gradient_sample, smc
from tests.support.evidence import quietly

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def neal(x):
    """Neal's funnel, normalised: the first coordinate is N(0, 3^2), and is the log variance of the others."""
    v, dim = x.T[0], x.shape[-1]
    squares = (x.T[1:] ** 2).sum(axis=0) * np.exp(-v)
    return -(v**2) / 18 - ((dim - 1) * v + squares + dim * np.log(2 * np.pi)) / 2 - np.log(3)


def schools(x):
    """Centred eight schools (Rubin 1981) in mu ~ N(0, 5^2), log tau with tau half-Cauchy(5), and the effects."""
    mu, log_tau, effects = x[0], x[1], x[2:]
    squares = (
        mu**2 / 25 + ((effects - mu) ** 2).sum() * np.exp(-2 * log_tau) + (((EFFECTS - effects) / ERRORS) ** 2).sum()
    )
    constant = np.log(2 / (25 * np.pi)) - 8.5 * np.log(2 * np.pi) - np.log(ERRORS).sum()
    return constant - squares / 2 - 7 * log_tau - np.log1p(np.exp(2 * log_tau) / 25)


def schools_log_evidence():
    def marginal(tau):
        likelihood = stats.multivariate_normal.pdf(EFFECTS, None, np.diag(ERRORS**2 + tau**2) + 25)
        return stats.halfcauchy.pdf(tau, scale=5) * likelihood

    return np.log(integrate.quad(marginal, 0, np.inf, epsabs=0)[0])


def compiled(function, dim):
    import numba
    from numba import types

    inner, pointer = numba.njit(function, error_model="numpy"), types.CPointer(types.float64)

    @numba.cfunc(types.intc(types.intp, pointer, pointer, pointer, types.voidptr))
    def logp(dim, x, value, gradient, _):
        value[0] = inner(numba.carray(x, dim))
        return 1

    return mc.Target(logp, dim)


def on_a_cube(name, dim):
    problem = PROBLEMS[name](dim)
    model = mc.Target(problem.loglik, dim, grad="auto", bounds=[(problem.low, problem.high)] * dim)
    return model, stats.uniform(problem.low, problem.high - problem.low), problem.log_integral


@pytest.mark.parametrize("name", PROBLEMS)
def test_hard_problems_in_two_dimensions_take_few_evaluations(name):
    """False alarms: about 1 seed in 100 for the eggbox, which can lose a corner's mode, and fewer for the others."""
    model, start, truth = on_a_cube(name, 2)
    result = smc(model, start=start, threads=1, rng=0)
    assert abs(result.log_evidence - truth) < 5 * result.log_evidence_se < 0.1
    assert result.stats["evaluations"] < 300_000


def test_a_spike_that_no_temperature_shows_is_found():
    """Tempering alone gives 0 for 4.615, and an sd of 0.1. False alarms: 1 seed in 1,000."""
    model, start, truth = on_a_cube("spike_and_slab", 10)
    result = smc(model, start=start, threads=1, rng=0)
    assert abs(result.log_evidence - truth) < min(5 * result.log_evidence_se, 0.05)
    assert np.diag(result.cov()).mean() ** 0.5 == pytest.approx(np.sqrt(0.02 / 101), rel=0.15)


def test_a_spike_off_the_centre_of_the_mode_is_found_from_a_single_trial():
    """It is found in nearly every run, and in 1 of 10 if no trial is followed. False alarms: about 1 seed in 100."""

    def logp(x):
        return np.logaddexp(-x @ x / 2, np.log(5 / 0.05**4) - np.sum((x - 1.2) ** 2) / (2 * 0.05**2))

    model, exact = mc.Target(logp, 4, grad="auto"), np.log(6 * (2 * np.pi) ** 2)
    errors = [smc(model, start=stats.norm(0, 3), threads=1, rng=seed).log_evidence - exact for seed in range(4)]
    assert np.sum(np.abs(errors) < 0.05) >= 3


@pytest.mark.parametrize("n_runs", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_a_spike_is_found_from_its_faint_edge(n_runs):
    """Where no trial sees it above the slab, as in over half of these runs. False alarms: about 1 seed in 100."""

    def logp(x):
        return np.logaddexp(-x @ x / 2, 4 * np.log(30) - 450 * np.sum((x - 1) ** 2)) - 2 * np.log(2 * np.pi)

    model = mc.Target(logp, 4, grad="auto")
    found = [smc(model, start=stats.norm(0, 5), threads=1, rng=seed).log_evidence for seed in range(n_runs)]
    assert np.sum(np.abs(np.subtract(found, np.log(2))) > 0.05) <= 1 + n_runs // 10


@pytest.mark.slow
@pytest.mark.parametrize(("slab", "centre", "narrowing"), [(normal, [1] * 4, 50), (skewed, [0.7, -1.8] * 2, 30)])
def test_a_spike_that_no_move_lands_on_is_found_in_a_cheap_density(slab, centre, narrowing):
    """It is found in 9 runs of 10 or more, and by the moves' own trials in 4 or 5. False alarms: 1 seed in 500."""
    assert sum(finds_mode(slab, np.array(centre), narrowing, seed) for seed in range(100, 130)) >= 22


def test_only_cheap_densities_are_combed_for_spikes():
    rows = np.linspace(0, 1e-3, 5000)
    models = [
        mc.Target(normal, 3, grad="auto"),
        mc.Target(lambda x: normal(x) + np.sum(np.sin(rows * x[0])) / 10, 3, grad="auto", bounds=[(-9, 9)] * 3),
        mc.Target(lambda x: -x @ x / 2, 3),
    ]
    runs = [quietly(smc, model, start=stats.norm(0, 2), particles=100, threads=1, rng=0) for model in models]
    cheap, *costly = (run.stats["evaluations"] for run in runs)
    assert max(costly) < 30_000 < 250_000 < cheap


def test_a_distant_narrow_mode_is_found():
    """Tempering alone loses it, and half of the evidence. False alarms: about 1 seed in 200."""
    centre = np.full(5, 5**0.5)

    def logp(x):
        wide, narrow = -np.sum((x + centre) ** 2) / 2, 5 * np.log(5) - 12.5 * np.sum((x - centre) ** 2)
        return np.logaddexp(wide, narrow) - 2.5 * np.log(2 * np.pi)

    result = smc(mc.Target(logp, 5, grad="auto"), start=stats.norm(0, 10), threads=1, rng=0)
    assert abs(result.log_evidence - np.log(2)) < 5 * result.log_evidence_se < 0.1
    assert result.weights @ (result.points.sum(axis=1) > 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("particles", [300, pytest.param(None, marks=pytest.mark.slow)])
def test_a_sharp_change_of_phase_into_millions_of_modes_is_crossed(particles):
    """With no ceiling the evidence is 7 too low. False alarms: about 1 seed in 500."""
    model, start, truth = on_a_cube("eggbox", 10)
    result = quietly(smc, model, start=start, particles=particles, threads=1, rng=0)
    assert abs(result.log_evidence - truth) < 3.5 * result.log_evidence_se < (3 if particles else 1)
    assert particles or not result.problems


@pytest.mark.slow
def test_smc_reaches_the_neck_of_a_funnel_along_no_axis():
    """Tempering alone gives -1.3. False alarms: about 1 seed in 200."""
    model = mc.Target(lambda x: neal(x - 2 * np.mean(x)), 10, grad="auto")
    result = smc(model, start=stats.norm(0, 10), threads=1, rng=1)
    assert abs(result.log_evidence) < min(5 * result.log_evidence_se, 0.15)


@pytest.mark.slow
def test_gradient_sampling_follows_a_banana_into_its_tails():
    """Proposals of one shape give 2.7. The mean of four sds varies by 0.05. False alarms: about 1 seed in 200."""
    model = mc.Target(
        lambda x: -(x[0] ** 2) / 8 - (x[1] - x[0] ** 2 / 2 + 2) ** 2 / 2 - x[2:] @ x[2:] / 2, 10, grad="auto"
    )
    sds = [quietly(gradient_sample, model, threads=1, rng=seed).cov()[1, 1] ** 0.5 for seed in range(4)]
    assert np.mean(sds) == pytest.approx(3, abs=0.2)


def test_gradient_sampling_on_groups_of_two_rows():
    """Against NUTS. 0.1 is five standard errors. False alarms: 1 seed in 1,000."""
    rng = np.random.default_rng(0)
    group, x = np.arange(120) % 60, rng.standard_normal(120)
    model = mc.GLM(x, x / 2 + rng.standard_normal(60)[group] + rng.logistic(size=120) > 0, "logistic", groups=group)
    result, exact = quietly(gradient_sample, model, threads=1, rng=0), mc.sample(model, draws=2000, threads=1, rng=0)
    assert result.weights @ result["sd(group)"] == pytest.approx(exact["sd(group)"].mean(), abs=0.1)
    assert result.ess > 500


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_interval_for_the_evidence_covers_on_hard_problems(name):
    """False alarms: 1 seed in 1,000 at a true rate of 93%."""
    model, start, truth = on_a_cube(name, 2)
    runs = [quietly(smc, model, start=start, threads=1, rng=seed) for seed in range(40)]
    assert sum(abs(run.log_evidence - truth) < 1.96 * run.log_evidence_se for run in runs) >= 32


def test_smc_reaches_the_neck_of_neals_funnel():
    """With moves of one shape the log variance has a mean and an sd near 1.3. False alarms: about 1 seed in 1,000."""
    result = smc(mc.Target(neal, 6), start=stats.norm(0, 3), particles=400, rng=0)
    assert abs(result.log_evidence) < 5 * result.log_evidence_se < 0.75
    assert (result.mean()[0], result.cov()[0, 0] ** 0.5) == pytest.approx((0, 3), abs=0.65)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["neal", "schools"])
def test_the_interval_for_the_evidence_covers_in_a_funnel(name):
    """False alarms: 1 seed in 2,000 at a true rate of 90%, and 1 in 500 at a true mean error of -0.02."""
    if name == "neal":
        model, start, truth = compiled(neal, 10), stats.norm(0, 3), 0
    else:
        start = stats.multivariate_normal([0, 1] + [0] * 8, [25, 4] + [100] * 8)
        model, truth = compiled(schools, 10), schools_log_evidence()
    runs = [quietly(smc, model, start=start, threads=1, rng=seed) for seed in range(20)]
    errors = np.array([run.log_evidence - truth for run in runs])
    covered = np.sum(np.abs(errors) < 1.96 * np.array([run.log_evidence_se for run in runs]))
    print(f"{name}: covered {covered} of 20, mean error {errors.mean():.3f}, sd {errors.std():.3f}")
    assert covered >= 13
    assert abs(errors.mean()) < 0.05
    assert not any(run.problems for run in runs)
