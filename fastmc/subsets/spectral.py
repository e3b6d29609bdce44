"""Independent, exact draws from determinantal point processes."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.subsets.spectral import SpectralKernel
from fastmc.chains import Plan, Request, Sampler
from fastmc.models.base import Model
from fastmc.models.needs import require
from fastmc.results.subsets import SetPosterior
from fastmc.subsets.base import SetModel
from fastmc.subsets.gibbs import Gibbs

_MAX_LOG_RANGE = 600


class Spectral(Sampler):
    """Independent, exact draws from a `LogDet`, with any `Modular` terms and any fixed size.

    It is the default for those models, and gives their inclusion probabilities exactly. It has no use for
    `warmup` or `init`.

    References
    ----------
    Hough, Krishnapur, Peres and Virag (2006); Kulesza and Taskar (2011) for a fixed size; Barthelme, Tremblay
    and Amblard (2023) for drawing the items by rejection.
    """

    def plan(self, model: Model, request: Request) -> Plan:
        model = require(model, "Spectral", "sets")
        if reason := obstacle(model):
            raise ValueError(f"Spectral cannot sample this model: {reason}. Use Gibbs.")
        return SpectralPlan(model)


def obstacle(model: SetModel) -> str | None:
    """Why Spectral does not apply, if it does not."""
    if len(model.terms) != 1 or model.terms[0][1].spectrum is None:
        return "it takes one LogDet, and otherwise only Modular terms"
    if abs(model.terms[0][0] - 1) > 1e-14:
        return f"the LogDet is scaled by {model.terms[0][0]:g}, so this is not a determinantal process"
    finite = model.utilities[np.isfinite(model.utilities)]
    if len(finite) and np.ptp(finite) > _MAX_LOG_RANGE:
        return f"the items' scales differ by a factor above exp({_MAX_LOG_RANGE})"
    return None


class SpectralPlan(Plan):
    model: SetModel

    def __init__(self, model: SetModel) -> None:
        super().__init__(model, "Spectral", warmup=0)
        log_eigenvalues, self.vectors = model.terms[0][1].spectrum(model.utilities)
        if model.size is None:
            kept = expit(log_eigenvalues)
            self.chances = kept[:, None]
        else:
            self.chances, kept = _chances_at_size(log_eigenvalues, model.size)
        squares = np.square(self.vectors.T, order="C")
        self.inclusion = np.minimum(kept @ squares, 1)
        self.cumulative = np.cumsum(squares, axis=1, out=squares)

    def kernel(self, chain: int) -> Kernel:
        size = -1 if self.model.size is None else self.model.size
        return SpectralKernel(self.vectors, self.cumulative, self.chances, size)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> SetPosterior:
        return SetPosterior(
            draws, self.model.variables, self.method, inclusion=self.inclusion.copy(), independent=True, stats=stats
        )


def _chances_at_size(log_eigenvalues: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """The probability of keeping eigenvector j when `wanted` are still to be chosen, and its probability in all."""
    rank = len(log_eigenvalues)
    chances = np.zeros((rank, size + 1))
    # Logs of the elementary symmetric polynomials of the eigenvalues from j on.
    polynomials = np.append(0.0, np.full(size, -np.inf))
    for j in reversed(range(rank)):
        most = min(size, rank - j)
        keeping = log_eigenvalues[j] + polynomials[:most]
        polynomials[1 : most + 1] = np.logaddexp(keeping, polynomials[1 : most + 1])
        chances[j, 1 : most + 1] = np.exp(keeping - polynomials[1 : most + 1])

    wanted, kept = np.append(np.zeros(size), 1.0), np.empty(rank)
    for j in range(rank):
        taken = wanted * chances[j]
        kept[j] = taken.sum()
        wanted -= taken
        wanted[:-1] += taken[1:]
    return chances, kept


def default_sampler(model: Model) -> Sampler:
    return Gibbs() if obstacle(require(model, "sample", "sets")) else Spectral()
