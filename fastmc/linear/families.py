"""The response distributions of a GLM. All that is particular to one of them is in its class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit, logsumexp, ndtri

from fastmc._common.checks import check_choice
from fastmc._common.types import FloatArray
from fastmc._core.models.glm_base import KERNELS, Dispersion
from fastmc.dist import NegativeBinomial
from fastmc.linear.priors import Scale

if TYPE_CHECKING:
    from fastmc.linear.response import Response

FAMILIES: dict[str, "Family"] = {}
_OTHER_NAMES = {"binomial": "logistic", "bernoulli": "logistic", "normal": "gaussian", "linear": "gaussian"}


class Remainder(NamedTuple):
    """A bound on the third derivative of a row's log likelihood in its predictor."""

    # third(eta, distance, y, weights, curvatures) holds within `distance` of eta, given the weighted curvatures there.
    third: Callable[..., FloatArray]
    rate: float  # moving the predictor by t raises the bound by a factor of at most exp(rate * |t|)
    has_peak: bool  # it is finite at any distance


class Family(ABC):
    """What the fused kernels and the searches need. Predictions use its `Law`, in laws.py."""

    name: ClassVar[str]
    own: ClassVar[Scale | None] = None  # its own parameter, with the narrowest default prior
    noise_power: ClassVar[float] = 0.0  # the variance that this parameter governs goes as this power of it
    is_discrete: ClassVar[bool] = False
    is_positive: ClassVar[bool] = False

    # What a family may opt in to.
    takes_trials: ClassVar[bool] = False
    takes_precisions: ClassVar[bool] = False
    merges_rows: ClassVar[bool] = False  # right only if the part of its log likelihood that has eta is linear in y
    is_least_squares: ClassVar[bool] = False  # so the rows reduce to a QR factor, and eta has the units of y
    own_multiplies_rows: ClassVar[bool] = False  # that part is proportional to its own parameter
    tallies_counts: ClassVar[bool] = False  # its `dispersion` needs the weight of each distinct response
    max_curvature: ClassVar[float | None] = None
    remainder: ClassVar[Remainder | None] = None
    traced_term: ClassVar[Callable[..., Any] | None] = None  # of (eta, log own, y): a graph to bound in its place
    has_minorant: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls()

    @property
    def kernel(self) -> int:
        return KERNELS[self.name]

    def support(self, y: FloatArray) -> tuple[np.ndarray, str]:
        """Which responses are possible, and a clause that says so."""
        return np.ones(len(y), bool), ""

    def constants(self, y: FloatArray) -> FloatArray | None:
        """The terms of each row's log likelihood that involve no parameter, unless `dispersion` has them."""
        return None

    def dispersion(self, response: "Response") -> Dispersion:
        """The part of the log likelihood that does not involve the linear predictor."""
        return Dispersion(self.kernel, response.constant, response.n_observed)

    def noise_share(self, eta: FloatArray, log_own: float) -> FloatArray:
        """How much of each row's variance the family's own parameter governs."""
        return np.full(len(eta), float(self.own is not None))

    def minorant(self, eta: FloatArray) -> FloatArray:
        """The curvature of a quadratic that lies below a row's log likelihood, and touches it at eta."""
        raise NotImplementedError

    def pool_offsets(self, offset: FloatArray, weights: FloatArray | None) -> float:
        """One offset that stands for them all in a model with only an intercept."""
        return float(np.average(offset, weights=weights))

    @abstractmethod
    def link(self, mean: float, margin: float) -> float:
        """The predictor that gives this mean, which is kept `margin` away from where a count would make it infinite."""


def read_family(name: Any, known: Any = FAMILIES) -> Family:
    if isinstance(name, str) and name.lower() in _OTHER_NAMES:
        raise ValueError(f"There is no family {name!r}. Did you mean {_OTHER_NAMES[name.lower()]!r}?")
    return FAMILIES[check_choice("family", name, known)]


def is_count(values: FloatArray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def log_choose(trials: FloatArray, y: FloatArray) -> FloatArray:
    return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)


def _exp(x: FloatArray) -> FloatArray:
    return np.exp(np.minimum(x, 700.0))  # finite, so that a weight of zero gives zero


class _Binomial(Family):
    """The mean is the probability of success in one trial."""

    is_discrete = takes_trials = merges_rows = True
    _quantile: ClassVar[np.ufunc]

    def support(self, y: FloatArray) -> tuple[np.ndarray, str]:
        remedy = "Recode it, pass trials= for counts of successes, or choose another family=, such as 'gaussian'"
        return (y == 0) | (y == 1), f"a {self.name} response must be 0 or 1. {remedy}"

    def link(self, mean: float, margin: float) -> float:
        margin = min(margin, 0.5)
        return float(self._quantile(min(max(mean, margin), 1 - margin, math.nextafter(1, 0))))


def _logistic_third(eta: FloatArray, distance: FloatArray, y: FloatArray, weights: FloatArray, _: Any) -> FloatArray:
    return weights * np.exp((distance - np.abs(eta)).clip(-np.inf, -2.341))  # the peak is 1 / (6 sqrt(3)), rounded up


class _Logistic(_Binomial):
    name, max_curvature, has_minorant, _quantile = "logistic", 0.25, True, logit
    remainder = Remainder(_logistic_third, rate=1.0, has_peak=True)

    def minorant(self, eta: FloatArray) -> FloatArray:
        size = np.maximum(np.abs(eta), 1e-8)
        return np.tanh(size / 2) / (2 * size)


def _probit_third(eta: FloatArray, distance: FloatArray, y: FloatArray, weights: FloatArray, _: Any) -> FloatArray:
    # The third derivative of log Phi(u) is at most 0.296, and at most 370 exp(-3 u).
    success, failure = (np.minimum(0.296, 370 * _exp(3 * (distance - u))) for u in (eta, -eta))
    return weights * (y * success + (1 - y) * failure)


class _Probit(_Binomial):
    name, max_curvature, _quantile = "probit", 1.0, ndtri
    remainder = Remainder(_probit_third, rate=3.0, has_peak=True)


class _LogLinked(Family):
    merges_rows = True

    def pool_offsets(self, offset: FloatArray, weights: FloatArray | None) -> float:
        return float(logsumexp(offset, b=weights) - math.log(len(offset) if weights is None else weights.sum()))

    def link(self, mean: float, margin: float) -> float:
        return math.log(max(mean, margin * self.is_discrete))


def _exponential_third(
    eta: FloatArray, distance: FloatArray, y: Any, weights: Any, curvatures: FloatArray
) -> FloatArray:
    return curvatures * _exp(distance)


class _Counts(_LogLinked):
    is_discrete = True

    def support(self, y: FloatArray) -> tuple[np.ndarray, str]:
        return is_count(y), f"a {self.name} response must be a whole number, 0 or more"

    def constants(self, y: FloatArray) -> FloatArray:
        if (largest := y.max(initial=0)) < y.size / 4:  # a table is several times quicker
            return -gammaln(np.arange(1, largest + 2))[y.astype(np.intp)]
        return -gammaln(y + 1)


class _Poisson(_Counts):
    name = "poisson"
    remainder = Remainder(_exponential_third, rate=1.0, has_peak=False)


class _NegativeBinomial(_Counts):
    name, own, noise_power = "negative_binomial", Scale("shape", 1.0, power=-0.5, order=2), -1.0
    tallies_counts = True
    traced_term = staticmethod(lambda eta, log_own, y: NegativeBinomial(np.exp(eta), np.exp(log_own)).logpdf(y))

    def dispersion(self, response: "Response") -> Dispersion:
        tally = response.condensed()
        assert tally.weights is not None
        return Dispersion(self.kernel, response.constant, 0, 0, tally.y, tally.weights)

    def noise_share(self, eta: FloatArray, log_own: float) -> FloatArray:
        return expit(eta - log_own)  # a row's noise is 1 / mu + 1 / shape


class _Gamma(_LogLinked):
    name, own, noise_power = "gamma", Scale("shape", 10.0), -1.0
    is_positive = takes_precisions = own_multiplies_rows = True
    remainder = Remainder(_exponential_third, rate=1.0, has_peak=False)

    def support(self, y: FloatArray) -> tuple[np.ndarray, str]:
        return y > 0, "a gamma response must be positive. For zeros, regress has the family 'hurdle_gamma'"

    def dispersion(self, response: "Response") -> Dispersion:
        log_y_sum = response.sum(logs := np.log(response.y))
        if not response.are_precisions or response.weights is None:
            return Dispersion(self.kernel, -log_y_sum, 0, log_y_sum, [1.0], [response.total_weight])
        counted = response.weights > 0
        precisions = np.unique(response.weights[counted], return_counts=True)
        return Dispersion(self.kernel, -logs[counted].sum(), 0, log_y_sum, *precisions)


class _Gaussian(Family):
    name, own, noise_power = "gaussian", Scale("sigma", 1.0), 2.0
    takes_precisions = is_least_squares = True

    def dispersion(self, response: "Response") -> Dispersion:
        weights = response.weights if response.are_precisions else None
        constant = 0.0 if weights is None else 0.5 * np.log(weights[weights > 0]).sum()
        return Dispersion(self.kernel, constant, response.n_observed)

    def link(self, mean: float, margin: float) -> float:
        return mean
