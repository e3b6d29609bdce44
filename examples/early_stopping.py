"""The bound from early stopping beside the true evidence, for a linear regression with known noise."""

from pathlib import Path

import numpy as np
from scipy import stats

import fastmc as mc

X = np.cos(0.37 * np.outer(np.arange(1, 41), np.arange(1, 6)))
y = X @ [1, -1, 0.5, 0, 2] + np.sin(np.arange(1, 41) ** 2)


def log_joint(theta):
    """Unit noise and a standard normal prior, with their constants."""
    residuals = y - X @ theta
    return -0.5 * (residuals @ residuals + theta @ theta + 45 * np.log(2 * np.pi)), residuals @ X - theta


curvature = np.linalg.eigvalsh(X.T @ X)[-1] + 1
result = mc.variational.early_stopping(
    mc.Target(log_joint, 5, grad=True), start=stats.norm(), step_size=0.1 / curvature, curvature=curvature, rng=0
)
log_evidence = stats.multivariate_normal(cov=np.eye(40) + X @ X.T).logpdf(y)
print(f"After {result.steps} steps the bound is {result.bound:.2f}, with standard error {result.se:.2f}.")
print(f"The log evidence is {log_evidence:.2f}.")

figure = result.plot()
figure.axes[0].axhline(log_evidence, color="black", linestyle="--", label="log evidence")
figure.axes[0].legend()
Path("output").mkdir(exist_ok=True)
figure.savefig("output/early_stopping.png", dpi=120)
print("Saved output/early_stopping.png")
