"""Draws the picture of docs/variational.md: `python docs/pictures/variational.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 200)
    model = mc.GLM(X, X[:, 0] + rng.logistic(size=200) > 0, "logistic")
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="first slope", ylabel="second slope")
    axes.plot(*mc.sample(model, rng=0).draws[:2, :, 1:].reshape(-1, 2).T, ".", color="0.7", ms=2, label="exact draws")
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(-2 * np.log(0.05)) * np.array([np.cos(angles), np.sin(angles)])
    for family in ("full_rank", "mean_field"):
        fitted = mc.variational.fit(model, family=family, rng=0)
        ellipse = fitted.mean[1:, None] + np.linalg.cholesky(fitted.cov[1:, 1:]) @ circle
        axes.plot(*ellipse, label=f'95% of "{family}"')
    axes.legend(frameon=False, markerscale=3)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
