"""A regression's forest, trace and predictive-check plots."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.regression.prediction import LinearPredictor, Observations
from fastmc.results import Posterior
from fastmc.results.plots import DEFAULT_TRACES, PLAIN_TEXT, choose, density_curve, plot_chains, pyplot, shorten
from fastmc.results.problems import smallest_ess
from fastmc.results.weighted import systematic_resample

N_REPLICATES = 200
_MAX_ROWS = 20_000
_N_CURVES = 40
_MAX_BINS = 30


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
    elif kind == "trace" and n_scalars > DEFAULT_TRACES:
        chosen = np.sort(np.argsort(np.nan_to_num(smallest_ess(summary)), kind="stable")[:DEFAULT_TRACES])
        summary.title += f"\nThe {DEFAULT_TRACES} of {len(summary.names):,} parameters that mixed worst"
    else:
        chosen = np.arange(n_scalars)
    return plot_chains(posterior.draws[:, :, chosen], summary, chosen, kind)


def predictive_plot(linear: LinearPredictor, data: Observations, response: str, title: str) -> Any:
    rng, total = linear.stream(0, 0), data.counts.sum()
    # Repeats each row as often as its weight, or takes a fair sample of a large table.
    rows = systematic_resample(data.counts / total, int(np.clip(np.ceil(total), 1, _MAX_ROWS)), rng)
    eta, y, trials = linear(rows), data.y[rows], data.trials[rows]
    replicates = linear.family.simulate(eta, linear.own(data.precisions[rows]), trials[:, None], rng).T
    figure, axes = pyplot().subplots(figsize=(7, 4.5), layout="constrained")
    label = shorten(response)
    if linear.family.takes_trials:
        _calibration(axes, linear.family.mean(eta).mean(axis=1), y, replicates, trials)
        label = f"predicted probability of {label}"
    elif linear.family.is_discrete:
        _frequencies(axes, y, replicates)
    else:
        is_positive = linear.family.is_positive  # whose bulk a long tail would squeeze into one spike
        _densities(axes, *(np.log10(np.maximum(v, 1e-300)) if is_positive else v for v in (y, replicates)))
        label = f"log10 of {label}" if is_positive else label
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


def _densities(axes: Any, y: FloatArray, replicates: FloatArray) -> None:
    for number, replicate in enumerate(replicates[:: N_REPLICATES // _N_CURVES]):
        axes.plot(*density_curve(replicate), "C0", linewidth=0.6, alpha=0.35, label=None if number else "simulated")
    axes.plot(*density_curve(y), "k", linewidth=2, label="observed")
    axes.set(yticks=[], ylim=(0, None), ylabel="density")
