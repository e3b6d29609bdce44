"""How often default 95% intervals hold the integral, how wide they are, and the error against Sobol points."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from bench.baseline.integrands import GENZ, ROUGH, SMOOTH
from fastmc import ConvergenceWarning
from fastmc.quadrature import Uniform, design

LEAST_COVERAGE = 0.9
LEAST_GAIN = {2: 50, 5: 2}  # over Sobol points, on smooth families


class Cell(NamedTuple):
    coverage: float
    width: float  # the RMS half-width over the RMS error; 1.96 is ideal for Gaussian errors
    gain: float  # Sobol's median error over ours


def study(dim, families, n=100, designs=40, each=10, **options):
    """A Cell for each family, from `each` random integrands on each of `designs` random designs."""
    rng, records = np.random.default_rng([2015, dim]), defaultdict(list)
    for _ in range(designs):
        rule = design(Uniform(np.zeros(dim), 1), n, rng=rng, **options)
        sobol = qmc.Sobol(dim, seed=rng).random_base2((n - 1).bit_length())[:n]
        problems = [(family, *family(dim, rng)) for family in families for _ in range(each)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # an interval counts even if it came with a warning
            result = rule.integrate(np.column_stack([f(rule.nodes) for _, f, _ in problems]))
        for (family, f, exact), value, high in zip(problems, result.value, result.interval()[1], strict=True):
            records[family].append((value - exact, high - value, f(sobol).mean() - exact))
    cells = {}
    for family, rows in records.items():
        error, half_width, sobol_error = np.abs(rows).T
        width = np.linalg.norm(half_width) / np.linalg.norm(error)
        cells[family] = Cell(np.mean(error <= half_width), width, np.median(sobol_error) / np.median(error))
    return cells


def main():
    print("  100 nodes; 400 integrands a row, on 40 designs")
    print(f"    {'dim':<5}{'family':<15}{'coverage':>9}{'half-width / RMS error':>25}{'Sobol error / ours':>21}")
    for dim in (1, 2, 5):
        for family, cell in study(dim, GENZ + ROUGH).items():
            line = f"    {dim:<5}{family.__name__:<15}{cell.coverage:>9.1%}{cell.width:>25.1f}{cell.gain:>21,.1f}"
            if cell.coverage < LEAST_COVERAGE:
                line += f"   target {LEAST_COVERAGE:.0%}: MISSED"
            if family in SMOOTH and dim in LEAST_GAIN:
                line += f"   target {LEAST_GAIN[dim]}x: {'met' if cell.gain >= LEAST_GAIN[dim] else 'MISSED'}"
            print(line)
