"""What follows a fit, against values computed by hand from its draws."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fastmc as mc
from tests.support.regression import policies, regress_briefly

TABLE = policies()


@functools.cache
def counts():
    formula = "claims ~ age + zone + young + offset(log(years)) + (1 | agent)"
    return regress_briefly(formula, TABLE, draws=500, warmup=200)


def by_hand(table, groups=True):
    fit = counts()
    columns = {"Intercept": 1 + 0 * table.age, "age": table.age, "young": table.young}
    columns |= {f"zone[T.{zone}]": table.zone == zone for zone in ("farm", "town")}
    eta = sum(fit[name].T * x.to_numpy() for name, x in columns.items())
    effects = fit["1|agent"][0][:, [ord(x) - ord("a") for x in table.agent]] if groups else 0
    return table.years.to_numpy() * np.exp(eta + effects)


def described(draws):
    return [draws.mean(), *np.quantile(draws, [0.025, 0.975, 0.5])]


def test_means_with_and_without_groups():
    np.testing.assert_allclose(counts().mean_draws(), by_hand(TABLE))
    population = by_hand(TABLE, groups=False)
    np.testing.assert_allclose(counts().mean_draws(TABLE.drop(columns="agent"), groups=False), population)
    np.testing.assert_allclose(counts().predict(groups=False), [described(draws) for draws in population.T])


def test_slopes_and_contrasts():
    slopes = by_hand(TABLE) * counts()["age"].T
    np.testing.assert_allclose(counts().effect("age").loc["slope"], described(slopes.mean(axis=1)), rtol=1e-5)
    farms = described(slopes[:, TABLE.zone == "farm"].mean(axis=1))
    np.testing.assert_allclose(counts().effect("age", by="zone").loc["slope", "farm"], farms, rtol=1e-5)
    for name, first, other in [("zone", "city", "town"), ("young", 0, 1), ("agent", "a", "c")]:
        change = by_hand(TABLE.assign(**{name: other})) - by_hand(TABLE.assign(**{name: first}))
        np.testing.assert_allclose(counts().effect(name).loc[f"{other} - {first}"], described(change.mean(axis=1)))


def test_numbers_that_are_levels_and_terms_that_jump():
    fit = regress_briefly("age ~ C(years) + I(claims > 2)", TABLE, "gaussian")
    assert fit.effect("years")["mean"]["1 - 0.5"] == pytest.approx(fit["C(years)[T.1.0]"].mean())
    with pytest.raises(ValueError, match="may jump"):
        fit.effect("claims")
    with pytest.raises(ValueError, match="'years'"):
        fit.effect("year")


def test_a_row_that_only_the_second_formula_cannot_predict():
    fit = regress_briefly(["years ~ zone", "sigma ~ age"], TABLE, "lognormal")
    means = fit.mean_draws({"zone": ["city", None, "city"], "age": [np.nan, 30, 40]})
    sigma = np.exp(fit["sigma_Intercept"] + 40 * fit["sigma_age"])
    assert np.isnan(means[:, :2]).all()
    np.testing.assert_allclose(means[:, 2], np.exp(fit["Intercept"] + sigma**2 / 2)[0])


def test_an_effect_works_in_blocks():
    table = pd.DataFrame({"x": (x := np.random.default_rng(0).normal(size=20_000)), "y": x + np.sin(99 * x)})
    fit = regress_briefly("y ~ x", table, "gaussian", draws=1000)
    tracemalloc.start()
    effect = fit.effect("x", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert effect["mean"].item() == pytest.approx(fit["x"].mean(), rel=1e-6)
    assert peak < 20e6  # all the means would take 160 MB


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_arviz_reads_the_likelihood_and_the_predictions():
    az = pytest.importorskip("arviz")
    tree = counts().to_arviz(log_likelihood=True, predictive=True, rng=0)
    mu, y = by_hand(TABLE), TABLE.claims.to_numpy()
    np.testing.assert_allclose(tree["log_likelihood"]["claims"][0], y * np.log(mu) - mu - special.gammaln(y + 1))
    np.testing.assert_array_equal(tree["observed_data"]["claims"], y)
    np.testing.assert_array_equal(tree["posterior_predictive"]["claims"][0], counts().predict_draws(rng=0))
    found = az.loo(tree)
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(counts().loo().elpd, abs=0.1)


@pytest.mark.usefixtures("close_figures")
def test_the_effect_plot_draws_the_average_prediction():
    x, y = counts().plot("age", "effect").axes[0].lines[0].get_data()
    np.testing.assert_allclose(y[::10], [by_hand(TABLE.assign(age=age)).mean() for age in x[::10]])


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("claims", "poisson", {}),
        pytest.param("claims", "hurdle_negative_binomial", {}, marks=pytest.mark.slow),
        ("claims", "hurdle_gamma", {}),
        ("young", "logistic", {"link": "cloglog"}),
        ("years", "weibull", {"censored": "young"}),
        ("years", "gaussian", {}),
        pytest.param("agent", "multinomial", {}, marks=pytest.mark.slow),
        ("claims", "ordinal", {}),
    ],
)
def test_every_plot_draws(response, family, options):
    table = TABLE.assign(zone=TABLE.zone + r" $\bad$", agent=TABLE.agent + r" $\bad$")
    fit = regress_briefly(f"{response} ~ age + zone", table, family, **options)
    for names, kind in [("zone", "effect"), (None, "predictive"), (None, "prior_predictive")]:
        figure = fit.plot(names, kind, rng=0)
        figure.canvas.draw()
        assert np.isfinite([figure.axes[0].get_xlim(), figure.axes[0].get_ylim()]).all()


@pytest.mark.usefixtures("close_figures")
def test_every_result_has_a_corner_plot():
    model = mc.GLM(TABLE[["age"]], TABLE.claims, "poisson")
    for result in mc.importance.smc(model, rng=0), mc.variational.laplace(model, rng=0):
        pair = result.plot(kind="corner").axes[1]
        assert (pair.get_xlabel(), pair.get_ylabel()) == ("Intercept", "age")
        assert np.mean(pair.get_ylim()) == pytest.approx(result.summary()["mean"][1], abs=0.002)
    assert len(counts().plot(["age", "young", "sd(agent)"], kind="corner").axes) == 6


@pytest.mark.parametrize("term", ["I(k // 3)", "np.floor(k / 2.5)", "np.sqrt(k)"])
def test_a_term_with_no_finite_slope_is_refused(term):
    k = np.arange(60) % 10
    fit = mc.regress(f"y ~ {term}", {"k": k, "y": k + np.sin(np.arange(60))}, "gaussian", rng=0)
    with pytest.raises(ValueError, match="Contrast two mean_draws"):
        fit.effect("k")


def test_a_slope_at_a_far_origin():
    z = np.random.default_rng(0).normal(size=(2, 200))
    fit = mc.regress("y ~ x", {"x": 1.7e12 + 60 * z[0], "y": z[0] + z[1]}, "gaussian", rng=0)
    assert fit.effect("x")["mean"].item() == pytest.approx(fit["x"].mean(), rel=0.02)


def test_a_mean_response_with_no_posterior_mean_is_nan_beside_its_median():
    """Far out in x, sigma is unsure, and exp(sigma**2 / 2) is beyond 1e100 in a few draws."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=60)
    fit = mc.regress(["y ~ x", "sigma ~ s(x)"], {"x": x, "y": rng.lognormal(0.1 * x)}, "lognormal", rng=0)
    with pytest.warns(UserWarning, match='Read the column "median"'):
        means, found = fit.mean_draws(), fit.predict()
    assert means[:, x.argmax()].max() > 1e100
    assert np.isnan(found["mean"][x.argmax()])
    np.testing.assert_allclose(found["median"], np.median(means, axis=0))
    np.testing.assert_allclose(found["mean"].dropna(), means[:, found["mean"].notna()].mean(axis=0))
    assert found["mean"].count() > 40
    with pytest.warns(UserWarning, match='Read the column "median"'):
        effect = fit.effect("x")
    assert np.isnan(effect["mean"].item())
    assert abs(effect["median"].item()) < 2  # the truth is 0.2


@pytest.mark.usefixtures("close_figures")
def test_an_outlier_does_not_squeeze_a_predictive_check():
    y = np.append(np.random.default_rng(0).normal(size=199), 1e7)
    axes = regress_briefly("y ~ 1", {"y": y}, "student_t", warmup=150).plot(kind="predictive", rng=0).axes[0]
    assert np.ptp(axes.get_xlim()) < 30
    assert "0.5% observed" in axes.get_xlabel()
