"""Varying slopes and smooths: their densities, priors and predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import make_smoothing_spline

import fastmc as mc
from fastmc.regression.smooths import learn_smooth, smooth_basis
from tests.support.checks import ignoring_problems
from tests.support.regression import regress_briefly

N = 240
_rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": _rng.normal(2, 1, N), "z": _rng.uniform(0, 6, N), "g": np.arange(N) % 8})
ROWS["f"] = np.where(np.arange(N) < N / 2, "up", "down")
CURVE = np.where(ROWS.f == "up", np.sin(2 * ROWS.z), 0.1 * ROWS.z)
ROWS["y"] = CURVE + _rng.normal(size=8)[ROWS.g] + _rng.normal(1, 0.5, 8)[ROWS.g] * ROWS.x + _rng.normal(0, 0.3, N)


def fit_of(right, rows=ROWS, **options):
    return regress_briefly(f"y ~ {right}", rows, "gaussian", **options)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("(x | g)", ["sd(g)", "sd(x|g)", "cor(1,x|g)", "1|g", "x|g"]),
        ("(0 + x | g)", ["sd(x|g)", "x|g"]),
        ("(x || g)", ["sd(g)", "sd(x|g)", "1|g", "x|g"]),
        ("(1 | g) + (x - 1 | g)", ["sd(g)", "sd(x|g)", "1|g", "x|g"]),
        ("(0 + f | g)", ["sd(f[down]|g)", "sd(f[up]|g)", "cor(f[down],f[up]|g)", "f[down]|g", "f[up]|g"]),
        ("(0 + x | f/g)", ["sd(x|f)", "sd(x|f:g)", "x|f", "x|f:g"]),
        ("s(log(z + 1)) + log(z + 1)", ["log(z + 1)", "sd(s(log(z + 1)))", "s(log(z + 1))"]),
    ],
)
def test_names(right, names):
    found = [variable.name for variable in fit_of(right).posterior.variables]
    assert [name for name in found if name not in ("Intercept", "sigma")] == names


@pytest.mark.parametrize("is_centred", [True, False])
def test_three_correlated_effects_have_scipys_density(is_centred):
    priors = {"Intercept": 3, "sigma": 1, "centred " * is_centred + "sd(g)": 2, "sd(x|g)": 1, "sd(z|g)": 0.5}
    model = fit_of("(x + z | g)", priors=priors).model
    columns = np.column_stack([np.ones(N), ROWS.x, ROWS.z])
    shear = np.vstack([columns.mean(axis=0) if is_centred else [1, 0, 0], np.eye(3)[1:]])

    def expected(theta):
        sds, effects, correlations = theta[2:5], theta[8:].reshape(3, 8).T, np.eye(3)
        correlations[np.tril_indices(3, -1)] = correlations[np.triu_indices(3, 1)] = theta[5:8]
        covariance = correlations * np.outer(sds, sds)
        inner = shear @ covariance @ shear.T
        inner_sds = np.sqrt(inner.diagonal())
        value = stats.norm.logpdf(ROWS.y, theta[0] + (columns * effects[ROWS.g]).sum(axis=1), theta[1]).sum()
        value += stats.multivariate_normal.logpdf(effects, cov=covariance).sum() + stats.norm.logpdf(theta[0], 0, 3)
        value += stats.halfnorm.logpdf(inner_sds, 0, [2, 1, 0.5]).sum() + 3 * np.log(sds / inner_sds).sum() - theta[1]
        # The determinant of a correlation matrix of order 3 integrates to 3 pi^2 / 16.
        return value + np.log(np.linalg.det(inner) / np.prod(inner_sds**2) / (3 * np.pi**2 / 16))

    theta = np.concatenate([[0.2, 1.5, 1.2, 0.7, 0.3, -0.5, 0.2, 0.4], np.sin(np.arange(24))])
    value, gradient = model.log_density(theta)
    assert value == pytest.approx(expected(theta), rel=1e-11)
    slopes = [(expected(theta + step) - expected(theta - step)) / 2e-6 for step in 1e-6 * np.eye(32)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
    assert model.log_density(np.where(np.arange(32) == 6, 0.9, theta))[0] == -np.inf

    inner = model.prepare(1)
    point = inner.unconstrain(theta)
    np.testing.assert_allclose(inner.constrain(point), theta, atol=1e-9)
    steps = 1e-6 * np.eye(32)
    jacobian = (inner.constrain(point + steps) - inner.constrain(point - steps)) / 2e-6
    assert inner.density.evaluate(point)[0] == pytest.approx(value + np.linalg.slogdet(jacobian)[1], abs=1e-5)
    slopes = [(inner.density.evaluate(point + e)[0] - inner.density.evaluate(point - e)[0]) / 2e-6 for e in steps]
    np.testing.assert_allclose(inner.density.evaluate(point)[1], slopes, rtol=1e-5, atol=1e-4)


def test_prior_draws_follow_the_lkj_law():
    """Each of three correlations is Beta(2.5, 2.5) on (-1, 1). False alarms: 1 seed in 10,000."""
    model = fit_of("(x + z | g)", priors={"sd(g)": 1}).model
    thetas = model.constrain(model.prior.draw(4000, np.random.default_rng(0))[0])
    assert stats.ks_1samp(thetas[:, 5:8], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue.min() > 2e-5
    first, second, rho = thetas[:, 8] / thetas[:, 2], thetas[:, 16] / thetas[:, 3], thetas[:, 5]
    assert stats.kstest((second - rho * first) / np.sqrt(1 - rho**2), "norm").pvalue > 2e-5


def test_a_slopes_origin_and_units_do_not_matter():
    moved = ROWS.assign(x=1.7e9 + 86400 * ROWS.x, z=2000 + ROWS.z / 100)
    first, second = (fit_of("x + (x | g) + s(z)", rows, chains=2, draws=1000) for rows in (ROWS, moved))
    assert second["sd(x|g)"].mean() * 86400 == pytest.approx(first["sd(x|g)"].mean(), rel=0.05)
    np.testing.assert_allclose(second.predict()["mean"], first.predict()["mean"], atol=0.03)
    assert fit_of("x + (x | g) + s(z)", priors=first.priors).priors == first.priors


def test_the_basis_gives_scipys_smoothing_spline():
    x = np.sort(np.random.default_rng(0).uniform(0, 1, 15))
    state, y, grid = learn_smooth("s", x, 20), np.sin(9 * x), np.linspace(x[0], x[-1], 4001)
    basis, lines = smooth_basis(x, state), np.column_stack([np.ones(15), x])
    np.testing.assert_allclose(lines.T @ basis, 0, atol=1e-9)
    roughness = np.sum(np.diff(smooth_basis(grid, state)[:, 0], 2) ** 2) / (grid[1] - grid[0]) ** 3
    design = np.hstack([lines, basis])
    fitted = design @ np.linalg.solve(design.T @ design + np.diag([0, 0, *[1e-3 * roughness] * 13]), design.T @ y)
    np.testing.assert_allclose(fitted, make_smoothing_spline(x, y, lam=1e-3)(x), atol=1e-4)


@pytest.fixture(scope="module")
def fit():
    return mc.regress("y ~ x + s(z, by=f) + (x | g)", ROWS, "gaussian", threads=1, rng=0)


def test_each_curve_gets_its_own_smoothness(fit):
    assert fit["sd(s(z):f[up])"].mean() > 5 * fit["sd(s(z):f[down])"].mean()
    z = np.linspace(0.2, 5.8, 30)
    up, down = (fit.predict({"x": 0, "z": z, "f": f, "g": 0})["mean"] for f in ("up", "down"))
    assert np.abs(up - down - np.sin(2 * z) + 0.1 * z).max() < 0.3
    with pytest.warns(UserWarning, match="beyond the range"):
        beyond = fit.predict({"x": 0, "z": [7, 8, 9], "f": "up", "g": 0})["mean"]
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-9)


def test_known_and_new_groups_are_predicted_from_a_file(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded, new = mc.load(tmp_path / "fit"), {"x": [0, 1, -40, 0], "z": 1, "f": "up", "g": [3, 3, 99, 99]}
    pd.testing.assert_frame_equal(loaded.predict(ROWS), fit.predict())
    means = loaded.predict(new, rng=0)["mean"]
    assert means[1] - means[0] == pytest.approx((fit["x"] + fit["x|g"][..., 3]).mean())
    # A new group's intercept and slope are drawn together.
    eta = loaded.mean_draws(new, rng=0).T
    intercept = (eta[3] - eta[0] + fit["1|g"][..., 3].ravel()) / fit["sd(g)"].ravel()
    slope = ((eta[3] - eta[2]) / 40 - fit["x"].ravel()) / fit["sd(x|g)"].ravel()
    rho = fit["cor(1,x|g)"].ravel()
    scores = np.column_stack([intercept, (slope - rho * intercept) / np.sqrt(1 - rho**2)])
    np.testing.assert_allclose(scores.T @ scores / len(rho), np.eye(2), atol=0.1)  # over 4 standard errors


def test_loo_prefers_the_true_terms_and_plots_draw(fit):
    pytest.importorskip("matplotlib").use("Agg")
    with ignoring_problems():
        assert fit.loo().elpd > fit_of("x + z + (1 | g)", draws=500).loo().elpd + 100
    assert len(fit.plot("x|g").axes[0].get_yticklabels()) == 8
    assert fit.plot(kind="predictive", rng=0).axes[0].lines


def test_a_variational_fit_of_slopes_is_near_the_posterior_and_saves(tmp_path):
    exact = fit_of("x + (x | g)", chains=2, draws=1000)
    with ignoring_problems():
        mc.variational.fit(exact.model, rng=0).save(tmp_path / "fit")
    found = mc.load(tmp_path / "fit")
    for name in ("x", "sd(x|g)", "cor(1,x|g)"):
        assert abs(found[name].mean() - exact[name].mean()) < 0.4 * exact[name].std()
