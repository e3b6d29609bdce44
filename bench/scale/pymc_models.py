"""One chain on PyMC models, once they are compiled."""

import importlib.util

import fastmc as mc
from bench.peers import pymc_model
from bench.problems import logistic_data


def sampling(model):
    compiled = mc.from_pymc(model)
    mc.sample(compiled, draws=4, warmup=0, rng=0)
    return lambda: mc.sample(compiled, chains=1, threads=1, rng=0)


def hierarchical(factor):
    from bench.peers.pymc_models import radon

    return sampling(radon(919 * factor, 85 * factor))


CASES = {
    "PyMC radon, 85 to 850 counties": hierarchical,
    "PyMC logistic, 1,000 to 10,000 rows": lambda factor: sampling(pymc_model(*logistic_data(1000 * factor, 25))),
}
if importlib.util.find_spec("pymc") is None:
    CASES = {}
