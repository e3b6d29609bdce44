"""The picture in early-stopping.md."""

import numpy as np

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    y = rng.random(200) < 1 / (1 + np.exp(-X[:, 0]))
    return mc.variational.early_stopping(mc.GLM(X, y, "logistic"), rng=0).plot()
