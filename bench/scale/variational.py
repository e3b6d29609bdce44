"""Variational fits and early stopping."""

import numpy as np

import fastmc as mc
from bench.scale.importance import logistic


def fit(n_rows, n_columns):
    model = logistic(n_rows, n_columns)
    return lambda: mc.variational.fit(model, threads=1, rng=0)


def black_box(factor):
    model = mc.Target(lambda x: (x - np.exp(x)).sum(), 10 * factor)
    return lambda: mc.variational.black_box(model, max_steps=1500, tolerance=1e-9, check_draws=2000, rng=0)


def early_stopping(factor):
    model = logistic(500 * factor, 5)
    return lambda: mc.variational.early_stopping(model, threads=1, rng=0)


CASES = {
    "Full-rank VI, 1,000 to 10,000 rows": lambda factor: fit(1000 * factor, 25),
    "Full-rank VI on 10,000 rows, 25 to 250 columns": lambda factor: fit(10_000, 25 * factor),
    "Black-box VI, 10 to 100 parameters": black_box,
    "Early stopping, 500 to 5,000 rows": early_stopping,
}
