"""Designing rules, integrating, compressing draws, and arithmetic on random variables."""

import numpy as np

from bench.quadrature import SQUARE, f
from fastmc.embedding import RandomVariable
from fastmc.quadrature import RBF, design, integrate


def choose(method):
    def make(factor):
        candidates = np.random.default_rng(0).random((factor * 10_000, 2))
        return lambda: design(SQUARE, 200, kernel=RBF(0.1), method=method, candidates=candidates, threads=1)

    return make


def compress(factor):
    draws = np.random.default_rng(0).standard_normal((factor * 16_384, 4))
    return lambda: design(draws, 128, kernel=RBF(2), threads=1, rng=0)


def filter_steps(factor):
    rng = np.random.default_rng(0)

    def run():
        state = RandomVariable(rng.standard_normal(100), rng=rng)
        for _ in range(200 * factor):
            state = (0.9 * state + RandomVariable(rng.standard_normal(20), rng=rng)).resample(100, rng=rng)

    return run


CASES = {
    "Frank-Wolfe BQ, 200 of 1e4 to 1e5 candidates": choose("frank_wolfe"),
    "Sequential BQ, 200 of 1e4 to 1e5 candidates": choose("sequential"),
    "integrate, 100 to 1,000 nodes": lambda k: lambda: integrate(f, SQUARE, 100 * k, kernel=RBF(), threads=1, rng=0),
    "Compressing 16,384 to 163,840 draws": compress,
    "A random variable, 200 to 2,000 chained resamples": filter_steps,
}
