"""Draws the picture of docs/sampling.md: `python docs/pictures/sampling.py`."""

from pathlib import Path

import numpy as np

import fastmc as mc


def funnel(x):
    return -(x[0] ** 2) / 18 - 4.5 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0])


def draw():
    model = mc.Target(funnel, 10, grad="auto", names={"log variance": (), "effect": 9})
    return mc.sample(model, rng=0).plot(["effect[0]", "log variance"], kind="corner")


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
