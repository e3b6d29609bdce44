"""Seven ways to summarise a Gaussian mixture with n points.

The simulation of Briol, Oates, Girolami and Osborne (2015), "Frank-Wolfe Bayesian quadrature": 20 components in
two dimensions, and an RBF kernel of length scale 0.8.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from fastmc.quadrature import RBF, GaussianMixture, design

rng = np.random.default_rng(2015)
means, sds = rng.uniform(-3, 3, (20, 2)), rng.uniform(0.3, 0.8, (20, 2))
mixture, kernel = GaussianMixture(np.ones(20), means, sds**2), RBF(0.8)


def draw(count):
    components = rng.integers(20, size=count)
    return rng.normal(means[components], sds[components])


candidates = draw(10_000)
mean_kernel = mixture.kernel_mean(kernel, candidates).mean()


def squared_mmd(n, **options):
    return design(mixture, n, **{"kernel": kernel, "candidates": candidates} | options).mmd ** 2


methods = {
    "Monte Carlo": lambda n: (1 - mean_kernel) / n,  # its expected value
    "FW": lambda n: squared_mmd(n, method="frank_wolfe", weights="frank_wolfe"),
    "FWLS": lambda n: squared_mmd(n, method="frank_wolfe_line_search", weights="frank_wolfe"),
    "random + BQ": lambda n: np.median([squared_mmd(n, candidates=draw(n)) for _ in range(9)]),
    "FWBQ": lambda n: squared_mmd(n, method="frank_wolfe"),
    "FWLSBQ": lambda n: squared_mmd(n, method="frank_wolfe_line_search"),
    "sequential BQ": squared_mmd,
}
sizes = [10, 25, 50, 100, 150, 200]
table = {name: [method(n) for n in sizes] for name, method in methods.items()}

print("Squared MMD\n    n" + "".join(f"{name:>15}" for name in table))
for row, n in enumerate(sizes):
    print(f"{n:>5}" + "".join(f"{column[row]:>15.1e}" for column in table.values()))

Path("output").mkdir(exist_ok=True)
figure, axes = plt.subplots(layout="constrained")
for name, column in table.items():
    axes.semilogy(sizes, column, marker="o", label=name)
axes.set(xlabel="nodes", ylabel="squared MMD")
axes.legend()
figure.savefig("output/frank_wolfe.png", dpi=120)
design(mixture, 100, kernel=kernel, candidates=candidates).plot().savefig("output/frank_wolfe_nodes.png", dpi=120)
print("\nSaved output/frank_wolfe.png and output/frank_wolfe_nodes.png")
