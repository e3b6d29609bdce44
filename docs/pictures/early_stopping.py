"""Draws the picture of docs/early-stopping.md: `python docs/pictures/early_stopping.py`."""

from pathlib import Path

import numpy as np

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    y = rng.random(200) < 1 / (1 + np.exp(-X[:, 0]))
    return mc.variational.early_stopping(mc.GLM(X, y, "logistic"), start="prior", rng=0).plot()


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
