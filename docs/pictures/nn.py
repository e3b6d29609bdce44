"""The picture in nn.md."""

import numpy as np

import fastmc as mc


def draw():
    X = np.random.default_rng(0).standard_normal((400, 2))
    y = np.where(np.hypot(*X.T) < 1.2, "inner", "outer")
    return mc.nn.HighwayClassifier(depth=5, width=12, rng=0).fit(X[:300], y[:300]).gates(X).plot()
