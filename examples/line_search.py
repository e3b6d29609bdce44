"""Final loss against the initial learning rate: the line search beside SGD at a fixed rate.

Softmax regression on the handwritten digits of Alpaydin and Kaynak (UCI), as shipped with scikit-learn.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import fastmc as mc

PENALTY, BATCH, EVALUATIONS = 0.0005, 100, 2000
RATES, SEEDS = 10.0 ** np.arange(-4, 3), range(5)

X, y = load_digits(return_X_y=True)
model = mc.nn.HighwayNetwork(X / 16, y, depth=0, prior_scale=(2 * PENALTY * len(X)) ** -0.5, standardize=False)
start = np.zeros(model.dim)


def loss(x):
    return model.loss(x) + PENALTY * x @ x


def objective(x, rng):
    f, g, var_f, var_g = model.batch_loss(x, rng.integers(len(X), size=BATCH), variances=True)
    return f + PENALTY * x @ x, g + 2 * PENALTY * x, var_f, var_g  # the penalty has no noise


def fixed_rate(rate, seed):
    x = start.copy()
    for rows in np.random.default_rng(seed).integers(len(X), size=(EVALUATIONS, BATCH)):
        x -= rate * (model.batch_loss(x, rows)[1] + 2 * PENALTY * x)
    return x


def three_losses(rate, seed):
    result = mc.optimize.minimize(model, start, learning_rate=rate, batch_size=BATCH, rng=seed)
    return loss(fixed_rate(rate, seed)), loss(result.x_last), loss(result.x)


labels = ["fixed rate", "search, last", "search, averaged"]
losses = np.median([[three_losses(rate, seed) for seed in SEEDS] for rate in RATES], axis=1)
print(f"{'rate':>8}", *(f"{label:>17}" for label in labels))
for rate, row in zip(RATES, losses, strict=True):
    print(f"{rate:8g}", *(f"{value:17.3f}" for value in row))

figure, axes = plt.subplots(layout="constrained")
axes.loglog(RATES, losses, "o-", label=labels)
axes.set(xlabel="initial or fixed learning rate", ylabel=f"loss after {EVALUATIONS:,} batches")
axes.legend()
Path("output").mkdir(exist_ok=True)
figure.savefig("output/line_search_rates.png", dpi=120)
mc.optimize.line_search(objective, start, learning_rate=25, rng=0).plot().savefig("output/line_search.png", dpi=120)
print("Saved output/line_search_rates.png and output/line_search.png")
