"""The picture in quadrature.md."""

import numpy as np

from fastmc.quadrature import Uniform, integrate, refine


def draw():
    def payoff(x):
        return np.maximum(x.sum(axis=1) - 1, 0)

    return refine(integrate(payoff, Uniform([0, 0], 1), n=40, rng=0), payoff, tolerance=3e-4, rng=0).plot()
