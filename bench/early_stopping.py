"""Exact entropy tracking along gradient ascent, against NumPy with analytic Hessians for all runs at once.

Both start from the prior. The tightness of the bound is measured apart.
"""

import warnings

import numpy as np
from scipy.special import expit

import fastmc as mc
from bench.baseline import early_stopping
from bench.harness import record, report, time_calls

RUNS = 64


def compare(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X /= X.std(axis=0)  # so that the GLM's coordinates are the baseline's
    y = (rng.random(rows) < expit(X @ rng.normal(0, 0.5, columns))) * 1.0
    model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=1.0)

    def ours():
        return mc.variational.early_stopping(model, start="prior", runs=RUNS, threads=1, rng=0)

    result, starts = ours(), rng.standard_normal((RUNS, columns))
    steps = len(result.path) - 1 + result.steps  # the pilots' and the fresh runs'

    def baseline():
        return early_stopping.log_weights(X, y, 1.0, starts, result.step_size, steps)

    costs = time_calls({"fastmc": ours, "NumPy": baseline}, rounds=7)
    title = f"Early stopping, one step of one run, logistic, {rows:,} rows, {columns} columns"
    report(title, costs, "us", show=lambda cost: 1e6 * cost / (RUNS * steps), targets={"NumPy": 3})


def gaps():
    """How far the bound lies below SMC's log evidence, whose standard error is under 0.01."""
    rng = np.random.default_rng(0)
    X, groups = rng.standard_normal((200, 3)) @ [[1, 2, 0], [0, 1, 0], [0, 0, 1]], rng.integers(8, size=200)
    eta = X @ [0.5, -0.2, 0.3]
    models = {
        "logistic": mc.GLM(X, rng.random(200) < expit(eta), "logistic"),
        "separated logistic": mc.GLM(X[:30], eta[:30] > 0, "logistic"),
        "gaussian": mc.GLM(X, rng.normal(eta, 0.1), "gaussian"),
        "gamma": mc.GLM(X, rng.gamma(3, np.exp(eta)), "gamma"),
        "negative binomial": mc.GLM(X, rng.negative_binomial(2, expit(-eta)), "negative_binomial"),
        "Poisson with groups": mc.GLM(X, rng.poisson(np.exp(eta + np.sin(groups))), "poisson", groups=groups),
    }
    for name, model in models.items():
        log_evidence = mc.importance.smc(model, rng=0).log_evidence
        for start, seeds in ((None, 10), ("prior", 1)):
            least = min(mc.variational.early_stopping(model, start=start, rng=seed).bound for seed in range(seeds))
            record(f"Largest gap, {name}, start={start!r}", log_evidence - least)


def main():
    warnings.simplefilter("ignore")  # from the prior most bounds are still rising, and the priors are the defaults
    compare(500, 5)
    compare(5000, 10)
    gaps()
