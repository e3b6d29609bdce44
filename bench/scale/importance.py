"""SMC, importance sampling and Pareto smoothing."""

import numpy as np

import fastmc as mc
from bench.problems import PRIOR_SD, logistic_data
from fastmc.diagnostics.pareto import pareto_smooth


def logistic(n_rows, n_columns):
    return mc.GLM(*logistic_data(n_rows, n_columns), "logistic", intercept=False, prior_scale=PRIOR_SD)


def smc(n_rows, particles):
    model = logistic(n_rows, 25)
    return lambda: mc.importance.smc(model, particles=particles, threads=1, rng=0)


def evidence(factor):
    model = logistic(30_000 * factor, 30)

    def job():
        proposal = mc.variational.expectation_propagation(model, check_draws=100, threads=1, rng=0)
        return mc.importance.sample(model, proposal, threads=1, rng=1)

    return job


def smoothing(factor):
    log_weights = np.random.default_rng(0).standard_normal((500, 4000 * factor))
    return lambda: pareto_smooth(log_weights)


CASES = {
    "SMC, 1,000 to 10,000 rows": lambda factor: smc(1000 * factor, 2000),
    "SMC, 2,000 to 20,000 particles": lambda factor: smc(1000, 2000 * factor),
    "EP and importance sampling, 30,000 to 300,000 rows": evidence,
    "Pareto smoothing, 500 sets of 4,000 to 40,000 draws": smoothing,
}
