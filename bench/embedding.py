"""A formula of eight random variables, against the same formula on NumPy arrays."""

import time

import numpy as np

from bench.harness import interleave, report, seconds
from fastmc.embedding import RandomVariable

# The borehole function of Harper and Gupta (1983), and the ranges of its inputs.
LOW = [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855]
HIGH = [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045]


def borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    log = np.log(r / rw)
    return 2 * np.pi * Tu * (Hu - Hl) / (log * (1 + 2 * L * Tu / (log * rw**2 * Kw) + Tu / Tl))


def compare(formula, size):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(low, high, size) for low, high in zip(LOW, HIGH, strict=True)]

    def summary(inputs):
        result = formula(*inputs)
        return result.mean(), result.std()

    def ours(counts_building):
        start = time.perf_counter()
        variables = [RandomVariable(x, rng=0) for x in arrays]
        built = time.perf_counter()
        summary(variables)
        return time.perf_counter() - (start if counts_building else built)

    for origin, counts_building in (("new variables", False), ("arrays", True)):
        methods = {"fastmc": lambda _, c=counts_building: ours(c), "NumPy": lambda _: seconds(lambda: summary(arrays))}
        title = f"{formula.__name__}, from eight {origin} of {size:,} draws to a mean and sd"
        report(title, interleave(methods, 15), "s", targets={"NumPy": 1 / 5} if size == 10**6 else None)


def total(*inputs):
    return sum(inputs)


def main():
    for size in (10**5, 10**6):
        compare(borehole, size)
        compare(total, size)
