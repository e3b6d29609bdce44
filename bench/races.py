"""Effective samples a second from several samplers on one posterior."""

import statistics
import time
from functools import partial

import numpy as np

import fastmc as mc
from bench.harness import interleave, record, report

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
