"""Draws the picture of docs/tall.md: `python docs/pictures/tall.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastmc as mc


def draw():
    rng, sizes = np.random.default_rng(0), np.array([3000, 10_000, 30_000, 100_000, 300_000, 1_000_000])
    X = rng.standard_normal((sizes[-1], 10))
    y = rng.logistic(size=len(X)) < X[:, 0]
    rows = [mc.sample(mc.GLM(X[:n], y[:n], "logistic"), rng=0).stats["rows_read"].mean() for n in sizes]
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="rows of data", ylabel="rows read")
    axes.plot(sizes, sizes, color="grey", label="one gradient of NUTS")
    axes.plot(sizes, rows, marker="o", label="one draw of Subsampling")
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
