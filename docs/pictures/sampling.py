"""Draws the picture of docs/sampling.md: `python docs/pictures/sampling.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastmc as mc


def funnel(x):
    return -(x[0] ** 2) / 18 - 4.5 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0])


def draw():
    draws, figure = mc.sample(mc.Target(funnel, 10, grad="auto"), rng=0).draws, Figure((6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlim=(-15, 15), xlabel="one of nine effects", ylabel="the log of their variance")
    axes.scatter(draws[..., 1], draws[..., 0], 3, linewidths=0)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
