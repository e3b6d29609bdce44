"""Plain and highway networks at depths 10, 50 and 100, with a plain network that starts as the identity for a control.

The data are the handwritten digits of Alpaydin and Kaynak (UCI), as shipped with scikit-learn. Each network gets
500 batches of 32 with momentum, at the best of a few rates. The widths give about equal numbers of parameters.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import fastmc as mc

DEPTHS, STEPS = [10, 50, 100], 500
PLAIN = {"width": 28, "gated": False}
KINDS = {
    "plain": (PLAIN, [0.001, 0.003, 0.01, 0.03]),
    "highway": ({"width": 20}, [0.1, 0.3]),
    "plain ReLU from the identity": (PLAIN | {"activation": "relu", "init": "identity"}, [0.001, 0.003, 0.01]),
}

X, y = load_digits(return_X_y=True)
X = (X - X.mean(axis=0)) / 16


def train(network, rate):
    rng = np.random.default_rng(0)
    theta, velocity = network.initial_point(rng), np.zeros(network.dim)
    for step, rows in enumerate(rng.integers(len(X), size=(STEPS, 32))):
        loss, gradient = network.batch_loss(theta, rows)
        if not loss < 100:  # the rate is too high
            break
        velocity *= 0.9
        velocity -= rate * (1 - step / STEPS) * gradient
        theta += velocity
    return theta


def best_fit(depth, options, rates):
    network = mc.nn.HighwayNetwork(X, y, depth=depth, standardize=False, **options)
    return network, min((train(network, rate) for rate in rates), key=network.loss)


fits = {kind: [best_fit(depth, *settings) for depth in DEPTHS] for kind, settings in KINDS.items()}
figure, axes = plt.subplots(layout="constrained")
print(f"{'training loss at depth':<30}", *(f"{depth:>7}" for depth in DEPTHS))
for kind, by_depth in fits.items():
    losses = [network.loss(theta) for network, theta in by_depth]
    print(f"{kind:<30}", *(f"{loss:7.3f}" for loss in losses))
    axes.semilogy(DEPTHS, losses, "o-", label=kind)
axes.axhline(np.log(10), color="grey", linestyle=":", label="chance")
axes.set(xlabel="depth", ylabel="training cross-entropy", xticks=DEPTHS)
axes.legend()

network, theta = fits["highway"][1]
gates, loss = network.gates(theta), network.loss(theta)
change = max(abs(lesioned - loss) for lesioned in network.lesions(theta).values())
print(f"At depth 50 the mean gate is {gates.mean.mean():.3f}; no lesion moves the loss by more than {change:.4f}.")

Path("output").mkdir(exist_ok=True)
figure.savefig("output/highway_depth.png", dpi=120)
gates.plot().savefig("output/highway_gates.png", dpi=120)
print("Saved output/highway_depth.png and output/highway_gates.png")
