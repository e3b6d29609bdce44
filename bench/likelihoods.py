"""Exact subsampling of traced likelihoods, from the NumPy function to an ESS of 3,000."""

import statistics
import warnings
from functools import partial

import numpy as np

import fastmc as mc
from bench.datasets.likelihoods import FUNCTIONS, simulate
from bench.harness import have, interleave, record, report, seconds
from bench.tall import MIN_ESS
from fastmc import dist
from fastmc.tall.traced import MIN_ROWS

N_ROWS, PILOT_ROWS = 10**6, 5000
QUICK = ("decay", "mixture")  # enough to run NUTS in full
WARMUP = 120  # iterations that take about as many gradients as the set-up and warm-up of NUTS


def fit(name, data, seed=0, method=None):
    return mc.sample(mc.Program(FUNCTIONS[name], *data), method, min_ess=MIN_ESS, threads=1, rng=seed)


def nuts_run(name):
    """The gradients of a whole run on a short table, with warm-up at the same number an iteration."""
    posterior = fit(name, simulate(name, PILOT_ROWS), method=mc.mcmc.NUTS())
    steps = posterior.stats["n_steps"]
    return steps.sum() + len(steps) * WARMUP * steps.mean()


def jax_gradient(name, data):
    """The likelihood's terms that have a parameter, written by hand."""
    import jax
    import jax.numpy as jnp
    from jax.scipy.special import gammaln

    def student_t(p, X, y):
        return -2.5 * jnp.log1p(((y - X @ p[:-1]) * jnp.exp(-p[-1])) ** 2 / 4) - p[-1]

    def negative_binomial(p, X, y):
        odds, shape = X @ p[:-1] - p[-1], jnp.exp(p[-1])
        return gammaln(y + shape) - gammaln(shape) + y * odds - (y + shape) * jax.nn.softplus(odds)

    def beta(p, X, y):
        a = jax.nn.sigmoid(X @ p[:-1]) * (total := jnp.exp(p[-1]))
        return a * jnp.log(y) + (total - a) * jnp.log1p(-y) - gammaln(a) - gammaln(total - a) + gammaln(total)

    def decay(p, t, y):
        return -0.5 * ((y - jnp.exp(p[0] - jnp.exp(p[1]) * t)) * jnp.exp(-p[2])) ** 2 - p[2]

    def mixture(p, y):
        first = jax.nn.log_sigmoid(p[0]) - 0.5 * (y - p[1]) ** 2
        return jnp.logaddexp(first, jax.nn.log_sigmoid(-p[0]) - 0.5 * (y - p[1] - jnp.exp(p[2])) ** 2)

    terms = {f.__name__: f for f in (student_t, negative_binomial, beta, decay, mixture)}[name]
    gradient = jax.jit(jax.value_and_grad(lambda p, *arrays: terms(p, *arrays).sum()))
    arguments = [jnp.full(data[0].shape[1] + 1 if data[0].ndim == 2 else 3, 0.1), *map(jnp.asarray, data)]
    return lambda: jax.block_until_ready(gradient(*arguments))


def a_million_rows(name, rounds=3):
    """Where NUTS would take minutes, its time is that of a gradient here, times its gradients on a short table."""
    data = simulate(name, N_ROWS)
    contenders = {"fastmc": lambda seed: seconds(lambda: fit(name, data, seed))}
    if name in QUICK:
        contenders["our NUTS"] = lambda seed: seconds(lambda: fit(name, data, seed, mc.mcmc.NUTS()))
    else:
        count, density = nuts_run(name), mc.Program(FUNCTIONS[name], *data).density
        point = np.full(density.dim, 0.1)
        contenders["our NUTS, estimated"] = lambda _: count * seconds(lambda: density.evaluate(point), 20)
    if have("jax"):
        (gradient := jax_gradient(name, data))()
        contenders["300 JAX gradients"] = lambda _: 300 * seconds(gradient, 5)
    if name == "negative_binomial" and have("statsmodels"):
        from statsmodels.discrete.discrete_model import NegativeBinomial

        contenders["statsmodels"] = lambda _: seconds(lambda: NegativeBinomial(data[1], data[0]).fit(disp=False))
    targets = {"our NUTS": 100, "our NUTS, estimated": 100, "300 JAX gradients": 1, "statsmodels": 1}
    report(f"Subsampling, {name}, N = 1e6", interleave(contenders, rounds), "s", targets=targets)


def fewest_rows(name, rounds=3):
    """At the smallest size at which `sample` tries it."""
    data = simulate(name, MIN_ROWS)
    contenders = {
        "fastmc": lambda seed: seconds(lambda: fit(name, data, seed)),
        "our NUTS": lambda seed: seconds(lambda: fit(name, data, seed, mc.mcmc.NUTS())),
    }
    title = f"Default, {name}, N = {MIN_ROWS:,}, by {fit(name, data).method}"
    report(title, interleave(contenders, rounds), "s", targets={"our NUTS": 1 / 1.5})


def spike_and_slab(m, t, y):
    spare = m.param("spare", dist.Flat())
    m.add(np.logaddexp(np.log(10) - 0.5 * (spare / 0.1) ** 2, -0.5 * spare**2))
    m.observe("y", dist.StudentT(4, 2 * np.exp(-m.param("rate", dist.LogNormal()) * t), 0.3), y)


def worst_choice(seeds=8):
    """Chains in a slab often leave the ball, and each such move takes a full pass."""
    run = partial(mc.sample, mc.Program(spike_and_slab, *simulate("decay", MIN_ROWS)), thin=1, threads=1)
    ours = max(seconds(partial(run, rng=seed)) for seed in range(seeds))
    nuts = statistics.median(seconds(partial(run, mc.mcmc.NUTS(), rng=seed)) for seed in range(seeds))
    record("Default on a spike and slab: its slowest seed's time over NUTS's", ours / nuts, target=1.5, at_most=True)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)
    worst_choice()
    for name in FUNCTIONS:
        fewest_rows(name)
        a_million_rows(name)
