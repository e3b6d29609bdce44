"""Exact subsampling. bench/tall.py has 1e6 against 1e7 rows."""

import numpy as np

import fastmc as mc
from bench.datasets.tall import simulate
from bench.problems import flights
from bench.tall import fit


def repeated_flights(factor):
    X, y = flights()[:2]
    X, y = np.tile(X, (factor, 1)), np.tile(y, factor)
    return lambda: fit(X, y)


def shards(factor):
    model = mc.GLM(*simulate(factor * 50_000, 3, "logistic"), "logistic")
    return lambda: mc.tall.consensus(model, 8, threads=1, rng=0)


CASES = {"Flights, once to ten times over": repeated_flights, "Consensus, 5e4 to 5e5 rows": shards}
