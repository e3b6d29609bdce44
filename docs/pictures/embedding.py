"""The picture in embedding.md."""

import numpy as np

from fastmc.embedding import RandomVariable


def draw():
    rng = np.random.default_rng(0)
    length = RandomVariable(rng.normal(2, 0.05, 1000), rng=rng)
    gravity = RandomVariable(rng.normal(9.8, 0.1, 1000), rng=rng)
    return (2 * np.pi * np.sqrt(length / gravity)).plot()
