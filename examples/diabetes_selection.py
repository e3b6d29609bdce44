"""Which of ten measurements, their squares and their products predict the progress of diabetes?

The data are from Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

import fastmc as mc

X, y = load_diabetes(return_X_y=True, as_frame=True)  # already centred
pairs = [pair for pair in combinations_with_replacement(X, 2) if pair != ("sex", "sex")]
X = X.assign(**{f"{a}:{b}": X[a] * X[b] for a, b in pairs})

F = mc.subsets.VariableSelection(X, y)
chains, particles = mc.sample(F, rng=0), mc.subsets.smc(F, rng=0)

print(f"{'column':<10}{'Gibbs':>7}{'SMC':>7}")
for j in np.argsort(-chains.inclusion)[:12]:
    print(f"{F.names[j]:<10}{chains.inclusion[j]:7.3f}{particles.mean()[j]:7.3f}")
print(f"\nThe two samplers differ by at most {np.abs(chains.inclusion - particles.mean()).max():.3f}.")
print(f"Log Bayes factor against no columns: {particles.log_evidence:.2f} +- {particles.log_evidence_se:.2f}")

Path("output").mkdir(exist_ok=True)
chains.plot().savefig("output/diabetes_selection.png", dpi=120)
print("Saved output/diabetes_selection.png")
