"""Draw docs/speed.svg from bench/results, and list the targets that are missed: `python -m bench.chart`."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

from bench.harness import RESULTS

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"
PEERS = ("apricot", "Bambi", "BlackJAX", "DPPy", "dynesty", "emukit", "goodpoints", "GPBoost", "JAX", "NumPyro")
PEERS += ("nutpie", "scikit-learn", "stanli", "statsmodels")
AHEAD, BEHIND = "#1f6fb2", "#d1492e"


def records():
    return [(path.stem, each) for path in sorted(RESULTS.glob("*.json")) for each in json.loads(path.read_text())]


def comparisons():
    """For each measure that has a target against other libraries, the closest of those."""
    closest = {}
    for _, each in records():
        if "at_least" in each and any(peer in each.get("against", "") for peer in PEERS):
            closest[each["measure"]] = min(each, closest.get(each["measure"], each), key=lambda one: one["value"])
    return {f"{measure} / {each['against']}": each["value"] for measure, each in closest.items()}


def main():
    for subject, each in records():
        if each.get("met") is False:
            target = each.get("at_least", each.get("at_most"))
            print(f"{subject}: {each['measure']} / {each.get('against', '')}: {each['value']:g}, target {target:.3g}")
    labels, ratios = zip(*comparisons().items(), strict=True)
    plt.rcParams.update({"font.size": 8, "svg.hashsalt": "fastmc", "svg.fonttype": "none"})
    figure, axes = plt.subplots(figsize=(9, 1 + 0.19 * len(labels)), layout="constrained")
    colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], 0.65, left=1, color=colours)
    axes.bar_label(bars, [f"{float(f'{ratio:.2g}'):,g}x" for ratio in ratios], padding=2)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.25, 5 * max(ratios)), ylim=(len(labels) - 0.4, -0.6))
    axes.set_xlabel("fastmc's speed over the closest other library's")
    axes.xaxis.set_major_formatter("{x:g}x")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
