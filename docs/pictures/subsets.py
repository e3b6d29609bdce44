"""The picture in subsets.md."""

import numpy as np

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 20))
    return mc.sample(mc.subsets.VariableSelection(X, 2 * X[:, 3] + rng.standard_normal(100)), rng=0).plot()
