"""Trace, density, forest and corner plots. Users' names are drawn as plain text, never as TeX."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_choice
from fastmc._common.extras import import_extra
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, select
from fastmc.results.summary import Summary

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
DEFAULT_TRACES, MAX_TRACES = 8, 40
MAX_LABELLED, MAX_CORNER = 120, 12
_MAX_TRACE_POINTS = 4000
_MAX_LABEL_LENGTH, _MAX_STEMS = 40, 20
_BINS = 1024
_PILOT_WIDENING = 1.5  # a curvature needs more smoothing than a density does
_MIXED_SCALES = 30  # beyond this ratio, a row that shared the axis would look like zero


def pyplot() -> Any:
    return import_extra("matplotlib.pyplot", "plot")


def choose(variables: Sequence[Variable], names: str | Sequence[str] | None) -> np.ndarray:
    """The flat indices of the named variables or elements; all of them for None."""
    indices = np.arange(sum(variable.size for variable in variables))
    if names is None:
        return indices
    if len(names) == 0:
        raise ValueError("names is empty: give at least one variable to plot, or None for all.")
    names = [names] if isinstance(names, str) else names
    return np.concatenate([select(variables, indices, name).ravel() for name in names])


def plot_chains(draws: np.ndarray, summary: Summary, chosen: np.ndarray, kind: str | None) -> Any:
    """draws holds the chosen parameters alone, and summary all of them."""
    if kind is None:
        kind = "trace" if len(chosen) <= DEFAULT_TRACES else "forest"
    if check_choice("kind", kind, ["trace", "forest", "corner"]) == "forest":
        return forest_plot(summary, chosen)
    if kind == "corner":
        return corner_plot(draws, summary, chosen)
    if len(chosen) > MAX_TRACES:
        raise ValueError(f"A trace plot shows at most {MAX_TRACES} parameters. Choose some with names=.")
    return trace_plot(draws.astype(float), [summary.names[index] for index in chosen], summary.title)


def density_curve(values: FloatArray, weights: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """A smoothed histogram, reflected at its ends so that a bound does not pull it down."""
    from scipy.fft import dct, idct

    low, high = np.quantile(values, [0.002, 0.998], weights=weights, method="inverted_cdf")
    if high == low:
        return np.array([low, low]), np.array([0.0, 1.0])
    # A repeated value, as from resampling or a rejected move, says no more about the shape than one does.
    masses = np.bincount(np.unique(values, return_inverse=True)[1], weights)
    counts, edges = np.histogram((values - low) / (high - low), _BINS, (0, 1), weights=weights, density=True)
    waves, frequencies = dct(counts), np.pi * np.arange(_BINS)
    width = _bandwidth(waves / _BINS, frequencies, masses.sum() ** 2 / (masses @ masses))
    smooth = np.maximum(idct(waves * np.exp(-0.5 * (width * frequencies) ** 2)), 0)
    return low + (high - low) * (edges[1:] + edges[:-1]) / 2, smooth / (high - low)


def _bandwidth(waves: FloatArray, frequencies: FloatArray, size: float) -> float:
    """The least width that suits the curvature which it lets one see (Sheather and Jones 1991).

    A rule that goes by the overall spread would flatten sharp modes that lie far apart.
    """
    widths = np.geomspace(1 / _BINS, 0.1, 60)
    roughness = np.exp(-((_PILOT_WIDENING * widths[:, None] * frequencies) ** 2)) @ (waves * frequencies**2) ** 2 / 2
    is_enough = 2 * np.sqrt(np.pi) * size * roughness * widths**5 >= 1
    return widths[is_enough].min(initial=widths[-1])


def shorten(name: str) -> str:
    half = _MAX_LABEL_LENGTH // 2
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: half - 2]}...{name[-half:]}"


def trace_plot(draws: FloatArray, names: Sequence[str], title: str) -> Any:
    n, size = len(names), (10, 0.7 + 1.5 * len(names))
    figure, axes = pyplot().subplots(n, 2, figsize=size, squeeze=False, layout="constrained", width_ratios=[1, 2])
    shown = np.arange(0, draws.shape[1], -(-draws.shape[1] // _MAX_TRACE_POINTS))
    for (density, trace), name, chains in zip(axes, names, np.moveaxis(draws, 2, 0), strict=True):
        for chain in chains:
            density.plot(*density_curve(chain), linewidth=1)
            trace.plot(shown, chain[shown], linewidth=0.4, alpha=0.7)
        density.set_title(shorten(name), loc="left", fontsize="medium", **PLAIN_TEXT)
        density.set(yticks=[], ylim=(0, None))
        trace.margins(x=0)
    axes[-1, 1].set_xlabel("draw")
    figure.suptitle(title, **PLAIN_TEXT)
    return figure


def density_plot(points: np.ndarray, weights: FloatArray, names: Sequence[str], title: str = "") -> Any:
    """The density of each column, or its probabilities if it has few values."""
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
    figure.suptitle(title, **PLAIN_TEXT)
    return figure


def corner_plot(draws: np.ndarray, summary: Summary, chosen: np.ndarray, weights: FloatArray | None = None) -> Any:
    """Each parameter's density, and a histogram of each pair. draws holds the chosen parameters alone."""
    if (n := len(chosen)) > MAX_CORNER:
        raise ValueError(f"A corner plot shows at most {MAX_CORNER} parameters. Choose some with names=.")
    columns, size = draws.reshape(-1, n).T.astype(float), max(1.6 * n + 0.8, 5)
    figure, axes = pyplot().subplots(n, n, figsize=(size, size), squeeze=False, layout="constrained")
    curves = [density_curve(values, weights) for values in columns]
    spans = [(x[0], x[-1]) if x[0] < x[-1] else (x[0] - (abs(x[0]) or 1), x[0] + (abs(x[0]) or 1)) for x, _ in curves]
    for (row, column), own in np.ndenumerate(axes):
        if column > row:
            own.remove()
            continue
        if column == row:
            own.plot(*curves[row])
            own.set(yticks=[], ylim=(0, None))
        else:
            own.hist2d(
                columns[column], columns[row], bins=30, range=[spans[column], spans[row]], weights=weights, cmap="Blues"
            )
            own.set_ylabel("" if column else shorten(summary.names[chosen[row]]), fontsize="small", **PLAIN_TEXT)
        own.set_xlabel(shorten(summary.names[chosen[column]]) * (row == n - 1), fontsize="small", **PLAIN_TEXT)
        own.set_xlim(spans[column])
        own.locator_params(axis="both" if column < row else "x", nbins=3)
        own.tick_params(labelsize="small", labelbottom=row == n - 1, labelleft=column == 0)
    figure.suptitle(summary.title, **PLAIN_TEXT)
    return figure


def forest_plot(summary: Summary, chosen: np.ndarray) -> Any:
    """Medians and 95% intervals. Beyond MAX_LABELLED rows, only some carry their name."""
    rows = np.arange(len(chosen))
    labelled = rows[:: -(-len(rows) // MAX_LABELLED)]
    crowded = len(labelled) < len(rows)
    figure, axes = pyplot().subplots(figsize=(8, 1.3 + 0.2 * len(labelled)), layout="constrained")
    low, median, high = (summary[column][chosen] for column in ("q2.5", "q50", "q97.5"))
    reach, label = np.maximum(-low, high), "median and 95% interval"
    if not crowded and reach.max() > _MIXED_SCALES * reach.min(where=reach > 0, initial=np.inf):
        texts = [f"{m:.4g}  [{a:.4g}, {b:.4g}]" for a, m, b in zip(low, median, high, strict=True)]
        axes.secondary_yaxis("right").set_yticks(rows, texts, fontsize="small")
        axes.set_xticks([0])
        low, median, high = np.array([low, median, high]) / np.where(reach > 0, reach, 1)
        label += ", each on its own scale"
        axes.update_datalim([(0, 0)])
    axes.hlines(rows, low, high, linewidth=0.5 if crowded else 1.5)
    axes.plot(median, rows, "o", markersize=1 if crowded else 4)
    if low.min() < 0 < high.max():
        axes.axvline(0, color="0.5", linewidth=0.8, zorder=0)
    axes.set_yticks(labelled, [shorten(summary.names[chosen[row]]) for row in labelled], **PLAIN_TEXT)
    axes.set(ylim=(len(rows) - 0.3, -0.7), xlabel=label)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    figure.suptitle(summary.title, **PLAIN_TEXT)
    return figure
