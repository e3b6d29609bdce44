"""Effective samples a second from NUTS on logistic regression: warm-up counted, peers' compilation not."""

import time
import warnings

import numpy as np

import fastmc as mc
from bench import peers
from bench.baseline.glm import logistic_posterior
from bench.baseline.nuts import nuts
from bench.harness import by_width, have, interleave, report
from bench.problems import PRIOR_SD, logistic_data

SHORT_WARMUP, LONG_WARMUP = 300, 1000  # each peer takes the one that gives it more bulk ESS a second at N = 1,000


def samplers(X, y, installed, with_default_numpyro):
    """name -> (seed -> the draws of one chain). fastmc's time includes building the model, and its diagnostics."""

    def ours(seed):
        model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD)
        return mc.sample(model, mc.mcmc.NUTS(), chains=1, draws=peers.DRAWS, threads=1, rng=seed).draws[0]

    def baseline(seed):
        logp = logistic_posterior(X, y, PRIOR_SD)
        return nuts(logp, np.zeros(X.shape[1]), peers.DRAWS, SHORT_WARMUP, np.random.default_rng(seed))

    chains = {"fastmc": ours, "NumPy": baseline}
    if "numpyro" in installed:
        if with_default_numpyro:
            chains["NumPyro, default"] = peers.numpyro_nuts(X, y, SHORT_WARMUP, dense=False)
        chains["NumPyro, dense"] = peers.numpyro_nuts(X, y, LONG_WARMUP, dense=True)
        if "blackjax" in installed:
            chains["BlackJAX, dense"] = peers.blackjax_nuts(X, y, LONG_WARMUP)
    if {"nutpie", "pymc"} <= installed:
        chains["nutpie, low rank"] = peers.nutpie_nuts(X, y, SHORT_WARMUP)
    return chains


def measure(n_rows, n_columns, rounds, installed, target, default_target=None):
    chains = samplers(*logistic_data(n_rows, n_columns), installed, default_target is not None)
    tail_costs = {name: [] for name in chains}

    def seconds_per_sample(name, seed):
        start = time.perf_counter()
        draws = np.asarray(chains[name](seed))
        elapsed = time.perf_counter() - start
        table = mc.diagnostics.describe_chains(draws[None])
        tail_costs[name].append(elapsed / table["ess_tail"].min())
        return elapsed / table["ess_bulk"].min()

    costs = interleave({name: lambda seed, name=name: seconds_per_sample(name, seed) for name in chains}, rounds)
    targets = {name: default_target if "default" in name else target for name in list(chains)[2:]}
    title = f"NUTS, N = {n_rows:,}, d = {n_columns}"
    report(f"{title}: least bulk ESS", costs, "a second", lambda cost: 1 / cost, targets)
    # NUTS's draws can be antithetic, which flatters the bulk ESS but not this one.
    report(f"{title}: least tail ESS", tail_costs, "a second", lambda cost: 1 / cost)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)  # R-hat is noisy on a single chain
    installed = {peer for peer in ("numpyro", "blackjax", "nutpie", "pymc") if have(peer)}
    measure(1000, 25, 5, installed, by_width(4, 2.5), by_width(12, 7))
    measure(100_000, 20, 3, installed, by_width(7, 4))
