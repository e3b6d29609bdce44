"""Control variates, the automatic settings, the bias checks, and the contract with the driver."""

import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import fastmc as mc
from bench.problems import flights, logistic_data
from fastmc._core.sgmcmc.gradient import BatchGradient
from fastmc._core.sgmcmc.slopes import row_slopes
from fastmc.linear import families
from fastmc.optimize import ModeNotFoundError
from fastmc.optimize.mode import find_mode
from fastmc.sgmcmc import SGHMC, SGLD, SGNHT, Decay, DivergenceError
from fastmc.sgmcmc.bias import bias_problems
from fastmc.sgmcmc.estimator import Estimator
from fastmc.sgmcmc.variates import make_variates
from tests.support.checks import assert_moments, sample_quietly, z_limit
from tests.support.row_models import loglik, logprior, robust_data, robust_regression


def glm(family, n_rows=4000):
    """It has a level of 30 rows, and weights."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((n_rows, 2)) + 3, np.arange(n_rows) < 30])
    mean = np.exp(X @ [0.3, -0.2, 0.5])
    y = {
        "logistic": rng.random(n_rows) < mean / (1 + mean),
        "probit": rng.random(n_rows) < mean / (1 + mean),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.poisson(rng.gamma(2, mean / 2)),
        "gamma": rng.gamma(2, mean / 2),
        "gaussian": mean + rng.standard_t(4, n_rows),
    }
    return mc.GLM(X, y[family], family, weights=rng.integers(0, 3, n_rows))


def normal(sd=1.0):
    return mc.Target(lambda x: (-0.5 * x @ x / sd**2, -x / sd**2), 1, grad=True)


def assert_close(posterior, reference):
    summary = posterior.summary()
    assert np.abs(summary["sd"] / reference["sd"] - 1).max() < 0.05
    assert np.abs((summary["mean"] - reference["mean"]) / reference["sd"]).max() < 0.1
    assert not posterior.exact


FAMILIES = ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"]


@pytest.mark.parametrize("kind", [*FAMILIES, "user", "uniform"])
def test_gradient_estimates_are_unbiased(kind):
    """Three sds out, where the remainder matters, and allowing for the secant. False alarms: 1 seed in 10,000."""
    model = glm(kind) if kind in FAMILIES else robust_regression(*robust_data(5000), compiled=True)
    rng, mode = np.random.default_rng(0), find_mode(model)
    variates = None if kind == "uniform" else make_variates(model, mode, 1, rng)
    estimator, z = Estimator(model, 33, mode.whitening, variates), np.full(model.dim, 3.0)
    estimates = estimator.gradient.evaluate(np.tile(z, (4000, 1)), rng)
    exact = model.density.evaluate(estimator.to_model(z))[1] @ mode.factor
    assert (
        np.abs(estimates.mean(axis=0) - exact) < 0.005 + z_limit(model.dim) * estimates.std(axis=0) / 4000**0.5
    ).all()
    assert (estimates.std(axis=0).max() < 2) == (kind != "uniform")


def test_batches_are_uniform_and_independent():
    """Each gradient counts its batch's rows. False alarms: 1 seed in 10,000."""
    counting = mc.DataTarget(lambda x, row: (0 * row, np.eye(7)[row]), (np.arange(7),), 7, logprior=logprior)
    counts = BatchGradient(counting.rows, 3).evaluate(np.zeros((5000, 7)), np.random.default_rng(0)) * 3 / 7
    z = (counts - 3 / 7) / np.sqrt(3 / 7 * 6 / 7)
    assert np.abs(z.mean(axis=0)).max() < z_limit(14) / 5000**0.5
    assert np.abs((z[1:] * z[:-1]).mean(axis=0)).max() < z_limit(14) / 5000**0.5


@pytest.mark.parametrize("method", [SGHMC, pytest.param(SGLD, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", ["logistic", pytest.param("gamma", marks=pytest.mark.slow)])
def test_defaults_match_nuts_on_a_glm(family, method):
    """The limits are over four Monte Carlo errors. False alarms, mostly a reported bias: 1 seed in 1,000."""
    model = glm(family)
    posterior = mc.sample(model, method(), draws=2500, rng=0)
    assert_close(posterior, mc.sample(model, mc.mcmc.NUTS(), draws=2500, rng=1).summary())
    assert (posterior.stats["rows_read"] < 300 * posterior.stats["n_steps"]).all()


@pytest.mark.slow
def test_defaults_match_a_conjugate_posterior_from_a_distant_init():
    """False alarms: 1 seed in 1,000."""
    y = np.random.default_rng(0).normal(5e4, 1, 3000)
    model = mc.DataTarget(lambda x, y: (-0.5 * (y - x) ** 2, y - x), (y,), 1, logprior=lambda x: (0.0, 0 * x))
    posterior = mc.sample(model, SGHMC(), init=[0], rng=0)
    assert_moments(posterior, y.mean(), 3000**-0.5)
    assert posterior.method == "SGHMC"


@pytest.mark.slow
def test_a_skewed_posterior_gets_a_smaller_step():
    """A level with no successes. False alarms: 1 seed in 500."""
    X, y = logistic_data(3000, 2)
    y[:30] = 0
    model = mc.GLM(np.column_stack([X, np.arange(3000) < 30]), y, "logistic")
    posterior = mc.sample(model, SGHMC(), draws=5000, rng=0)
    assert posterior.stats["step_size"].max() < 1
    assert_close(posterior, mc.sample(model, mc.mcmc.NUTS(), draws=6000, rng=1).summary())


@pytest.mark.slow
def test_a_small_batch_gets_a_smaller_step():
    """The reference is the normal approximation, which 20,000 rows make accurate. False alarms: 1 seed in 1,000."""
    model = robust_regression(*robust_data(20_000), compiled=True)
    posterior, mode = mc.sample(model, SGHMC(batch_size=20), draws=2000, rng=0), find_mode(model)
    assert posterior.stats["step_size"].max() < 0.25
    draws = model.constrain(mode.mode + np.random.default_rng(0).standard_normal((100_000, 4)) @ mode.factor.T)
    assert_close(posterior, {"mean": draws.mean(axis=0), "sd": draws.std(axis=0)})


def test_a_named_sampler_runs_however_few_the_rows():
    posterior = mc.sample(robust_regression(*robust_data(100), compiled=True), SGLD(), rng=0)
    assert (posterior.method, posterior.exact) == ("SGLD", False)


@pytest.mark.parametrize(
    "sampler", [SGLD(0.5, integrator="euler"), SGHMC(1.6, integrator="euler", friction=0.2), SGLD(2e-4, 16, False)]
)
def test_a_large_step_is_reported_as_biased(sampler):
    with pytest.warns(mc.ConvergenceWarning) as caught:
        posterior = mc.sample(mc.GLM(*logistic_data(5000, 5, 0), "logistic"), sampler, thin=5, rng=0)
    assert [str(warning.message) for warning in caught] == posterior.problems
    assert posterior.problems[0].startswith("The draws are biased: by Stein's identities, the variance is on average")


def test_a_narrow_oblique_direction_that_is_too_wide_is_reported():
    """Euler's step doubles its variance, which adds 2.5% to each coordinate's spread. Misses: 1 seed in 10,000."""
    precision = np.eye(40) + 19 / 40
    model = mc.Target(lambda x: (-0.5 * x @ precision @ x, -precision @ x), 40, grad=True)
    sampler = SGLD(0.05, precondition=False, integrator="euler")
    problems = sample_quietly(model, sampler, chains=1, warmup=10, thin=10, draws=1000, rng=0).problems
    (found,) = re.findall(r"squared gradient shows .* about (\S+)", " ".join(problems))
    assert float(found) == pytest.approx((20 * 2 + 39 / 0.975) / 59, abs=0.25)


def test_noisy_batches_on_a_network_are_reported():
    """Predictions are a fifth too wide, which no one weight shows. The noise is 15 standard errors: no seed misses."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (100, 1))
    y = np.sin(1.5 * X[:, 0]) + rng.normal(0, 0.5, 100)
    network = mc.nn.HighwayNetwork(X, y, "gaussian", depth=3, width=3, sigma=0.5)
    sampler = SGHMC(0.01, 32, friction=4, steps_per_draw=30)
    problems = sample_quietly(network, sampler, chains=2, warmup=300, draws=500, threads=1, rng=0).problems
    assert any("biased" in problem for problem in problems)


@pytest.mark.parametrize("sampler", [SGLD(0.02, 10, False), SGHMC(0.04, 10, False, friction=2)])
def test_the_widening_by_batch_noise_is_estimated(sampler):
    """The gradient's variance is 50 along one line, and both steps give 1% for each unit. False alarms: 1 in 10,000."""
    pulls = np.outer(np.resize([1, -1], 100), np.full(50, (0.05 / 50) ** 0.5))
    model = mc.DataTarget(lambda x, a: (a @ x, a), (pulls,), 50, logprior=lambda x: (-0.5 * x @ x, -x))
    rng = np.random.default_rng(0)
    exact_draws, heating = rng.standard_normal((1, 600, 50)), sampler._heating(sampler.step_size)
    (problem,) = bias_problems(Estimator(model, 10), exact_draws, np.ones(600), heating, rng)
    assert float(re.findall(r"batches' noise, .* about (\S+)", problem)[0]) == pytest.approx(1.5, abs=0.12)


def test_exact_draws_from_a_density_with_kinks_pass():
    """Most of its curvature is in the kinks, where no derivative sees it. False alarms: 1 seed in 1,000."""
    model = mc.Target(lambda x: (-np.abs(x).sum() - 0.5 * x @ x, -np.sign(x) - x), 3, grad=True)
    rng, shape = np.random.default_rng(0), (2, 1000, 3)
    draws = rng.choice([-1, 1], shape) * (stats.truncnorm(1, np.inf).rvs(shape, random_state=rng) - 1)
    assert bias_problems(Estimator(model), draws, np.ones(1000), 0, rng) == []


@pytest.mark.slow
def test_a_small_textbook_step_is_not_reported():
    """False alarms: 1 seed in 1,000."""
    model = mc.GLM(*logistic_data(1100, 3, 0), "logistic")
    posterior = sample_quietly(model, SGLD(1e-4, 400, False), thin=20, draws=500, warmup=20, rng=0)
    assert not any("biased" in problem for problem in posterior.problems)


def test_decreasing_steps_weight_the_summary(tmp_path, close_figures):
    """The first steps are long and biased, and hold few draws but much of the time. False alarms: 1 seed in 10,000."""
    sampler = SGLD(0.5, precondition=False, schedule=Decay(0.5, 100))
    posterior = sample_quietly(normal(), sampler, draws=5000, warmup=10, thin=2, rng=0)
    steps = (0.5 / np.sqrt(1 + np.arange(10, 10_010) / 100)).reshape(-1, 2).sum(axis=1)
    np.testing.assert_allclose(posterior.weights, np.tile(steps / (4 * steps.sum()), (4, 1)))
    x, summary = posterior.draws[..., 0], posterior.summary()
    assert summary["mean"][0] == pytest.approx((posterior.weights * x).sum())
    assert summary["sd"][0] ** 2 == pytest.approx((posterior.weights * (x - summary["mean"]) ** 2).sum())
    assert posterior.weights[x <= summary["q97.5"]].sum() == pytest.approx(0.975, abs=1e-3)
    assert_moments(posterior, 0, 1)
    assert summary["mcse"][0] == pytest.approx(np.sqrt(2 / (4 * steps.sum())), rel=0.25)
    assert posterior.to_arviz().posterior["x"].shape == (4, 5000, 1)
    assert posterior.plot().axes
    posterior.save(tmp_path / "run")
    copy = mc.load(tmp_path / "run")
    np.testing.assert_array_equal(copy.summary()["mean"], summary["mean"])


def test_a_network_is_sampled_with_a_given_step():
    model = mc.nn.HighwayNetwork(*logistic_data(300, 3), depth=2, width=4)
    with pytest.raises(ModeNotFoundError, match="Pass a step_size"):
        mc.sample(model, SGHMC(), rng=0)
    draws = sample_quietly(model, SGHMC(0.01), chains=1, warmup=0, draws=100, rng=0).draws[0]
    assert np.ptp(draws, axis=0).min() > 0


def test_an_interrupt_keeps_the_draws_and_skips_the_checks():
    calls = []

    def interrupted(theta, X, y):
        calls.append(len(y))
        if calls.count(8) == 200:
            raise KeyboardInterrupt
        return loglik(theta, X, y)

    model = mc.DataTarget(interrupted, robust_data(500), 4, logprior=logprior, bounds=[None] * 3 + [(0, None)])
    posterior = sample_quietly(model, SGLD(1e-5, 8, False), chains=1, warmup=0, draws=10**5, rng=0)
    assert "interrupted" in posterior.problems[0]
    assert calls[-200:] == [8] * 200
    assert calls.count(8) == 200


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("method", [SGLD, SGHMC])
def test_an_unstable_step_is_an_error(method):
    with pytest.raises(DivergenceError, match=r"at step \d+, of length 0.01. Use a smaller step_size"):
        mc.sample(normal(1e-3), method(1e-2, precondition=False), rng=0)


@pytest.mark.parametrize(("tilt", "is_reported"), [(0, True), (10, False)])
def test_a_second_mode_is_reported_if_it_holds_mass(tilt, is_reported):
    """The rows fix the square of x. The chains agree with each other, and with the gradient."""
    y = np.random.default_rng(0).normal(4, 1, 500)
    model = mc.DataTarget(
        lambda x, y: -0.5 * (y - x[0] ** 2) ** 2, (y,), 1, logprior=lambda x: tilt * x[0], grad="auto"
    )
    problems = sample_quietly(model, SGHMC(), rng=0).problems
    assert any("several modes" in problem for problem in problems) == is_reported


def test_without_a_mode_a_step_size_is_asked_for():
    ridge = mc.Target(lambda x: (-0.5 * x.sum() ** 2, -x.sum() * np.ones(2)), 2, grad=True)
    with pytest.raises(ModeNotFoundError, match=r"no usable mode.*Pass a step_size"):
        mc.sample(ridge, SGHMC(), rng=0)
    assert "own scale" in sample_quietly(ridge, SGHMC(0.1), draws=10, warmup=0, rng=0).problems[0]


def test_a_wrong_gradient_is_reported():
    wrong = mc.DataTarget(lambda x, y: (-0.5 * (y - x) ** 2, 2 * (y - x)), (np.ones(500),), 1, logprior=logprior)
    posterior = sample_quietly(wrong, SGLD(1e-4, precondition=False), draws=10, warmup=0, rng=0)
    assert "finite differences" in posterior.problems[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SGLD(precondition=False), ValueError, "needs a step_size when"),
        (lambda: SGNHT(), ValueError, "SGNHT needs a step_size"),
        (lambda: SGLD(-1), ValueError, "step_size"),
        (lambda: SGLD(batch_size=0.5), ValueError, "batch_size"),
        (lambda: SGLD(integrator="baoab"), ValueError, "leimkuhler_matthews"),
        (lambda: SGHMC(precondition="no"), TypeError, "True or False"),
        (lambda: SGHMC(schedule=0.3), TypeError, "Decay"),
        (lambda: Decay(2), ValueError, "at most 1"),
        (lambda: mc.sample(mc.GLM([1, 2], [0, 1], "logistic", groups=[0, 1]), SGLD()), ValueError, "SGLD needs"),
        (lambda: mc.sample(normal(), SGLD(batch_size=5)), ValueError, "needs rows"),
        (lambda: mc.sample(mc.Target(lambda x: -x @ x, 1), SGLD()), ValueError, "needs a gradient"),
    ],
)
def test_bad_settings_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["flights", "robust"])
def test_defaults_on_tall_data(problem):
    """Against an exact sampler. The limits are about 3.5 Monte Carlo errors. False alarms: 1 seed in 30 on flights."""
    if problem == "flights":
        model = mc.GLM(*flights(), "logistic")
        reference = mc.sample(model, mc.mcmc.NUTS(), draws=5000, rng=1).summary()
    else:
        data = robust_data(200_000, 5)
        model, reference = robust_regression(*data), reweighted_normal(robust_regression(*data, compiled=True))
    for method in (SGHMC, SGLD):
        posterior = mc.sample(model, method(), rng=0)
        assert_close(posterior, reference)
        print(problem, method.__name__, describe_errors(posterior.summary(), reference))


def reweighted_normal(model, n=1000):
    """Importance sampling from the normal approximation, on points whose own mean and covariance are exact."""
    mode, z = find_mode(model), np.random.default_rng(0).standard_normal((n // 2, model.dim))
    z = np.concatenate([z, -z])
    z = z @ np.linalg.inv(np.linalg.cholesky(z.T @ z / n)).T
    points = mode.mode + z @ mode.factor.T
    weights = np.exp([model.density.evaluate(point)[0] - mode.value for point in points] + 0.5 * (z**2).sum(axis=1))
    assert weights.std() < 0.1 * weights.mean()
    mean = np.average(thetas := model.constrain(points), axis=0, weights=weights)
    return {"mean": mean, "sd": np.sqrt(np.average((thetas - mean) ** 2, axis=0, weights=weights))}


def describe_errors(summary, reference):
    ratios, shifts = summary["sd"] / reference["sd"], (summary["mean"] - reference["mean"]) / reference["sd"]
    return f"sds {ratios.min():.3f} to {ratios.max():.3f}, means within {np.abs(shifts).max():.3f} sd"


@pytest.mark.parametrize("n_rows", [1, 7, 8, 13])
def test_row_slopes_take_any_number_of_rows(n_rows):
    eta, y = np.linspace(-2, 2, n_rows), 1.0 * (np.arange(n_rows) % 2)
    slopes, curvatures = row_slopes(families.FAMILIES["logistic"].kernel, 0.0, eta, y)
    np.testing.assert_allclose(slopes, y - expit(eta), rtol=1e-10)
    np.testing.assert_allclose(np.abs(curvatures), expit(eta) * expit(-eta), rtol=1e-10)
