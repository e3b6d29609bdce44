import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import fastmc as mc
from fastmc.linear.laws import LAWS, Given
from fastmc.regression import compare, regress
from tests.support.checks import psis_as_in_r
from tests.support.regression import FAMILIES, grouped_data, log_likelihood, policies, regress_briefly

TABLE = policies()


@pytest.mark.filterwarnings("ignore:.*Pareto")
@pytest.mark.parametrize("family", FAMILIES)
def test_loo_equals_arviz(family):
    from arviz_stats.base import array_stats

    trials = 4 if family in ("logistic", "probit") else None
    X, y, groups = grouped_data(family, [4], 60, trials=trials or 1)
    x, offset = np.sign(X[:, 0]), 0.2 * np.sign(X[:, 1])
    table = {"y": y, "x": x, "o": offset, **groups}
    fit = regress_briefly("y ~ x + offset(o) + (1 | g0)", table, family, trials=trials, chains=2, draws=500, warmup=100)
    theta = fit.posterior.draws
    eta = theta[..., :1] + theta[..., 1:2] * x + offset + fit.posterior["1|g0"][..., groups["g0"]]
    logs = np.moveaxis(log_likelihood(family, y, eta, theta[..., 2:3], trials), 2, 0)
    r_effs = array_stats.ess(np.exp(logs), method="mean", relative=True)
    logs = logs.reshape(60, -1)
    weights, k = map(np.array, zip(*map(psis_as_in_r, -logs, r_effs), strict=True))
    held_out, fitted, loo = np.log((weights * np.exp(logs)).sum(axis=1)), np.log(np.exp(logs).mean(axis=1)), fit.loo()
    expected = [held_out.sum(), np.sqrt(60) * held_out.std(ddof=1), (fitted - held_out).sum()]
    np.testing.assert_allclose([loo.elpd, loo.se, loo.p_loo], expected, atol=1e-6)
    np.testing.assert_allclose(loo.pareto_k, k, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*Pareto")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_glm_gives_the_loo_of_its_fit(family):
    """With trials, offsets, correlated slopes, an index, and weights of each kind."""
    trials = 4 if family in ("logistic", "probit") else None
    X, y, groups = grouped_data(family, [4], 60, trials=trials or 1)
    table = pd.DataFrame({"y": y, "x": X[:, 0] + 2, "o": 0.2 * X[:, 1], **groups}, index=np.arange(60) + 7)
    kind = "precision" if family in ("gaussian", "gamma") else "frequency"
    options = {"trials": trials, "weights": np.arange(60) % 3, "weight_kind": kind}
    fit = regress_briefly("y ~ x + offset(o) + (x | g0)", table, family, **options)
    ours, theirs = mc.loo(fit.model, fit.posterior), fit.loo()
    pd.testing.assert_series_equal(ours.pointwise, theirs.pointwise)
    assert np.ptp(compare([ours, theirs])[["elpd", "se", "p_loo"]].to_numpy(), axis=0).max() < 1e-8


@pytest.mark.filterwarnings("ignore:.*Pareto")
@pytest.mark.parametrize("n_columns", [2, 1001])
def test_a_glm_of_arrays_is_scored_on_its_own_rows(n_columns):
    """With many columns they stay sparse. Leaving a row out takes p_loo from the log of its mean likelihood."""
    rng = np.random.default_rng(0)
    X, y = (
        sparse.csr_array((rng.uniform(1, 2, 50), (range(50), rng.integers(n_columns, size=50))), (50, n_columns)),
        rng.poisson(2, 50),
    )
    model = mc.GLM(X, y, "poisson")
    posterior = mc.Posterior(rng.normal(0, 0.1, (1, 100, model.dim)), model.variables, "any")
    slopes = np.array([posterior[f"x{j}"][0] for j in range(n_columns)])
    likelihoods = stats.poisson.pmf(y[:, None], np.exp(posterior["Intercept"] + X @ slopes))
    loo = mc.loo(model, posterior)
    assert loo.elpd + loo.p_loo == pytest.approx(np.log(likelihoods.mean(axis=1)).sum())


def test_loo_equals_exact_refits():
    """With x = 0 and a wide prior, a left-out row is Student's t. The tolerance is over 10 Monte Carlo sds."""
    y = np.random.default_rng(0).normal(size=40)
    fit = regress("y ~ 1", {"y": y}, "gaussian", priors={"Intercept": 1e4, "sigma": 1e4}, draws=5000, rng=0)
    rest = np.array([np.delete(y, i) for i in range(40)])
    exact = stats.t.logpdf(y, 37, rest.mean(axis=1), np.sqrt(rest.var(axis=1) * 40 / 37))
    assert fit.loo().elpd == pytest.approx(exact.sum(), abs=0.2)


def test_the_negative_binomial_keeps_its_digits_up_to_the_poisson_limit():
    y, shapes = np.array([[0.0], [3], [500]]), 10.0 ** np.arange(-2, 17, 2)
    found = LAWS["negative_binomial"].log_likelihood(
        Given("log", np.full((3, len(shapes)), 1.5), shape=shapes), y, None
    )
    with mpmath.workdps(60):
        mu, log = mpmath.exp(1.5), mpmath.log
        exact = [
            [
                log(mpmath.binomial(k + r - 1, k)) + k * log(mu / (mu + r)) + r * log(r / (mu + r))
                for r in map(mpmath.mpf, shapes)
            ]
            for k in (0, 3, 500)
        ]
    np.testing.assert_allclose(found, np.array(exact, float), rtol=1e-7)


def test_weights_count_as_repeated_rows():
    counts = np.arange(120) % 4
    weighted = regress("claims ~ age", TABLE, "poisson", weights=counts, rng=0)
    repeated = regress_briefly("claims ~ age", TABLE.loc[TABLE.index.repeat(counts)])
    repeated.posterior = weighted.posterior
    first, second = weighted.loo(threads=1), repeated.loo(threads=2)
    np.testing.assert_allclose([first.elpd, first.se, first.p_loo], [second.elpd, second.se, second.p_loo])


def test_an_influential_row_is_reported():
    y = pd.Series(np.append(np.random.default_rng(0).normal(size=20), 40), range(100, 121))
    with pytest.warns(mc.ConvergenceWarning, match="1 of 21 rows .* labelled 120"):
        loo = regress("y ~ 1", {"y": y}, "gaussian", rng=0).loo()
    assert loo.pareto_k.idxmax() == 120


def test_compare_ranks_by_paired_differences():
    fits = [regress(f"claims ~ {right}", TABLE, "poisson", rng=0) for right in ("1", "age + offset(log(years))")]
    table = compare(fits)
    gaps = fits[0].loo().pointwise - fits[1].loo().pointwise
    assert list(table.index) == [fits[1].formula, fits[0].formula]
    np.testing.assert_allclose(
        table[["difference", "difference_se"]], [[0, 0], [gaps.sum(), np.sqrt(120) * gaps.std(ddof=1)]]
    )
    assert list(compare({"null": fits[0], "full": fits[1]}).index) == ["full", "null"]


def test_compare_refuses_other_rows_or_responses():
    flat = TABLE.assign(claims=1)
    for first, second, message in [
        (("claims ~ 1", TABLE), ("claims ~ 1", TABLE[1:]), r"different rows \(120 and 119"),
        (("claims ~ 1", flat[1:]), ("claims ~ 1", flat[:-1]), "different rows"),
        (("claims ~ 1", TABLE), ("I(2 * claims) ~ 1", TABLE), "different responses"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare([regress_briefly(*first), regress_briefly(*second)])
    with pytest.raises(TypeError, match=r"from fastmc\.regress"):
        compare([1, 2])


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
@pytest.mark.parametrize(("n_rows", "draws"), [(10_000, 600), pytest.param(2_600_000, 100, marks=pytest.mark.slow)])
def test_loo_and_predict_never_hold_draws_by_rows(n_rows, draws):
    rng = np.random.default_rng(0)
    fit = regress_briefly(
        "y ~ x", {"x": rng.normal(size=n_rows), "y": rng.normal(size=n_rows)}, "gaussian", draws=draws
    )
    loo, peak = peak_bytes(lambda: fit.loo(threads=1))
    assert loo.elpd / n_rows == pytest.approx(-stats.norm.entropy(), abs=0.05)
    assert max(peak, peak_bytes(lambda: fit.predict(threads=1))[1]) < 8 * n_rows * draws / 4


@pytest.mark.slow
def test_30000_groups_are_codes_not_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(60_000) // 2})
    effects = rng.normal(size=30_000)
    table["y"] = effects[table.g] + 0.1 * rng.normal(size=60_000)
    fit, peak = peak_bytes(lambda: regress_briefly("y ~ (1 | g)", table, "gaussian", draws=4, warmup=5))
    assert peak < 100e6  # indicator columns would take 14 GB
    assert np.corrcoef(fit.predict(table[::2])["mean"], effects)[0, 1] > 0.99


def test_a_glm_refuses_the_posterior_of_another():
    X, y, _ = grouped_data("logistic", [4], 600)
    posterior = mc.sample(model := mc.GLM(X, y, "logistic"), rng=0)
    assert np.isfinite(mc.loo(model, posterior).elpd)
    for other in (mc.GLM(X, y, "probit"), mc.GLM(X[:, :1], y, "logistic"), mc.GLM(X, 1 - y, "logistic")):
        with pytest.raises(ValueError, match="not a result for this GLM"):
            mc.loo(other, posterior)


def test_a_row_of_no_trials_is_not_an_observation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.standard_normal(80), "n": np.arange(80) % 4})
    table["y"] = rng.binomial(table.n, 0.4)
    whole, kept = (regress("y ~ x", rows, trials="n", rng=0).loo() for rows in (table, table[table.n > 0]))
    assert whole.se == pytest.approx(kept.se, rel=0.03)
