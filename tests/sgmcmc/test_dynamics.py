"""The kernels against closed forms, quadrature, the NumPy baseline and each other."""

import numba
import numpy as np
import pytest
from numba import types
from scipy import integrate

import fastmc as mc
from bench.baseline import sgmcmc as baseline
from bench.problems import logistic_data
from fastmc.sgmcmc import SGHMC, SGLD, SGNHT, SGRHMC, SGRLD, Recipe
from tests.support.checks import sample_quietly, z_limit
from tests.support.row_models import LOGLIK, LOGP, POINTER

FIELD = types.intc(types.intp, POINTER, POINTER, types.voidptr)
J = np.array([[0.0, -1.0], [1.0, 0.0]])


@numba.njit
def energy(shape, x):
    """A normal, a double well, and a curved ridge in two dimensions."""
    if shape == 0:
        return x[0] ** 2 / 2, x[0], 0.0
    if shape == 1:
        return x[0] ** 4 - 2 * x[0] ** 2, 4 * x[0] ** 3 - 4 * x[0], 0.0
    gap = 4 * (x[1] + 1.2) - x[0] ** 2
    return x[0] ** 4 / 10 + gap**2 / 2, 0.4 * x[0] ** 3 - 2 * x[0] * gap, 4 * gap


@pytest.fixture(scope="module")
def noisy():
    """noisy(shape, V): one of those targets, whose gradient from a batch of one row has variance V."""

    @numba.cfunc(LOGLIK)
    def loglik(dim, x, row, value, gradient, _):
        value[0], first, second = energy(row[0], x)
        value[0] = -value[0] / 4
        for j in range(dim):
            gradient[j] = (row[1 + j] - (second if j else first)) / 4
            value[0] += row[1 + j] * x[j] / 4
        return 1

    @numba.cfunc(LOGP)
    def flat(dim, x, value, gradient, _):
        value[0] = 0.0
        for j in range(dim):
            gradient[j] = 0.0
        return 1

    def model(shape, variance):
        signs = np.sqrt(variance) * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        return mc.DataTarget(loglik, (np.full(4, shape), signs), 1 + shape // 2, logprior=flat)

    return model


@pytest.fixture(scope="module")
def metrics():
    """The inverse metric 1.5 sqrt(U + c) for each target, with c large enough to keep it smooth."""

    def metric(shape, offset):
        @numba.cfunc(FIELD)
        def field(n, x, out, _):
            for j in range(n):
                out[j] = 1.5 * np.sqrt(energy(shape, x)[0] + offset)
            return 1

        return field

    return [metric(0, 0.5), metric(1, 1.5), metric(2, 0.5)]


def run(model, sampler, thin, draws=10_000):
    return sample_quietly(model, sampler, draws=draws, thin=thin, warmup=100, init=np.zeros(model.dim), rng=0)


def assert_mean(values, expected, bias=0.0):
    """Equal within Monte Carlo error, beyond an allowed step bias. False alarms: 1 seed in 10,000."""
    assert abs(values.mean() - expected) < bias + z_limit(1) * mc.diagnostics.mcse(values)


h, C, V = 0.5, 1.5, 2.0


@pytest.mark.parametrize(
    ("sampler", "variance"),
    [
        (SGLD(h, 1, False, integrator="euler"), (1 + h * V / 2) / (1 - h / 2)),
        (SGLD(h, 1, False), 1 + h * V / (2 - h)),
        (
            SGHMC(h, 1, False, friction=C, integrator="euler"),
            (1 + h * V / (2 * C)) * (1 - C * h / 2) / (1 - C * h / 2 - h * h / 4),
        ),
        (SGHMC(h, 1, False, friction=C), 1 + h * h * V / np.tanh(C * h / 2) / (4 - h * h)),
        (Recipe(1, step_size=h, batch_size=1, B=V), 1 / (1 - h / 2)),
    ],
    ids=["Euler", "Leimkuhler-Matthews", "SGHMC", "BAOAB", "noise subtracted"],
)
def test_stationary_variances_match_closed_forms(noisy, sampler, variance):
    """The error of each is under 1%. False alarms: 1 seed in 10,000."""
    assert_mean(run(noisy(0, V), sampler, thin=5).draws[..., 0] ** 2, variance)


@pytest.mark.parametrize("integrator", ["baoab", "euler"])
def test_the_thermostat_absorbs_gradient_noise(noisy, integrator):
    """SGHMC would give a variance of 2 here. False alarms: under 1 seed in 10,000."""
    posterior = run(noisy(0, 100), SGNHT(0.02, 1, False, integrator=integrator), thin=50)
    assert_mean(posterior.draws[..., 0] ** 2, 1, bias=0.05)


def line_moment(shape, tilt=lambda x: 1):
    def weight(x):
        return tilt(x) * np.exp(-energy.py_func(shape, [x])[0])

    return integrate.quad(lambda x: x * x * weight(x), -9, 9)[0] / integrate.quad(weight, -9, 9)[0]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0, *(pytest.param(shape, marks=pytest.mark.slow) for shape in (1, 2))])
@pytest.mark.parametrize("method", [SGLD, SGHMC, SGRLD, SGRHMC])
def test_the_three_synthetic_targets_are_recovered(noisy, metrics, method, shape):
    """With unit gradient noise, against quadrature. False alarms: under 3 seeds in 10,000."""
    settings = {"inverse_metric": metrics[shape]} if method in (SGRLD, SGRHMC) else {}
    step, thin = (0.002, 100) if method is SGRLD else (0.01, 50)
    draws = run(noisy(shape, 1), method(step, 1, False, **settings), thin, draws=5000).draws
    if shape < 2:
        assert_mean(draws[..., 0] ** 2, line_moment(shape), bias=0.015)
        assert_mean(draws[..., 0], 0)
    else:
        assert_mean(draws[..., 0] ** 2, 1.068815, bias=0.015)
        assert_mean(draws[..., 1], -0.932796, bias=0.005)
        assert_mean((draws[..., 1] + 0.932796) ** 2, 0.147352, bias=0.003)


@pytest.mark.parametrize(("method", "power"), [(SGRLD, 1), (SGRHMC, 0.5)])
def test_leaving_out_gamma_samples_another_law_and_is_reported(noisy, metrics, method, power):
    """The density is then tilted by a power of the metric. False alarms: under 1 seed in 10,000."""
    posterior = run(noisy(0, 1), method(0.01, 1, inverse_metric=metrics[0], gamma=0), thin=100, draws=5000)
    squares = posterior.draws[..., 0] ** 2
    assert_mean(squares, line_moment(0, lambda x: (x * x + 1) ** (-power / 2)), bias=0.015)
    assert squares.mean() < 0.9
    assert any("biased" in problem for problem in posterior.problems)


@pytest.mark.slow
@pytest.mark.parametrize("method", [pytest.param("SGRLD", marks=pytest.mark.slow), "SGRHMC", "Recipe"])
def test_dense_state_dependent_matrices_keep_the_target(noisy, method):
    """Gamma is by differences, and its off-diagonal terms matter. False alarms: under 3 seeds in 10,000."""

    @numba.cfunc(FIELD)
    def matrix(n, x, out, _):
        out[0], out[3] = 1 + 0.5 * x[0] / (1 + abs(x[0])), 0.5
        out[1] = out[2] = 0.4 * x[1] / (1 + abs(x[1])) * x[0] / (1 + abs(x[0])) + 0.2 * np.sin(3 * x[1])
        return 1

    if method == "Recipe":

        @numba.cfunc(FIELD)
        def curl(n, x, out, _):
            out[1] = 0.5 * np.sin(x[0] + 2 * x[1])
            out[2] = -out[1]
            return 1

        sampler = Recipe(matrix, curl, step_size=0.005, dense=True)
    else:
        sampler = getattr(mc.sgmcmc, method)(0.005, inverse_metric=matrix, dense=True)
    draws = run(noisy(2, 0), sampler, thin=60, draws=4000).draws
    assert_mean(draws[..., 0], 0, bias=0.01)
    assert_mean(draws[..., 0] ** 2, 1.068815, bias=0.015)
    assert_mean(draws[..., 1], -0.932796, bias=0.005)


def diagonal_metric(x):
    return 1 + x**2


def dense_metric(x):
    return np.eye(2) + np.outer(x, x)


def path(model, sampler, steps):
    return sample_quietly(model, sampler, chains=1, warmup=0, draws=steps, init=[0.5, -1], threads=1, rng=1).draws


@pytest.mark.parametrize(
    "sampler",
    [
        SGLD(0.01, 1, False, integrator="euler"),
        SGRLD(0.01, 1, inverse_metric=diagonal_metric),
        SGRLD(0.01, 1, inverse_metric=dense_metric),
        SGRLD(0.01, 1, inverse_metric=[[2, 0.5], [0.5, 1]]),
    ],
    ids=["SGLD", "diagonal", "dense", "constant"],
)
def test_langevin_kernels_follow_the_path_of_their_recipe(noisy, sampler):
    np.testing.assert_allclose(path(noisy(2, 1), sampler, 50), path(noisy(2, 1), sampler.recipe(2), 50), atol=1e-7)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (SGHMC, {"friction": 2, "integrator": "euler"}),
        (SGHMC, {"friction": 2}),
        (SGNHT, {"friction": 2, "integrator": "euler"}),
        (SGNHT, {"friction": 2}),
        (SGRHMC, {"inverse_metric": diagonal_metric, "gamma": lambda x: x / np.sqrt(1 + x**2)}),
        pytest.param(SGRHMC, {"inverse_metric": dense_metric}, marks=pytest.mark.slow),
    ],
)
def test_momentum_kernels_converge_to_the_path_of_their_recipe(noisy, method, settings):
    """They split the step differently, so under the same noise the paths differ by a multiple of h."""
    sampler = method(0.001, 1, False, **settings)
    fast, general = path(noisy(2, 1), sampler, 800), path(noisy(2, 1), sampler.recipe(2), 800)
    assert np.ptp(fast, axis=1).max() > 0.3
    assert np.abs(fast - general).max() < 0.02


def test_a_given_gamma_equals_the_one_by_differences(noisy):
    given = SGRLD(0.01, inverse_metric=dense_metric, gamma=lambda x: 3 * x)
    found = SGRLD(0.01, inverse_metric=dense_metric)
    np.testing.assert_allclose(path(noisy(2, 0), given, 50), path(noisy(2, 0), found, 50), atol=1e-7)


@pytest.mark.vector
@pytest.mark.parametrize("method", ["SGLD", "SGHMC"])
def test_textbook_chains_on_a_glm_match_the_numpy_baseline(method):
    """Both are three times too wide, by the same gradient noise. False alarms: 1 seed in 10,000."""
    X, y = logistic_data(2000, 5, correlation=0)
    X /= X.std(axis=0)
    model, rng = mc.GLM(X, y, "logistic", intercept=False, prior_scale=0.1), np.random.default_rng(1)
    if method == "SGLD":
        sampler, theirs = SGLD(1e-3, 40, False, integrator="euler"), baseline.sgld
        settings = [1e-3]
    else:
        sampler, theirs = SGHMC(0.02, 40, False, friction=20, integrator="euler"), baseline.sghmc
        settings = [0.02, 20]
    expected = mc.diagnostics.describe_chains(theirs(X, y, 0.1, np.zeros(5), *settings, 40, 10_000, rng)[None, 100:])
    found = run(model, sampler, thin=1).summary()
    for column, error in [("mean", "mcse"), ("sd", "mcse_sd")]:
        assert (np.abs(found[column] - expected[column]) < z_limit(10) * np.hypot(found[error], expected[error])).all()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"D": [[1, 2], [2, 1]]}, ValueError, "D must be symmetric and positive semidefinite"),
        ({"D": [[0, 1], [1, 1]]}, ValueError, "positive semidefinite"),
        ({"D": [[1, 0.5], [0, 1]]}, ValueError, "symmetric"),
        ({"D": [1, -1e-20]}, ValueError, "positive semidefinite"),
        ({"D": lambda z: [1, z[0] - 0.4], "gamma": 0}, ValueError, r"semidefinite, but is not at z = \["),
        ({"D": 1, "Q": [[0, 1], [1, 0]]}, ValueError, "skew-symmetric"),
        ({"D": 1, "Q": lambda z: J + max(0.4 - z[0], 0)}, ValueError, "skew-symmetric, but is not at z"),
        ({"D": 1, "B": 300}, ValueError, "smaller step_size"),
        ({"D": 1, "B": [[150, 100], [100, 150]]}, ValueError, "2 D - h B"),
        ({"D": np.ones(3)}, ValueError, "the state has 2 values"),
        ({"D": np.ones((2, 3))}, ValueError, "square"),
        ({"D": lambda z: np.full(2, np.nan)}, ValueError, "D must be finite"),
        ({"D": lambda z: np.ones(2 + (z[0] < 0.4))}, ValueError, "returned shape"),
        ({"D": lambda z: 1 / int(z[0] > 0.4), "gamma": 0}, ZeroDivisionError, "evaluating D at"),
        ({"D": np.eye(1001)}, ValueError, "at most 1,000"),
        ({"D": None}, TypeError, "D must be"),
    ],
)
def test_invalid_recipes_are_refused(noisy, settings, error, message):
    with pytest.raises(error, match=message):
        path(noisy(2, 0), Recipe(step_size=0.01, **settings), 5000)


def test_a_singular_dense_diffusion_moves_only_within_its_range(noisy):
    moved = path(noisy(2, 0), Recipe(np.outer([0.1, 0.3], [0.1, 0.3]), step_size=0.01), 50)[0] - [0.5, -1]
    np.testing.assert_allclose(3 * moved[:, 0], moved[:, 1], atol=1e-12)


def test_a_compiled_matrix_is_not_taken_for_a_diagonal(noisy):
    @numba.cfunc(FIELD)
    def identity(n, x, out, _):
        out[0] = out[3] = 1.0
        return 1

    with pytest.raises(ValueError, match="dense=True"):
        path(noisy(2, 0), Recipe(identity, step_size=0.01), 5)
