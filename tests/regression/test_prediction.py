import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from tests.support.checks import FALSE_ALARM
from tests.support.regression import FAMILIES, grouped_data, policies, regress_briefly, response_law

TABLE = policies()
NEW = TABLE[:6].set_axis(list("uvwxyy"))


@pytest.fixture(scope="module")
def fit():
    return regress_briefly("claims ~ center(age) + zone + offset(log(years)) + (1 | agent)", TABLE, draws=2000)


def test_means_equal_those_computed_by_hand(fit):
    post = {name: fit.posterior[name].reshape(-1, 1) for name in fit.posterior.names}
    eta = post["Intercept"] + post["center(age)"] * (NEW.age - TABLE.age.mean()).to_numpy()
    eta += sum(post[f"zone[T.{zone}]"] * (NEW.zone == zone).to_numpy() for zone in ("farm", "town"))
    mu = NEW.years.to_numpy() * np.exp(eta + np.hstack([post[f"1|agent[{agent}]"] for agent in NEW.agent]))
    expected = pd.DataFrame(
        np.vstack([mu.mean(0), np.quantile(mu, [0.1, 0.9, 0.5], axis=0)]).T,
        NEW.index,
        ["mean", "lower", "upper", "median"],
    )
    pd.testing.assert_frame_equal(fit.predict(NEW, level=0.8), expected, rtol=1e-12)


def test_doubled_exposure_doubles_the_mean(fit):
    np.testing.assert_allclose(fit.predict(NEW.assign(years=2 * NEW.years)), 2 * fit.predict(NEW))


@pytest.mark.parametrize("column", ["age", "zone", "years", "agent"])
def test_a_missing_value_gives_a_nan_row_in_place(fit, column):
    absent = np.arange(6) == 2
    holes = NEW.assign(**{column: NEW[column].mask(absent)})
    np.testing.assert_allclose(fit.predict(holes), np.where(absent[:, None], np.nan, fit.predict(NEW)))
    np.testing.assert_array_equal(np.isnan(fit.predict_draws(holes, draws=3)), [absent] * 3)
    assert fit.predict(NEW.assign(**{column: None})).isna().all(axis=None)


def test_an_unseen_level_is_refused_by_name(fit):
    with pytest.raises(ValueError, match=r"'zone' is 'twon' in the row labelled 'u'.*Did you mean 'town'"):
        fit.predict(NEW.assign(zone="twon"))
    coded = regress_briefly("claims ~ C(age // 20)", TABLE)
    with pytest.raises(ValueError, match="is 4 in the row"):
        coded.predict({"age": 85})


def test_order_and_subsets_change_nothing(fit):
    expected = fit.predict(NEW)
    pd.testing.assert_frame_equal(fit.predict(NEW[NEW.columns[::-1]].drop(columns="claims")), expected)
    pd.testing.assert_frame_equal(
        fit.predict(NEW.assign(zone=pd.Categorical(NEW.zone, ["town", "farm", "city"]))), expected
    )
    pd.testing.assert_frame_equal(fit.predict(NEW[1:2]), expected[1:2])
    np.testing.assert_allclose(fit.predict(pd.concat([NEW] * 3)), np.tile(expected, (3, 1)))
    assert fit.predict(NEW[:0]).shape == (0, 4)
    assert fit.predict_draws(NEW[:0], draws=2).shape == (2, 0)


def test_columns_of_another_kind_or_absent_are_refused(fit):
    with pytest.raises(ValueError, match="'age' must be numbers, but holds 'old' in the row labelled 'u'"):
        fit.predict(NEW.assign(age="old"))
    with pytest.raises(ValueError, match="no column 'years'"):
        fit.predict(NEW.drop(columns="years"))


def test_levels_match_across_numeric_types():
    table = TABLE.assign(band=pd.Categorical(TABLE.age // 20), team=TABLE.age % 3)
    fit = regress_briefly("claims ~ band + (1 | team)", table)
    new = table[:9].astype({"band": float, "team": str})
    np.testing.assert_allclose(fit.predict(new), fit.predict()[:9])


def test_an_old_group_in_another_type_never_passes_for_a_new_one():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE.age % 3, "D")
    table = TABLE.assign(
        day=days, text=days.astype(str), number=TABLE.age % 3, padded=[f"00{a % 3}" for a in TABLE.age]
    )
    fit = regress_briefly("claims ~ (1 | day)", table)
    np.testing.assert_allclose(fit.predict({"day": table.text}), fit.predict())
    for fitted, new, message in [
        ("text", "day", "where the fit had '2020-01-01'"),
        ("padded", "number", "is 0 in the row .*, where the fit had '000'"),
        ("number", "padded", "is '000' in the row .*, where the fit had 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            regress_briefly(f"claims ~ (1 | {fitted})", table).predict({fitted: table[new]})


def test_a_term_that_depends_on_other_rows_cannot_predict():
    fit = regress_briefly("claims ~ I(age - age.rank())", TABLE)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(NEW)


def test_a_new_group_draws_one_effect_for_all_its_rows():
    """False alarms: 1 seed in 10,000."""
    table = pd.DataFrame({"g": np.arange(60) // 10})
    table["y"] = 1000 * np.sin(table.g) + np.random.default_rng(0).normal(size=60)
    fit = regress_briefly("y ~ (1 | g)", table, "gaussian", draws=2000)
    draws = fit.predict_draws({"g": ["p"] * 99 + ["q"]}, rng=1)  # the rows span two blocks
    z = (draws - fit.posterior["Intercept"].T) / fit.posterior["sd(g)"].T
    assert np.abs(z[:, 0] - z[:, 98]).max() < 0.1
    assert stats.kstest((z[:, 0] - z[:, 99]) / np.sqrt(2), "norm").pvalue > FALSE_ALARM
    np.testing.assert_array_equal(draws, fit.predict_draws({"g": ["p"] * 99 + ["q"]}, rng=1, threads=1))


@pytest.mark.parametrize("family", FAMILIES)
def test_predictive_draws_follow_the_family(family):
    """A randomised probability transform under each draw's parameters is uniform. False alarms: 1 seed in 10,000."""
    trials = 5 if family in ("logistic", "probit") else None
    X, y, _ = grouped_data(family, [1], 50, trials=trials or 1)
    fit = regress_briefly("y ~ x", {"x": X[:, 0], "y": y}, family, trials=trials, draws=200)
    theta = fit.posterior.draws[0]
    law = response_law(family, theta[:, :1] + theta[:, 1:2] * X[:, 0], theta[:, -1:], trials)
    draws = fit.predict_draws({"x": X[:, 0]}, rng=0)
    uniform = law.cdf(draws)
    if family not in ("gamma", "gaussian"):
        uniform -= np.random.default_rng(1).random(draws.shape) * law.pmf(draws)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > FALSE_ALARM / len(FAMILIES)
    np.testing.assert_allclose(fit.predict()["mean"], law.mean().mean(axis=0) / (trials or 1))


def test_trials_for_new_rows():
    table = TABLE.assign(n=TABLE.claims + 1)
    by_name = regress_briefly("claims ~ age", table, "logistic", trials="n")
    draws = by_name.predict_draws({"age": [30, 30, 30], "n": [0, 1000, None]}, rng=0)
    assert (draws[:, 0] == 0).all()
    assert (draws[:, 1] > 500).all()
    assert np.isnan(draws[:, 2]).all()
    with pytest.raises(ValueError, match="pass trials="):
        regress_briefly("claims ~ age", table, "logistic", trials=table.n).predict_draws(NEW)


def test_an_impossible_number_of_draws_is_refused(fit):
    with pytest.raises(ValueError, match="GB"):
        fit.predict_draws(draws=10**12)


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
def test_the_predictive_check_shows_the_data_as_weighted(family):
    table = pd.DataFrame({"y": [0, 1], r"$\bad{x}$": [0.0, 0.0]})
    figure = regress_briefly(r"y ~ `$\bad{x}$`", table, family, weights=[30, 10]).plot(kind="predictive", rng=0)
    figure.canvas.draw()
    observed = figure.axes[0].lines[-1].get_ydata()
    expected = {"logistic": 0.25, "poisson": 30, "gaussian": observed.max()}
    assert observed[0] == pytest.approx(expected[family])


@pytest.mark.slow
@pytest.mark.usefixtures("close_figures")
def test_plots_of_hundreds_of_parameters_stay_readable():
    rng = np.random.default_rng(0)
    table = {"y": rng.normal(size=900), "item": np.arange(900) % 200, "g": np.arange(900) % 301}
    fit = regress_briefly("y ~ C(item) + (1 | g)", table, "gaussian", draws=10, warmup=10)
    for names, n_shown in [(None, 202), ("1|g", 301)]:
        axes = fit.plot(names).axes[0]
        medians = axes.lines[0].get_xdata()
        assert len(medians) == n_shown
        assert len(axes.get_yticks()) * 12 < axes.figure.get_figheight() * 72  # 12 points for each label
    assert (np.diff(medians) <= 0).all()
    assert len(fit.plot(kind="trace").axes) == 16
    assert len(plt.get_fignums()) == 3


def test_names_stay_text_in_html():
    fit = regress_briefly("claims ~ `<b>`", TABLE.rename(columns={"age": "<b>"}))
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt; ~ Normal" in fit._repr_html_()


@pytest.mark.parametrize("family", ["poisson", "hurdle_poisson"])
def test_new_groups_have_one_mean(family):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    table = {"g": g, "y": rng.poisson(np.exp(1 + 1.5 * rng.normal(size=60))[g])}
    fit = mc.regress("y ~ (1 | g)", table, family, rng=0)
    found = fit.predict({"g": np.append(0, 100 + np.arange(100))}, rng=0)
    assert found["mean"][0] == pytest.approx(fit.mean_draws({"g": [0]}).mean())
    assert (found[1:] == found.iloc[1]).all(axis=None)
    assert found["mean"][1] > 1.5 * found["median"][1]
    if family == "poisson":
        assert found["mean"][1] == pytest.approx(np.exp(fit["Intercept"] + fit["sd(g)"] ** 2 / 2).mean())


def test_a_new_groups_correlated_slope_is_integrated_out():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    table = {"g": g, "x": rng.normal(size=240), "y": rng.poisson(np.exp(1 + 0.5 * rng.normal(size=30))[g])}
    fit = regress_briefly("y ~ x + (x | g)", table, "poisson", draws=100)
    a, b = fit["sd(g)"], 2 * fit["sd(x|g)"]
    expected = np.exp(fit["Intercept"] + 2 * fit["x"] + (a * a + b * b) / 2 + fit["cor(1,x|g)"] * a * b).mean()
    assert fit.predict({"g": "new", "x": [2]})["mean"].item() == pytest.approx(expected)
