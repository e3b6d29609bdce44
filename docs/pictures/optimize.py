"""Draws the picture of docs/optimize.md: `python docs/pictures/optimize.py`."""

from pathlib import Path

import numpy as np

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 3))
    y = X @ [1.0, -2.0, 0.5] + rng.standard_normal(5000)

    def objective(x, rng):
        rows = rng.integers(len(X), size=128)
        residuals = X[rows] @ x - y[rows]
        return mc.optimize.batch_moments(residuals**2 / 2, residuals[:, None] * X[rows])

    return mc.optimize.line_search(objective, np.zeros(3), learning_rate=0.1, rng=rng).plot()


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
