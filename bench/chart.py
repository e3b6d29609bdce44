"""Draw docs/speed.svg from the tables of docs/performance.md, so that the two agree: `python -m bench.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
HEADER = "| Measure | fastmc | Against | Target | Result |"
RATIO = re.compile(r"([\d.]+)x")
MET, MISSED = "#1f6fb2", "#d1492e"


def comparisons(page):
    """(label, result, target) for each row whose target and result are speed-ups, from tables with HEADER."""
    for table in re.findall(rf"^{re.escape(HEADER)}\n.*\n((?:\|.*\n)+)", page, re.MULTILINE):
        measure = ""
        for row in table.splitlines():
            named, _, against, target, result = (cell.strip(" *").replace("`", "") for cell in row.split("|")[1:-1])
            measure = named or measure
            if (wanted := RATIO.match(target)) and (reached := RATIO.match(result)):
                yield f"{measure} / {against}", float(reached[1]), float(wanted[1])


def main():
    labels, results, targets = zip(*comparisons((DOCS / "performance.md").read_text()), strict=True)
    rows = range(len(labels))
    colours = [MET if result >= target else MISSED for result, target in zip(results, targets, strict=True)]
    plt.rcParams.update({"font.size": 8, "svg.hashsalt": "fastmc", "svg.fonttype": "none"})
    figure, axes = plt.subplots(figsize=(9, 1 + 0.19 * len(labels)), layout="constrained")
    axes.barh(rows, [result - 1 for result in results], 0.65, left=1, color=colours)
    axes.plot(targets, rows, "k|", markersize=9, label="target")
    for colour, label in ((MET, "met"), (MISSED, "missed")):
        axes.plot([], [], "s", color=colour, label=label)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(labels) - 0.4, -0.6), xlabel="fastmc's speed over the other's")
    axes.set_yticks(rows, labels)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
