"""What surrounds the sampler: start-up, threads and the summary."""

import subprocess
import sys
import warnings
from unittest.mock import patch

import numpy as np

import fastmc as mc
from bench.harness import ALL_CORES, cores, have, report, time_calls
from bench.problems import PRIOR_SD, logistic_data
from fastmc._core.models import sharing

FRESH_DATA = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((1000, 25))
y = (rng.random(1000) < 1 / (1 + np.exp(-X @ rng.normal(0, 0.2, 25)))).astype(float)
"""
FRESH_FASTMC = f"""
import fastmc as mc
print(mc.sample(mc.GLM(X, y, "logistic", intercept=False, prior_scale={PRIOR_SD}), threads=1, rng=0).summary())
"""
FRESH_NUMPYRO = """
import jax
from numpyro.infer import MCMC, NUTS
from bench.peers import numpyro_model
mcmc = MCMC(NUTS(numpyro_model), num_warmup=300, num_samples=1000, num_chains=4, chain_method="vectorized",
            progress_bar=False)
mcmc.run(jax.random.key(0), X, y)
mcmc.print_summary()
"""


def fresh_process():
    def script(code):
        return lambda: subprocess.run([sys.executable, "-c", FRESH_DATA + code], check=True, capture_output=True)

    scripts = {"fastmc": script(FRESH_FASTMC)}
    if have("numpyro"):
        scripts["NumPyro"] = script(FRESH_NUMPYRO)
    report("a fresh process, import to summary, N = 1,000", time_calls(scripts, rounds=3), "s", targets={"NumPyro": 8})


def two_threads(n_rows, rounds):
    model = mc.GLM(*logistic_data(n_rows, 25), "logistic")
    draws = {}

    def run(threads):
        draws[threads] = mc.sample(model, mc.mcmc.NUTS(), threads=threads, rng=0).draws

    with cores(2):
        costs = time_calls({"two threads": lambda: run(2), "one thread": lambda: run(1)}, rounds)
    np.testing.assert_array_equal(draws[1], draws[2])
    report(f"four chains, N = {n_rows:,}, identical draws", costs, "s", targets={"one thread": 1.7}, ours="two threads")


def shared_pass(threads):
    model = mc.GLM(*logistic_data(1_000_000, 20), "logistic")

    def chains(least_shared_bytes):
        with patch.object(sharing, "LEAST_SHARED_BYTES", least_shared_bytes):
            return mc.sample(model, mc.mcmc.NUTS(0.5), warmup=0, draws=1, threads=threads, rng=0)

    with cores(threads), warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        together, apart = chains(sharing.LEAST_SHARED_BYTES), chains(np.inf)
        costs = time_calls({"fastmc": lambda: together.extend(8), "a pass each": lambda: apart.extend(8)}, rounds=5)
    np.testing.assert_array_equal(together.draws, apart.draws)
    report(f"8 draws of four chains that share their passes, N = 1,000,000, {threads} thread(s)", costs, "s")


def summary():
    draws = np.random.default_rng(0).standard_normal((4, 1000, 1000))
    functions = {"fastmc": lambda: mc.diagnostics.describe_chains(draws)}
    if have("arviz_stats"):
        from arviz_stats.base import array_stats

        series = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
        functions["arviz-stats"] = lambda: (
            series.mean(axis=(1, 2)),
            series.std(axis=(1, 2)),
            np.quantile(series, [0.025, 0.5, 0.975], axis=(1, 2)),
            array_stats.ess(series, method="bulk"),
            array_stats.ess(series, method="tail", prob=0.05),
            array_stats.rhat(series),
            array_stats.mcse(series, method="mean"),
            array_stats.mcse(series, method="sd"),
        )
    costs = time_calls(functions, rounds=3)
    report("summary of 4 x 1000 draws of 1000 parameters", costs, "s", targets={"arviz-stats": 5})


def main():
    fresh_process()
    shared_pass(1)
    if len(ALL_CORES) > 1:
        shared_pass(2)
        two_threads(1000, rounds=9)
        two_threads(10_000, rounds=9)
    summary()
