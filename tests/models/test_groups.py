import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from fastmc.optimize import expand
from tests.support.checks import sample_quietly, z_limit
from tests.support.regression import FAMILIES, grouped_data, log_likelihood
from tests.support.targets import extra_log_prior, own_scale, printed_prior


def differences(function, x, step=1e-6):
    return np.array([(function(x + step * e) - function(x - step * e)) / (2 * step) for e in np.eye(len(x))])


@pytest.mark.vector
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", ["plain", "weighted", "repeated"])
def test_log_density_equals_scipy(family, form):
    rng = np.random.default_rng(1)
    trials = 3 if family in ("logistic", "probit") and form == "weighted" else None
    X, y, groups = grouped_data(family, [3, 5], 301, trials=trials or 1)
    X = 1.0 * (X > 0) if form == "repeated" else X + 1
    weights, offset = (rng.integers(3, size=301), rng.normal(size=301)) if form == "weighted" else (1, 0)
    model = mc.GLM(X, y, family, groups=groups, prior_scale=2, weights=weights, offset=offset, trials=trials)
    assert (model.density.n_rows < 301) == (form == "repeated" and family != "gaussian")
    widths = [printed_prior(model, f"sd({name})")[1] for name in groups]

    def expected(theta):
        beta, extra, sds, first, second = theta[:3], theta[3], theta[-10:-8], theta[-8:-5], theta[-5:]
        eta = beta[0] + X @ beta[1:] + offset + first[groups["g0"]] + second[groups["g1"]]
        value = np.sum(weights * log_likelihood(family, y, eta, extra, trials or 1))
        value += stats.norm.logpdf(theta[-8:], 0, np.repeat(sds, [3, 5])).sum()
        value += stats.norm.logpdf(beta, 0, 2).sum() + stats.halfnorm.logpdf(sds, 0, widths).sum()
        return value + (extra_log_prior(family, extra, own_scale(model)) if len(theta) > 13 else 0)

    theta = 0.3 * rng.standard_normal(model.dim)
    theta[3:-8] = rng.uniform(0.5, 2, model.dim - 11)
    value, gradient = model.log_density(theta)
    assert value == pytest.approx(expected(theta), rel=1e-11)
    direction = rng.standard_normal(model.dim)
    slope = differences(lambda t: expected(theta + t * direction), np.zeros(1))[0]
    assert gradient @ direction == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [("logistic", [6]), ("gaussian", [3, 8]), ("negative_binomial", [4, 105, 110]), ("gamma", [102, 104, 106])],
)
def test_standardised_density_is_the_model_after_a_change_of_variables(family, sizes):
    X, y, groups = grouped_data(family, sizes, 250)
    glm = mc.GLM(X + 3, y, family, groups=groups, prior_scale=[5, 1, 2], prior_mean=[1, 0, -1])
    model, rng, gaps = glm.prepare(1), np.random.default_rng(2), []
    for x in model.centre + 2 * model.spread * rng.standard_normal((3, model.dim)):
        value, gradient = model.density.evaluate(x)
        steps = 1e-6 * np.eye(model.dim)
        jacobian = (model.constrain(x + steps) - model.constrain(x - steps)) / 2e-6
        gaps.append(value - glm.log_density(model.constrain(x))[0] - np.linalg.slogdet(jacobian)[1])
        np.testing.assert_allclose(gradient, differences(lambda z: model.density.evaluate(z)[0], x), atol=1e-4)
        np.testing.assert_allclose(model.unconstrain(model.constrain(x)), x, atol=1e-9)
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize(
    ("levels", "n_rows", "sd", "sigma"),
    [(3, 300, 1.0, 0.05), (8, 40, 0.0, 1.0), (110, 220, 0.8, 1.0)],
    ids=["few huge groups", "no group effect", "many tiny groups"],
)
def test_gaussian_posterior_equals_quadrature(levels, n_rows, sd, sigma):
    """Given the two sds the rest is Gaussian, so a grid gives exact means. False alarms: 1 seed in 10,000."""
    X, y, groups = grouped_data("gaussian", [levels], n_rows, [sd], sigma)
    scales = {"Intercept": 3, "x0": 3, "x1": 3, "sigma": y.std(), "sd(g0)": y.std()}
    model = mc.GLM(X, y, "gaussian", groups=groups, prior_scale=scales)

    D = np.column_stack([np.ones(n_rows), X, np.eye(levels)[groups["g0"]]])
    sigmas = sigma * np.exp(np.linspace(-5, 5, 101) / np.sqrt(n_rows))
    logs, means = [], []
    for tau in y.std() * (np.arange(250) + 0.5) / 50:
        prior = np.repeat([3, tau], [3, levels])
        values, vectors = np.linalg.eigh(D.T @ D * prior * prior[:, None])
        rotated, total = vectors.T @ (prior * (D.T @ y)), values + sigmas[:, None] ** 2
        quadratic = (y @ y - (rotated**2 / total).sum(axis=1)) / sigmas**2
        log_det = np.log(total).sum(axis=1) + 2 * (n_rows - len(prior)) * np.log(sigmas)
        logs.append(-0.5 * (quadratic + log_det + (tau / y.std()) ** 2) - sigmas / y.std() + np.log(sigmas))
        effects = rotated / total @ vectors.T * prior
        means.append(np.column_stack([effects[:, :3], sigmas, np.full(101, tau), effects[:, 3:]]))
    exact = np.average(np.concatenate(means), axis=0, weights=np.exp(np.ravel(logs) - np.max(logs)))
    for method in (mc.mcmc.NUTS(target_accept=0.9), mc.multilevel.Sweeps()):
        summary = mc.sample(model, method, warmup=300, rng=0).summary()
        assert np.abs((summary["mean"] - exact) / summary["mcse"]).max() < z_limit(2 * len(exact))


@pytest.mark.parametrize(
    ("family", "sizes", "n_rows", "options"),
    [
        ("logistic", [2], 1500, {}),
        ("gaussian", [4, 7], 600, {"extra": 0.01}),
        ("gamma", [5, 20], 300, {"nested": True}),
        pytest.param("logistic", [200], 400, {}, marks=pytest.mark.slow),
        pytest.param("gaussian", [110, 330], 1500, {"extra": 0.1, "nested": True}, marks=pytest.mark.slow),
        pytest.param("gaussian", [150, 160], 4000, {"extra": 0.1}, marks=pytest.mark.slow),
    ],
    ids=["two huge", "crossed huge", "nested", "many tiny", "many nested", "many crossed"],
)
def test_awkward_designs_sample_well(family, sizes, n_rows, options):
    X, y, groups = grouped_data(family, sizes, n_rows, **options)
    model = mc.GLM(X, y, family, groups=groups)
    assert mc.sample(model, rng=0).summary()["ess_bulk"].min() > 600
    draws = 4000 if sizes == [200] else 1000  # its ESS is 0.3 of the draws, and too noisy to judge from few
    posterior = mc.sample(model, mc.mcmc.NUTS(), draws=draws, rng=0)
    assert posterior.summary()["ess_bulk"].min() > draws
    assert posterior.stats["n_steps"].mean() < 32


def test_units_do_not_matter():
    X, y, groups = grouped_data("gaussian", [5, 120], 400)
    plain = mc.GLM(X, y, "gaussian", groups=groups).prepare(1)
    scaled = mc.GLM(1.7e9 + 86400 * X, 1e15 + 1e9 * y, "gaussian", groups=groups).prepare(1)
    np.testing.assert_allclose(scaled.constrain(scaled.centre)[3:] / 1e9, plain.constrain(plain.centre)[3:], atol=1e-5)


def test_labels_in_any_form_give_the_same_model():
    X, y, groups = grouped_data("poisson", [3], 60)
    codes = groups["g0"]
    text = np.array(["a", "b", "c"])[codes]
    forms = [codes, 1.0 * codes, list(text), codes[:, None], pd.Categorical(text, ["a", "unused", "b", "c"])]
    models = [mc.GLM(X, y, "poisson", groups=form) for form in [*forms, pd.DataFrame({"school": text})]]
    assert len({model.log_density(np.arange(1, 8) / 10)[0] for model in models}) == 1
    assert models[-1].names[3:] == ["sd(school)", "1|school[a]", "1|school[b]", "1|school[c]"]
    assert repr(models[-1]).endswith("sd(school) ~ HalfNormal(0, 1)\n  1|school ~ Normal(0, sd(school))")
    assert mc.GLM(X, y, "poisson").groups == ()


def test_a_chain_starts_at_init():
    X, y, groups = grouped_data("negative_binomial", [4, 110], 200)
    model = mc.GLM(X, y, "negative_binomial", groups=groups)
    first = sample_quietly(model, draws=10, warmup=20, rng=3)
    still = sample_quietly(model, mc.mcmc.NUTS(1e-12, max_depth=1), init=first.draws[:, -1], warmup=0, draws=1)
    np.testing.assert_allclose(still.draws[:, 0], first.draws[:, -1], atol=1e-8)


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        (["a", "b"], ValueError, "one label for each of 3 rows"),
        (["a", np.nan, "b"], ValueError, "no label at row 1"),
        (pd.Series(["a", "b", None], dtype="string"), ValueError, "no label at row 2"),
        (["a", 1, "b"], TypeError, "mix types"),
        ("school", TypeError, "groups must be 3 labels"),
        (np.zeros((3, 21)), ValueError, "at most 20"),
    ],
)
def test_bad_groups_are_refused(groups, error, message):
    with pytest.raises(error, match=message):
        mc.GLM([1, 2, 3], [0, 1, 1], "logistic", groups=groups)


def test_a_response_constant_within_groups_is_refused():
    X, _, groups = grouped_data("gaussian", [5], 50)
    with pytest.raises(ValueError, match="sigma collapses"):
        mc.sample(mc.GLM(X, groups["g0"] ** 2, "gaussian", groups=groups))


def test_nothing_ignores_groups():
    X, y, groups = grouped_data("gaussian", [5], 50)
    model = mc.GLM(X, y, "gaussian", groups=groups)
    assert (model.rows, model.linear) == (None, None)
    with pytest.raises(ValueError, match="without groups"):
        expand(model)
