"""The plot of a random variable's distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.results.plots import MAX_TRACES, PLAIN_TEXT, density_curve, pyplot, shorten

_MAX_STEMS = 20


def plot_densities(points: FloatArray, weights: FloatArray, names: Sequence[str]) -> Any:
    if len(names) > MAX_TRACES:
        raise ValueError(f"A plot shows at most {MAX_TRACES} elements. Choose some, as in X[:4].plot().")
    n_columns = min(len(names), 2)
    n_rows = -(-len(names) // n_columns)
    figure = pyplot().figure(figsize=(3 + 3 * n_columns, 1.4 + 1.8 * n_rows), layout="constrained")
    for place, (name, column) in enumerate(zip(names, points.T, strict=True), 1):
        panel = figure.add_subplot(n_rows, n_columns, place)
        values, inverse = np.unique(column, return_inverse=True)
        masses = np.bincount(inverse, weights)
        if len(values) <= _MAX_STEMS:
            panel.stem(values, masses, basefmt=" ")
        else:
            panel.plot(*density_curve(values, masses))
        panel.set_xlabel(shorten(name), **PLAIN_TEXT)
        panel.set(ylabel="probability" if len(values) <= _MAX_STEMS else "density", ylim=(0, None))
    return figure
