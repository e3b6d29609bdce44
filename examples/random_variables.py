"""X * Y, X / Y and X ** Y from m draws of each: paired, on the product grid, and on the grid of reduced sets.

The experiment of Schölkopf, Muandet, Fukumizu, Harmeling and Peters (2015), "Computing functions of random
variables via reproducing kernel Hilbert space representations". X and Y are normal with means 3 and 4 and
variance 0.5, and a reduced set has 0.4 m points.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from fastmc.embedding import RandomVariable, median_kernel, mmd

rng = np.random.default_rng(2015)
MEANS, SD, SIZES, REPEATS = np.array([3, 4]), np.sqrt(0.5), [10, 20, 30, 40, 50], 60
# X is negative once in 100,000 draws, and a power of it would be NaN.
formulas = {"X * Y": lambda x, y: x * y, "X / Y": lambda x, y: x / y, "X ** Y": lambda x, y: abs(x) ** y}
ESTIMATORS = ["paired", "grid", "reduced"]

reference = RandomVariable(MEANS + SD * stats.norm.ppf(stats.qmc.Sobol(2, seed=rng).random(8192)))
truths = [formula(*reference) for formula in formulas.values()]
kernels = [median_kernel(truth) for truth in truths]
truths = [truth.reduce(100, kernel=kernel, rng=rng) for truth, kernel in zip(truths, kernels, strict=True)]


def squared_errors(m):
    """One row for each formula, and one column for each estimator."""
    draws = rng.normal(MEANS, SD, (m, 2))
    X, Y = RandomVariable(draws[:, 0]), RandomVariable(draws[:, 1])
    inputs = [RandomVariable(draws), (X, Y), (X.reduce(2 * m // 5, rng=rng), Y.reduce(2 * m // 5, rng=rng))]
    return [
        [mmd(formula(*pair), truth, kernel) ** 2 for pair in inputs]
        for formula, truth, kernel in zip(formulas.values(), truths, kernels, strict=True)
    ]


errors = np.array([[squared_errors(m) for _ in range(REPEATS)] for m in SIZES])
means, standard_errors = errors.mean(axis=1), stats.sem(errors, axis=1)

print(f"Mean squared MMD and its standard error, over {REPEATS} repeats")
print(f"{'':<8}{'m':>3}" + "".join(f"{name:>20}" for name in ESTIMATORS))
figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
for index, (name, panel) in enumerate(zip(formulas, panels, strict=True)):
    for m, row, row_errors in zip(SIZES, means[:, index], standard_errors[:, index], strict=True):
        print(f"{name:<8}{m:>3}" + "".join(f"{a:>10.4f} +- {b:.4f}" for a, b in zip(row, row_errors, strict=True)))
    for column, estimator in enumerate(ESTIMATORS):
        panel.errorbar(SIZES, means[:, index, column], standard_errors[:, index, column], capsize=3, label=estimator)
    panel.set(title=name, xlabel="draws of each variable", xticks=SIZES)
panels[0].set(ylabel="squared MMD", ylim=(0, None))
panels[0].legend()
Path("output").mkdir(exist_ok=True)
figure.savefig("output/random_variables.png", dpi=120)
print("\nSaved output/random_variables.png")
