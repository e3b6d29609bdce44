"""Draws the picture of docs/results.md: `python docs/pictures/results.py`."""

from pathlib import Path

import fastmc as mc


def draw():
    model = mc.Target(lambda x: (-0.5 * x @ x, -x), 2, grad=True, names=["mu", "beta"])
    return mc.sample(model, draws=200, rng=0).plot()


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=55)
