"""Effective samples a second against nutpie, on PyMC models."""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import fastmc as mc
from bench.harness import have, interleave, report
from bench.races import ROUNDS, conclude, ours, race, side_by_side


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


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)
    if have("pymc") and have("nutpie"):
        against_nutpie()
        from_a_cold_cache()
