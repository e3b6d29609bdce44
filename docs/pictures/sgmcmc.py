"""Draws the picture of docs/sgmcmc.md: `python docs/pictures/sgmcmc.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastmc as mc


def draw():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 3))
    model = mc.GLM(X, X[:, 0] + rng.logistic(size=len(X)) > 0, "logistic")
    methods = {
        "exact": (None, {"color": "0.85"}),
        "SGLD()": (mc.sgmcmc.SGLD(), {"histtype": "step"}),
        "SGLD(3e-5, precondition=False)": (mc.sgmcmc.SGLD(3e-5, precondition=False), {"histtype": "step"}),
    }
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="first slope", ylabel="density", ylim=(0, 32))
    for label, (method, style) in methods.items():
        slopes = mc.sample(model, method, draws=5000, rng=0)["x0"].ravel()
        axes.hist(slopes, np.linspace(0.85, 1.15, 61), density=True, label=label, **style)
    axes.legend(frameon=False, loc="upper left")
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
