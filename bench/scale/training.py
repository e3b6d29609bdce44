"""The line search and highway networks."""

import numpy as np

import fastmc as mc
from bench.nn import BATCH, DEPTH, STEPS, WIDTH
from bench.problems import logistic_data


def search(factor):
    model = mc.GLM(*logistic_data(2000, 10), "logistic")
    return lambda: mc.optimize.minimize(model, batch_size=32, max_evaluations=factor * 50_000, rng=0)


def steps(depth, batch):
    rng = np.random.default_rng(0)
    network = mc.nn.HighwayNetwork(rng.random((1797, 64)), rng.integers(10, size=1797), depth=depth, width=WIDTH)
    theta, batches = network.initial_point(rng), rng.integers(network.n_rows, size=(STEPS, batch))
    return lambda: sum(network.batch_loss(theta, rows)[0] for rows in batches)


CASES = {
    "Line search, 5e4 to 5e5 evaluations": search,
    "100 highway gradients, depth 50 to 500": lambda factor: steps(factor * DEPTH, BATCH),
    "100 highway gradients, batches of 32 to 320": lambda factor: steps(DEPTH, factor * BATCH),
}
