"""Draws the picture of docs/programs.md: `python docs/pictures/programs.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastmc as mc
from fastmc import dist


def geyser(m, waits):
    shares = m.param("shares", dist.Dirichlet([2, 2]))
    centres = m.param("centres", dist.Normal(70, 20), shape=2, ordered=True)
    m.observe("waits", dist.Mixture(shares, dist.Normal(centres, m.param("sd", dist.HalfNormal(10)))), waits)


def draw():
    rng, grid = np.random.default_rng(0), np.linspace(30, 105, 200)
    waits = np.concatenate([rng.normal(54, 6, 100), rng.normal(80, 6, 170)])
    posterior = mc.sample(mc.Program(geyser, waits), rng=0)
    draws = zip(*(posterior[name][0, ::25] for name in ("shares", "centres", "sd")), strict=True)
    curves = [np.exp(dist.Mixture(shares, dist.Normal(centres, sd)).logpdf(grid)) for shares, centres, sd in draws]
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="wait", ylabel="density")
    axes.hist(waits, 30, density=True, color="0.85", label="data")
    axes.plot(grid, np.transpose(curves), "C0", linewidth=0.6, alpha=0.4)[0].set_label("40 draws of the mixture")
    axes.legend(frameon=False, loc="upper left")
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_suffix(".png"), dpi=80)
