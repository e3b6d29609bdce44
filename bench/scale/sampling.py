"""Full-data NUTS and the summary."""

import numpy as np

import fastmc as mc
from bench.problems import PRIOR_SD, logistic_data


def nuts(n_rows, n_columns):
    X, y = logistic_data(n_rows, n_columns)
    options = {"intercept": False, "prior_scale": PRIOR_SD}
    return lambda: mc.sample(mc.GLM(X, y, "logistic", **options), mc.mcmc.NUTS(), chains=1, threads=1, rng=0)


def gradients(factor):
    density = mc.GLM(*logistic_data(factor * 10**6, 20), "logistic").density
    return lambda: [density.evaluate(np.zeros(density.dim)) for _ in range(20)]


def summary(factor):
    draws = np.random.default_rng(0).standard_normal((4, 1000, 1000 * factor))
    return lambda: mc.diagnostics.describe_chains(draws)


CASES = {
    "20 gradients, 1e6 to 1e7 rows": gradients,
    "NUTS, one chain, 1e5 to 1e6 rows": lambda factor: nuts(factor * 100_000, 20),
    "Summary, 1,000 to 10,000 parameters": summary,
}
