"""Default priors of large factors, smooths and slopes must not overrule the data."""

import numpy as np
import pandas as pd
import pytest

import fastmc as mc
from tests.support.regression import slow


def mean_of(fit, name):
    return fit[name].mean()


def panel():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(1001), 3)
    level = 5 * rng.normal(size=1001)[unit]
    return rng, level, {"f": [f"unit {k}" for k in unit], "x": level + 0.3 * rng.normal(size=len(unit))}


@pytest.mark.parametrize("family", ["gaussian", *slow("lognormal")])
def test_a_large_factor_gives_the_slope_within_its_levels(family):
    rng, level, table = panel()
    y = table["x"] - level + 0.3 * rng.normal(size=len(level))
    x_within, y_within = (each.reshape(-1, 3) - each.reshape(-1, 3).mean(1, keepdims=True) for each in (table["x"], y))
    fit = mc.regress("y ~ x + f", table | {"y": y if family == "gaussian" else np.exp(y)}, family, rng=0)
    assert mean_of(fit, "x") == pytest.approx(np.sum(x_within * y_within) / np.sum(x_within**2), abs=0.005)


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
def test_a_prior_of_levels_that_moves_a_slope_is_reported():
    rng, level, table = panel()
    table["y"] = rng.poisson(np.exp(2 + table["x"] - level))
    model = mc.regress("y ~ x + f", table, family="poisson", draws=4, warmup=0, chains=1, rng=0)
    assert any("moves 'x'" in problem for problem in model.problems)


def test_a_smooth_of_a_skewed_column_bends_as_far_as_it_must():
    rng = np.random.default_rng(0)
    x = np.exp(2.5 * rng.normal(size=400))
    fit = mc.regress("y ~ s(x)", {"x": x, "y": np.log(x) + 0.1 * rng.normal(size=400)}, family="gaussian", rng=0)
    assert mean_of(fit, "sigma") < 0.3  # 0.22 under a flat prior, and 0.66 under the unwidened one


def test_slopes_are_found_where_x_varies_mostly_between_groups():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(20), 20)
    z = rng.uniform(-0.5, 0.5, 400)
    table = {"g": g, "x": 3 * g + z, "y": 5 * rng.normal(size=20)[g] * z + 0.5 * rng.normal(size=400)}
    assert mean_of(mc.regress("y ~ x + (x | g)", table, family="gaussian", rng=0), "sigma") == pytest.approx(
        0.5, abs=0.06
    )


def test_two_smooths_of_one_column_are_refused():
    with pytest.raises(ValueError, match=r"s\(x\)"):
        mc.regress("y ~ s(x, k=5) + s(x, k=9)", {"x": np.arange(30.0), "y": np.sin(np.arange(30.0))}, family="gaussian")


@pytest.mark.parametrize("family", ["poisson", *slow("logistic")])
def test_a_large_factor_with_no_scale_beside_it(family):
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(1001), 20)
    table = {"f": [f"unit {k}" for k in unit], "x": rng.normal(size=len(unit))}
    eta = 0.3 * table["x"] + 0.3 * rng.normal(size=1001)[unit]
    table["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else rng.logistic(eta) > 0
    assert mean_of(mc.regress("y ~ x + f", table, family=family, rng=0), "x") == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize(
    ("right", "family"), [("(x || g)", "gaussian"), ("(1 | g) + (0 + x | g)", "gaussian"), ("(x || g)", "student_t")]
)
def test_independent_slopes_are_found_far_from_the_origin(right, family, tmp_path):
    rng, g, z = np.random.default_rng(0), np.repeat(np.arange(20), 9), np.tile(np.arange(-4, 5), 20)
    slopes = rng.normal(size=20)
    table = {"g": g, "x": 2010 + z, "y": rng.normal(size=20)[g] + slopes[g] * z + 0.5 * rng.normal(size=180)}
    fit = mc.regress(f"y ~ x + {right}", table, family, rng=0)
    np.testing.assert_allclose(fit["x"].mean() + fit["x|g"].mean(axis=(0, 1)), slopes, atol=0.25)  # 4 standard errors
    assert "'x|g' pivot where their column is 2010" in repr(fit)
    fit.save(tmp_path / "fit")
    new = {name: column[:2] for name, column in table.items()}
    np.testing.assert_allclose(mc.load(tmp_path / "fit").predict(new), fit.predict()[:2])


def test_a_new_groups_interval_is_the_same_for_any_origin():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(20), 9)
    z = rng.normal(size=180)
    y, found = rng.normal(size=20)[g] + rng.normal(size=20)[g] * z + 0.5 * rng.normal(size=180), []
    for origin in (0, 900, 1e9):
        fit = mc.regress("y ~ x + (x | g)", {"g": g, "x": origin + z, "y": y}, "gaussian", rng=0)
        found.append(fit.mean_draws({"g": "new", "x": [origin, origin + 2]}, rng=0).std(axis=0))
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=0.08)  # 4 standard errors


@pytest.mark.parametrize("right", ["f * x", "f * h"])
def test_a_large_factor_in_an_interaction_gives_least_squares_with_no_columns(right, tmp_path):
    rng, f = np.random.default_rng(0), np.repeat(np.arange(1001), 4)
    z, h = np.tile([-1, 1], 2002), np.tile(["a", "b"], 2002)  # so that both models have a mean for each cell
    table = pd.DataFrame({"f": pd.Categorical(f), "x": 2000 + z, "h": h, "w": rng.normal(size=4004)})
    table["y"] = rng.normal(size=1001)[f] + 3 * rng.normal(size=1001)[f] * z + table.w + 0.3 * rng.normal(size=4004)
    fit = mc.regress(f"y ~ w + {right}", table, "gaussian", rng=0)
    assert fit.model.design.X.shape[1] == 1
    y, w = (table[name] - table.groupby(["f", "h"])[name].transform("mean") for name in "yw")
    slope = y @ w / (w @ w)
    assert mean_of(fit, "w") == pytest.approx(slope, abs=0.001)
    fit.save(tmp_path / "fit")
    found = mc.load(tmp_path / "fit").predict(table[100:110])["mean"]
    np.testing.assert_allclose(found, (table.y - y + slope * w)[100:110], atol=0.03)
    with pytest.raises(ValueError, match="never saw"):
        fit.predict(table[:1].assign(f=5000))
