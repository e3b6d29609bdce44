"""Proofs that the Gibbs sampler mixes quickly, where there are any."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from fastmc._common.checks import check_positive
from fastmc._common.threads import single_threaded_blas
from fastmc.models.needs import require
from fastmc.subsets.base import SetModel

MAX_ENUMERATED = 12
MAX_STEPS = 1e15  # a bound beyond this is true, but certifies no run that anyone could make
_MAX_FULL_SCAN = 2000


@dataclass(frozen=True)
class MixingBound:
    """What the two theorems say about the Gibbs sampler. It prints as a sentence.

    Attributes
    ----------
    steps : int or None
        Single-item updates that bring the chain within `epsilon` of the target in total variation, from any
        start. None means no certificate; the chain may still mix well.
    theorem : {1, 2} or None
        The theorem that gave `steps`.
    zeta, gamma : float
        The quantities in theorems 1 and 2: exact for up to 12 items, and otherwise upper bounds, which are
        infinite if none is known.
    bounds : (float, float)
        Each theorem's number of steps; infinite if it does not apply.
    epsilon : float
    """

    zeta: float
    gamma: float
    bounds: tuple[float, float]
    epsilon: float

    @property
    def steps(self) -> int | None:
        """The better bound, if it certifies a run that could be made."""
        return math.ceil(min(self.bounds)) if min(self.bounds) <= MAX_STEPS else None

    @property
    def theorem(self) -> int | None:
        """Which theorem gave `steps`."""
        return None if self.steps is None else 1 + int(np.argmin(self.bounds))

    def __repr__(self) -> str:
        if self.steps is None:
            return (
                f"No certificate: theorem 1 needs over {MAX_STEPS:g} steps (zeta <= {self.zeta:.3g}), and theorem 2 "
                f"needs gamma below 1 (gamma <= {self.gamma:.3g}). The chain may still mix well: see its diagnostics."
            )
        return (
            f"Certificate by theorem {self.theorem}: after {self.steps:,} single-item updates from any start, the "
            f"chain is within {self.epsilon:g} of the target (zeta <= {self.zeta:.3g}, gamma <= {self.gamma:.3g})."
        )


def mixing_bound(F: SetModel, epsilon: float = 0.01) -> MixingBound:
    """Bound the mixing time of `Gibbs`, or say that neither theorem does.

    Theorem 1 gives ``2 n^2 exp(2 zeta) log(1 / (epsilon p_min))`` steps, where zeta measures how far F is from
    modular; for a submodular or supermodular F, the exponent is zeta. Theorem 2 gives
    ``n log(n / epsilon) / (1 - gamma)`` if gamma, the most that one item can move all the others, is below 1.
    Both are pessimistic, and need F finite on every set.

    Parameters
    ----------
    F : SetModel
        Without a fixed size.
    epsilon : float
        The total variation distance to reach.

    Returns
    -------
    MixingBound

    References
    ----------
    Gotovos, Hassani and Krause (2015), "Sampling from probabilistic submodular models".
    """
    model, epsilon = require(F, "mixing_bound", "sets"), check_positive("epsilon", epsilon, below=1)
    if model.size is not None:
        raise ValueError("The theorems are about single flips, so they say nothing of a function with a fixed size.")
    n = model.dim
    with single_threaded_blas():
        zeta, gamma, is_curved, log_rarest = _enumerate(model) if n <= MAX_ENUMERATED else _bound_by_terms(model)
    exponent = zeta if is_curved else 2 * zeta
    first = 2 * n**2 * math.exp(exponent) * (-log_rarest - math.log(epsilon)) if exponent < 600 else math.inf
    second = n * math.log(n / epsilon) / (1 - gamma) if gamma < 1 else math.inf
    return MixingBound(zeta, gamma, (first, second), epsilon)


_UNKNOWN = math.inf, math.inf, False, -math.inf


def _enumerate(model: SetModel) -> tuple[float, float, bool, float]:
    """zeta, gamma, whether F is submodular or supermodular, and the log of the least probability."""
    codes, bits = np.arange(2**model.dim), 1 << np.arange(model.dim)
    values = model(codes[:, None] & bits > 0)
    if not np.abs(values).max() < 1e300:  # beyond that, their sums overflow
        return _UNKNOWN
    zeta = max(np.abs(values[a] + values[:a] - values[a | codes[:a]] - values[a & codes[:a]]).max() for a in codes[1:])
    gains = values[codes[:, None] | bits] - values[codes[:, None] & ~bits]
    changes = gains[codes[:, None] | bits] - gains[:, None]  # by set, item added and item affected
    is_curved = min(changes.max(), -changes.min()) <= 1e-12 * np.abs(values).max()
    gamma = np.tanh(np.abs(changes) / 2).sum(axis=2).max()
    return float(zeta), float(gamma), bool(is_curved), float(values.min() - logsumexp(values))


def _bound_by_terms(model: SetModel) -> tuple[float, float, bool, float]:
    n, terms = model.dim, model.terms
    if model.max_size < n or not np.isfinite(model.utilities).all() or any(t.calls_python for _, t in terms):
        return _UNKNOWN
    zeta = float(sum(abs(scale) * term.distance_from_modular() for scale, term in terms))
    signs = {np.sign(scale) * term.curvature for scale, term in terms}
    # No gain is further than zeta from the same item's gain at the empty set.
    value_range = np.abs(model.state().gains()).sum() + n * zeta
    return zeta, _bound_gamma(model), len(signs) < 2 and 0 not in signs, float(-n * math.log(2) - value_range)


def _bound_gamma(model: SetModel) -> float:
    n, gamma, start, n_rows = model.dim, 0.0, 0, 8
    while model.terms and start < n:
        stop = min(start + n_rows, n)
        blocks = [(abs(scale), term.interactions(start, stop)) for scale, term in model.terms]
        if any(block is None for _, block in blocks):
            return math.inf
        total = sparse.coo_array(sum(scale * sparse.csr_array(block) for scale, block in blocks))
        others = total.col != total.row + start
        gamma = max(gamma, np.bincount(total.row[others], np.tanh(total.data[others] / 2), 1).max())
        if gamma >= 1 and n > _MAX_FULL_SCAN:
            return n - 1.0  # always true, and as useless as any other value above 1
        if all(sparse.issparse(block) for _, block in blocks) and total.nnz < 1e6:
            n_rows *= 2
        start = stop
    return float(gamma)
