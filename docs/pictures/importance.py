"""Draws the picture of docs/importance.md: `python docs/pictures/importance.py`."""

from pathlib import Path

import numpy as np
from scipy import stats

import fastmc as mc


def draw():
    def rings(x):
        left, right = np.hypot(x[0] + 3, x[1]), np.hypot(x[0] - 3, x[1])
        return np.logaddexp(-10 * (left - 2) ** 2, -10 * (right - 1) ** 2)

    result = mc.importance.smc(mc.Target(rings, 2), start=stats.norm(0, 5), particles=4000, rng=0)
    return result.plot(kind="corner")


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
