"""Diverse selections of digits and representative ones, beside uniform ones.

The images are Alpaydin and Kaynak's, from the UCI Machine Learning Repository, as scikit-learn ships them.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel

import fastmc as mc

SIZE = 10
digits = load_digits()
images, labels = digits.images[:1000], digits.target[:1000]
similarity = rbf_kernel(images.reshape(1000, -1) / 16, gamma=0.05)

models = {
    "Uniform": mc.subsets.Modular(np.zeros(1000)),
    "Determinantal": mc.subsets.LogDet(similarity),
    "Facility location": 2 * mc.subsets.FacilityLocation(similarity[:, :200] ** 4),
}
figure, axes = plt.subplots(1, len(models), figsize=(12, 3), layout="constrained")
for panel, (name, F) in zip(axes, models.items(), strict=True):
    posterior = mc.sample(F.with_size(SIZE), rng=0)
    sets = posterior.sets()
    classes = np.mean([len(set(labels[items])) for items in sets])
    print(f"{name}: {SIZE} images hold {classes:.1f} of the 10 digits on average ({posterior.method}).")

    rows = [np.hstack(np.pad(images[items[np.argsort(labels[items])]], ((0, 0), (2, 2), (1, 1)))) for items in sets[:5]]
    panel.imshow(np.vstack(rows), cmap="gray_r")
    panel.set(title=f"{name}: {classes:.1f} different digits", xticks=[], yticks=[], xlabel="one draw in each row")

Path("output").mkdir(exist_ok=True)
figure.savefig("output/diverse_digits.png", dpi=120)
print("Saved output/diverse_digits.png")
