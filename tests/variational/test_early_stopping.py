import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from bench.baseline import early_stopping as baseline
from fastmc._common.progress import progress_bar
from fastmc._core.variational.entropy import CurvedGLM
from fastmc.importance.evaluation import Job
from fastmc.models import DataTarget
from fastmc.variational import early_stopping
from fastmc.variational.stopping import _Descent, _Runs
from fastmc.variational.stopping_conditions import global_curvature, prior_precision
from tests.support.checks import ignoring_problems

# Linear regression with unit noise and a standard normal prior, where everything has a closed form.
X = np.cos(0.37 * np.outer(np.arange(1, 41), np.arange(1, 6)))
Y = X @ [1, -1, 0.5, 0, 2] + np.sin(np.arange(1, 41) ** 2)
PRECISION = X.T @ X + np.eye(5)
CURVATURE = np.linalg.eigvalsh(PRECISION)[-1]
STEP, PRIOR = 0.1 / CURVATURE, stats.multivariate_normal(np.zeros(5))
LOG_EVIDENCE = stats.multivariate_normal(cov=np.eye(40) + X @ X.T).logpdf(Y)
CONSTANT = -0.5 * np.log(2 * np.pi)


def log_joint(theta):
    residuals = Y - X @ theta
    return 45 * CONSTANT - (residuals @ residuals + theta @ theta) / 2, residuals @ X - theta


LINEAR = mc.Target(log_joint, 5, grad=True)
LOG_COSH = mc.Target(lambda x: (-np.log(np.cosh(x[0])), -np.tanh(x)), 1, grad=True)


def exact_elbo(steps, step_size=STEP):
    mean, cov, shrink = np.zeros(5), np.eye(5), np.eye(5) - step_size * PRECISION
    for _ in range(steps):
        mean, cov = shrink @ mean + step_size * X.T @ Y, shrink @ cov @ shrink
    return log_joint(mean)[0] - np.trace(PRECISION @ cov) / 2 + np.linalg.slogdet(2 * np.pi * np.e * cov)[1] / 2


def with_prior(logprior, **options):
    def loglik(theta, x, y):
        residuals = y - x @ theta
        return CONSTANT - residuals**2 / 2, residuals[:, None] * x

    return DataTarget(loglik, (X, Y), 5, logprior=logprior, **options)


def logistic(rows=60, columns=2, family="logistic", **options):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((rows, columns))
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    y = (rng.random(rows) < special.expit(inputs[:, 0])) * 1.0
    return mc.GLM(inputs, y, family, **{"intercept": False, "prior_scale": 1.5} | options), inputs, y


def weights_after(model, starts, log_start, step_size, steps, exact=True, guarded=True, density=None):
    descent = _Descent(
        Job(model, model, 1, progress_bar(0, "", False)), density or model.density, step_size, exact, guarded
    )
    return _Runs(descent, starts, log_start, np.random.default_rng(0), positions=False).record(0, steps)[:, :, 0]


def test_the_closed_forms_are_the_known_ones():
    computed = [LOG_EVIDENCE, *map(exact_elbo, (0, 10, 20, 100))]
    assert computed == pytest.approx([-56.910694, -153.329951, -67.638339, -59.032643, -95.561429])


@pytest.mark.parametrize("curvature", [None, CURVATURE])
def test_the_bound_is_the_peak_of_the_exact_elbo(curvature):
    """False alarms: about 1 seed in 1,300, by simulation."""
    result = early_stopping(LINEAR, start=PRIOR, step_size=STEP, curvature=curvature, rng=0)
    assert abs(result.bound + 59.03) < 4 * result.se
    assert result.se == pytest.approx(1.51 / 8, rel=0.5)
    assert abs(result.steps - 20) <= 3
    assert (result.guarded, result.exact, result.estimator) == (curvature is None, False, "exact")
    assert result.points.shape == (64, 5)
    assert result.bound - 3 < result.markov_bound(0.05) < LOG_EVIDENCE


def test_the_default_step_gives_the_elbo_of_that_step():
    """False alarms: about 1 seed in 1,500, by simulation."""
    model = with_prior(lambda theta: (5 * CONSTANT - theta @ theta / 2, -theta))
    result = early_stopping(model, start=PRIOR, rng=0)
    assert 0.1 < result.step_size * CURVATURE < 0.3
    assert abs(result.bound - exact_elbo(result.steps, result.step_size)) < 4 * result.se
    assert -61 < result.bound < LOG_EVIDENCE


def test_each_runs_weight_agrees_with_analytic_hessians():
    model, inputs, y = logistic(columns=6)
    starts = np.random.default_rng(1).normal(0, 1.5, (20, 6))
    step = 0.8 / global_curvature(model)
    ours = weights_after(model, starts, stats.norm.logpdf(starts, 0, 1.5).sum(axis=1), step, 25)[:, -1]
    np.testing.assert_allclose(ours, baseline.log_weights(inputs, y, 1.5, starts, step, 25), atol=1e-6)


@pytest.mark.vector
@pytest.mark.parametrize("family", ["logistic", "probit"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_glms_own_hessian_gives_the_weights_that_differences_do(family, intercept):
    """Over several groups of tiles, the last of them padded, and with weights and offsets."""
    rng = np.random.default_rng(2)
    extras = {"weights": rng.integers(1, 4, 1301), "offset": rng.normal(0, 0.3, 1301)} if intercept else {}
    model = mc.GLM(rng.normal(1, 2, (1301, 4)), rng.random(1301) < 0.4, family, intercept=intercept, **extras)
    starts, step = rng.standard_normal((5, model.dim)), 0.8 / global_curvature(model)
    curved = CurvedGLM(model.density, prior_precision(model.linear))
    ours = weights_after(model, starts, np.zeros(5), step, 10, guarded=False, density=curved)
    np.testing.assert_allclose(ours, weights_after(model, starts, np.zeros(5), step, 10), rtol=0, atol=1e-5)


@pytest.mark.vector
def test_the_logistic_pass_keeps_its_digits_at_any_predictor():
    model, inputs, y = logistic(rows=1100)
    curved = CurvedGLM(model.density, prior_precision(model.linear))
    for point in np.outer([1e-3, 1, 30, 1000], [1, -0.5]):
        (value, gradient), eta = curved.evaluate(point), inputs @ point
        exact = special.log_expit((2 * y - 1) * eta).sum() + stats.norm.logpdf(point, 0, 1.5).sum()
        assert value == pytest.approx(exact, rel=1e-13)
        np.testing.assert_allclose(gradient, (y - special.expit(eta)) @ inputs - point / 2.25, rtol=1e-12)


def test_the_linear_estimator_has_the_known_mean_and_variance():
    """False alarms: 1 seed in 10,000."""
    starts, zeros = np.zeros((2000, 5)), np.zeros(2000)
    moved = log_joint(STEP * log_joint(starts[0])[1])[0]
    assert weights_after(LINEAR, starts[:1], zeros[:1], STEP, 1)[0, 1] - moved == pytest.approx(-0.487113, abs=1e-6)
    changes = weights_after(LINEAR, starts, zeros, STEP, 1, exact=False, guarded=False)[:, 1] - moved
    assert abs(changes.mean() + 0.507294) < 4 * np.sqrt(0.00055 / 2000)
    assert changes.var() == pytest.approx(0.00055, rel=0.2)


@pytest.mark.parametrize("step_size", [0.85, 1.5, 3.0])
def test_the_guard_stops_a_folding_step_from_counting_mass_twice(step_size):
    """By quadrature over the start, the weights integrate to at most the evidence, which is pi."""
    grid, spacing = np.linspace(-15, 15, 1200, retstep=True)
    share = np.exp(weights_after(LOG_COSH, grid[:, None], 0 * grid, step_size, 1)[:, 1]).sum() * spacing / np.pi
    jacobians = np.abs(1 - step_size / np.cosh(grid) ** 2)
    unguarded = (jacobians / np.cosh(grid - step_size * np.tanh(grid))).sum() * spacing / np.pi
    assert (unguarded > 1.1) == (step_size > 1)
    assert 0.97 < share < 1.005


def test_dropped_runs_count_against_the_bound():
    """A third of the starts lie outside the bounds; the rest are exact draws. False alarms: 1 seed in 10,000."""
    model = mc.Target(lambda x: (CONSTANT - x[0] ** 2 / 2, -x), 1, grad=True, bounds=[(-0.4, None)])
    result = early_stopping(model, start=stats.norm(), runs=300, rng=0)
    assert abs(result.bound - stats.norm.logcdf(0.4)) < 4 * result.se < 0.3
    assert (result.points > -0.4).all()
    assert len(result.points) == np.isfinite(result.log_weights).sum() < 240


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
def test_a_glm_is_bounded_from_its_prior(family):
    """Against quadrature. False alarms: under 1 seed in 10,000."""
    model, _, _ = logistic(family=family, prior_scale=0.7)
    axis = np.linspace(-2.5, 2.5, 51)
    log_evidence = special.logsumexp([model.log_density([a, b])[0] for a in axis for b in axis]) + 2 * np.log(0.1)
    result = early_stopping(model, start="prior", runs=256, rng=0)
    assert log_evidence - 3 < result.bound < log_evidence + 4 * result.se
    assert result.guarded == (family == "poisson")


def test_the_default_start_gives_a_tight_bound_with_no_prior_to_draw_from():
    """False alarms: 1 seed in 10,000."""
    result = early_stopping(LINEAR, rng=0)
    assert abs(result.bound - LOG_EVIDENCE) < 0.05 + 4 * result.se < 0.3


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
def test_the_default_bound_on_a_glm_with_wide_priors_is_tight(family):
    """Against quadrature. From the prior the gap is 5 or more. False alarms: under 1 seed in 10,000."""
    model, _, _ = logistic(columns=2 - (family == "gaussian"), family=family, prior_scale=30)
    axis = np.linspace(-2.5, 2.5, 101)
    values = [model.density.evaluate(np.array([a, b]))[0] for a in axis for b in axis]
    result = early_stopping(model, rng=0)
    assert abs(result.bound - special.logsumexp(values) - 2 * np.log(0.05)) < 0.1 + 4 * result.se < 0.5
    assert not result.problems


def test_the_global_curvature_is_that_of_the_steepest_point():
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=50)
    model = mc.GLM(rng.normal(3, 2, (50, 3)), rng.random(50) < 0.5, "logistic", weights=weights, prior_scale=0.4)
    hessian = [(model.density.evaluate(-h)[1] - model.density.evaluate(h)[1]) / 2e-5 for h in 1e-5 * np.eye(4)]
    assert global_curvature(model) == pytest.approx(np.linalg.eigvalsh(hessian)[-1], rel=1e-6)


def test_many_parameters_use_the_linear_estimator():
    model, inputs, _ = logistic(rows=40, columns=501, prior_scale=0.1)
    result = early_stopping(model, start="prior", runs=32, rng=0)
    assert result.estimator == "linear"
    assert result.step_size == pytest.approx(0.2 / (np.linalg.norm(inputs, 2) ** 2 / 4 + 100))
    with pytest.raises(ValueError, match="only on average"):
        result.markov_bound()
    with pytest.raises(ValueError, match="at most 500 parameters"):
        early_stopping(model, start="prior", estimator="exact")


def test_a_smooth_network_is_bounded_and_a_relu_one_refused():
    """Against the mean likelihood of prior draws. False alarms: under 1 seed in 10,000."""
    _, inputs, y = logistic(rows=12)
    network, rng = mc.nn.HighwayNetwork(inputs, y, depth=2, width=2), np.random.default_rng(0)
    draws = network.prior.draw(5000, rng)[0]
    likelihoods = [network.rows.evaluate_batch(theta, range(12))[0].sum() for theta in draws]
    log_evidence = special.logsumexp(likelihoods) - np.log(5000)
    result = early_stopping(network, rng=0)
    assert log_evidence - 8 < result.bound < log_evidence + 4 * result.se
    with pytest.raises(ValueError, match="jumps"):
        early_stopping(mc.nn.HighwayNetwork(inputs, y, depth=2, width=2, activation="relu"))


def test_each_run_of_the_linear_estimator_has_its_own_stream():
    model, _, _ = logistic()
    assert len(set(early_stopping(model, estimator="linear", runs=300, rng=1).log_weights)) == 300


@pytest.mark.parametrize(
    ("logprior", "options", "message"),
    [
        (lambda t: (0.0, 0 * t), {}, "more than 1"),
        (lambda t: (-9.0, 0 * t), {}, "more than 1"),
        (lambda t: (-9.0, 0 * t), {"bounds": [(-9, None)] * 5}, "more than 1"),
        (lambda t: (-t @ t / 200, -t / 100), {}, "more than 1"),
        (lambda t: (-20 - t @ t / 200, -t / 100), {}, "less than 1"),
        (lambda t: (-9 - t[1:] @ t[1:] / 2, -t * [0, 1, 1, 1, 1]), {}, "more than 1"),
        (lambda t: (-np.abs(t).sum() - 5 * np.log(2), -np.sign(t)), {}, r"gradient in 'x\[.\]' jumps"),
    ],
)
def test_priors_that_give_no_bound_are_refused(logprior, options, message):
    for start in (PRIOR, None):
        with pytest.raises(ValueError, match=message):
            early_stopping(with_prior(logprior, **options), start=start, rng=0)


def test_a_prior_that_is_improper_only_far_from_the_posterior_is_refused():
    model = DataTarget(
        lambda t, y: -((y - t[0]) ** 2) / 2, (Y,), 1, logprior=lambda t: -np.log1p(t @ t) / 2, grad="auto"
    )
    with pytest.raises(ValueError, match="more than 1"):
        early_stopping(model, rng=0)


def test_a_heavy_tailed_prior_is_accepted():
    model = with_prior(lambda t: (-np.log(np.pi * (1 + t**2)).sum(), -2 * t / (1 + t**2)))
    assert -66 < early_stopping(model, start=PRIOR, runs=32, rng=0).bound < -56


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"start": "prior"}, ValueError, "a prior that it can draw from"),
        ({"start": "posterior"}, ValueError, "start must be"),
        ({"step_size": lambda x: 0.01}, TypeError, "depends on the state"),
        ({"step_size": 1.5 / CURVATURE}, ValueError, "not invertible"),
        ({"step_size": 1.01 / CURVATURE, "curvature": CURVATURE}, ValueError, "invertible only below 1"),
        ({"curvature": 10}, ValueError, "curvature=10 is no bound"),
        ({"estimator": "linear"}, ValueError, "needs a global bound"),
        ({"estimator": "linear", "curvature": CURVATURE, "step_size": 7 * STEP}, ValueError, "at most 0.68"),
        ({"model": mc.Target(np.sum, 5)}, ValueError, "needs a gradient"),
        ({"model": log_joint}, TypeError, "model"),
        ({"runs": 1}, ValueError, "runs"),
        ({"runs": 10**13}, ValueError, "GB"),
    ],
)
def test_settings_that_give_no_bound_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        early_stopping(**{"model": LINEAR, "start": PRIOR, "rng": 0} | options)


def test_a_false_curvature_is_caught_on_the_way():
    with pytest.raises(ValueError, match="where a run went"):
        early_stopping(LOG_COSH, start=stats.norm(8), curvature=0.1, rng=0)


@pytest.mark.usefixtures("close_figures")
def test_a_bound_that_is_still_rising_is_reported_and_plotted():
    with pytest.warns(mc.ConvergenceWarning, match="still rising after 3 steps"):
        result = early_stopping(LINEAR, start=PRIOR, max_steps=3, rng=0)
    np.testing.assert_array_equal(result.plot().axes[0].lines[0].get_ydata(), result.path)


def test_a_wrong_gradient_is_reported():
    wrong = mc.Target(lambda theta: (log_joint(theta)[0], 0.5 * log_joint(theta)[1]), 5, grad=True)
    with ignoring_problems():
        assert "gradient" in early_stopping(wrong, start=PRIOR, runs=16, rng=0).problems[0]


def test_a_gradient_in_single_precision_gives_the_same_bound():
    def bound(dtype):
        def logp(x):
            offset = x.astype(dtype) - 3
            return float(-12.5 * offset @ offset), (-25 * offset).astype(float)

        model = mc.Target(logp, 3, grad=True)
        return early_stopping(model, start=stats.norm(3, 2), curvature=30, runs=40, max_steps=30, rng=0).bound

    assert bound(np.float32) == pytest.approx(bound(np.float64), abs=0.03)
