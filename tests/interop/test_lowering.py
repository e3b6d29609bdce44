"""Models of PyMC and NumPyro on fastmc's graph, against those libraries' own densities and gradients."""

import pickle

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from tests.support.checks import assert_moments

pytestmark = pytest.mark.slow
_rng = np.random.default_rng(0)
X, G, Y, K = _rng.normal(size=(40, 3)), np.arange(40) % 5, _rng.normal(size=40), _rng.poisson(2, 40)
T = np.linspace(0, 1, 12)[:, None]


def _slopes(pm):
    factor, *_ = pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    b = pm.MvNormal("b", pm.Normal("mu", shape=3), chol=factor, shape=(5, 3))
    pm.Normal("y", b[G, 0] + b[G, 1] * X[:, 0], observed=Y)


def _eta(pm):
    return X @ pm.Laplace("b", 0, 1, shape=3) + pm.StudentT("g", 4, mu=1, sigma=pm.HalfCauchy("s", 1), shape=5)[G]


PYMC = {
    "bernoulli": lambda pm: pm.Bernoulli("y", logit_p=_eta(pm), observed=K > 1),
    "probit": lambda pm: pm.Binomial("y", 9, pm.math.invprobit(0.1 * _eta(pm)), observed=K),
    "counts": lambda pm: pm.NegativeBinomial("y", mu=pm.math.exp(_eta(pm)), alpha=pm.Gamma("a", 2, 1), observed=K),
    "inflated": lambda pm: pm.ZeroInflatedPoisson("y", pm.Beta("p", 2, 2), pm.LogNormal("m"), observed=K),
    "mixture": lambda pm: pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(3)), pm.Normal("m", shape=3), 0.01, observed=Y
    ),
    "ordinal": lambda pm: pm.OrderedLogistic(
        "y",
        X[:, 0] * pm.Normal("b"),
        pm.Normal("c", [-1, 1], transform=pm.distributions.transforms.ordered),
        observed=K % 3,
    ),
    "softmax": lambda pm: pm.Categorical("y", logit_p=X @ pm.Normal("B", shape=(3, 3)), observed=K % 3),
    "censored": lambda pm: pm.Censored("y", pm.Normal.dist(pm.Uniform("m", -1, 3)), None, 1, observed=np.minimum(Y, 1)),
    "truncated": lambda pm: pm.TruncatedNormal("y", pm.Normal("m"), pm.InverseGamma("s", 3, 2), lower=-4, observed=Y),
    "walk": lambda pm: pm.Normal(
        "y", pm.GaussianRandomWalk("w", sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(), steps=39), observed=Y
    ),
    "zero sum": lambda pm: pm.Weibull("y", 2, pm.math.exp(pm.ZeroSumNormal("z", shape=5)[G]), observed=Y**2),
    "slopes": _slopes,
    "gp": lambda pm: pm.gp.Marginal(cov_func=pm.gp.cov.Matern52(1, pm.Gamma("l", 3, 3))).marginal_likelihood(
        "y", T, Y[:12], pm.HalfNormal("s")
    ),
}


@pytest.mark.parametrize("name", PYMC)
def test_pymc_models_are_lowered_with_their_own_density(name):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        PYMC[name](pm)
    ours = mc.from_pymc(model)
    assert ours.backend == "graph", ours
    if name == "slopes":  # test_pymc.py checks this transform against a closed form
        from fastmc.interop.pymc.coordinates import for_sampling

        transform = for_sampling(model).rvs_to_transforms[model["L"]]
        model = pm.model.transform.conditioning.change_value_transforms(model, {"L": transform})
    initial, point = model.initial_point(random_seed=0), np.random.default_rng(0).uniform(-1, 1, ours.dim)
    pieces = np.split(point, np.cumsum([value.size for value in initial.values()]))
    at = {key: value + piece.reshape(value.shape) for (key, value), piece in zip(initial.items(), pieces, strict=False)}
    logp = pm.pytensorf.rewrite_pregrad(model.logp())
    theirs = model.compile_fn(
        [logp, pm.gradient(logp, model.value_vars)], inputs=model.value_vars, mode="FAST_COMPILE"
    )(at)
    np.testing.assert_allclose(np.hstack(ours.density.evaluate(point)), np.hstack(theirs), 1e-7, 1e-7)
    assert (ours.prepare(1) is not ours) == (name in ("bernoulli", "probit", "counts", "slopes"))


def _numpyro_models(numpyro, d, jnp):
    from numpyro.contrib.control_flow import scan

    sample = numpyro.sample

    def eta():
        scale = sample("s", d.HalfCauchy(1.0))
        with numpyro.plate("groups", 5):
            levels = sample("g", d.Normal(1.0, scale))
        return X @ sample("b", d.Laplace().expand([3])) + levels[G]

    def slopes():
        factor = sample("s", d.Exponential(np.ones(2)))[:, None] * sample("L", d.LKJCholesky(2, 2.0))
        b = sample("b", d.MultivariateNormal(jnp.zeros(2), scale_tril=factor).expand([5]))
        sample("y", d.StudentT(4.0, b[G, 0] + b[G, 1] * X[:, 0]), obs=Y)

    def series():
        phi = sample("phi", d.Uniform(-1, 1))
        scan(lambda last, y: (sample("y", d.Normal(phi * last), obs=y), None), 0.0, Y)

    def states():
        scale = sample("s", d.HalfNormal())
        _, levels = scan(lambda last, _: (sample("z", d.LogNormal(0.5 * last, scale)),) * 2, 0.0, None, length=6)
        sample("y", d.Normal(levels), obs=Y[:6])

    def gp():
        cov = jnp.exp(-((T - T.T) ** 2) / sample("l", d.Gamma(3.0, 3.0))) + 0.1 * jnp.eye(12)
        sample("y", d.MultivariateNormal(0.0, cov), obs=Y[:12])

    def mixture():
        parts = d.Normal(sample("m", d.Normal().expand([3])))
        sample("y", d.MixtureSameFamily(d.Categorical(sample("w", d.Dirichlet(np.ones(3)))), parts), obs=Y)

    return {
        "bernoulli": lambda: sample("y", d.Bernoulli(logits=eta()), obs=1 * (K > 1)),
        "counts": lambda: sample("y", d.NegativeBinomial2(jnp.exp(eta()), sample("a", d.LogNormal())), obs=K),
        "softmax": lambda: sample("y", d.Categorical(logits=X @ sample("B", d.Normal().expand([3, 3]))), obs=K % 3),
        "totals": lambda: numpyro.factor("f", -jnp.sum(jnp.zeros(5).at[G].add(jnp.cumsum(eta())) ** 2)),
        "truncated": lambda: sample("y", d.TruncatedNormal(sample("m", d.Beta(2.0, 2.0)), 1.0, low=-4.0), obs=Y),
        "sorted": lambda: sample("y", d.Normal(jnp.sort(sample("m", d.Normal().expand([5])))[G]), obs=Y),
    } | {function.__name__: function for function in (slopes, series, states, gp, mixture)}


@pytest.mark.parametrize(
    "name",
    ["bernoulli", "counts", "softmax", "totals", "truncated", "sorted", "slopes", "series", "states", "gp", "mixture"],
)
def test_numpyro_models_have_their_own_density(name):
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
    model = _numpyro_models(numpyro, numpyro.distributions, jax.numpy)[name]
    ours = mc.from_numpyro(model)
    assert ours.backend == ("jax" if name == "sorted" else "graph"), ours
    point = np.random.default_rng(0).uniform(-1, 1, ours.dim)

    def logp(flat):
        pieces = [flat[first : first + int(np.prod(shape))].reshape(shape) for first, shape, _ in ours.layout.values()]
        values = {variable.name: piece for variable, piece in zip(ours.variables, pieces, strict=False)}
        return -numpyro.infer.util.potential_energy(model, (), {}, values)

    with jax.enable_x64(True):
        theirs = jax.jit(jax.value_and_grad(logp))(point)
    np.testing.assert_allclose(np.hstack(ours.density.evaluate(point)), np.hstack(theirs), 1e-7, 1e-7)
    np.testing.assert_allclose(ours.unconstrain(ours.constrain(point)), point)
    assert (ours.prepare(1) is not ours) == (name in ("bernoulli", "counts", "totals", "slopes"))


def conjugate(y):
    import numpyro

    rate = numpyro.sample("rate", numpyro.distributions.Gamma(3.0, 2.0))
    numpyro.deterministic("twice", 2 * rate)
    numpyro.sample("y", numpyro.distributions.Poisson(rate), obs=y)


@pytest.mark.parametrize("library", ["pymc", "numpyro"])
def test_a_lowered_model_has_its_prior_and_its_rows(library):
    """False alarms: 1 seed in 2,000."""
    if (module := pytest.importorskip(library)) and library == "numpyro":
        model = mc.from_numpyro(conjugate, K.astype(np.float32))
    else:
        with module.Model():
            module.Poisson("y", rate := module.Gamma("rate", 3, 2), observed=K)
            module.Deterministic("twice", 2 * rate)
            model = mc.from_pymc()
    exact = stats.gamma(3 + K.sum(), scale=1 / 42)
    model = pickle.loads(pickle.dumps(model))
    assert_moments(mc.sample(model, rng=0), exact.mean() * np.array([1, 2]), exact.std() * np.array([1, 2]))
    joint, weighted = (
        stats.gamma.logpdf(2, 3, scale=0.5) + stats.poisson.logpmf(K, 2).sum(),
        mc.importance.smc(model, rng=0),
    )
    assert model.log_density([2.0])[0] == pytest.approx(joint)
    assert abs(weighted.log_evidence - joint + exact.logpdf(2)) < 4.5 * weighted.log_evidence_se
    np.testing.assert_allclose(
        model.rows.evaluate_batch([0.0], [3, 7])[0], stats.poisson.logpmf(K[[3, 7]], model.constrain(np.zeros(1))[0])
    )


@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_numpyro_models_that_cannot_be_sampled_are_refused_by_name():
    numpyro = pytest.importorskip("numpyro")

    def subsampled():
        with numpyro.plate("rows", 40, subsample_size=5):
            numpyro.sample("x", numpyro.distributions.Normal())

    for model, message in [
        (lambda: numpyro.sample("coin", numpyro.distributions.Bernoulli(0.5)), "discrete 'coin'"),
        (subsampled, "'rows' takes a random subsample"),
        (lambda: None, "no latent"),
        (lambda: numpyro.sample("way", numpyro.distributions.ProjectedNormal(np.ones(3))), "form of the site 'way'"),
        (lambda: conjugate(np.array([1, -2])), "'y' is impossible at row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.sample(mc.from_numpyro(model))


def below_a_limit(y):
    import numpyro

    limit = numpyro.sample("limit", numpyro.distributions.Pareto(3.0, 2.0))
    numpyro.sample("y", numpyro.distributions.Uniform(0, limit), obs=y.at[0].set(1.0))


def test_jax_arrays_reach_a_numpyro_model_as_they_are():
    """False alarms: 1 seed in 10,000."""
    jnp, exact = pytest.importorskip("jax.numpy"), stats.pareto(12, scale=3)
    model = pickle.loads(pickle.dumps(mc.from_numpyro(below_a_limit, jnp.linspace(-1, 2, 10).clip(0.5))))
    assert_moments(mc.sample(model, rng=0), exact.mean(), exact.std())


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda d, rates: d.Poisson(rates),
        lambda d, rates: d.Poisson(rates).to_event(1),
        lambda d, rates: d.Poisson(rates * np.array([1, 1, -1])).mask(np.array([True, True, False])),
        lambda d, rates: d.ZeroInflatedDistribution(d.Poisson(rates * np.array([1, 1, 0])), gate=0.3),
        lambda d, rates: d.MixtureSameFamily(d.Categorical(np.ones(3) / 3), d.Poisson(rates)),
        lambda d, rates: d.MixtureGeneral(d.Categorical(np.ones(2) / 2), [d.Poisson(rates[0]), d.Poisson(1.0)]),
        lambda d, rates: d.NegativeBinomial2(rates, 5.0),
    ],
)
def test_a_numpyro_argument_out_of_range_rejects_the_point(likelihood):
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")

    def no_events():
        rates = (numpyro.sample("rate", numpyro.distributions.Normal(1, 1)) + 0.25) * np.ones(3)
        numpyro.sample("y", likelihood(numpyro.distributions, rates), obs=np.zeros(3, int))

    density = mc.from_numpyro(no_events).density
    theirs = jax.jit(lambda rate: numpyro.infer.util.log_density(no_events, (), {}, {"rate": rate})[0])(0.5)
    assert density.evaluate(np.array([-0.5]))[0] == -np.inf
    assert density.evaluate(np.array([0.5]))[0] == pytest.approx(float(theirs), rel=1e-5)


def test_numpyro_imputes_missing_rows():
    """False alarms: 1 seed in 1,000."""
    numpyro, is_known = pytest.importorskip("numpyro"), np.array([True, False, True])

    def model():
        mean = numpyro.sample("mean", numpyro.distributions.Normal())
        with numpyro.plate("rows", 3):
            numpyro.sample("y", numpyro.distributions.Normal(mean), obs=np.array([1.0, 0, 2]), obs_mask=is_known)

    posterior = mc.sample(mc.from_numpyro(model), rng=0)
    assert posterior["mean"].mean() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(posterior["y"].std(axis=(0, 1)), [0, (4 / 3) ** 0.5, 0], atol=0.08)
