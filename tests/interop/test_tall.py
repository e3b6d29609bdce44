"""Common likelihoods of PyMC and NumPyro are subsampled, however those libraries write them."""

import numpy as np
import pytest
from scipy.special import expit

import fastmc as mc
from tests.support.checks import z_limit

pytestmark = pytest.mark.slow
N, _rng = 100_000, np.random.default_rng(0)
X = _rng.normal(size=N)
ETA = 0.4 + 0.5 * X
COUNTS = _rng.negative_binomial(3, 3 / (3 + np.exp(ETA)))
SHARES = _rng.beta(3 * expit(ETA), 3 * expit(-ETA))
RANKS = np.digitize(ETA + _rng.logistic(size=N), [0, 3])
CHOICES = (np.outer(ETA, [0, 1, -1]) + _rng.gumbel(size=(N, 3))).argmax(axis=1)
INFLATED = _rng.poisson(np.exp(ETA)) * (_rng.random(N) < 0.75)
SIZES, SIGNS = _rng.gamma(3, np.exp(ETA) / 3), 1 * (ETA + _rng.normal(size=N) > 0)

PYMC = {
    "counts": lambda pm, h, s: pm.NegativeBinomial("y", mu=pm.math.exp(h), alpha=s, observed=COUNTS),
    "beta": lambda pm, h, s: pm.Beta("y", mu=pm.math.sigmoid(h), nu=s, observed=SHARES),
    "gamma": lambda pm, h, s: pm.Gamma("y", s, s / pm.math.exp(h), observed=SIZES),
    "probit": lambda pm, h, s: pm.Bernoulli("y", pm.math.invprobit(h), observed=SIGNS),
    "ordinal": lambda pm, h, s: pm.OrderedLogistic("y", h, pm.math.stack([0.0, s]), observed=RANKS, compute_p=False),
    "softmax": lambda pm, h, s: pm.Categorical("y", logit_p=pm.math.stack([0 * h, h, -h], axis=1), observed=CHOICES),
    "inflated": lambda pm, h, s: pm.ZeroInflatedPoisson("y", s / (1 + s), pm.math.exp(h), observed=INFLATED),
}
NUMPYRO = {
    "counts": lambda d, jnp, h, s: (d.NegativeBinomial2(jnp.exp(h), s), COUNTS),
    "logit": lambda d, jnp, h, s: (d.Bernoulli(logits=h), 1 * (RANKS > 0)),
    "ordinal": lambda d, jnp, h, s: (d.OrderedLogistic(h, jnp.stack([0.0, s])), RANKS),
    "softmax": lambda d, jnp, h, s: (d.Categorical(logits=jnp.stack([0 * h, h, -h], 1)), CHOICES),
}


def assert_subsampled(model):
    """The truth is within the posterior. False alarms: 1 data set in 10,000."""
    posterior = mc.sample(model, rng=0)
    assert posterior.method == "Subsampling"
    assert posterior.stats["rows_read"].mean() < N / 20
    summary = posterior.summary()
    assert np.abs((summary["mean"] - [0.4, 0.5, 3]) / summary["sd"]).max() < z_limit(3)


@pytest.mark.parametrize("name", PYMC)
def test_pymc(name):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        PYMC[name](pm, pm.Normal("a") + pm.Normal("b") * X, pm.LogNormal("s", 1.1, 0.1))
    assert_subsampled(mc.from_pymc(model))


@pytest.mark.parametrize("name", NUMPYRO)
def test_numpyro(name):
    numpyro, jnp = pytest.importorskip("numpyro"), pytest.importorskip("jax.numpy")
    d = numpyro.distributions

    def model():
        predictor = numpyro.sample("a", d.Normal()) + numpyro.sample("b", d.Normal()) * X
        likelihood, y = NUMPYRO[name](d, jnp, predictor, numpyro.sample("s", d.LogNormal(1.1, 0.1)))
        numpyro.sample("y", likelihood, obs=y)

    assert_subsampled(mc.from_numpyro(model))


def test_chances_that_do_not_add_up_keep_pymcs_meaning_and_are_refused():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        chance = pm.math.sigmoid(pm.Normal("a") + X[:50])
        pm.Categorical("y", pm.math.stack([chance, chance], axis=1), observed=SIGNS[:50])
    imported = mc.from_pymc(model)
    assert imported.log_density([0.0])[0] == imported.density.evaluate(np.zeros(1))[0] == -np.inf
    with pytest.raises(ValueError, match="Subsampling needs"):
        mc.sample(imported, mc.tall.Subsampling())
