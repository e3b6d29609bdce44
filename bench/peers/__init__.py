"""Logistic regression in the peer libraries. Each is imported on use, and compiled before it is timed."""

import numpy as np

from bench.problems import PRIOR_SD

DRAWS = 1000


def numpyro_model(X, y):
    import numpyro
    import numpyro.distributions as dist

    beta = numpyro.sample("beta", dist.Normal(0, PRIOR_SD).expand([X.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def numpyro_log_density(X, y):
    import jax.numpy as jnp
    from numpyro.infer.util import log_density

    data = jnp.asarray(X), jnp.asarray(y)
    return lambda beta: log_density(numpyro_model, data, {}, {"beta": beta})[0]


def numpyro_gradient(X, y, beta):
    import jax

    compiled, point = jax.jit(jax.value_and_grad(numpyro_log_density(X, y))), jax.numpy.asarray(beta)
    return lambda: jax.block_until_ready(compiled(point))


def _compiled_ahead(chain):
    """seed -> draws, for a JAX function of a key. Compiling the whole chain leaves no Python in the timing."""
    import jax

    compiled = jax.jit(chain).lower(jax.random.key(0)).compile()
    return lambda seed: np.asarray(compiled(jax.random.key(seed)))


def numpyro_nuts(X, y, warmup, dense):
    import jax.numpy as jnp
    from numpyro.infer import MCMC, NUTS

    data = jnp.asarray(X), jnp.asarray(y)

    def chain(key):
        mcmc = MCMC(NUTS(numpyro_model, dense_mass=dense), num_warmup=warmup, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()["beta"]

    return _compiled_ahead(chain)


def blackjax_nuts(X, y, warmup):
    import blackjax
    import jax

    logp = numpyro_log_density(X, y)

    def chain(key):
        tuning_key, key = jax.random.split(key)
        adaptation = blackjax.window_adaptation(blackjax.nuts, logp, is_mass_matrix_diagonal=False)
        (state, settings), _ = adaptation.run(tuning_key, jax.numpy.zeros(X.shape[1]), num_steps=warmup)
        kernel = blackjax.nuts(logp, **settings)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(key, DRAWS))[1]

    return _compiled_ahead(chain)


def pymc_model(X, y):
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Normal("beta", 0, PRIOR_SD, shape=X.shape[1])
        pm.Bernoulli("y", logit_p=pm.math.dot(X, beta), observed=y)
    return model


def nutpie_nuts(X, y, warmup):
    import nutpie

    compiled = nutpie.compile_pymc_model(pymc_model(X, y))
    options = {"draws": DRAWS, "tune": warmup, "chains": 1, "cores": 1, "progress_bar": False, "save_warmup": False}
    options["low_rank_modified_mass_matrix"] = True
    return lambda seed: nutpie.sample(compiled, seed=seed + 1, **options).posterior["beta"][0]
