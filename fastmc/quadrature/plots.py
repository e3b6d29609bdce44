"""The plot of a rule's nodes and weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc.results.plots import PLAIN_TEXT, pyplot, shorten


def plot_nodes(
    nodes: FloatArray, weights: FloatArray, names: Sequence[str] | None, axes: tuple[int, int], title: str
) -> Any:
    """Stems in one dimension; otherwise discs whose areas are the weights."""
    dim = nodes.shape[1]
    if np.shape(axes) != (2,):
        raise ValueError(f"axes must be two column numbers, such as (0, 1), not {axes!r}.")
    shown = [check_count("axes", axis, 0, dim - 1) for axis in axes] if dim > 1 else [0]
    labels = [shorten(names[axis]) if names else f"x[{axis}]" for axis in shown]
    figure, panel = pyplot().subplots(figsize=(6.4, 5.2 if dim > 1 else 3.6), layout="constrained")
    areas = np.abs(weights) / np.abs(weights).max() * min(300, 20_000 / len(nodes))
    for chosen, colour, label in ((weights >= 0, "C0", "positive weight"), (weights < 0, "C3", "negative weight")):
        if not chosen.any():
            continue
        if dim == 1:
            panel.vlines(nodes[chosen, 0], 0, weights[chosen], color=colour, linewidth=1)
            panel.scatter(nodes[chosen, 0], weights[chosen], 12, colour, label=label)
        else:
            panel.scatter(*nodes[chosen][:, shown].T, 2 + areas[chosen], colour, alpha=0.7, linewidths=0, label=label)
    panel.set_xlabel(labels[0], **PLAIN_TEXT)
    panel.set_ylabel(labels[1] if dim > 1 else "weight", **PLAIN_TEXT)
    panel.set_title(title, fontsize="medium", **PLAIN_TEXT)
    if weights.min() < 0:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
