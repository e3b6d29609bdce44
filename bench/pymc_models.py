"""Effective samples a second on PyMC models, against nutpie: both at their defaults, compilation not counted."""

import statistics
import time
import warnings

import numpy as np

import fastmc as mc
from bench import peers
from bench.harness import have, interleave, report
from bench.problems import logistic_data

CHAINS = 4


def measure(title, model, rounds, target):
    import nutpie
    from pymc.model.transform.optimization import freeze_dims_and_data

    start = time.perf_counter()
    ours = mc.from_pymc(model)
    mc.sample(ours, draws=4, warmup=0, rng=0)
    compile_seconds = time.perf_counter() - start
    theirs = nutpie.compile_pymc_model(freeze_dims_and_data(model))  # constant data, as ours are
    names = [variable.name for variable in ours.variables]

    def run_ours(seed):
        posterior = mc.sample(ours, chains=CHAINS, threads=1, rng=seed)
        return posterior, posterior.stats

    def run_theirs(seed, **options):
        trace = nutpie.sample(theirs, chains=CHAINS, cores=1, seed=seed + 1, progress_bar=False, **options)
        return trace.posterior, trace.sample_stats

    samplers = {"fastmc": run_ours, "nutpie": run_theirs}
    run_theirs(0, draws=4, tune=4)
    details = {name: [] for name in samplers}

    def seconds_per_sample(name, seed):
        start = time.perf_counter()
        draws, stats = samplers[name](seed)
        elapsed = time.perf_counter() - start
        least = min(np.min(mc.diagnostics.ess_bulk(np.asarray(draws[variable]))) for variable in names)
        details[name].append(
            (elapsed, least, np.mean(np.asarray(stats["n_steps"])), np.sum(np.asarray(stats["diverging"])))
        )
        return elapsed / least

    costs = interleave({name: lambda seed, name=name: seconds_per_sample(name, seed) for name in samplers}, rounds)
    report(f"{title}: least bulk ESS", costs, "a second", lambda cost: 1 / cost, {"nutpie": target})
    for name, rows in details.items():
        elapsed, least, steps, divergent = map(statistics.median, zip(*rows, strict=True))
        print(f"    {name:<28}{elapsed:.3f} s, ESS {least:.0f}, {steps:.1f} steps a draw, {divergent:.0f} divergent")
    print(f"    fastmc compiled in {compile_seconds:.1f} s")


def main():
    if not (have("pymc") and have("nutpie")):
        return
    from bench.peers.pymc_models import eight_schools, radon

    warnings.simplefilter("ignore", mc.ConvergenceWarning)  # divergences are counted instead
    measure("Eight schools", eight_schools(), 7, 1)
    measure("Radon, 919 homes in 85 counties", radon(), 11, 1)  # the least ESS varies by a fifth between seeds
    measure("Logistic regression, N = 1,000, d = 25", peers.pymc_model(*logistic_data(1000, 25)), 3, 2)
