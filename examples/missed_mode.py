"""An effective sample size of 95% beside an estimate that is wrong by half.

The target has two equal modes, at 0 and 12. A proposal around the first never sees the second, so its weights are
nearly equal and every check of them passes. Only a wider start can show the fault.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import fastmc as mc


def logp(x):
    return np.logaddexp(-(x[0] ** 2) / 2, -((x[0] - 12) ** 2) / 2) - np.log(8 * np.pi) / 2


model = mc.Target(logp, 1)
narrow = mc.importance.sample(model, stats.norm(0, 1.2), 10_000, rng=1)
wide = mc.importance.smc(model, start=stats.norm(0, 15), rng=1)

print(mc.importance.diagnose(narrow.stats["log_weights"]), end="\n\n")
results = {"importance sampling from N(0, 1.2)": narrow, "SMC from N(0, 15)": wide}
print(f"{'truth':<36}evidence 1.000            mean 6.00")
for name, result in results.items():
    evidence = np.exp(result.log_evidence)
    print(f"{name:<36}evidence {evidence:.3f} +- {evidence * result.log_evidence_se:.3f}   mean {result.mean()[0]:.2f}")

grid = np.linspace(-5, 17, 400)
figure, axes = plt.subplots(2, sharex=True, sharey=True, figsize=(8, 5), layout="constrained")
for panel, (name, result) in zip(axes, results.items(), strict=True):
    panel.hist(result.points[:, 0], np.linspace(-5, 17, 67), weights=result.weights, density=True, label="estimate")
    panel.plot(grid, np.exp(logp(grid[None])), color="black", label="target")
    share = result.ess / len(result.weights)
    panel.set(title=f"{name}: ESS {share:.0%}, evidence {np.exp(result.log_evidence):.2f}", ylabel="density")
axes[0].legend()
axes[1].set_xlabel("x")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/missed_mode.png", dpi=120)
print("\nSaved output/missed_mode.png")
