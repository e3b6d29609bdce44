"""Every family of `regress` as a distribution, with its links. To add one, add it to `LAWS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastmc import dist
from fastmc._common.checks import check_choice
from fastmc._common.types import FloatArray
from fastmc.dist.special import expit, log1m_exp
from fastmc.dist.tails import log_tails
from fastmc.linear.families import FAMILIES, is_count, read_family

CUTPOINT = "cutpoint"


class Link(NamedTuple):
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_odds: Any = None  # of the mean, from the predictor, with the digits that the mean itself loses near 1


def _cloglog_log_odds(eta: Any) -> Any:
    """It goes on in a straight line where exp would underflow or overflow."""
    inside = np.clip(eta, -40, 300)
    return np.exp(inside) + np.log(-np.expm1(-np.exp(inside))) + (eta - inside)


LINKS = {
    "identity": Link(lambda mu: mu, lambda eta: eta, special.logit),
    "log": Link(np.log, np.exp, lambda eta: eta - log1m_exp(eta)),
    "log above 1": Link(lambda mu: np.log(mu - 1), lambda eta: 1 + np.exp(eta)),
    "inverse": Link(lambda mu: 1 / mu, lambda eta: 1 / eta),
    "logit": Link(special.logit, expit, lambda eta: eta),
    "probit": Link(special.ndtri, special.ndtr, lambda eta: special.log_ndtr(eta) - special.log_ndtr(-eta)),
    "cloglog": Link(lambda mu: np.log(-np.log1p(-mu)), lambda eta: -np.expm1(-np.exp(eta)), _cloglog_log_odds),
}


class Own(NamedTuple):
    """A parameter of the family's own. Its default prior is a function of the response's spread."""

    name: str
    prior: Callable[[float], dist.Distribution]
    link: str = "log"  # for when it has a formula
    usual: Callable[[float], float] = lambda spread: 1.0  # about which that formula's intercept has its prior
    floor: int = 0  # the default prior is of its excess over this


class Support(NamedTuple):
    holds: Callable[[FloatArray], np.ndarray]
    requirement: str
    means: tuple[float, float]  # within which a simulation can be made


class Given:
    """What rows' responses depend on: `eta`, `trials`, `precisions` and the family's own parameters, by name."""

    def __init__(self, link: str, eta: Any, **values: Any) -> None:
        self.link, self.eta = LINKS[link], eta
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    @cached_property
    def mu(self) -> Any:
        return self.link.inverse(self.eta)


@dataclass(frozen=True)
class Law:
    """A family. The first of its `links` is in force. A response of categories is coded from 0."""

    name: str
    links: tuple[str, ...]
    support: Support
    distribution: Callable[[Given], Any]  # with logpdf and sample
    own: tuple[Own, ...] = ()
    mean: Callable[[Given], Any] = lambda p: p.mu  # for categories, their probabilities on a last axis
    is_logged: bool = False  # sigma is on the scale of log(y)
    most_ties: float = 1.0  # the share of equal responses beyond which the default priors give no posterior
    takes_trials: bool = False
    takes_precisions: bool = False

    @property
    def link(self) -> str:
        return self.links[0]

    @property
    def has_kernel(self) -> bool:
        """Whether it is one of a GLM's families, as that has it."""
        usual = LAWS[self.name]
        return self.name in FAMILIES and (self.link, self.own) == (usual.link, usual.own)

    @property
    def has_levels(self) -> bool:
        return self.support is _LEVELS

    @property
    def is_discrete(self) -> bool:
        return self.support in (_BINARY, _COUNTS, _LEVELS)

    @property
    def is_bounded(self) -> bool:
        return self.support in (_BINARY, _UNIT, _LEVELS)

    @property
    def is_exponential(self) -> bool:
        """Whether the mean is proportional to exp(eta)."""
        return self.link == "log" and not (self.is_bounded or (self.is_discrete and self.name.startswith("hurdle_")))

    @property
    def takes_censoring(self) -> bool:
        return self.support in (_REAL, _POSITIVE, _UNIT)

    @property
    def is_positive(self) -> bool:
        return self.support in (_POSITIVE, _NOT_NEGATIVE)

    def log_likelihood(self, given: Given, y: FloatArray, sides: FloatArray | None) -> Any:
        """`sides` is -1 where y is only an upper limit, and 1 where it is only a lower one."""
        distribution = self.distribution(given)
        logs = distribution.logpdf(y)
        if sides is not None:
            for side, tail in zip((-1, 1), log_tails(distribution, y), strict=True):
                logs = np.where(sides == side, tail, logs) if (sides == side).any() else logs
        return logs

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        low, high = self.support.means  # a link may leave the means that are possible, and a prior those NumPy can draw
        if not (self.has_levels or low <= given.mu.min() <= given.mu.max() <= high):
            given.mu = np.clip(given.mu, low, high)
            given.eta = given.link.forward(given.mu)
        return np.asarray(self.distribution(given).sample(shape, rng=rng), np.float64)


class _Zeros(NamedTuple):
    """A zero with probability `zero`, and otherwise a draw from `base`, which after a hurdle is never zero."""

    base: Any
    zero: Any
    is_hurdle: bool
    is_discrete: bool

    def log_reach(self) -> Any:
        """The log of the share of the base that is used."""
        return log1m_exp(self.base.logpdf(0.0)) if self.is_hurdle and self.is_discrete else 0.0

    def logpdf(self, y: FloatArray) -> Any:
        others = np.log1p(-self.zero) + self.base.logpdf(y + (y == 0) * self.is_hurdle) - self.log_reach()
        return np.where(y > 0, others, np.log(self.zero) if self.is_hurdle else np.log(self.zero + np.exp(others)))

    def sample(self, shape: tuple[int, ...], *, rng: np.random.Generator) -> Any:
        if self.is_hurdle and self.is_discrete:  # the time of the first event in (0, 1), and then the later events
            wait = -np.log1p(-rng.random(shape) * np.exp(self.log_reach()))
            if isinstance(self.base, dist.Poisson):
                left = self.base.rate - wait
            else:
                mu, k = self.base.mean, self.base.shape
                first = np.expm1(wait / k) * k
                left = rng.gamma(k + 1, 1, shape) * (mu - first) / (k + first)
            values = 1 + rng.poisson(np.maximum(left, 0))
        else:
            values = self.base.sample(shape, rng=rng)
        return np.where(rng.random(shape) < self.zero, 0, values)


def _with_zeros(base: Law, is_hurdle: bool) -> Law:
    def distribution(p: Given) -> _Zeros:
        return _Zeros(base.distribution(p), p.zero, is_hurdle, base.is_discrete)

    return Law(
        ("hurdle_" if is_hurdle else "zero_inflated_") + base.name,
        base.links[:1],
        _COUNTS if base.is_discrete else _NOT_NEGATIVE,
        distribution,
        (*base.own, Own("zero", lambda _: dist.Beta(1, 1), "logit", lambda _: 0.5)),
        lambda p: (1 - p.zero) * base.mean(p) * np.exp(-distribution(p).log_reach()),
        base.is_logged,
    )


def _cumulative(p: Given) -> dist.Distribution:
    if p.link is LINKS["logit"]:
        return dist.OrderedLogistic(p.eta, p.cutpoint)
    return dist.OrderedLogistic(0.0, p.link.log_odds(p.cutpoint - p.eta[..., None]))


_REAL = Support(np.isfinite, "finite", (-1e300, 1e300))
_POSITIVE = Support(lambda y: y > 0, "positive", (1e-150, 1e150))
_NOT_NEGATIVE = Support(lambda y: y >= 0, "0 or more", _POSITIVE.means)
_UNIT = Support(lambda y: (y > 0) & (y < 1), "above 0 and below 1", (1e-15, 1 - 1e-15))
_BINARY = Support(lambda y: (y == 0) | (y == 1), "0 or 1, unless it counts successes in trials=", _UNIT.means)
_COUNTS = Support(is_count, "a whole number, 0 or more", (1e-150, 1e12))
_LEVELS = Support(is_count, "a level", (0, 1))

_CHANCES, _RATES = ("logit", "probit", "cloglog"), ("log", "identity")
_SIGMA = Own("sigma", lambda spread: dist.Exponential(0.4 / spread), usual=lambda spread: spread)
# With any fewer degrees of freedom, a minority of equal responses would draw sigma to zero, at infinite likelihood.
_NU = Own("nu", lambda _: dist.LogNormal(1.5, 2), "log above 1", lambda _: 5.0, floor=1)
_SHAPE = Own("shape", lambda _: dist.LogNormal(1, 3))

_LOGISTIC = Law(
    "logistic", (*_CHANCES, "log", "identity"), _BINARY,
    lambda p: dist.Binomial(p.trials, logits=p.link.log_odds(p.eta)), takes_trials=True,
)  # fmt: skip
_POISSON = Law("poisson", _RATES, _COUNTS, lambda p: dist.Poisson(p.mu))
_NEGATIVE_BINOMIAL = Law(
    "negative_binomial", _RATES, _COUNTS,
    lambda p: dist.NegativeBinomial(p.mu, p.shape), (Own("shape", lambda _: dist.InverseGamma(0.5, 0.1)),),
)  # fmt: skip
_GAMMA = Law(
    "gamma", (*_RATES, "inverse"), _POSITIVE,
    lambda p: dist.Gamma(k := p.shape * p.precisions, k / p.mu), (_SHAPE,), takes_precisions=True,
)  # fmt: skip
_LOGNORMAL = Law(
    "lognormal", ("log",), _POSITIVE, lambda p: dist.LogNormal(p.eta, p.sigma), (_SIGMA,),
    lambda p: np.exp(p.eta + p.sigma**2 / 2), is_logged=True,
)  # fmt: skip
_LISTED = [
    _LOGISTIC,
    replace(_LOGISTIC, name="probit", links=("probit",)),
    _POISSON,
    _NEGATIVE_BINOMIAL,
    Law(
        "beta", _CHANCES, _UNIT,
        lambda p: dist.Beta(p.mu * p.phi, (1 - p.mu) * p.phi), (_SHAPE._replace(name="phi"),),
    ),
    _GAMMA,
    _LOGNORMAL,
    Law(
        "weibull", ("log",), _POSITIVE, lambda p: dist.Weibull(p.mu, p.shape), (_SHAPE,),
        lambda p: p.mu * special.gamma(1 + 1 / p.shape),
    ),
    *(_with_zeros(base, is_hurdle=False) for base in (_POISSON, _NEGATIVE_BINOMIAL)),
    *(_with_zeros(base, is_hurdle=True) for base in (_POISSON, _NEGATIVE_BINOMIAL, _GAMMA, _LOGNORMAL)),
    Law(
        "gaussian", ("identity", "log", "inverse"), _REAL,
        lambda p: dist.Normal(p.mu, p.sigma / np.sqrt(p.precisions)), (_SIGMA,),
        takes_precisions=True,
    ),
    Law(
        "student_t", ("identity", "log", "inverse"), _REAL,
        lambda p: dist.StudentT(p.nu, p.mu, p.sigma), (_SIGMA, _NU), most_ties=0.5,
    ),
    Law(
        "ordinal", _CHANCES, _LEVELS, _cumulative,
        mean=lambda p: np.diff(p.link.inverse(p.cutpoint - p.eta[..., None]), prepend=0, append=1),
    ),
    Law(
        "multinomial", ("logit",), _LEVELS, lambda p: dist.Categorical(logits=p.eta),
        mean=lambda p: special.softmax(p.eta, axis=-1),
    ),
]  # fmt: skip
LAWS = {law.name: law for law in _LISTED}


def read_law(family: Any, link: Any = None, has_se: bool = False) -> Law:
    if not (isinstance(family, str) and family in LAWS):
        read_family(family, LAWS)  # which refuses it
    law = LAWS[family]
    if link is not None:
        law = replace(law, links=(check_choice(f"The {family} family's link", link, law.links),))
    if has_se and family != "gaussian":
        raise ValueError(f"se= gives the standard errors of a 'gaussian' response, but the family is {family!r}.")
    return replace(law, own=(), distribution=lambda p: dist.Normal(p.mu, p.precisions**-0.5)) if has_se else law


def families_that(suits: Callable[[Law], Any], most: int = len(LAWS)) -> str:
    return ", ".join([repr(name) for name, law in LAWS.items() if suits(law)][:most])


def prefixes(law: Law, levels: list[Any] | None) -> list[str]:
    """Of the names in each of the main formula's linear predictors."""
    return [f"{level}_" for level in (levels or [])[1:]] if law.name == "multinomial" else [""]


def by_row(values: FloatArray | None, rows: np.ndarray) -> Any:
    """Trials or precisions, as a column. If all are 1, that one number spares the distribution most of its work."""
    return 1.0 if values is None or (values[rows] == 1).all() else values[rows, None]


def gather(law: Law, etas: list[Any], constants: Mapping[str, Any], others: Mapping[str, Any], **rows: Any) -> Given:
    """From the main linear predictors, the own parameters that have no formula, and the predictors of the rest."""
    eta = np.stack([0 * etas[0], *etas], axis=-1) if law.name == "multinomial" else etas[0]
    varying = {own.name: LINKS[own.link].inverse(others[own.name]) for own in law.own if own.name in others}
    return Given(law.link, eta, **constants, **varying, **rows)
