"""Time and memory of Subsampling on ten million traced rows, beside a million."""

import statistics
import tracemalloc

from bench.datasets.likelihoods import FUNCTIONS, simulate
from bench.harness import record, seconds
from bench.likelihoods import N_ROWS, fit


def scaling(name):
    large = simulate(name, 10 * N_ROWS)
    small = [values[:N_ROWS] for values in large]
    tracemalloc.start()
    fit(name, large)
    peak = tracemalloc.get_traced_memory()[1] / len(large[0])
    tracemalloc.stop()
    before, long, after = (seconds(lambda data=data: fit(name, data)) for data in (small, large, small))
    record(f"{name}, N = 1e7: time over that of 1e6", long / statistics.mean([before, after]), target=11, at_most=True)
    record(f"{name}, N = 1e7: peak bytes a row beyond the data", peak, target=64, at_most=True)


def main():
    for name in FUNCTIONS:
        scaling(name)
