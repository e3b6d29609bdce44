"""What a set of importance weights says about itself."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_positive
from fastmc._common.types import FloatArray
from fastmc.diagnostics.pareto import check_log_weights, pareto_smooth, pareto_threshold

MAX_Q_N = 0.01


class ErrorBounds(NamedTuple):
    """Chatterjee and Diaconis's (2018) bounds at one sample size, estimated from the weights in hand.

    Errors are in units of the root mean square of f under the target. A bound that says nothing is inf, or
    1 for a probability.

    Attributes
    ----------
    mean_error : float
        Bounds the mean absolute error of an estimate of E f from normalised densities.
    self_normalised_error, failure_probability : float
        The self-normalised estimate errs by more than the first with at most the second's probability.
    chance_of_half : float
        Below exp(KL) draws, bounds the chance that the estimate of the evidence reaches half of the truth.
    """

    mean_error: float
    self_normalised_error: float
    failure_probability: float
    chance_of_half: float


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Checks of importance weights. Each can show a failure; none can show that an estimate is right.

    Attributes
    ----------
    n : int
    ess : float
        The effective sample size of the raw weights.
    q_n : float
        The largest weight's share of the total, which should be under 0.01.
    kl, required_size : float
        An estimate of KL(target, proposal), and its exponential, a floor on the draws needed. The estimate
        never exceeds log n, so it runs low just when the proposal is poor.
    pareto_k : float
        The index of the weights' tail: above 0.5 their variance is infinite, and above 0.7 smoothing fails.
        It has no scale, so a faint skew in nearly equal weights also raises it. Weights alone cannot tell that
        from a heavy tail, and both are reported.
    weights : array
        Pareto-smoothed, and summing to one.
    log_mean, log_mean_se : float
        The log of the mean raw weight, which estimates the log evidence, and its standard error.
    problems : list of str
    """

    n: int
    ess: float
    q_n: float
    kl: float
    pareto_k: float
    log_mean: float
    log_mean_se: float
    problems: list[str]
    weights: FloatArray
    _log_ratios: FloatArray = field(repr=False)  # finite, of the target over the proposal, both normalised

    @property
    def required_size(self) -> float:
        """exp(kl), a floor on the draws needed."""
        return math.exp(self.kl)

    def error_bounds(self, n: float | None = None) -> ErrorBounds:
        """Bounds on the error of estimates from this proposal.

        Parameters
        ----------
        n : float, optional
            The number of draws; by default as many as there are.
        """
        t = math.log(self.n if n is None else check_positive("n", n)) - self.kl
        mass_above = float(np.exp(self._log_ratios[self._log_ratios > self.kl + t / 2]).sum() / self.n)
        if t < 0:
            return ErrorBounds(math.inf, math.inf, 1.0, min(1.0, math.exp(t / 2) + 2 * max(1 - mass_above, 0)))
        mean_error = math.exp(-t / 4) + 2 * math.sqrt(mass_above)
        root = math.sqrt(mean_error)
        return ErrorBounds(mean_error, 2 * root / (1 - root) if root < 0.5 else math.inf, min(1.0, 2 * root), 1.0)

    def __repr__(self) -> str:
        figures = (
            f"{self.n:,} weights: ESS {self.ess:,.0f}, q_n {self.q_n:.2g}, KL {self.kl:.2f} "
            f"(draws needed: at least {self.required_size:,.0f}), Pareto k {self.pareto_k:.2f}"
        )
        verdict = "No problem detected. Weights cannot show a region that the proposal missed."
        return "\n".join([figures, *([f"Problem: {problem}" for problem in self.problems] or [verdict])])


def diagnose(log_weights: ArrayLike) -> Diagnosis:
    """Check the weights of independent draws from a proposal.

    Parameters
    ----------
    log_weights : array of shape (n,)
        Log target less log proposal at each draw, up to a constant; -inf where the target is zero.

    Returns
    -------
    Diagnosis

    References
    ----------
    Chatterjee and Diaconis (2018), The sample size required in importance sampling, Ann. Appl. Probab. 28.
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    values = np.atleast_1d(as_floats("log_weights", log_weights))
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"log_weights has shape {values.shape}, but must have one value for each draw.")
    shifted, n = check_log_weights(values.ravel()), len(values)
    raw = np.exp(shifted)
    total = float(raw.sum())
    ess = total**2 / float(np.square(raw).sum())
    log_ratios = shifted[shifted > -np.inf] - math.log(total / n)
    kl = max(float((np.exp(log_ratios) * log_ratios).mean()) * len(log_ratios) / n, 0.0)
    weights, k = pareto_smooth(shifted)

    problems = []
    if k == np.inf:
        problems.append(
            "The tail of the weights cannot be checked: there are too few draws with weight, or the largest "
            "weights are tied. Take more draws, or use a proposal closer to the target."
        )
    elif k > pareto_threshold(n):
        problems.append(
            f"Pareto k is {k:.2f}, above {pareto_threshold(n):.2f}: the weights may have a heavy tail, which makes "
            "estimates and their standard errors unreliable. Use a wider proposal, or smc()."
        )
    if 1 / total > MAX_Q_N:
        problems.append(
            f"One draw holds {1 / total:.1%} of the weight, above {MAX_Q_N:.0%}. Take more draws, or use a "
            "proposal closer to the target."
        )
    log_mean = float(values.max()) + math.log(total / n)
    error = math.sqrt(max(n / ess - 1, 0) / (n - 1)) if n > 1 else math.inf
    return Diagnosis(n, ess, 1 / total, kl, float(k), log_mean, error, problems, weights, log_ratios)
