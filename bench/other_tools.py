"""Effective samples a second against Stan, nutpie and NumPyro, each on models written for it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np

import fastmc as mc
from bench.harness import have, interleave, record, report
from bench.posteriors import CASES, NINE, UNTUNED

ROUNDS = 3
MAX_DENSE = 150  # parameters; beyond this, Stan's warm-up has too few draws for a dense metric


def ours(model, seed):
    return mc.sample(model, threads=1, rng=seed).draws[..., : model.n_free]


def race(title, samplers, rounds=ROUNDS):
    """Each takes a seed, and gives four chains of the parameters. Returns the cost of an effective draw, over ours."""

    def cost(sampler, seed):
        start = time.perf_counter()
        draws = sampler(seed + 1)
        elapsed, columns = time.perf_counter() - start, mc.diagnostics.describe_chains(draws)
        return elapsed / np.nanmin([columns["ess_bulk"], columns["ess_tail"]])

    costs = interleave({name: partial(cost, sampler) for name, sampler in samplers.items()}, rounds)
    return report(f"{title}: least bulk or tail ESS", costs, "a second", lambda each: 1 / each)


def conclude(title, peer, ratios, mean, worst=None):
    record(f"{title}, geometric mean of {len(ratios)} models", statistics.geometric_mean(ratios), peer, mean)
    record(f"{title}, the worst model", min(ratios), peer, worst)


def side_by_side(draws, names):
    return np.concatenate([np.reshape(np.asarray(draws[name]), (4, 1000, -1)) for name in names], axis=2)


def against_stan(names):
    import stanli

    def stans(model, metric, seed):
        fit = model.sample(seed=seed, refresh=0, parallel_chains=1, metric=metric)
        return np.stack([fit.draws(name) for name in model.constrained_names], axis=2)

    imported, rewritten = [], []
    for name in names:
        case = CASES[name]
        model, program = mc.from_stan(case.stan_code(), case.data), mc.Program(case.function, **case.data)
        theirs = stanli.Model(stan_code=case.stan_code(), data=case.data, fast_math=True)
        metrics = ["diag_e", "dense_e"][: 1 + (model.dim <= MAX_DENSE)]
        samplers = {"fastmc": partial(ours, model), "Program": partial(ours, program)}
        ratios = race(name, samplers | {metric: partial(stans, theirs, metric) for metric in metrics})
        imported.append(min(ratios[metric] for metric in metrics))
        rewritten.append(imported[-1] / ratios["Program"])
    conclude("from_stan", "stanli", imported, 3, 1.2)
    conclude("Programs", "stanli", rewritten, 10, 2)


def against_nutpie():
    import nutpie
    from pymc.model.transform.optimization import freeze_dims_and_data

    from bench.peers.pymc_models import MODELS

    def nutpies(compiled, names, kind, seed):
        options = {"progress_bar": False, "low_rank_modified_mass_matrix": kind == "low_rank"}
        trace = nutpie.sample(compiled, chains=4, cores=1, seed=seed, **options)
        return side_by_side(trace.posterior, names)

    ratios = []
    for build in MODELS:
        model = build()
        compiled = nutpie.compile_pymc_model(freeze_dims_and_data(model))  # constant data, as ours are
        names = [variable.name for variable in model.free_RVs]
        samplers = {kind: partial(nutpies, compiled, names, kind) for kind in ("diag", "low_rank")}
        found = race(build.__name__, {"fastmc": partial(ours, mc.from_pymc(model))} | samplers)
        ratios.append(min(found[kind] for kind in samplers))
    conclude("from_pymc", "nutpie", ratios, 5, 1.5)


FIRST_FIT = """
import time, arviz, nutpie, fastmc as mc
from bench.peers.pymc_models import radon
model, start = radon(), time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def from_a_cold_cache():
    def seconds(fit, _):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            command = [sys.executable, "-W", "ignore", "-c", FIRST_FIT.format(fit)]
            return float(subprocess.check_output(command, env=environment))

    theirs = "nutpie.sample(nutpie.compile_pymc_model(model), chains=4, cores=1, progress_bar=False)"
    fits = {
        "fastmc": "mc.sample(mc.from_pymc(model), threads=1).summary()",
        "nutpie": f"arviz.summary({theirs})",
    }
    costs = interleave({name: partial(seconds, fit) for name, fit in fits.items()}, ROUNDS)
    report("Radon, from a built PyMC model to its summary", costs, "s", targets={"nutpie": 10})


def against_numpyro():
    from bench.peers.numpyro_models import MODELS, compiled_nuts

    ratios = []
    for model, data in MODELS:
        imported = mc.from_numpyro(model, **data)
        ours(imported, 0)
        samplers = {f"dense={dense}": compiled_nuts(model, data, dense) for dense in (False, True)}
        samplers = dict(list(samplers.items())[: 1 + (imported.dim <= MAX_DENSE)])
        found = race(model.__name__, {"fastmc": partial(ours, imported)} | samplers)
        ratios.append(min(found[name] for name in samplers))
    conclude("from_numpyro", "NumPyro", ratios, 5)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)
    if have("stanli"):
        against_stan([name for name in NINE + UNTUNED if name != "student_t"])  # on which Stan takes many minutes
    if have("pymc") and have("nutpie"):
        against_nutpie()
        from_a_cold_cache()
    if have("numpyro"):
        against_numpyro()
