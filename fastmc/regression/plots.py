"""A regression's plots of parameters, effects and predictive checks."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.regression.effects import Counterfactuals
from fastmc.regression.observations import Observations
from fastmc.regression.prediction import Predictive, describe
from fastmc.results import Posterior
from fastmc.results.plots import DEFAULT_TRACES, PLAIN_TEXT, choose, density_curve, plot_chains, pyplot, shorten
from fastmc.results.problems import smallest_ess
from fastmc.results.weighted import systematic_resample

N_REPLICATES, N_EFFECT_DRAWS = 200, 1000
_EFFECT_ROWS, _EFFECT_POINTS = 500, 41
_MAX_ROWS = 20_000
_N_CURVES = 40
_MAX_BINS = 30
_MOST_BANDS, _MOST_BULKS = 5, 3  # how far a plot reaches, in typical intervals and in widths of the central 80%


def _wrapped(title: str) -> str:
    return textwrap.fill(title, 70, max_lines=2, placeholder=" ...")


def parameter_plot(
    posterior: Posterior, names: str | Sequence[str] | None, kind: str, n_scalars: int, title: str
) -> Any:
    summary = posterior.summary()
    summary.title = _wrapped(title)
    if names is not None:
        chosen = choose(posterior.variables, names)
        if kind == "forest" and isinstance(names, str):
            chosen = chosen[np.argsort(-summary["q50"][chosen], kind="stable")]
    elif kind != "forest" and n_scalars > DEFAULT_TRACES:
        chosen = np.sort(np.argsort(np.nan_to_num(smallest_ess(summary)), kind="stable")[:DEFAULT_TRACES])
        summary.title += f"\nThe {DEFAULT_TRACES} of {len(summary.names):,} parameters that mixed worst"
    else:
        chosen = np.arange(n_scalars)
    return plot_chains(posterior.draws[:, :, chosen], summary, chosen, kind)


def effect_plot(worlds: Counterfactuals, is_bounded: bool, response: str, levels: list[Any] | None, title: str) -> Any:
    places, means = worlds.curve(_EFFECT_ROWS, _EFFECT_POINTS)
    figure, axes = pyplot().subplots(figsize=(7, 4.5), layout="constrained")
    curves, marks = np.atleast_3d(describe(means, 0.95, is_bounded)).T, []
    lacks_mean = np.isnan(curves[:, 0]).any()  # then all of the curve is the median, since a mixture would jump
    curves = curves[:, [3 if lacks_mean else 0, 1, 2]]
    colours = pyplot().get_cmap("tab10" if len(curves) <= 10 else "viridis", max(len(curves), 10))
    for k, (mean, low, high) in enumerate(curves):
        if isinstance(places, list):
            x = np.arange(len(places)) + 0.5 * (k + 0.5) / len(curves) - 0.25
            marks += axes.plot(x, mean, "o", color=colours(k))
            axes.vlines(x, low, high, color=colours(k))
        else:
            marks += axes.plot(places, mean, color=colours(k))
            axes.fill_between(places, low, high, color=colours(k), alpha=0.2, linewidth=0)
    # A band that explodes where the data thin out must not flatten the rest.
    reach = np.ptp(curves[:, 0]) + _MOST_BANDS * np.median(curves[:, 2] - curves[:, 1])
    if curves.max() > (top := curves[:, 0].max() + reach) and reach > 0:
        axes.set_ylim(max(curves.min(), curves[:, 0].min() - reach) - 0.05 * reach, top)
    if isinstance(places, list):
        _name_ticks(axes, places)
    else:
        axes.plot(
            np.quantile(worlds.column, np.linspace(0, 1, 101)), [0] * 101, "k|", transform=axes.get_xaxis_transform()
        )
    if levels:
        for text in figure.legend(marks, [shorten(str(x)) for x in levels], loc="outside center right").get_texts():
            text.update(PLAIN_TEXT)
    axes.set_xlabel(shorten(worlds.name), **PLAIN_TEXT)
    quantity = "probability of" if levels else "median of mean" if lacks_mean else "mean"
    axes.set_ylabel(f"{quantity} {shorten(response)}, with 95% interval", **PLAIN_TEXT)
    figure.suptitle(_wrapped(title), **PLAIN_TEXT)
    return figure


def _name_ticks(axes: Any, labels: list[Any]) -> None:
    shown = range(0, len(labels), -(-len(labels) // _MAX_BINS))
    texts = [shorten(str(labels[k])) for k in shown]
    axes.set_xticks(shown, texts, rotation=90 * (len(texts) * max(map(len, texts)) > 60), **PLAIN_TEXT)


def predictive_plot(model: Predictive, data: Observations, response: str, levels: list[Any] | None, title: str) -> Any:
    rng, total, law = model.stream(0, 0), data.counts.sum(), model.law
    # Repeats each row as often as its weight, or takes a fair sample of a large table.
    rows = systematic_resample(data.counts / total, int(np.clip(np.ceil(total), 1, _MAX_ROWS)), rng.spawn(1)[0])
    y, trials, label = data.y[rows], data.trials[rows], shorten(response)
    replicates = np.clip(model.draw(rows, data.trials, data.precisions).T, -1e300, 1e300)
    figure, axes = pyplot().subplots(figsize=(7, 4.5), layout="constrained")
    if law.takes_trials:
        _calibration(axes, model.mean(rows).mean(axis=1), y, replicates, trials)
        label = f"predicted probability of {label}"
    elif levels:
        counts = np.array([np.bincount(v.astype(int), minlength=len(levels)) for v in [y, *replicates]])
        _intervals(axes, np.arange(len(levels), dtype=float), counts[0], counts[1:])
        _name_ticks(axes, levels)
        axes.set_ylabel("rows")
    elif law.is_discrete:
        _frequencies(axes, y, np.minimum(replicates, 1e15))
    elif data.sides is not None:
        _survival(axes, y, data.sides[rows], replicates)
    elif law.is_positive:  # whose bulk a long tail would squeeze into one spike
        label = f"log10 of {label}" + _densities(axes, np.log10(y[y > 0]), [np.log10(v[v > 0]) for v in replicates])
        if (y == 0).any():
            low, high = np.quantile((replicates == 0).mean(axis=1), [0.025, 0.975])
            label += f"\nZeros: {(y == 0).mean():.1%} observed, and {low:.1%} to {high:.1%} in 95% of simulations"
    else:
        label += _densities(axes, y, replicates)
    axes.set_xlabel(label, **PLAIN_TEXT)
    axes.legend(frameon=False)
    sampled = f"\nA sample of {_MAX_ROWS:,} rows" if total > _MAX_ROWS else ""
    figure.suptitle(_wrapped(title) + sampled, **PLAIN_TEXT)
    return figure


def _intervals(axes: Any, x: FloatArray, observed: FloatArray, simulated: FloatArray) -> None:
    low, high = np.quantile(simulated, [0.025, 0.975], axis=0)
    axes.vlines(x, low, high, linewidth=6, alpha=0.45, label="95% of simulations")
    axes.plot(x, observed, "ko", markersize=4, label="observed")


def _calibration(axes: Any, chance: FloatArray, y: FloatArray, replicates: FloatArray, trials: FloatArray) -> None:
    """Any model with an intercept reproduces the overall rate, so rates are compared by predicted probability."""
    edges = np.unique(np.quantile(chance, np.linspace(0, 1, 11)[1:-1]))
    members = np.searchsorted(edges, chance)[:, None] == np.arange(len(edges) + 1)
    members = members[:, trials @ members > 0].astype(float)
    totals = trials @ members
    _intervals(axes, (chance * trials) @ members / totals, y @ members / totals, replicates @ members / totals)
    axes.set_ylabel("share of successes")


def _frequencies(axes: Any, y: FloatArray, replicates: FloatArray) -> None:
    """Bins widen with the count, so zeros and a long tail both show. The last one is open."""
    top = max(np.quantile(y, 0.995, method="higher"), np.quantile(replicates, 0.99, method="higher"))
    bottom = min(y.min(), np.quantile(replicates, 0.001, method="lower"))
    starts = (
        np.arange(bottom, top + 1) if top - bottom < _MAX_BINS else np.geomspace(bottom + 1, top + 1, _MAX_BINS) - 1
    )
    starts = np.unique(np.round(starts))
    places = np.arange(len(starts))
    counts = np.array(
        [np.bincount(np.searchsorted(starts[1:], v, "right"), minlength=len(starts)) for v in [y, *replicates]]
    )
    _intervals(axes, places, counts[0], counts[1:])
    names = [f"{a:.0f}" if b == a + 1 else f"{a:.0f}-{b - 1:.0f}" for a, b in pairwise(starts)]
    axes.set_xticks(places, [*names, f"{starts[-1]:.0f}+"], rotation=90 if top >= _MAX_BINS else 0, fontsize="small")
    axes.set_ylabel("rows")


def _survival(axes: Any, y: FloatArray, sides: FloatArray, replicates: FloatArray) -> None:
    """Kaplan and Meier's estimate, from the highest limit of censoring on the left, below which it would be biased."""
    order = np.lexsort((sides, y))
    times, ends = y[order], sides[order] < 1
    shown = times >= times[sides[order] < 0].max(initial=-np.inf)
    grid = np.linspace(times[shown][0], times[-1], 200)
    above = [1 - np.searchsorted(np.sort(v), grid, "right") / len(y) for v in replicates]
    axes.fill_between(grid, *np.quantile(above, [0.025, 0.975], axis=0), alpha=0.35, label="95% of simulations")
    observed = np.cumprod(1 - ends / np.arange(len(y), 0, -1))
    axes.step(times[shown], observed[shown], "k", where="post", label="observed (Kaplan-Meier)")
    axes.set(ylim=(0, 1.02), ylabel="share above")


def _densities(axes: Any, y: FloatArray, replicates: Any) -> str:
    """Outliers are left out, so that the rest can be seen. Returns a line that counts them."""
    samples = [v for v in replicates[:: N_REPLICATES // _N_CURVES] if len(v)]
    bulks = np.array([np.quantile(v, [0.1, 0.9]) for v in [y, *samples]])
    ends = np.array([bulks[0], np.median(bulks, axis=0)])
    low, high = np.array([ends.min(), ends.max()]) + np.array([-1, 1]) * (_MOST_BULKS * np.ptp(ends) or np.inf)
    curves = []
    for v in [y, *samples]:
        if len(kept := v[(v >= low) & (v <= high)]):
            x, heights = density_curve(kept)
            curves.append((x, heights * len(kept) / len(v)))
    observed = curves.pop(0)
    for number, curve in enumerate(curves):
        axes.plot(*curve, "C0", linewidth=0.6, alpha=0.35, label=None if number else "simulated")
    axes.plot(*observed, "k", linewidth=2, label="observed")
    # Nor must a few wild simulations, as from a prior, squeeze the rest.
    outlines = np.array([[-x[0], x[-1], heights.max()] for x, heights in [observed, *curves]])
    left, right, top = np.maximum(outlines[0], np.quantile(outlines, 0.8, axis=0))
    margin = 0.05 * (left + right) or 1.0
    axes.set(yticks=[], xlim=(-left - margin, right + margin), ylim=(0, 1.15 * top), ylabel="density")
    beyond = [np.mean((v < low) | (v > high)) for v in (y, np.concatenate(samples or [y]))]
    return "\nToo far out to show: {:.1%} observed, and {:.1%} simulated".format(*beyond) if beyond[0] else ""
