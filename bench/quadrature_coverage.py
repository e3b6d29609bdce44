"""How often default 95% intervals hold the integral, how wide they are, and the error against Sobol points."""

import warnings
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import gamma, qmc

from bench.baseline.integrands import (
    CURVES,
    EXTREME,
    FURTHER,
    FURTHER_SMOOTH,
    GAMMA_SHAPE,
    GAMMA_SMOOTH,
    GAUSSIAN,
    GAUSSIAN_SMOOTH,
    GENZ,
    HEAVY,
    HEAVY_DRAWS,
    MORE,
    MORE_SMOOTH,
    POLES,
    ROUGH,
    SHAPES,
    SMOOTH,
)
from bench.baseline.untuned_integrands import UNTUNED_GAMMA, UNTUNED_GAUSSIAN, UNTUNED_ROUGH, UNTUNED_SMOOTH
from bench.harness import record
from fastmc import ConvergenceWarning
from fastmc.quadrature import Gaussian, Uniform, design, integrate

LEAST_COVERAGE = 0.9
WIDEST = 6  # half-width over RMS error, on smooth families
LEAST_GAIN = {2: 50, 5: 2}  # over Sobol points, on smooth families


class Cell(NamedTuple):
    coverage: float
    width: float  # half the interval's RMS length, over the RMS error; 1.96 is ideal for Gaussian errors
    gain: float  # Sobol's median error over ours


def quietly(compute, *args, **kwargs):
    """An interval counts even if it came with a warning."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return compute(*args, **kwargs)


def misses(result, exact):
    """The value and the two ends of the interval, each less the integral."""
    return np.array([result.value, *result.interval()]) - exact


def coverage_and_width(errors, lows, highs):
    return np.mean((lows <= 0) & (highs >= 0)), np.linalg.norm(highs - lows) / 2 / np.linalg.norm(errors)


def study(dim, families, n=100, designs=100, each=10, **options):
    """A Cell for each family, from `each` random integrands on each of `designs` random designs."""
    rng, records = np.random.default_rng([2015, dim]), defaultdict(list)
    for _ in range(designs):
        rule = design(Uniform(np.zeros(dim), 1), n, rng=rng, **options)
        sobol = qmc.Sobol(dim, seed=rng).random_base2((n - 1).bit_length())[:n]
        problems = [(family, *family(dim, rng)) for family in families for _ in range(each)]
        result = quietly(rule.integrate, np.column_stack([f(rule.nodes) for _, f, _ in problems]))
        for (family, f, exact), own in zip(problems, misses(result, [p[2] for p in problems]).T, strict=True):
            records[family].append((*own, f(sobol).mean() - exact))
    cells = {}
    for family, rows in records.items():
        error, low, high, sobol_error = np.transpose(rows)
        cells[family] = Cell(*coverage_and_width(error, low, high), np.median(abs(sobol_error)) / np.median(abs(error)))
    return cells


def tail_study(measure, dim, to_inputs, families, n=100, designs=100, each=5, probes=False):
    """For each family: its coverage and width. Its functions take `to_inputs` of the nodes.

    With `probes` it is by `integrate`, which spends some nodes on the tails, and otherwise by a rule from `design`.
    """
    rng, rows = np.random.default_rng([2019, dim]), []
    for _ in range(designs):
        run = partial(integrate, measure=measure, n=n, rng=rng) if probes else design(measure, n, rng=rng).integrate
        functions, exact = zip(*(family(dim, rng) for family in families for _ in range(each)), strict=True)
        result = quietly(run, lambda x, functions=functions: np.column_stack([f(to_inputs(x)) for f in functions]))
        rows.append(misses(result, exact))
    records = np.reshape(rows, (designs, 3, len(families), each)).transpose(2, 1, 0, 3)
    return {family: coverage_and_width(*own) for family, own in zip(families, records, strict=True)}


def gaussian_study(dim, correlation, families, n=100, **sizes):
    """Axes i and j have the correlation to the power abs(i - j)."""
    cov = correlation ** np.abs(np.subtract.outer(range(dim), range(dim)))
    whitening = np.linalg.inv(np.linalg.cholesky(cov)).T
    return tail_study(Gaussian(np.zeros(dim), cov), dim, lambda x: x @ whitening, families, n, **sizes)


def gamma_study(dim, families, **sizes):
    return tail_study([gamma(GAMMA_SHAPE)] * dim, dim, np.asarray, families, **sizes)


def draws_study(dim, name, repeats=100):
    """The coverage and width for the mean of the distribution behind 1,000 independent draws."""
    (draw, f, exact), rng = HEAVY_DRAWS[name], np.random.default_rng([2024, dim])
    results = [quietly(integrate, lambda x: f(x[:, 0]), draw(rng, (1000, dim)), rng=rng) for _ in range(repeats)]
    return coverage_and_width(*np.transpose([misses(result, exact) for result in results]))


def silent_misses(measure, family, repeats=100):
    """The share of intervals that miss the integral and come with no problem."""
    rng, silent = np.random.default_rng([2025, measure.dim]), []
    for _ in range(repeats):
        f, exact = family(measure.dim, rng)
        low, high = (result := quietly(integrate, f, measure, rng=rng)).interval()
        silent.append(not (result.problems or low <= exact <= high))
    return np.mean(silent)


def listed(cells):
    return "; ".join(f"{name} {coverage:.1%}, {width:.1f}" for name, (coverage, width) in cells)


def record_smooth(where, widths, tuned, untuned):
    for name, families in (("tuned", tuned), ("untuned", untuned)):
        widest = max(widths[family] for family in families)
        record(
            f"Widest half-width over RMS error, {name} smooth families, {where}", widest, target=WIDEST, at_most=True
        )


def on_cubes():
    print("  100 nodes; 1,000 integrands a row, on 100 designs")
    print(f"    {'dim':<5}{'family':<17}{'coverage':>9}{'half-width / RMS error':>25}{'Sobol error / ours':>21}")
    for dim in (1, 2, 5):
        cells = study(dim, GENZ + ROUGH + POLES + MORE + FURTHER + SHAPES) | study(dim, CURVES)
        cells |= study(dim, UNTUNED_SMOOTH + UNTUNED_ROUGH)
        for family, cell in cells.items():
            print(f"    {dim:<5}{family.__name__:<17}{cell.coverage:>9.1%}{cell.width:>25.1f}{cell.gain:>21,.1f}")
        record(f"Least coverage, {dim}-D", min(cell.coverage for cell in cells.values()), target=LEAST_COVERAGE)
        widths = {family: cell.width for family, cell in cells.items()}
        record_smooth(f"{dim}-D", widths, SMOOTH + MORE_SMOOTH + FURTHER_SMOOTH + CURVES, UNTUNED_SMOOTH)
        if dim in LEAST_GAIN:
            gain = min(cells[family].gain for family in SMOOTH)
            record(f"Least gain in error over Sobol points, smooth families, {dim}-D", gain, target=LEAST_GAIN[dim])
    print("  30 nodes; 500 integrands a cell, on 100 designs: coverage, and half-width / RMS error")
    for dim in (1, 2, 5):
        cells = study(dim, GENZ + ROUGH + POLES + MORE + FURTHER, 30, each=5)
        print(f"    dim {dim}: {listed((family.__name__, cell[:2]) for family, cell in cells.items())}")


def under_tails():
    print("  Smooth functions under tails; 500 integrands a cell, on 100 designs: coverage, and half-width / RMS error")
    for name, run, tuned, untuned in (
        ("Gaussian", partial(gaussian_study, correlation=0), GAUSSIAN_SMOOTH, UNTUNED_GAUSSIAN),
        ("gamma", gamma_study, GAMMA_SMOOTH, UNTUNED_GAMMA),
    ):
        for dim, probes in ((1, False), (2, False), (2, True), (5, False), (5, True)):
            cells = run(dim, families=tuned + untuned, probes=probes)
            where = f"{name}, {dim}-D{', by integrate' * probes}"
            print(f"    {where}: {listed((family.__name__, cell) for family, cell in cells.items())}")
            record(f"Least coverage, {where}", min(cell[0] for cell in cells.values()), target=LEAST_COVERAGE)
            record_smooth(where, {family: cell[1] for family, cell in cells.items()}, tuned, untuned)
    print("  Rough functions and heavy tails under Gaussians, likewise")
    for dim, correlation in ((1, 0), (2, 0), (5, 0), (20, 0), (2, 0.8), (5, 0.8)):
        cells = gaussian_study(dim, correlation, GAUSSIAN + HEAVY, probes=True).items()
        print(f"    dim {dim}, correlation {correlation}: {listed((family.__name__, cell) for family, cell in cells)}")


def main():
    on_cubes()
    under_tails()
    print("  Under 1,000 heavy-tailed draws; 100 sets of draws a cell")
    for dim in (1, 5):
        print(f"    dim {dim}: {listed((name, draws_study(dim, name)) for name in HEAVY_DRAWS)}")
    print("  Tails that no interval from 100 nodes can cover; of 100, the share that miss and report no problem")
    for dim in (1, 2, 5):
        shares = (f"{f.__name__} {silent_misses(Gaussian(np.zeros(dim), 1), f):.0%}" for f in EXTREME)
        print(f"    dim {dim}: {'; '.join(shares)}")
