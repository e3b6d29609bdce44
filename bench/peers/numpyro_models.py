"""Models written as NumPyro's users write them, and its NUTS as one compiled call."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

from bench.posteriors import CASES


def eight_schools(y, sigma):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", 8):
        sample("y", dist.Normal(mu + tau * sample("z", dist.Normal()), sigma), obs=y)


def radon(county, uranium, basement, y):
    mu, tau = sample("mu", dist.Normal(0, 10)), sample("tau", dist.HalfNormal(1))
    level = mu + tau * sample("z", dist.Normal().expand([386]))
    beta, sigma = sample("beta", dist.Normal(0, 10).expand([2])), sample("sigma", dist.HalfNormal(1))
    sample("y", dist.Normal(level[county] + beta[0] * uranium + beta[1] * basement, sigma), obs=y)


def item_response(y):
    ability = sample("ability", dist.Normal().expand([100]))
    a = sample("a", dist.LogNormal(0, sample("sd_a", dist.LogNormal(-1, 0.3))).expand([20]))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), sample("sd_b", dist.HalfCauchy(2))).expand([20]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (ability - b[:, None])), obs=y)


def negative_binomial(X, y):
    eta = sample("a", dist.Normal(0, 3)) + X @ sample("beta", dist.Laplace().expand([5]))
    sample("y", dist.NegativeBinomial2(jnp.exp(eta), sample("phi", dist.InverseGamma(2, 3))), obs=y)


MODELS = [(model, CASES[model.__name__].data) for model in (eight_schools, radon, item_response, negative_binomial)]


def compiled_nuts(model, data, dense):
    """`MCMC.run` compiles again at each call, so this jits its kernel whole. The draws stay unconstrained."""
    start, potential, _, _ = initialize_model(jax.random.key(0), model, model_kwargs=data)
    first, step = hmc(potential, algo="NUTS")

    @jax.jit
    def chain(key):
        def iterate(state, _):
            state = step(state)
            return state, jax.flatten_util.ravel_pytree(state.z)[0]

        return jax.lax.scan(iterate, first(start, 1000, dense_mass=dense, rng_key=key), length=2000)[1][1000:]

    chain(jax.random.key(0)).block_until_ready()
    return lambda seed: np.array([chain(key) for key in jax.random.split(jax.random.key(seed), 4)])
