"""The sweeps against NUTS, on data so few that the surrogate is far from the likelihood."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmc as mc
from fastmc.multilevel import Sweeps, layout, sampler
from tests.support.checks import sample_quietly, z_limit
from tests.support.regression import grouped_data, regress_briefly, response_law, slow

N = 72
_rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": _rng.normal(3, 1, N), "z": _rng.normal(size=N), "a": np.arange(N) % 12})
ROWS = ROWS.assign(b=_rng.permutation(N) % 6, inner=np.arange(N) % 24, w=_rng.integers(0, 4, N))
ROWS["mostly"] = np.where(np.arange(N) < 8, (ROWS.a + 1) % 12, ROWS.a)
ETA = -0.8 + 0.6 * np.sin(2 * ROWS.z) + _rng.normal(size=12)[ROWS.a] + 0.5 * _rng.normal(size=6)[ROWS.b]
CASES = {
    "crossed": ("z + (1 | a) + (1 | b)", "logistic", {}),
    "weighted": ("z + (1 | a) + (1 | b) + offset(x - 3)", "probit", {"weights": "w"}),
    "smooth": ("s(z, k=6) + (1 | a)", "logistic", {}),
    "nested": ("(1 | a) + (1 | inner)", "poisson", {}),
    "nearly nested": ("(1 | mostly) + (1 | inner)", "logistic", {}),
    "slopes": ("x + (x | a)", "negative_binomial", {}),
    "three slopes": ("(x + z | a)", "poisson", {}),
    "nested slopes": ("(z | a) + (z || inner) + s(x, k=5)", "gaussian", {}),
    "no intercept": ("0 + x + (0 + z | a) + (1 | b)", "gamma", {}),
}


@functools.cache
def model_and_nuts(case, draws):
    right, family, options = CASES[case]
    eta = 3 * ETA if case == "crossed" else ETA  # many levels with one outcome, which no quadratic fits
    rows = ROWS.assign(y=response_law(family, eta, 2.0).rvs(random_state=np.random.default_rng(1)))
    model = regress_briefly(f"y ~ {right}", rows, family, **options).model
    return model, sample_quietly(model, mc.mcmc.NUTS(target_accept=0.95), chains=2, draws=draws, threads=1, rng=1)


def worst_gap(first, second):
    """Of the means and the mean squared deviations, over the limit that chance passes for 1 seed in 10,000."""
    centre, spread = first.draws.mean(axis=(0, 1)), first.draws.std(axis=(0, 1))
    one, two = (
        mc.diagnostics.describe_chains(np.arctan(np.concatenate([scores, scores**2], axis=2)))  # some tails are heavy
        for scores in ((posterior.draws - centre) / spread for posterior in (first, second))
    )
    z = (one["mean"] - two["mean"]) / np.hypot(one["mcse"], two["mcse"])
    return np.abs(z).max() / z_limit(len(z))


def gap_from_nuts(case, draws):
    model, nuts = model_and_nuts(case, draws)
    posterior = sample_quietly(model, Sweeps(), chains=2, draws=draws, threads=1, rng=2)
    return worst_gap(nuts, posterior), posterior


@pytest.fixture
def thinned(monkeypatch):
    monkeypatch.setattr(sampler, "_FEWEST_THINNED", 0)
    monkeypatch.setattr(sampler, "_THINS_BELOW", np.inf)


@pytest.mark.parametrize(
    ("case", "draws"),
    [("crossed", 3000), ("slopes", 3000), ("nested", 3000)]
    + [pytest.param(case, 20_000, marks=pytest.mark.slow) for case in CASES],
)
def test_sweeps_match_nuts(case, draws, monkeypatch):
    if case != "crossed":
        monkeypatch.setattr(layout, "_MOST_ON_AXES", 0)  # or these small groupings would skip the moves by level
    assert gap_from_nuts(case, draws)[0] < 1


@pytest.mark.parametrize("draws", [3000, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", ["crossed", *slow("weighted", "smooth")])
def test_thinned_sweeps_match_nuts(case, draws, thinned):
    gap, posterior = gap_from_nuts(case, draws)
    assert gap < 1
    assert len(np.unique(posterior.stats["rows_read"])) > 10


@pytest.mark.parametrize("draws", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_thinning_reads_few_of_many_rows_and_matches_passes(draws, request):
    """Here the joint move too is corrected from drawn rows, which the tiny cases' bounds never allow."""
    X, y, groups = grouped_data("logistic", [8, 40], 3000, sds=[0.2, 0.2])
    model = mc.GLM(X, y, "logistic", groups=groups)
    passes = mc.sample(model, draws=draws, threads=1, rng=0)
    request.getfixturevalue("thinned")
    drawn = mc.sample(model, draws=draws, threads=1, rng=1)
    assert np.median(drawn.stats["rows_read"]) < 1000 < passes.stats["rows_read"].min()
    assert worst_gap(passes, drawn) < 1


@pytest.mark.slow
def test_a_chain_that_skips_the_correction_is_caught(monkeypatch):
    def uncorrected(plan, chain):
        return sampler.SweepKernel(plan.surrogate, None, None, plan.starts[chain], 40, 2**60, plan.repeats)

    monkeypatch.setattr(sampler.SweepsPlan, "kernel", uncorrected)
    assert gap_from_nuts("crossed", 15_000)[0] > 1.5


def test_a_broken_bound_raises(thinned):
    X, y, groups = grouped_data("logistic", [40], 3000)
    plan = sample_quietly(mc.GLM(X, y, "logistic", groups=groups), draws=4, rng=0).resume.__self__.plan
    plan.tables.bounds = (0, 0, plan.tables.bounds[2] / 30)
    with pytest.raises(RuntimeError, match="broke the bound"):
        plan.kernel(0).run(np.random.default_rng(0), np.empty((2000, plan.model.dim)))


@pytest.mark.parametrize(("sizes", "n_rows", "sd", "method"), [([30], 900, 0.5, "Sweeps"), ([300], 600, 4, "NUTS")])
def test_the_default_is_nuts_where_the_surrogate_is_poor(sizes, n_rows, sd, method):
    X, y, groups = grouped_data("logistic", sizes, n_rows, sds=[sd])
    assert sample_quietly(mc.GLM(X, y, "logistic", groups=groups), draws=4, warmup=20, rng=0).method == method


def test_a_run_recovers_from_a_far_init():
    model, nuts = model_and_nuts("slopes", 3000)
    far = nuts.draws[0, 0] + 8 * (np.arange(model.dim) == 0)
    assert worst_gap(nuts, sample_quietly(model, Sweeps(), init=far, rng=0)) < 1


def one_hot(n_rows, n_levels):
    rng = np.random.default_rng(0)
    codes, x = rng.permutation(n_rows) % n_levels, rng.standard_normal(n_rows)
    X = sparse.hstack([sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), codes))), x[:, None]], format="csr")
    return X, codes, x, x + rng.standard_normal(n_levels)[codes] + 0.5 * rng.standard_normal(n_rows)


@pytest.mark.parametrize("form", ["one-hot", "scaled", pytest.param("scattered", marks=pytest.mark.slow)])
def test_sparse_columns_have_the_dense_models_density_and_mean(form, monkeypatch):
    X, _, _, y = one_hot(900, 150)
    X = X @ sparse.diags_array(np.linspace(1, 3, 151)) if form == "scaled" else X
    X = X + sparse.random_array(X.shape, density=0.01, random_state=0) if form == "scattered" else X
    options = {"prior_scale": np.linspace(1, 2, 152) if form == "scaled" else 1.5, "prior_mean": {"x3": 1}}
    dense = mc.GLM(X.toarray(), y, "gaussian", **options)
    monkeypatch.setattr("fastmc.glm.sparse.MOST_DENSE_LEVELS", 120)
    model = mc.GLM(X, y, "gaussian", **options)
    assert model.design.X.shape[1] == 2
    order, theta = [dense.names.index(name) for name in model.names], np.linspace(0.1, 1, dense.dim)
    value, gradient = model.log_density(theta[order])
    assert value == pytest.approx(dense.log_density(theta)[0], rel=1e-10)
    np.testing.assert_allclose(gradient, dense.log_density(theta)[1][order], rtol=1e-7, atol=1e-7)
    ours, theirs = (mc.sample(each, threads=1, rng=0) for each in (model, dense))
    assert ours.method == ("NUTS" if form == "scattered" else "Sweeps")
    theirs.draws = theirs.draws[..., order]
    assert worst_gap(theirs, ours) < 1


def test_thousands_of_levels_are_never_made_dense(tmp_path):
    X, codes, x, y = one_hot(24_000, 6000)
    assert mc.GLM(X, y, "gaussian").design.X.shape == (24_000, 1)
    rows = pd.DataFrame({"y": y, "x": x, "f": codes})
    fit = regress_briefly("y ~ x + C(f)", rows, "gaussian", priors={"C(f)": 100}, draws=100)
    assert fit.model.design.X.shape == (24_000, 1)
    assert fit.priors[-1] == "C(f) ~ Normal(0, 100)"
    fit.save(tmp_path / "fit")
    within = (rows - rows.groupby("f").transform("mean"))[["y", "x"]].to_numpy()
    slope = within[:, 0] @ within[:, 1] / (within[:, 1] @ within[:, 1])
    least_squares = y - within[:, 0] + slope * within[:, 1]
    np.testing.assert_allclose(mc.load(tmp_path / "fit").predict(rows[:200])["mean"], least_squares[:200], atol=0.15)
    with pytest.raises(ValueError, match="never saw"):
        fit.predict({"x": [0], "f": [6000]})
    X.data[5] = np.nan
    with pytest.raises(ValueError, match="'x6000' of X is nan at row 2"):
        mc.GLM(X, y, "gaussian")


def test_a_thinned_chain_that_draws_no_rows_is_caught(thinned, monkeypatch):
    monkeypatch.setattr(sampler.Tables, "bounds", property(lambda _: (0, 0, 0), lambda *_: None), raising=False)
    assert gap_from_nuts("crossed", 15_000)[0] > 1.5
