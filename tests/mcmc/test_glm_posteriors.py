"""NUTS on GLMs against quadrature and closed forms. Each false-alarm rate is 1 seed in 10,000."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc.mcmc import HMC, NUTS, AdaptiveMetropolis
from tests.support.checks import assert_moments, sample_quietly
from tests.support.targets import FAMILIES, extra_log_prior, glm_data, grid_moments, own_scale, row_log_likelihood


def two_coefficient_moments(family, x, y, prior_sd):
    def log_density(a, b):
        rows = row_log_likelihood(family, y, a[..., None] + b[..., None] * x)
        return rows.sum(axis=-1) - (a**2 + b**2) / (2 * prior_sd**2)

    axis = np.linspace(-6 * prior_sd, 6 * prior_sd, 401)
    return grid_moments(log_density, axis, axis)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_quadrature(family):
    X, y = glm_data(family, 25, 1)
    x, has_extra = 1 + X[:, 0], family in FAMILIES[3:]
    model = mc.GLM(x, y, family, intercept=not has_extra, prior_scale=1)
    if not has_extra:
        mean, sd = two_coefficient_moments(family, x, y, 1.0)
    else:

        def log_density(b, log_extra):
            extra = np.exp(log_extra)
            rows = row_log_likelihood(family, y, b[..., None] * x, extra[..., None]).sum(axis=-1)
            return rows - b**2 / 2 + extra_log_prior(family, extra, own_scale(model)) + log_extra

        mean, sd = grid_moments(log_density, np.linspace(-2, 2, 201), np.linspace(-4, 22, 401))
    posterior = sample_quietly(model, NUTS(), draws=5000, rng=0)
    if has_extra:  # on the log scale, since a negative binomial's shape has no mean
        draws = np.stack([posterior.draws[..., 0], np.log(posterior.draws[..., 1])], axis=-1)
        posterior = mc.Posterior(draws, model.variables, "NUTS")
    assert_moments(posterior, mean, sd)


@pytest.mark.parametrize("sampler", [NUTS(), HMC(), AdaptiveMetropolis()], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize("case", ["separation", "all-zero level", "constant column"])
def test_the_prior_carries_what_the_data_cannot(case, sampler):
    t = np.linspace(-1, 1, 20)
    family, x, y = {
        "separation": ("logistic", t, 1.0 * (t > 0)),
        "all-zero level": ("poisson", 1.0 * (t > 0), np.where(t > 0, 0, np.arange(20) % 4)),
        "constant column": ("logistic", np.full(20, 2.0), np.arange(20) % 3 == 0),
    }[case]
    posterior = sample_quietly(mc.GLM(x, y, family, prior_scale=3), sampler, draws=2000, rng=0)
    assert_moments(posterior, *two_coefficient_moments(family, x, y, 3))


@pytest.mark.parametrize(("n_rows", "n_columns"), [(40, 3), (8, 30)])
def test_linear_regression_matches_its_normal_mixture(n_rows, n_columns):
    X, y = glm_data("gaussian", n_rows, n_columns)
    X = 2 + X * np.arange(1, n_columns + 1)
    design, prior_mean = np.column_stack([np.ones(n_rows), X]), np.full(n_columns + 1, 0.2)
    sigmas = np.linspace(1e-3, 12 * y.std(), 3000)
    covariances = 0.25 * design @ design.T + sigmas[:, None, None] ** 2 * np.eye(n_rows)
    residual = y - design @ prior_mean
    gains = 0.25 * np.linalg.solve(covariances, design)
    log_weights = -0.5 * (np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, residual) @ residual)
    weights = stats.expon.pdf(sigmas, scale=y.std()) * np.exp(log_weights - log_weights.max())
    means = np.column_stack([prior_mean + residual @ gains, sigmas])
    variances = np.column_stack([0.25 * (1 - (gains * design).sum(axis=1)), 0 * sigmas])
    mean = np.average(means, axis=0, weights=weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=weights))
    model = mc.GLM(X, y, "gaussian", prior_mean=0.2, prior_scale=0.5)
    assert_moments(mc.sample(model, draws=3000, rng=0), mean, sd)


def test_more_columns_than_rows_in_logistic_regression():
    """With one informative direction, the rest of the coefficients keep their prior."""
    direction, x, y = np.full(25, 0.2), np.linspace(-1, 2, 10), np.arange(10) % 3 > 0
    mean, sd = grid_moments(
        lambda b: row_log_likelihood("logistic", y, b[:, None] * x).sum(axis=1) - b**2 / 2, np.linspace(-7, 7, 999)
    )
    model = mc.GLM(np.outer(x, direction), y, "logistic", intercept=False, prior_scale=1)
    assert_moments(mc.sample(model, NUTS(), rng=0), 0.2 * mean, np.sqrt(1 + 0.04 * (sd**2 - 1)))


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
def test_unix_times_are_as_good_as_a_standardised_column(family):
    X, y = glm_data(family, 300, 2)
    clean = mc.sample(mc.GLM(X, y, family), NUTS(), rng=0)
    raw = mc.sample(mc.GLM(X * [86400, 1] + [1.7e9, 0], y, family), NUTS(), rng=1)
    ours, theirs = raw.summary(), clean.summary()
    assert abs(86400 * ours["mean"][1] - theirs["mean"][1]) < 4 * np.hypot(86400 * ours["mcse"][1], theirs["mcse"][1])
    assert ours["ess_bulk"].min() > 2000
    assert raw.stats["n_steps"].mean() < 1.3 * clean.stats["n_steps"].mean()


@pytest.mark.parametrize("family", ["logistic", "gaussian"])
def test_unix_times_with_a_tight_prior_on_the_uncentred_intercept(family):
    X, y = glm_data(family, 300, 2)
    (problem,) = sample_quietly(mc.GLM(1.7e9 + 60 * X, y, family, prior_scale=1), NUTS(), rng=0).problems
    assert problem.startswith("A prior conflicts with the data: Intercept")


def test_linear_predictors_of_800():
    offset, y = np.array([800.0, -800, 800, 0, 0, 0]), np.array([1, 0, 0, 1, 0, 1])
    moments = grid_moments(
        lambda a: row_log_likelihood("logistic", y, a[:, None] + offset).sum(axis=1) - a**2 / 8,
        np.linspace(-15, 15, 999),
    )
    model = mc.GLM(np.empty((6, 0)), y, "logistic", offset=offset, prior_scale=2)
    assert_moments(mc.sample(model, NUTS(), rng=0), *moments)


@pytest.mark.parametrize("y", [np.full(30, 4.0), 1 + 2 * np.arange(30.0)])
def test_an_exact_fit_is_refused(y):
    with pytest.raises(ValueError, match="fit y exactly"):
        mc.sample(mc.GLM(np.arange(30.0), y, "gaussian"))


@pytest.mark.parametrize(("n_rows", "level"), [(2000, 141.2), (200, 38.5)], ids=["one heavy", "both heavy"])
def test_a_prior_at_odds_with_the_data_gives_sigma_two_modes(n_rows, level):
    noise = np.random.default_rng(0).standard_normal(n_rows)
    y = level + (noise - noise.mean()) / noise.std()
    sigmas, model = np.linspace(0.5, 200, 400_000), mc.GLM(np.empty((n_rows, 0)), y, "gaussian", prior_scale=1)
    variances = 1 / (1 + n_rows / sigmas**2)
    log_weights = stats.norm.logpdf(level, 0, np.sqrt(1 + sigmas**2 / n_rows))
    log_weights -= (n_rows - 1) * np.log(sigmas) + n_rows / (2 * sigmas**2) + sigmas / model.priors.scales[0].scale
    weights, means = np.exp(log_weights - log_weights.max()), np.column_stack([level * (1 - variances), sigmas])
    mean = np.average(means, axis=0, weights=weights)
    sd = np.sqrt(np.average((means - mean) ** 2 + np.outer(variances, [1, 0]), axis=0, weights=weights))
    with pytest.warns(mc.ConvergenceWarning, match="conflicts with the data"):
        posterior = mc.sample(model, rng=0)
    assert len(posterior.problems) == 1
    assert_moments(posterior, mean, sd)


@pytest.mark.parametrize("case", ["no events", "few counts"])
def test_glms_with_little_information_rarely_diverge(case):
    """With no events, seeds give 0 to 5 divergences, and about 80 at target_accept=0.8."""
    X, y = glm_data("negative_binomial", 20, 2)
    model = mc.GLM(X, 0 * y, "poisson") if case == "no events" else mc.GLM(X, y, "negative_binomial")
    assert sample_quietly(model, rng=0).stats["diverging"].sum() < 20
