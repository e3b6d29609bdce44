"""The compiled GLM against SciPy, on every vector build."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from bench.baseline.glm import logistic_posterior
from fastmc._core.models.glm_sparse import SparseGLM
from tests.support.targets import FAMILIES, extra_log_prior, glm_data, own_scale, printed_prior, row_log_likelihood

pytestmark = pytest.mark.vector


def numerical_gradient(function, theta):
    steps = 1e-5 * np.eye(len(theta))
    return np.array([function(theta + step) - function(theta - step) for step in steps]) / 2e-5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "options"),
    [
        (*shape, options)
        for shape in [(3, 1), (64, 4), (333, 7)]
        for options in ["plain", "no intercept", "weights and offset", "repeated rows"]
    ]
    + [(333, 120, "mostly zeros")],
)
def test_log_density_matches_scipy(family, n_rows, n_columns, options):
    rng = np.random.default_rng(1)
    X, y = glm_data(family, n_rows, n_columns)
    X = 2 + 3 * (X[np.arange(n_rows) % 2] if options == "repeated rows" else X)
    if options == "mostly zeros":  # beside one column that is far from zero
        X = np.column_stack([12 + X[:, 0] / 10, np.eye(n_columns)[rng.integers(n_columns, size=n_rows), 1:]])
    intercept, weights, offset, trials = options != "no intercept", None, None, None
    if options in ("weights and offset", "repeated rows", "mostly zeros"):
        weights, offset = np.r_[1, 0.5, rng.integers(0, 4, n_rows - 2)], rng.integers(0, 2, n_rows) / 2
        if family in ("logistic", "probit"):
            trials = y + rng.integers(0, 5, n_rows)
    p = n_columns + intercept
    prior_mean, prior_sd = rng.normal(size=p), rng.uniform(0.5, 3, p)
    model = mc.GLM(
        X,
        y,
        family,
        intercept=intercept,
        prior_mean=prior_mean,
        prior_scale=prior_sd,
        weights=weights,
        offset=offset,
        trials=trials,
    )

    def expected(theta):
        eta = intercept * theta[0] + X @ theta[intercept:p] + (0 if offset is None else offset)
        rows = row_log_likelihood(family, y, eta, theta[-1], 1 if trials is None else trials)
        value = rows.sum() if weights is None else rows @ weights
        value += stats.norm.logpdf(theta[:p], prior_mean, prior_sd).sum()
        return value + (extra_log_prior(family, theta[-1], own_scale(model)) if len(theta) > p else 0)

    theta = np.append(rng.normal(0, 0.1, p), [1.7] * (model.dim - p))
    value, gradient = model.log_density(theta)
    assert value == pytest.approx(expected(theta), rel=1e-12)
    np.testing.assert_allclose(gradient, numerical_gradient(expected, theta), rtol=1e-6, atol=1e-6)
    if options == "repeated rows" and n_rows > 3:
        assert model.density.n_rows <= 4
    assert isinstance(model.density, SparseGLM) == (options == "mostly zeros" and family != "gaussian")


def test_logistic_gradient_matches_the_numpy_baseline():
    X, y = glm_data("logistic", 20_001, 21)
    beta = np.linspace(-1, 1, 21)
    _, gradient = mc.GLM(X, y, "logistic", intercept=False, prior_scale=2.5).log_density(beta)
    np.testing.assert_allclose(gradient, logistic_posterior(X, y, 2.5)(beta)[1], rtol=1e-11)


@pytest.mark.parametrize("family", ["logistic", "probit"])
@pytest.mark.parametrize("weight", [1, 2])
def test_binary_rows_are_accurate_over_the_whole_line(family, weight):
    model = mc.GLM(np.empty((1, 0)), [1], family, prior_scale=1e12, weights=[weight])
    for eta in [-800, -710, -40, *np.linspace(-9, 9, 73), 40, 800]:
        log_cdf = (special.log_expit if family == "logistic" else special.log_ndtr)(eta)
        slope = special.expit(-eta) if family == "logistic" else np.exp(stats.norm.logpdf(eta) - log_cdf)
        value, gradient = model.log_density([eta])
        assert value == pytest.approx(weight * log_cdf + stats.norm.logpdf(eta, 0, 1e12), rel=1e-14)
        assert gradient[0] == pytest.approx(weight * slope, rel=1e-10, abs=1e-15)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
@pytest.mark.parametrize("eta", [-800, 800])
def test_huge_linear_predictors_give_no_nan(family, eta):
    model = mc.GLM(np.arange(5.0), np.arange(1, 6), family, weights=[1, 0, 1, 1, 1])
    assert model.log_density([eta, 0, 1][: model.dim])[0] < -1000


@pytest.mark.parametrize("shape", [1e-3, 5, 1e4, 1e9, 1e14])
def test_negative_binomial_keeps_its_digits_up_to_the_poisson_limit(shape):
    y = [0, 1, 7, 250]
    model = mc.GLM(np.empty((4, 0)), y, "negative_binomial", prior_scale={"Intercept": 1, "shape": 1})

    def expected(log_shape):
        r, mu = mpmath.exp(log_shape), mpmath.exp(2)
        rows = [
            mpmath.log(mpmath.binomial(k + r - 1, k)) + k * mpmath.log(mu / (mu + r)) - r * mpmath.log1p(mu / r)
            for k in y
        ]
        return sum(rows) - 2 - 1 / (2 * r) - 1.5 * log_shape - mpmath.log(2 * mpmath.pi)

    value, gradient = model.log_density([2, shape])
    with mpmath.workdps(60):
        assert value == pytest.approx(float(expected(mpmath.log(shape))), rel=1e-12)
        assert gradient[1] * shape == pytest.approx(float(mpmath.diff(expected, mpmath.log(shape))), rel=1e-9)


def test_gaussian_statistics_survive_a_close_fit_far_from_zero():
    X, noise = glm_data("gaussian", 3000, 2)
    y = 1e6 + X @ [1e3, -2e3] + 1e-4 * noise
    model = mc.GLM(X, y, "gaussian", prior_scale=1e7)
    value, _ = model.log_density([1e6, 1e3, -2e3, 1e-4])
    prior = stats.norm.logpdf([1e6, 1e3, -2e3], 0, 1e7).sum() + stats.expon.logpdf(1e-4, scale=own_scale(model))
    assert value == pytest.approx(stats.norm.logpdf(1e-4 * noise, 0, 1e-4).sum() + prior, abs=0.01)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
def test_the_printed_default_priors_are_those_in_force(family):
    X, y = glm_data(family, 50, 3)
    X[:, 0], X[:, 1], X[:, 2] = 5 + 4 * (X[:, 0] > 1), 7, 100 + 10 * X[:, 2]
    weights, offset = np.arange(50) % 3, np.linspace(0, 1, 50)
    X[0] = -1e3  # its weight is zero, so it must not count
    model = mc.GLM(X, y, family, weights=weights, offset=offset)

    X, y, offset = (np.repeat(values, weights, axis=0) for values in (X, y, offset))
    centre = {
        "logistic": lambda: special.logit(y.mean()) - offset.mean(),
        "poisson": lambda: np.log(y.sum() / np.exp(offset).sum()),
        "gaussian": lambda: (y - offset).mean(),
    }[family]()
    theta = np.array([-1, 0.1, -0.05, 0.01, 0.9])[: model.dim]
    expected = (
        row_log_likelihood(family, y, theta[0] + X @ theta[1:4] + offset, theta[-1]).sum()
        + stats.norm.logpdf(theta[0] + model.design.centre @ theta[1:4], *printed_prior(model, "centred Intercept"))
        + sum(stats.norm.logpdf(theta[1 + j], *printed_prior(model, f"x{j}")) for j in range(3))
        + (extra_log_prior(family, theta[-1], own_scale(model)) if family == "gaussian" else 0)
    )
    assert model.log_density(theta)[0] == pytest.approx(expected, rel=1e-11)
    np.testing.assert_allclose(model.design.centre, X.mean(axis=0))
    assert printed_prior(model, "centred Intercept")[0] == pytest.approx(centre, abs=0.01)


def test_a_response_with_no_events_is_kept_half_an_event_off_the_boundary():
    assert f"Normal({special.logit(0.5 / 20):.4g}, 2.5)" in repr(mc.GLM(np.arange(20), np.zeros(20), "logistic"))


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_of_weight_zero_may_hold_any_placeholder(family):
    X, y = glm_data(family, 30, 1)
    y = y * (1e6 if family == "gamma" else 1)
    weights = np.arange(30) > 1
    X[:2, 0] = -99999, 99999
    padded, clean = mc.GLM(X, y, family, weights=weights), mc.GLM(X[2:], y[2:], family)
    theta = np.array([0.1, 0.5, 50])[: clean.dim]
    np.testing.assert_allclose(np.hstack(padded.log_density(theta)), np.hstack(clean.log_density(theta)), rtol=1e-10)


@pytest.mark.vector
@pytest.mark.parametrize("shape", [1e-9, 0.3, 7, 1e4, 1e13])
def test_the_negative_binomials_dispersion_for_many_distinct_counts(shape):
    counts = np.unique(np.geomspace(1, 1e6, 70).round())
    weights = np.linspace(0.5, 2, len(counts))
    dispersion = mc.GLM(np.empty((len(counts), 0)), counts, "negative_binomial", weights=weights).linear.dispersion

    def exact(t):
        s, log_gamma = mpmath.exp(t), mpmath.loggamma
        terms = (log_gamma(y + s) - log_gamma(s) - y * t - log_gamma(y + 1) for y in map(mpmath.mpf, counts))
        return mpmath.fdot(weights.tolist(), terms)

    value, slope = dispersion.evaluate([np.log(shape)])
    with mpmath.workdps(50):
        t = mpmath.mpf(np.log(shape))
        np.testing.assert_allclose([value, *slope], [float(exact(t)), float(mpmath.diff(exact, t))], 1e-12, 1e-8)
