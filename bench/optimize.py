"""The probabilistic line search's own work, against the NumPy baseline's."""

import time
import warnings

import numpy as np
from scipy.special import expit

import fastmc as mc
from bench.baseline import line_search
from bench.harness import interleave, report, seconds

ROWS, COLUMNS, BATCH = 2000, 10, 32


def main():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS))
    y = (rng.random(ROWS) < expit(X @ rng.standard_normal(COLUMNS))) * 1.0
    model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=1.0)

    def ours(seed, evaluations=50_000):
        return (
            seconds(lambda: mc.optimize.minimize(model, batch_size=BATCH, max_evaluations=evaluations, rng=seed))
            / evaluations
        )

    def baseline(seed):
        stream, in_objective = np.random.default_rng(seed), 0.0

        def objective(x):
            nonlocal in_objective
            start = time.perf_counter()
            rows = stream.integers(ROWS, size=BATCH)
            batch, labels = X[rows], y[rows]
            eta = batch @ x
            losses, residuals = np.logaddexp(0, eta) - labels * eta, expit(eta) - labels
            f, g = losses.mean(), residuals @ batch / BATCH
            var_f, var_g = losses @ losses / BATCH - f * f, residuals**2 @ batch**2 / BATCH - g * g
            estimates = f + x @ x / (2 * ROWS), g + x / ROWS, var_f / (BATCH - 1), var_g / (BATCH - 1)
            in_objective += time.perf_counter() - start
            return estimates

        start = time.perf_counter()
        _, count = line_search.minimize(objective, np.zeros(COLUMNS), 1.0, 2000)
        return (time.perf_counter() - start - in_objective) / count

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mc.ConvergenceWarning)
        ours(0, 10)
        costs = interleave({"fastmc": ours, "NumPy": baseline}, rounds=7)
    title = f"one evaluation, logistic, {COLUMNS} columns, batch {BATCH}; only fastmc's time includes the objective"
    report(title, costs, "us", show=lambda cost: 1e6 * cost, targets={"NumPy": 30})
