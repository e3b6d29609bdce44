"""Effective samples a second against NumPyro, on its own models."""

import warnings
from functools import partial

import fastmc as mc
from bench.harness import have
from bench.races import MAX_DENSE, conclude, ours, race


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
    if have("numpyro"):
        against_numpyro()
