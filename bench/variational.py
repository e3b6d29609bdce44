"""VI against NUTS on hierarchies; black_box as rows grow; the time to come within 0.1 of a logistic model's ELBO."""

import itertools
import warnings
from functools import partial

import numpy as np

import fastmc as mc
from bench import harness
from bench.baseline.variational import adam_fit, best_gaussian, logistic_elbo
from bench.problems import PRIOR_SD, hierarchy, logistic_data
from fastmc.variational import Categorical, Factor, Normal

X, Y = logistic_data(1000, 25)
GAP = 0.1
STEPS = np.unique(2 * np.round(1.3 ** np.arange(36)).astype(int)).tolist()


def ours(seed, **options):
    model = mc.GLM(X, Y, "logistic", intercept=False, prior_scale=PRIOR_SD)
    fitted = mc.variational.fit(model, threads=1, rng=seed, **options)
    return fitted.normal.mean / model.design.scale, fitted.normal.factor / model.design.scale[:, None]


def numpyro_runner(draws):
    """One compiled function for every rate, decay and length. It returns the last iterate, or the late average."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions, infer

    numpyro.enable_x64()

    def model():
        beta = numpyro.sample("beta", distributions.Normal(0, PRIOR_SD).expand([X.shape[1]]).to_event())
        numpyro.sample("y", distributions.Bernoulli(logits=X @ beta).to_event(), obs=Y)

    guide = infer.autoguide.AutoMultivariateNormal(model, init_loc_fn=infer.init_to_mean)
    loss = infer.Trace_ELBO(draws)
    initial = infer.SVI(model, guide, numpyro.optim.Adam(0.01), loss).init(jax.random.PRNGKey(0))

    @jax.jit
    def run(seed, steps, rate, decay, first_averaged):
        svi = infer.SVI(model, guide, numpyro.optim.Adam(lambda i: rate * decay ** (i / steps), b2=0.99), loss)
        svi.init(jax.random.PRNGKey(0))

        def step(i, carry):
            state = svi.update(carry[0])[0]
            share = (i >= first_averaged) / (steps - first_averaged)
            return state, jax.tree.map(lambda a, b: a + share * b, carry[1], svi.get_params(state))

        state = initial._replace(rng_key=jax.random.PRNGKey(seed))
        return jax.lax.fori_loop(0, steps, step, (state, jax.tree.map(jnp.zeros_like, svi.get_params(state))))[1]

    def fit(seed, steps, rate, decay):
        found = run(seed, steps, rate, decay, steps - 1 if decay < 0.1 else steps // 2)
        return np.asarray(found["auto_loc"]), np.asarray(found["auto_scale_tril"])

    fit(0, 2, 0.01, 1.0)
    return fit


def tune(name, candidates, gap):
    """The quickest candidate(seed, steps), with hindsight: it stops at the first length that is close enough."""
    best_time, best = np.inf, None
    for label, candidate in candidates.items():
        for steps in STEPS:
            found = []
            elapsed = harness.seconds(lambda c=candidate, s=steps, f=found: f.append(c(0, s)))
            if elapsed > min(best_time, 1.0):
                break
            if gap(found[0]) < GAP and np.median([gap(candidate(seed, steps)) for seed in (1, 2, 3)]) < GAP:
                best_time, best = elapsed, (label, candidate, steps)
                break
    label, candidate, steps = best
    print(f"  {name}: {steps} steps, {label}")
    return lambda seed: candidate(seed, steps)


def against_nuts():
    for rows, spread, family in [(1000, 0.35, "gaussian"), (5000, 0.7, "gaussian"), (3000, 0.7, "logistic")]:
        model = hierarchy(rows, spread, family)
        runs = {"fastmc": partial(mc.variational.fit, model), "our NUTS": partial(mc.sample, model)}
        fitted, exact = (run(threads=1, rng=0) for run in runs.values())
        timed = {n: lambda i, f=f: harness.seconds(lambda: f(threads=1, rng=i).summary()) for n, f in runs.items()}
        title = f"Default VI with its summary, {model.dim} parameters, {rows:,} {family} rows"
        harness.report(title, harness.interleave(timed, 25), "ms", lambda t: 1e3 * t, {"our NUTS": 5})
        ratios = fitted.sd / exact.summary()["sd"]
        errors = f"{title}: largest error of an sd, with {len(fitted.problems)} problems reported"
        harness.record(errors, np.abs(ratios - 1).max(), target=None if fitted.problems else 0.15, at_most=True)


def black_box_growth():
    def mixture(rows, seed):
        y = np.repeat([-3.0, 3.0], rows // 2) + np.random.default_rng(seed).standard_normal(rows)
        centres, labels = Normal("centres", 2, mean=[-1, 1]), Categorical("labels", 2, rows)
        prior = Factor(lambda centre: -(centre**2) / 200, centres[:])
        factors = [prior, Factor(lambda y, centre: -((y - centre) ** 2) / 2, y, centres[labels])]
        return harness.seconds(lambda: mc.variational.black_box(factors, rng=seed))

    costs = harness.interleave({f"{rows:,} rows": partial(mixture, rows) for rows in (300, 3000)}, 3)
    small, large = map(np.median, costs.values())
    print(f"  black_box on a mixture: {small:.2f} s for 300 rows, and {large:.2f} s for 3,000")
    harness.record("black_box, growth in time for ten times the rows", large / small, target=15, at_most=True)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)  # a fit cut short says so
    against_nuts()
    black_box_growth()
    optimum = logistic_elbo(X, Y, PRIOR_SD, *best_gaussian(X, Y, PRIOR_SD))

    def gap(found):
        return optimum - logistic_elbo(X, Y, PRIOR_SD, *found)

    def numpy_fit(draws, rate, seed, steps):
        return adam_fit(X, Y, PRIOR_SD, steps, rate, draws, np.random.default_rng(seed))

    shortest = {"a check of 100 draws": lambda seed, steps: ours(seed, max_steps=steps, check_draws=100)}
    grid = {f"{n} draws, rate {r}": partial(numpy_fit, n, r) for n in (16, 4, 64) for r in (0.02, 0.01, 0.04)}
    fits = {"fastmc": tune("fastmc", shortest, gap), "fastmc, all defaults": ours, "NumPy": tune("NumPy", grid, gap)}
    if harness.have("numpyro"):
        runners = {n: numpyro_runner(n) for n in (16, 4, 64)}
        grid = {
            f"{n} draws, rate {rate} decaying to {decay} of that": partial(runners[n], rate=rate, decay=decay)
            for n, rate, decay in itertools.product(runners, (0.03, 0.1, 0.01), (0.3, 1.0, 0.01))
        }
        fits["NumPyro"] = tune("NumPyro", grid, gap)

    costs = harness.interleave({name: lambda i, f=f: harness.seconds(partial(f, i)) for name, f in fits.items()}, 9)
    harness.report(
        "Full-rank VI on logistic regression, each stopped with hindsight",
        costs,
        "ms",
        lambda t: 1e3 * t,
        {"NumPyro": 5},
    )
    del costs["fastmc"]
    title = "Default full-rank VI on logistic regression, with its check"
    harness.report(title, costs, "ms", lambda t: 1e3 * t, {"NumPyro": 5}, ours="fastmc, all defaults")
    default = mc.variational.fit(mc.GLM(X, Y, "logistic", intercept=False, prior_scale=PRIOR_SD), threads=1, rng=4)
    print(f"  with defaults: {default.stats}, standard error of the ELBO {default.elbo_se:.4f}")
    print("  ELBO short by: " + "; ".join(f"{name} {gap(f(4)):.4f}" for name, f in fits.items()))
