"""Exact entropy tracking along gradient ascent, against NumPy with analytic Hessians for all runs at once."""

import numpy as np
from scipy.special import expit

import fastmc as mc
from bench.baseline import early_stopping
from bench.harness import report, time_calls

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


def main():
    compare(500, 5)
    compare(5000, 10)
