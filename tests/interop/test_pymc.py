"""PyMC is the oracle for densities and its own sampler for posteriors. Compiling makes every test slow."""

import warnings

import numpy as np
import pytest
from scipy import sparse, stats

import fastmc as mc
from fastmc._common.variables import Variable
from tests.support.checks import assert_moments, ignoring_problems, sample_quietly, z_limit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pm():
    return pytest.importorskip("pymc")


@pytest.fixture(scope="module")
def shapes(pm):
    """A model of tied and constant values, with known marginals, and a run of it."""
    import pandas as pd

    coords = {"kind": ["a", "b", "c"], "day": pd.date_range("2024-01-01", periods=2)}
    with pm.Model(coords=coords) as model:
        shares = pm.Dirichlet("shares", np.array([2.0, 3, 5]), dims="kind")
        level = pm.Normal("level", pm.Data("centre", [1e6, -3.0], dims="day"), 1, dims="day")
        top = pm.Uniform("top", 1, 2)
        pm.Uniform("below", 0, top)
        pm.Normal("y", level, 1, observed=np.array([1e6 + 4, 1.0]), dims="day")
        pm.Deterministic("total", shares.sum())
        pm.Deterministic("two", pm.math.constant(2.0))
        pm.Deterministic("largest", shares.argmax())
    compiled = mc.from_pymc(model)
    return model, compiled, mc.sample(compiled, draws=2000, rng=0)


def test_results_have_pymcs_names_on_the_constrained_scale(shapes):
    _, compiled, posterior = shapes
    assert (compiled.dim, compiled.n_free, len(posterior.names)) == (6, 7, 10)
    assert posterior.names[:3] == ["shares[a]", "shares[b]", "shares[c]"]
    assert posterior.names[5:] == ["top", "below", "total", "two", "largest"]
    assert not compiled.calls_python
    np.testing.assert_allclose(posterior["total"], 1)
    np.testing.assert_array_equal(posterior["largest"], posterior["shares"].argmax(axis=-1))


def test_transformed_variables_have_their_exact_moments(shapes):
    """False alarms: 1 seed in 10,000."""
    _, compiled, posterior = shapes
    free = mc.Posterior(posterior.draws[..., :7], compiled.variables[:4], "NUTS")
    shares = stats.dirichlet([2, 3, 5])
    variances = [*shares.var(), 0.5, 0.5, 1 / 12, 7 / 9 - 0.75**2]
    assert_moments(free, [*shares.mean(), 1e6 + 2, -1, 1.5, 0.75], np.sqrt(variances))


def test_constant_values_are_not_stuck_but_a_stuck_chain_is(shapes, tmp_path):
    shapes[2].save(tmp_path / "run")
    posterior = mc.load(tmp_path / "run")
    assert posterior.mixing_problems() == []
    posterior = mc.load(tmp_path / "run")
    posterior.draws[1] = posterior.draws[1, 0]
    assert "never moved in 'shares[a]'" in posterior.mixing_problems()[0]


def test_log_density_is_on_the_users_scale(shapes):
    compiled, theta = shapes[1], np.array([0.2, 0.3, 0.5, 1e6 + 1, 0, 1.6, 0.4])
    value, gradient = compiled.log_density(theta)
    normals = stats.norm.logpdf([1, 3, 3, 1]).sum()
    assert value == pytest.approx(stats.dirichlet([2, 3, 5]).logpdf(theta[:3]) + normals - np.log(1.6))
    np.testing.assert_allclose(gradient[3:], [2, -2, -1 / 1.6, 0], atol=1e-9)
    for j, wrong in [(0, 0.3), (5, 2.5), (6, 1.7)]:
        outside = np.where(np.arange(7) == j, wrong, theta)
        assert compiled.log_density(outside)[0] == -np.inf
        with pytest.raises(ValueError, match="constraints do not allow"):
            compiled.unconstrain(outside)
    with pytest.raises(ValueError, match="free variables have 7"):
        compiled.log_density(theta[:6])


def test_earlier_draws_serve_as_init(shapes):
    _, compiled, posterior = shapes
    last = posterior.draws[:, -1]
    again = sample_quietly(compiled, mc.mcmc.NUTS(1e-9, max_depth=1), init=last, draws=1, warmup=0, rng=0)
    np.testing.assert_allclose(again.draws[:, 0], last, atol=1e-6)


@pytest.mark.parametrize("saved", [False, True])
def test_posterior_predictive_uses_the_posterior(pm, shapes, saved, tmp_path):
    """Without its data and dates, PyMC would redraw `level` from the prior. False alarms: 1 seed in 10,000."""
    model, _, posterior = shapes
    if saved:
        posterior.save(tmp_path / "run", data=True)
        posterior = mc.load(tmp_path / "run")
    trace = posterior.to_arviz()
    assert trace.posterior["largest"].dtype == np.int64
    assert trace.posterior["day"].dtype.kind == "M"
    assert trace.posterior["shares"].dims == ("chain", "draw", "kind")
    np.testing.assert_array_equal(trace.observed_data["y"], [1e6 + 4, 1])
    predicted = pm.sample_posterior_predictive(trace, model, random_seed=0, progressbar=False).posterior_predictive
    noise = predicted["y"].values - posterior["level"]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-4


def test_changed_data_are_refused_until_they_are_set_back(pm, shapes):
    model, compiled, _ = shapes
    posterior = sample_quietly(compiled, draws=10, warmup=50, rng=0)
    pm.set_data({"centre": [0.0, 0.0]}, model)
    try:
        for action in (lambda: posterior.extend(5), lambda: mc.sample(compiled)):
            with pytest.raises(ValueError, match="'centre' have changed"):
                action()
    finally:
        pm.set_data({"centre": [1e6, -3.0]}, model)
    with ignoring_problems():
        posterior.extend(5)
    np.testing.assert_array_equal(posterior.draws, sample_quietly(compiled, draws=15, warmup=50, rng=0).draws)


def test_a_bad_gradient_after_a_simplex_names_its_variable(pm):
    with pm.Model():
        pm.Dirichlet("shares", np.ones(3))
        pm.Potential("cusp", -pm.math.log(1 + pm.pytensorf.pt.arctan2(x := pm.Normal("x"), x) ** 2))
        with pytest.raises(ValueError, match=r"gradient in 'x' is \S+ at x = 0\."):
            mc.sample(mc.from_pymc(), init=[0.2, 0.3, 0.5, 0])


def test_shrinking_steps_keep_the_models_data(shapes):
    method = mc.sgmcmc.SGLD(schedule=mc.sgmcmc.Decay())
    posterior = sample_quietly(shapes[1], method, draws=20, warmup=50, rng=0)
    assert posterior.weights is not None
    np.testing.assert_array_equal(posterior.to_arviz().constant_data["centre"], [1e6, -3])


def test_a_proposal_over_tied_values_is_refused(shapes):
    with pytest.raises(ValueError, match="as in a simplex"):
        mc.importance.sample(shapes[1], stats.norm(), 100, rng=0)


def test_other_methods_take_the_model(pm):
    """A conjugate model, so the evidence is known. False alarms: 1 seed in 10,000."""
    with pm.Model():
        rate = pm.Gamma("rate", 3, 2)
        pm.Deterministic("wait", 1 / rate)
        pm.Poisson("count", rate, observed=20)
        compiled = mc.from_pymc()
    fit = mc.variational.fit(compiled, rng=0)
    assert fit.names == ["rate", "wait"]
    assert np.isfinite(fit.logpdf(fit.rvs(3, 0))).all()
    assert fit.mean[0] == pytest.approx(23 / 3, rel=0.02)
    for result in (
        mc.importance.sample(compiled, stats.gamma(10, scale=0.8), 4000, rng=0),
        mc.importance.smc(compiled, start=stats.gamma(3), particles=1000, rng=0),
    ):
        error = result.log_evidence - stats.nbinom(3, 2 / 3).logpmf(20)
        assert abs(error) < stats.t(19).isf(1e-4 / 4) * result.log_evidence_se
        np.testing.assert_allclose(result["wait"], 1 / result["rate"])


@pytest.mark.parametrize("name", ["eight_schools", "radon"])
def test_hierarchical_models_match_pymcs_sampler(pm, name):
    """Every mean and sd, deterministics included. False alarms: 1 seed in 10,000."""
    from bench.peers import pymc_models

    model = getattr(pymc_models, name)()
    ours = sample_quietly(mc.from_pymc(model), rng=0)  # either sampler may meet a rare divergence
    options = {"chains": 2, "cores": 1, "tune": 500, "target_accept": 0.9, "compute_convergence_checks": False}
    trace = pm.sample(model=model, nuts_sampler="pymc", random_seed=0, progressbar=False, **options).posterior
    exported = ours.to_arviz().posterior
    assert {v: trace[v].dims for v in trace.data_vars} == {v: exported[v].dims for v in exported.data_vars}
    assert all(np.array_equal(trace[dim], exported[dim]) for dim in model.coords if dim in trace.dims)
    draws = np.concatenate([trace[v.name].values.reshape(2, 1000, -1) for v in ours.variables], axis=2)
    a, b = ours.summary(), mc.diagnostics.describe_chains(draws)
    z = np.ravel([(a[k] - b[k]) / np.hypot(a[se], b[se]) for k, se in [("mean", "mcse"), ("sd", "mcse_sd")]])
    assert np.abs(z).max() < z_limit(len(z))


def test_a_cholesky_factors_fixed_entries_are_no_problem(pm):
    """Under LKJ(2) in three dimensions each correlation has variance 1/6. False alarms: 1 seed in 10,000."""
    with pm.Model():
        factor, _, _ = pm.LKJCholeskyCov("packed", n=3, eta=2, sd_dist=pm.LogNormal.dist(0, 0.3))
        pm.Deterministic("factor", factor)
        posterior = mc.sample(mc.from_pymc(), mc.mcmc.NUTS(target_accept=0.95), rng=0)
    assert (posterior["factor[0, 1]"] == 0).all()
    found = np.concatenate([posterior["packed_corr"][..., *np.triu_indices(3, 1)], np.log(posterior["packed_stds"])], 2)
    assert_moments(mc.Posterior(found, [Variable("r", (6,))], "NUTS"), 0, np.repeat([6**-0.5, 0.3], 3))


def test_an_angle_goes_round_and_has_a_finite_mass(pm):
    """False alarms: 1 seed in 10,000."""
    with pm.Model() as model:
        pm.Normal("x")
        pm.VonMises("angle", 3.1, 9, initval=3)
    imported = mc.from_pymc(model)
    assert model.rvs_to_transforms[model["angle"]] is pm.distributions.transforms.circular
    assert_moments(mc.sample(imported, rng=0), [0, 3.1], [1, stats.vonmises(9).std()])
    assert mc.importance.smc(imported, rng=0).log_evidence == pytest.approx(0, abs=0.05)


def test_variables_with_named_dimensions(pm):
    """They can be imported after a plain model was compiled. False alarms: 1 seed in 10,000."""
    with pm.Model():
        pm.Normal("x")
        mc.from_pymc()
    with warnings.catch_warnings(action="ignore"):
        import pymc.dims as pmd

    with pm.Model(coords={"g": ["a", "b"]}):
        x = pmd.Normal("x", pmd.Data("centre", np.array([1.0, 2.0]), dims=("g",)), 1, dims=("g",))
        pmd.Deterministic("twice", 2 * x)
        posterior = mc.sample(mc.from_pymc(), rng=0)
    assert posterior.names == ["x[a]", "x[b]", "twice[a]", "twice[b]"]
    assert_moments(posterior, [1, 2, 2, 4], [1, 1, 2, 2])


def test_a_python_operation_runs_on_one_thread_and_its_errors_arrive(pm):
    """It has no gradient either. False alarms: 1 seed in 10,000."""

    import pytensor.tensor as pt
    from pytensor.compile.ops import wrap_py

    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def black_box(x):
        if x > 100:
            raise KeyError("too far")
        if x < -100:
            raise np.linalg.LinAlgError("singular")
        return np.array(-0.5 * (x - 2) ** 2)

    with pm.Model():
        pm.Potential("term", black_box(pm.Normal("x")))
        compiled = mc.from_pymc()
    assert compiled.calls_python
    posterior = mc.sample(compiled, rng=0)
    assert posterior.method == "AdaptiveMetropolis"
    assert_moments(posterior, 1, 0.5**0.5)
    assert np.isnan(compiled.density.evaluate([-200.0])[0])
    with pytest.raises(KeyError, match="too far"):
        compiled.density.evaluate([200.0])


def test_large_data_and_new_data_are_compiled_in(pm):
    y = np.random.default_rng(0).normal(size=200_000)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=pm.Data("data", y))
        for shift in (0, 1):
            pm.set_data({"data": y + shift})
            value, gradient = mc.from_pymc().density.evaluate([0.5])
            assert value == pytest.approx(stats.norm(0.5).logpdf(y + shift).sum())
            assert gradient == pytest.approx((y + shift - 0.5).sum())


def test_deterministics_can_be_chosen(pm):
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("square", x**2)
        pm.Deterministic("noisy", x + pm.Normal.dist())
        assert mc.from_pymc(deterministics=False).names == ["x"]
        assert mc.from_pymc(deterministics=["square"]).names == ["x", "square"]
        with pytest.raises(ValueError, match="'noisy' is random"):
            mc.from_pymc()
        with pytest.raises(ValueError, match=r"no deterministic 'sqare'.*'square'"):
            mc.from_pymc(deterministics=["sqare"])


def test_models_that_cannot_be_sampled_are_refused_by_name(pm):
    with pytest.raises(TypeError, match=r"must be a pymc\.Model, not a str"):
        mc.from_pymc("model")
    with pm.Model() as model:
        with pytest.raises(ValueError, match="no free variables"):
            mc.from_pymc()
        pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(np.arange(50.0), batch_size=5), total_size=50)
        with pytest.raises(ValueError, match="log density of 'y' is random"):
            mc.from_pymc()
        pm.Poisson("count", 3), pm.Bernoulli("coin", 0.5)
    with pytest.raises(ValueError, match="discrete 'count', 'coin'"):
        mc.from_pymc(model)
    with pm.Model():
        pm.Normal("y", pm.Normal("a", shape=2)[pm.Data("group", np.array([0, 2]))], observed=np.zeros(2))
        with pytest.raises(IndexError):
            mc.from_pymc()


def test_sparse_data(pm):
    from pytensor.sparse import dot

    matrix, theta = sparse.random(6, 3, 0.5, format="csr", random_state=0), np.array([1.0, 2, 3])
    with pm.Model() as model:
        pm.Normal("y", dot(pm.Data("S", matrix), pm.Flat("a", shape=(3, 1)))[:, 0], observed=np.ones(6))
    converted = mc.from_pymc(model)
    converted.check_data()
    assert converted.log_density(theta)[0] == pytest.approx(stats.norm.logpdf(1, matrix @ theta).sum())


def test_a_saved_file_holds_the_data_only_if_asked(pm, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Data("x", x), observed=y)
    posterior = mc.sample(mc.from_pymc(model), rng=0)
    for data in False, True:
        posterior.save(tmp_path / str(data), data=data)
        assert [column.tobytes() in (tmp_path / str(data)).read_bytes() for column in (x, y)] == [data, data]
    np.testing.assert_array_equal(mc.load(tmp_path / "True").to_arviz()["constant_data"]["x"], x)
    with pytest.warns(UserWarning, match="take 'x' to have changed"):
        mc.load(tmp_path / "False").to_arviz()
