"""One model of every kind, and one call of every method. A new model or method joins here, and meets all the others."""

import functools

import dask.array as da
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import fastmc as mc
from fastmc import dist, importance, mcmc, multilevel, optimize, quadrature, sgmcmc, subsets, tall, variational

_rng = np.random.default_rng(0)
N = 2000
X = _rng.standard_normal((N, 1))
ETA, GROUP = 0.3 + 0.5 * X[:, 0], np.arange(N) % 40
BINARY, REAL = _rng.binomial(1, expit(ETA)), ETA + _rng.standard_normal(N)
COUNTS, GROUPED = _rng.poisson(_rng.gamma(2, np.exp(ETA) / 2)), REAL + _rng.standard_normal(40)[GROUP]
POSITIVE = _rng.gamma(3, np.exp(ETA) / 3)


def loglik(theta, x, y):
    residuals = y - theta[0] - theta[1] * x
    return -0.5 * residuals**2, np.column_stack([residuals, residuals * x])


def logprior(theta):
    return stats.norm.logpdf(theta).sum(), -theta


def logp(x):
    return -0.5 * (x[0] - 1) ** 2 + 60 * np.log(x[1]) - 20 * x[1], np.array([1 - x[0], 60 / x[1] - 20])


def value_alone(x):
    return logp(x)[0]


def line(m, x, y):
    mean = m.param("a", dist.Normal(0, 2)) + m.param("b", dist.Normal(0, 2)) * x
    m.observe("y", dist.StudentT(5, mean, m.param("sigma", dist.HalfNormal(2))), y)


def row_values(theta, x, y):
    return loglik(theta, x, y)[0]


def prior_value(theta):
    return dist.Normal().logpdf(theta).sum()


def pymc_model():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=REAL)
    return mc.from_pymc(model)


MODELS = {
    "logistic": lambda: mc.GLM(X, BINARY, "logistic"),
    "gamma": lambda: mc.GLM(X, POSITIVE, "gamma"),
    "gaussian": lambda: mc.GLM(X, REAL, "gaussian"),
    "negative binomial": lambda: mc.GLM(X, COUNTS, "negative_binomial"),
    "grouped": lambda: mc.GLM(X, GROUPED, "gaussian", groups=GROUP),
    "dask": lambda: mc.GLM(da.from_array(X, 500), BINARY, "logistic"),
    "dask program": lambda: mc.Program(line, da.from_array(X[:, 0], 1000), REAL),
    "target": lambda: mc.Target(logp, 2, grad=True, bounds=[None, (0, None)]),
    "no gradient": lambda: mc.Target(value_alone, 2, bounds=[None, (0, None)]),
    "data target": lambda: mc.DataTarget(loglik, (X[:, 0], REAL), 2, logprior=logprior),
    "traced target": lambda: mc.Target(value_alone, 2, grad="auto", bounds=[None, (0, None)]),
    "traced rows": lambda: mc.DataTarget(row_values, (X[:, 0], REAL), 2, logprior=prior_value, grad="auto"),
    "program": lambda: mc.Program(line, X[:, 0], REAL),
    "network": lambda: mc.nn.HighwayNetwork(X, REAL, "gaussian", depth=0),
    "pymc": pymc_model,
    "sets": lambda: subsets.Modular([-1.0, 0.2, 1.5]),
}


@functools.cache
def model_of(kind):
    return MODELS[kind]()


def _sampler(make):
    return lambda model, **options: mc.sample(model, make(), **options)


def _on_batches(sampler, **settings):
    """A network has many modes, so it needs to be given a step."""

    def run(model, **options):
        given = settings | {"precondition": False} if isinstance(model, mc.nn.HighwayNetwork) else {}
        return mc.sample(model, sampler(batch_size=500, **given), **{"draws": 1000 if given else 300} | options)

    return run


def _from_a_fit(method, argument, **settings):
    """With a proposal that any model with a gradient can supply."""

    def run(model, **options):
        return method(model, **{argument: variational.fit(model, rng=0, progress=False)}, **settings, **options)

    return run


PLAIN = {"logistic", "gamma", "gaussian", "negative binomial"}
BOUNDED = {"logistic", "gamma", "negative binomial", "traced rows", "program", "pymc"}
ROWS = PLAIN | {"data target", "traced rows", "program", "pymc", "network"}
GRADIENT = ROWS | {"grouped", "target", "traced target"}
PRIOR = PLAIN | {"grouped", "program", "pymc", "network"}

# Each method, and the kinds that it takes.
METHODS = {
    "default": (mc.sample, set(MODELS)),
    "NUTS": (_sampler(mcmc.NUTS), GRADIENT),
    "HMC": (_sampler(mcmc.HMC), GRADIENT),
    "Metropolis": (_sampler(mcmc.AdaptiveMetropolis), GRADIENT | {"no gradient"}),
    "Subsampling": (_sampler(tall.Subsampling), BOUNDED | {"dask", "dask program"}),
    "Sweeps": (_sampler(multilevel.Sweeps), {"grouped"}),
    "Confidence": (_sampler(tall.Confidence), BOUNDED),
    "Firefly": (_sampler(tall.Firefly), {"logistic"}),
    "delayed acceptance": (_sampler(tall.DelayedAcceptance), PLAIN | BOUNDED),
    "consensus": (functools.partial(tall.consensus, shards=2), PLAIN),
    "SGLD": (_on_batches(sgmcmc.SGLD, step_size=3e-5), ROWS),
    "SGHMC": (_on_batches(sgmcmc.SGHMC, step_size=2e-3, friction=70), ROWS),
    "importance": (_from_a_fit(importance.sample, "proposal"), GRADIENT),
    "SMC": (importance.smc, PRIOR),
    "SMC from a fit": (_from_a_fit(importance.smc, "start"), GRADIENT),
    "gradient importance": (importance.gradient_sample, GRADIENT),
    "VI": (variational.fit, GRADIENT),
    "minibatch VI": (functools.partial(variational.fit, batch_size=200), ROWS),
    "Laplace": (variational.laplace, GRADIENT | {"no gradient"}),
    "EP": (variational.expectation_propagation, PLAIN),
    "black box": (functools.partial(variational.black_box, max_steps=600), GRADIENT | {"no gradient"}),
    "early stopping": (functools.partial(variational.early_stopping, max_steps=5), GRADIENT),
    "minimize": (optimize.minimize, ROWS),
    "Gibbs": (_sampler(subsets.Gibbs), {"sets"}),
    "subset SMC": (subsets.smc, {"sets"}),
}


def _on(make_model, method, **settings):
    make_model = functools.cache(make_model)
    return lambda **options: method(make_model(), **settings | options)


def _determinants(size=None):
    points = np.random.default_rng(0).random((40, 2))
    F = subsets.LogDet(np.exp(-np.square(points[:, None] - points).sum(axis=2) / 0.05) + 0.01 * np.eye(40))
    return F if size is None else F.with_size(size)


def _crossed():
    return mc.GLM(X[:200], COUNTS[:200], "negative_binomial", groups={"a": GROUP[:200] % 4, "b": np.arange(200) % 110})


def _classify(rng=None, progress=None):
    return mc.nn.HighwayClassifier(2, 3, max_evaluations=200, rng=rng, progress=progress).fit(X, BINARY)


def _topics(rng=None, progress=None):
    return sgmcmc.LDA(2, steps=20).fit(COUNTS.reshape(-1, 10), rng=rng, progress=progress)


def _first(points):
    return points[:, 0]


_LOGISTIC, _BRIEF = MODELS["logistic"], {"draws": 60}

# Settings that have a kernel or a random stream of their own, and calls that take no model.
OTHER_CHAINS = {
    "SGNHT": _on(_LOGISTIC, _sampler(lambda: sgmcmc.SGNHT(1e-4, 9, False, schedule=sgmcmc.Decay())), **_BRIEF),
    "SGRLD": _on(_LOGISTIC, _sampler(lambda: sgmcmc.SGRLD(1e-6, inverse_metric=2)), **_BRIEF),
    "Confidence, refreshed": _on(_LOGISTIC, _sampler(lambda: tall.Confidence(refresh=7)), **_BRIEF),
    "crossed groups": _on(_crossed, mc.sample, **_BRIEF),
    "Gibbs at one size": _on(lambda: subsets.Modular(REAL[:9]).with_size(4), mc.sample),
    "Gibbs on determinants": _on(_determinants, _sampler(subsets.Gibbs), **_BRIEF),
    "Gibbs on determinants at one size": _on(lambda: _determinants(10), _sampler(subsets.Gibbs), **_BRIEF),
}
OTHER_CALLS = {
    "Spectral": _on(_determinants, _sampler(subsets.Spectral)),
    "subset SMC in blocks": _on(_determinants, subsets.smc, particles=2500, ess_fraction=0.6),
    "subset SMC at one size": _on(lambda: _determinants(10), subsets.smc, particles=2500, ess_fraction=0.6),
    "linear early stopping": _on(_LOGISTIC, variational.early_stopping, estimator="linear", max_steps=20),
    "regress": _on(lambda: "y ~ x", mc.regress, table={"x": X[:, 0], "y": BINARY}),
    "design": _on(lambda: quadrature.Gaussian([0, 1], 2), quadrature.design, n=20),
    "integrate": _on(lambda: _first, quadrature.integrate, measure=quadrature.Gaussian([0, 1], 2), n=20),
    "integrate over draws": _on(lambda: _first, quadrature.integrate, measure=np.c_[X, REAL, POSITIVE], n=40),
    "LDA": _topics,
    "classifier": _classify,
}
