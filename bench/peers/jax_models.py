"""The first nine models of bench/posteriors.py in JAX, on unconstrained parameters, with constants dropped."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import gammaln


def normal(x, loc, scale):
    return -0.5 * ((x - loc) / scale) ** 2 - jnp.log(scale)


def half_cauchy(log_x, scale):
    return log_x - jnp.log1p((jnp.exp(log_x) / scale) ** 2)


def half_normal(log_x, scale):
    return jnp.sum(log_x - 0.5 * (jnp.exp(log_x) / scale) ** 2)


def eight_schools(x, y, sigma):
    prior = normal(x[0], 0, 5) + half_cauchy(x[1], 5) - 0.5 * x[2:] @ x[2:]
    return prior + normal(y, x[0] + jnp.exp(x[1]) * x[2:], sigma).sum()


def radon(x, county, uranium, basement, y):
    z, beta = x[2:388], x[388:390]
    prior = half_normal(x[1], 1) + half_normal(x[390], 1) - 0.5 * z @ z - (x[0] ** 2 + beta @ beta) / 200
    mean = (x[0] + jnp.exp(x[1]) * z)[county] + beta[0] * uranium + beta[1] * basement
    return prior + normal(y, mean, jnp.exp(x[390])).sum()


def item_response(x, y):
    ability, log_a, b = x[:100], x[101:121], x[123:]
    prior = normal(x[100], -1, 0.3) + normal(log_a, 0, jnp.exp(x[100])).sum() - 0.5 * ability @ ability
    prior += normal(x[121], 0, 5) + half_cauchy(x[122], 2) + normal(b, x[121], jnp.exp(x[122])).sum()
    return prior + log_sigmoid((2 * y - 1) * jnp.exp(log_a)[:, None] * (ability - b[:, None])).sum()


def mixture(x, y):
    mu, sigma, logs = (x[0], x[0] + jnp.exp(x[1])), jnp.exp(x[2:4]), (log_sigmoid(x[4]), log_sigmoid(-x[4]))
    prior = x[1] - (mu[0] ** 2 + mu[1] ** 2) / 8 + half_normal(x[2:4], 2) + 5 * sum(logs)
    return prior + jnp.logaddexp(*(logs[k] + normal(y, mu[k], sigma[k]) for k in range(2))).sum()


def gaussian_process(theta, x, k):
    rho, z = jnp.exp(theta[0]), theta[2:]
    cov = jnp.exp(2 * theta[1] - 0.5 * (x[:, None] - x) ** 2 / rho**2) + 1e-10 * np.eye(len(x))
    f = jnp.linalg.cholesky(cov) @ z
    return 25 * theta[0] - 4 * rho + half_normal(theta[1], 2) - 0.5 * z @ z + jnp.sum(k * f - jnp.exp(f))


def autoregression(x, y):
    X = np.column_stack([np.ones(len(y) - 5), *(y[5 - k : -k] for k in range(1, 6))])
    return half_cauchy(x[6], 2.5) - x[:6] @ x[:6] / 200 + normal(y[5:], X @ x[:6], jnp.exp(x[6])).sum()


def garch(x, y):
    beta1, inputs = sigmoid(-x[2]) * sigmoid(x[3]), jnp.exp(x[1]) + sigmoid(x[2]) * (y[:-1] - x[0]) ** 2
    variances = jax.lax.scan(lambda last, new: (beta1 * last + new,) * 2, 0.25, inputs)[1]
    prior = x[1] + log_sigmoid(x[2]) + 2 * log_sigmoid(-x[2]) + log_sigmoid(x[3]) + log_sigmoid(-x[3])
    return prior + normal(y, x[0], jnp.sqrt(jnp.append(0.25, variances))).sum()


def hidden_markov(x, y):
    moves, means = log_sigmoid(2**0.5 * jnp.stack([x[:2], -x[:2]], 1)), jnp.cumsum(jnp.exp(x[2:]))
    emissions = normal(y[:, None], means, 1)

    def step(forward, emission):
        return jnp.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) + emission, None

    prior = moves.sum() + x[2:].sum() + normal(means, np.array([3, 10]), 1).sum()
    return prior + jnp.logaddexp(*jax.lax.scan(step, emissions[0], emissions[1:])[0])


def student_t(x, X, y):
    beta, sigma, nu = x[:10], jnp.exp(x[10]), jnp.exp(x[11])
    prior = x[10] - sigma + 2 * x[11] - 0.1 * nu - beta @ beta / 50
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * x[11] - x[10]
    return prior + len(y) * constant - (nu + 1) / 2 * jnp.log1p(((y - X @ beta) / sigma) ** 2 / nu).sum()


def gradients(name, data, points):
    """A function that computes the gradient at every point, in a compiled loop."""
    gradient = jax.value_and_grad(lambda x: globals()[name](x, **data))
    compiled, on_device = jax.jit(lambda xs: jax.lax.map(gradient, xs)), jnp.asarray(points)
    return lambda: jax.block_until_ready(compiled(on_device))[1]
