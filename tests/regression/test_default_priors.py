"""Default priors never overrule data, and still tame what data leave open.

The oracle is statsmodels' maximum likelihood. With thousands of draws, Monte Carlo error is under 0.03 sd, so a limit
of 0.2 sd or more gives false alarms in far fewer than 1 seed in 10,000.
"""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse
from scipy.special import expit

import fastmc as mc
from tests.support.checks import ignoring_problems
from tests.support.regression import regress_briefly

LAWS = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson(), "gaussian": sm.families.Gaussian()}


def assert_agrees_with_likelihood(formula, table, family, limit=0.2):
    summary, best = mc.regress(formula, table, family, rng=0).summary(), smf.glm(formula, table, family=LAWS[family])
    best, p = best.fit(), len(best.exog_names)
    order = [[name.replace(" ", "") for name in summary.names].index(n.replace(" ", "")) for n in best.params.index]
    assert sorted(order) == list(range(p))
    assert np.abs((summary["mean"][order] - best.params) / best.bse).max() < limit
    np.testing.assert_allclose(summary["sd"][order], best.bse, rtol=0.1)


def years(n=5000):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"g": rng.integers(0, 2, n), "year": rng.integers(2000, 2021, n)}), rng


def test_an_interaction_with_a_column_far_from_zero():
    table, rng = years()
    table["y"] = rng.binomial(1, expit(0.2 * table.g * (table.year - 2010)))
    assert_agrees_with_likelihood("y ~ g * year", table, "logistic")


def test_the_square_of_a_column_far_from_zero():
    table, rng = years()
    table["y"] = 0.1 * (table.year - 2010) ** 2 + rng.standard_normal(len(table))
    assert_agrees_with_likelihood("y ~ year + I(year**2)", table, "gaussian")


@pytest.mark.parametrize("n_coded", [1, 600, 1500])
def test_an_outlier_in_x_does_not_shrink_the_slope(n_coded):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2000)
    y = rng.binomial(1, expit(x))
    clean = sm.Logit(y[n_coded:], sm.add_constant(x[n_coded:])).fit(disp=0)
    x[:n_coded], y[:n_coded] = 9999, 1
    summary = mc.regress("y ~ x", {"x": x, "y": y}, rng=0).summary()
    assert np.abs((summary["mean"] - clean.params) / clean.bse).max() < 0.2


@pytest.mark.parametrize("right", ["0 + g", "g"])
@pytest.mark.parametrize("exposure", [1, 2e7, 1e-9])
def test_the_units_of_an_offset_and_the_coding_of_levels_do_not_matter(right, exposure):
    """Under a flat prior on its log, a Poisson rate's mean is its count."""
    table = {"g": list("abc"), "y": [1, 2, 3], "e": [exposure] * 3}
    fit = mc.regress(f"y ~ {right} + offset(log(e))", table, "poisson", draws=4000, rng=0)
    np.testing.assert_allclose(fit.predict()["mean"], [1, 2, 3], atol=0.2)


def test_a_gammas_shape_can_be_large():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(60)
    y = np.exp(1 + 0.5 * x) * (1 + 0.01 * rng.standard_normal(60))
    error = sm.OLS(np.log(y), sm.add_constant(x)).fit().bse[1]
    assert mc.regress("y ~ x", {"x": x, "y": y}, "gamma", rng=0)["x"].std() == pytest.approx(error, rel=0.1)


def test_a_groupings_sd_can_be_large():
    rng = np.random.default_rng(0)
    g, effects = np.arange(600) % 30, 6 * rng.standard_normal(30)
    y = rng.gamma(20, np.exp(effects[g]) / 20)
    fit = mc.regress("y ~ (1 | g)", {"y": y, "g": g}, "gamma", rng=0)
    assert np.median(fit["sd(g)"]) == pytest.approx(effects.std(ddof=1), rel=0.05)


@pytest.mark.parametrize("family", ["logistic", "negative_binomial", "gamma", "gaussian"])
def test_printed_priors_can_be_passed_back_and_change_nothing(family):
    table, rng = years(300)
    table = table.assign(y=rng.integers(0, 2, 300) + (family == "gamma"), town=np.arange(300) % 7)
    with ignoring_problems():
        first = mc.regress("y ~ g * year + (1 | town)", table, family, draws=10, rng=0)
        again = mc.regress("y ~ g * year + (1 | town)", table, family, priors=first.priors, draws=10, rng=0)
    assert again.priors == first.priors
    theta = first.posterior.draws[0, 0]
    assert again.model.log_density(theta)[0] == pytest.approx(first.model.log_density(theta)[0], rel=1e-12)


def test_outliers_beside_an_empty_level_do_not_shrink_the_slope():
    rng = np.random.default_rng(0)
    x, g = rng.standard_normal(2000), np.arange(2000) >= 1980
    y = rng.binomial(1, expit(x)) * ~g
    clean = sm.Logit(y[100:1980], sm.add_constant(x[100:1980])).fit(disp=0)
    x[:100], y[:100] = 9999, 1
    assert (
        abs(mc.regress("y ~ x + g", {"x": x, "y": y, "g": g}, rng=0)["x"].mean() - clean.params[1]) < 0.2 * clean.bse[1]
    )


@pytest.mark.parametrize("family", ["logistic", "probit"])
@pytest.mark.parametrize(("n", "p"), [(8, 1), (12, 2), (30, 3), (60, 8), (500, 2)])
@pytest.mark.parametrize("n_tables", [5, pytest.param(40, marks=pytest.mark.slow)])
def test_no_separated_table_gets_a_wide_prior(family, n, p, n_tables):
    for seed in range(n_tables):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, p))
        model = mc.GLM(X, X @ rng.standard_normal(p) > rng.normal(0, 0.5), family)
        assert (model.priors.sd * model.design.units).max() < 15, seed


def test_separation_empty_levels_and_wide_tables_are_tamed():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(40)
    separated = mc.regress("y ~ x", {"x": x, "y": x > 0}, rng=0)
    assert 2 < separated["x"].mean() < 10
    g = np.arange(300) % 3
    empty = mc.regress("y ~ C(g)", {"g": g, "y": rng.poisson(3, 300) * (g != 2)}, "poisson", rng=0)
    assert -12 < empty["C(g)[T.2]"].mean() < -5
    wide = mc.sample(mc.GLM(rng.standard_normal((15, 40)), np.arange(15) % 2, "logistic"), rng=0)
    assert wide.summary()["sd"].max() < 5


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_level_with_no_events_is_tamed_whatever_the_origin_of_its_product(family):
    table, rng = years(600)
    table["g"] = np.where(table.index < 12, "c", np.array(["a", "b"])[table.g])
    table["y"] = rng.binomial(1, 0.4, 600) * (table.g != "c")
    raw, centred = (
        mc.regress(f"y ~ g * {year}", table, family, method=mc.mcmc.NUTS(target_accept=0.99), rng=0)
        .predict({"g": ["c"], "year": [2010]})
        .to_numpy()[0, ::2]
        for year in ("year", "center(year)")
    )
    np.testing.assert_allclose(raw, centred, rtol=0.5)


@pytest.mark.parametrize("gap", [0, 1e-3])
def test_priors_that_conflict_only_together_are_reported(gap):
    x, noise, y = np.random.default_rng(0).standard_normal((3, 300))
    with pytest.warns(mc.ConvergenceWarning, match="conflicts with the data"):
        mc.regress(
            "y ~ x + z",
            {"x": x, "z": x + gap * noise, "y": x + y},
            "gaussian",
            priors=dict.fromkeys("xz", (-1, 0.01)),
            rng=0,
        )


def test_a_prior_that_conflicts_with_separated_data_is_reported():
    x = np.random.default_rng(0).standard_normal(300)
    with pytest.warns(mc.ConvergenceWarning, match=r"conflicts with the data: x ~ Normal\(-3"):
        mc.regress("y ~ x", {"x": x, "y": x > 0}, priors={"x": (-3, 0.05)}, rng=0)


def test_columns_that_only_the_prior_tells_apart_are_named():
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 4)), columns=list("abcy"))
    with pytest.warns(mc.ConvergenceWarning, match=r"cannot determine 'a', 'b', 'I\(a - b\)':"):
        mc.regress("y ~ a + b + c + I(a - b)", table, "gaussian", rng=0)
    spline = mc.regress("y ~ cr(a, df=4)", table, "gaussian", rng=0)
    X = np.column_stack([np.ones(200), spline.model.design.X])
    assert np.linalg.matrix_rank(X) == X.shape[1] == 4


def test_a_shape_with_no_mean_is_given_none():
    y = np.random.default_rng(0).poisson(3, 500)
    with ignoring_problems():
        row = mc.regress("y ~ 1", {"y": y}, "negative_binomial", rng=0).summary().to_pandas().loc["shape"]
    assert np.isnan([row["mean"], row["sd"]]).all()
    assert 10 < row["q50"] < 1e4


def survey(n=3000):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    return pd.DataFrame({"x": x, "y": rng.binomial(1, expit(x - 0.5)), "w": 4000 * rng.lognormal(0.4 * x, 0.7)})


def test_sampling_weights_give_the_sandwich():
    table = survey()
    fit = mc.regress("y ~ x", table, weights="w", weight_kind="sampling", rng=0)
    best = smf.glm("y ~ x", table, family=LAWS["logistic"], var_weights=table.w / table.w.mean()).fit(cov_type="HC0")
    assert not fit.exact
    assert np.abs((fit.summary()["mean"] - best.params) / best.bse).max() < 0.2
    np.testing.assert_allclose(fit.summary()["sd"], best.bse, rtol=0.06)


def test_a_prior_keeps_its_weight_beside_sampling_weights():
    table = survey().assign(y=lambda t: t.x + np.random.default_rng(1).standard_normal(len(t)) * t.w / 4000)
    alone = mc.regress("y ~ x", table, "gaussian", weights="w", weight_kind="sampling", rng=0)["x"]
    priors = {"x": (alone.mean() - 2 * alone.std(), alone.std())}
    both = mc.regress("y ~ x", table, "gaussian", weights="w", weight_kind="sampling", priors=priors, rng=0)["x"]
    np.testing.assert_allclose(
        [(alone.mean() - both.mean()) / alone.std(), both.std() / alone.std()], [1, 0.71], rtol=0.3
    )


def test_precision_weights_give_weighted_least_squares():
    table = survey().assign(y=lambda t: t.x + np.random.default_rng(1).standard_normal(len(t)) / np.sqrt(t.w))
    summary = mc.regress("y ~ x", table, "gaussian", weights="w", weight_kind="precision", rng=0).summary()
    best = smf.wls("y ~ x", table, weights=table.w).fit()
    assert np.abs((summary["mean"][:2] - best.params) / best.bse).max() < 0.2
    np.testing.assert_allclose([*summary["sd"][:2], summary["mean"][2]], [*best.bse, best.scale**0.5], rtol=0.06)


def test_fractional_weights_of_no_stated_kind_are_refused():
    with pytest.raises(ValueError, match="weight_kind='sampling'"):
        mc.regress("y ~ x", survey(), weights="w")


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_level_with_one_outcome_keeps_its_narrow_prior(outcome):
    def scale_for(level):
        table = {"d": [1] * 10 + [0] * 190, "y": level + [0, 1] * 95}
        return regress_briefly("y ~ d", table, "logistic", link="cloglog").priors[1]

    assert scale_for([outcome] * 10) == scale_for([0, 1] * 5)


def test_complete_separation_keeps_the_narrow_intercept():
    x = np.random.default_rng(2).normal(size=60)
    assert regress_briefly("y ~ x", {"x": x, "y": x > 0}, "logistic", link="cloglog").priors[0].endswith(", 2.5)")


@pytest.mark.parametrize(("family", "seeds"), [("gaussian", 1), ("student_t", 3)])
@pytest.mark.parametrize(("spread", "slope"), [(0.1, 20), (0.05, 60)])
def test_the_slope_within_groups_is_found_when_that_between_them_differs(family, seeds, spread, slope):
    """By quadrature, the slope's mean is within 7% of the truth, and the mode near 0 has under e^-40 of the mass."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    x = rng.normal(size=20)[g] + spread * rng.normal(size=200)
    table = {"g": g, "x": x, "y": slope * (x - np.bincount(g, x)[g] / 10) + rng.normal(size=200)}
    for seed in range(seeds):
        assert mc.regress("y ~ x + (1 | g)", table, family, rng=seed)["x"].mean() == pytest.approx(slope, rel=0.12)
    with pytest.warns(mc.ConvergenceWarning, match="A prior conflicts"):  # and rules that mode out
        tight = mc.regress("y ~ x + (1 | g)", table, "gaussian", priors={"sd(g)": 0.3}, rng=0)
    assert abs(tight["x"].mean()) < 1


def test_default_priors_print_with_few_digits():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=60), "y": rng.normal(size=60), "rank": rng.integers(3, size=60)}
    lines = [
        *regress_briefly("y ~ x", table, "student_t").priors,
        *regress_briefly("rank ~ x", table, "ordinal").priors,
    ]
    lines += repr(mc.GLM(sparse.diags_array(rng.uniform(1, 9, 1001)), rng.normal(size=1001), "gaussian")).split("\n")
    assert len(lines) == 4 + 2 + 62
    assert not [line for line in lines if re.search(r"\d{7}|-0,", line)]
