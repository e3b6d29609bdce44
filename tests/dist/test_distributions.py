"""Each distribution against SciPy, on numbers and through a trace."""

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

import fastmc as mc
from fastmc import dist

REALS = np.array([-1e8, -40, -3, -0.2, 0, 0.7, 5, 60, 1e8])
SIZES = np.array([1e-100, 1e-9, 0.03, 0.7, 4, 90, 1e6])
COUNTS = np.array([0, 1, 2, 7, 30, 5000])

# Each is made from two positive arguments, which the traced tests vary.
CONTINUOUS = {
    "Normal": (dist.Normal, stats.norm, REALS),
    "StudentT": (lambda a, b: dist.StudentT(a, 1, b), lambda a, b: stats.t(a, 1, b), REALS),
    "Cauchy": (dist.Cauchy, stats.cauchy, REALS),
    "Laplace": (dist.Laplace, stats.laplace, REALS[1:-1]),
    "Logistic": (dist.Logistic, stats.logistic, REALS),
    "HalfNormal": (lambda a, b: dist.HalfNormal(a), lambda a, b: stats.halfnorm(0, a), SIZES),
    "HalfCauchy": (lambda a, b: dist.HalfCauchy(a), lambda a, b: stats.halfcauchy(0, a), SIZES),
    "LogNormal": (dist.LogNormal, lambda a, b: stats.lognorm(b, 0, np.exp(a)), SIZES),
    "Exponential": (lambda a, b: dist.Exponential(a), lambda a, b: stats.expon(0, 1 / a), SIZES),
    "Gamma": (dist.Gamma, lambda a, b: stats.gamma(a, 0, 1 / b), SIZES),
    "InverseGamma": (dist.InverseGamma, lambda a, b: stats.invgamma(a, 0, b), SIZES),
    "Weibull": (dist.Weibull, lambda a, b: stats.weibull_min(b, 0, a), SIZES),
    "Beta": (dist.Beta, stats.beta, np.array([1e-200, 1e-9, 0.4, 1 - 1e-12])),
    "Uniform": (lambda a, b: dist.Uniform(-a, b), lambda a, b: stats.uniform(-a, a + b), np.array([-1, 0, 0.3])),
}
OTHERS = {
    "VonMises": (dist.VonMises, lambda a, b: stats.vonmises(b, a), np.linspace(-3, 3, 5)),
    "tight VonMises": (lambda a, b: dist.VonMises(0, 90 * b), lambda a, b: stats.vonmises(90 * b), REALS[2:-3]),
    "Truncated": (
        lambda a, b: dist.Truncated(dist.Normal(a, b), 40, 41),
        lambda a, b: stats.truncnorm((40 - a) / b, (41 - a) / b, a, b),
        np.array([40, 40.1, 41]),
    ),
    "Poisson": (lambda a, b: dist.Poisson(a), lambda a, b: stats.poisson(a), COUNTS),
    "NegativeBinomial": (dist.NegativeBinomial, lambda a, b: stats.nbinom(b, b / (a + b)), COUNTS),
    "Bernoulli": (lambda a, b: dist.Bernoulli(b / a), lambda a, b: stats.bernoulli(b / a), COUNTS[:2]),
    "logits": (lambda a, b: dist.Bernoulli(logits=a), lambda a, b: stats.bernoulli(special.expit(a)), COUNTS[:2]),
    "Binomial": (lambda a, b: dist.Binomial(30, b / a), lambda a, b: stats.binom(30, b / a), COUNTS[:5]),
    "Binomial logits": (
        lambda a, b: dist.Binomial(30, logits=-a),
        lambda a, b: stats.binom(30, special.expit(-a)),
        COUNTS[:5],
    ),
    "Categorical": (
        lambda a, b: dist.Categorical(logits=[a, b, 0]),
        lambda a, b: stats.rv_discrete(values=(range(3), special.softmax([a, b, 0]))),
        COUNTS[:3],
    ),
    "OrderedLogistic": (
        lambda a, b: dist.OrderedLogistic(a, [b, 3]),
        lambda a, b: stats.rv_discrete(values=(range(3), np.diff(special.expit(np.r_[-np.inf, b, 3, np.inf] - a)))),
        COUNTS[:3],
    ),
}
CASES, POINT = CONTINUOUS | OTHERS, np.array([2.5, 0.8])
LEAST_P = 1e-6  # so that some test of draws raises a false alarm for 1 seed in 10,000


def oracle(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen, "pmf") else frozen.logpdf(x)


@pytest.mark.parametrize("name", CASES)
def test_log_densities_and_their_traced_gradients_match_scipy(name):
    ours, theirs, values = CASES[name]
    np.testing.assert_allclose(ours(*POINT).logpdf(values), oracle(theirs(*POINT), values), 1e-11, 1e-12)
    for x in values:
        target = mc.Target(lambda t, x=x: ours(t[0], t[1]).logpdf(x), 2, grad="auto", bounds=[(2, 3), (0.5, 1)])
        value, gradient = target.log_density(POINT)
        slopes = [oracle(theirs(*POINT + h), x) - oracle(theirs(*POINT - h), x) for h in 1e-6 * np.eye(2)]
        assert value == pytest.approx(oracle(theirs(*POINT), x), rel=1e-11)
        np.testing.assert_allclose(gradient, np.divide(slopes, 2e-6), 1e-5, 1e-8 * (1 + abs(value)))


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_scipy(name):
    ours, theirs = (make(*POINT) for make in CASES[name][:2])
    draws = ours.sample(20_000, rng=0)
    if name == "VonMises":
        draws = (draws - POINT[0] + np.pi) % (2 * np.pi) + POINT[0] - np.pi
    shares = theirs.cdf(draws)
    if hasattr(theirs, "pmf"):
        shares -= np.random.default_rng(1).random(len(draws)) * theirs.pmf(draws)
    assert stats.kstest(shares, "uniform").pvalue > LEAST_P


@pytest.mark.parametrize("shares", [(0.2, 0.6), (0.9, None), (None, 0.3), (1 - 1e-7, None)])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_truncating_and_censoring(name, shares):
    ours, theirs = (make(*POINT) for make in CONTINUOUS[name][:2])
    low, high = (share and theirs.ppf(share) for share in shares)
    above_low, above_high = shares[0] and theirs.sf(low), shares[1] and theirs.sf(high)
    mass, truncated = (above_low or 1) - (above_high or 0), dist.Truncated(ours, low, high)
    draws = truncated.sample(3000, rng=0)
    assert stats.kstest((theirs.sf(draws) - (above_high or 0)) / mass, "uniform").pvalue > LEAST_P
    np.testing.assert_allclose(truncated.logpdf(draws), theirs.logpdf(draws) - np.log(mass), 1e-7, 1e-7)
    censored = dist.Censored(ours, low, high)
    assert censored.logpdf(draws[0]) == pytest.approx(theirs.logpdf(draws[0]))
    for limit, tail, outwards in (low, theirs.logcdf, -1), (high, theirs.logsf, 1):
        if limit is not None:
            assert censored.logpdf(limit) == pytest.approx(tail(limit), rel=1e-7)
            assert censored.logpdf(limit + outwards) == truncated.logpdf(limit + outwards) == -np.inf


def test_digits_are_kept_where_scipy_loses_them():
    with mpmath.workdps(60):
        k, rate = mpmath.mpf(10**13), mpmath.mpf(10**13 + 3 * 10**6)
        poisson = float(k * mpmath.log(rate) - rate - mpmath.loggamma(k + 1))
    assert dist.Poisson(float(rate)).logpdf(1e13) == pytest.approx(poisson, abs=1e-7)
    assert dist.NegativeBinomial(1e14, 3).logpdf(2e14) == pytest.approx(stats.gamma.logpdf(2e14, 3, 0, 1e14 / 3), 1e-10)
    np.testing.assert_allclose(dist.NegativeBinomial(3, 1e18).logpdf(COUNTS), stats.poisson.logpmf(COUNTS, 3), 1e-10)
    assert dist.StudentT(1e18).logpdf(2) == pytest.approx(stats.norm.logpdf(2), abs=1e-12)
    assert dist.Bernoulli(logits=[800, -800]).logpdf(0).tolist() == [-800, 0]
    assert dist.OrderedLogistic(900, [0, 1]).logpdf(1) == pytest.approx(-900 + np.log(np.e - 1))


@pytest.mark.parametrize("n", [3, 12])
def test_vectors_match_scipy(n):
    rng = np.random.default_rng(0)
    root, mean, x = rng.normal(size=(n, n)), rng.normal(size=n), rng.normal(size=(5, n))
    cov, a = root @ root.T + np.eye(n), rng.uniform(0.3, 4, n)
    for normal in dist.MultivariateNormal(mean, cov), dist.MultivariateNormal(mean, chol=np.linalg.cholesky(cov)):
        np.testing.assert_allclose(normal.logpdf(x), stats.multivariate_normal(mean, cov).logpdf(x))
        offsets = normal.sample(5000, rng=0) - mean
        assert stats.kstest(np.sum(offsets @ np.linalg.inv(cov) * offsets, 1), stats.chi2(n).cdf).pvalue > LEAST_P
    traced = mc.Target(lambda t: dist.MultivariateNormal(mean, np.exp(t[0]) * cov).logpdf(x).sum(), 1, grad="auto")
    assert traced.log_density([0])[0] == pytest.approx(normal.logpdf(x).sum())
    shares = dist.Dirichlet(a).sample(5000, rng=0)
    np.testing.assert_allclose(dist.Dirichlet(a).logpdf(shares[:5]), stats.dirichlet(a).logpdf(shares[:5].T))
    assert stats.kstest(shares[:, 0], stats.beta(a[0], a[1:].sum()).cdf).pvalue > LEAST_P
    np.testing.assert_allclose(dist.Categorical(shares[:n]).logpdf(np.arange(n)), np.log(np.diag(shares)))


def test_lkj_has_beta_correlations_and_unit_mass():
    factors = dist.LKJCholesky(4, 1.5).sample(5000, rng=0)
    for i, j in (1, 0), (3, 2):
        assert stats.kstest((factors @ factors.mT)[:, i, j], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > LEAST_P
    lkj = dist.LKJCholesky(2, 3)
    assert integrate.quad(lambda r: np.exp(lkj.logpdf([[1, 0], [r, (1 - r * r) ** 0.5]])), -1, 1)[0] == pytest.approx(1)


@pytest.mark.parametrize("components", [dist.Normal([0, 4], [1, 2]), [dist.Normal(), dist.Normal(4, 2)]])
def test_a_mixture_in_either_form(components):
    mixture, parts = dist.Mixture([0.3, 0.7], components), stats.norm([0, 4], [1, 2])
    expected = special.logsumexp(parts.logpdf(REALS[:, None]), 1, [0.3, 0.7])
    np.testing.assert_allclose(mixture.logpdf(REALS), expected)
    assert stats.kstest(parts.cdf(mixture.sample(5000, rng=0)[:, None]) @ [0.3, 0.7], "uniform").pvalue > LEAST_P


@pytest.mark.parametrize(
    ("prior", "options"),
    [
        (dist.Flat(high=2), {"shape": 3, "ordered": True}),
        (dist.Flat(1), {"shape": 3, "ordered": True}),
        (dist.Flat(-1, 3), {"shape": 3, "ordered": True}),
        (dist.Flat(high=[1, 2]), {}),
        (dist.Dirichlet([1, 2, 3, 4]), {}),
        (dist.LKJCholesky(4), {}),
    ],
)
def test_each_constraint_has_its_inverse_and_its_jacobian(prior, options):
    program = mc.Program(lambda m: m.param("x", prior, **options))
    point = np.random.default_rng(0).normal(size=program.dim)
    np.testing.assert_allclose(program.unconstrain(program.constrain(point)), point)
    free = np.flatnonzero(np.tri(4, k=-1)) if len(prior.event_shape) == 2 else slice(program.dim)
    steps = 1e-6 * np.eye(program.dim)
    slopes = (program.constrain(point + steps) - program.constrain(point - steps))[:, free] / 2e-6
    assert program.space.log_jacobian(point[None])[0] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-7)


@pytest.mark.parametrize(
    ("invalid", "x"),
    [
        (dist.Normal(0, -1), 0),
        (dist.Gamma(-1.5, 1), 1),
        (dist.Uniform(1, 0), 0.5),
        (dist.Binomial(3, 1.2), 3),
        (dist.Categorical([0.5, 0.6]), 0),
        (dist.OrderedLogistic(0, [1, 0]), 0),
        (dist.MultivariateNormal(0, [[1, 2], [2, 1]]), [0, 0]),
        (dist.MultivariateNormal(0, chol=[[1, 1], [0, 1]]), [0, 0]),
        (dist.Mixture([0.5, 0.5], dist.Normal(0, [1, -1])), 0),
    ],
)
def test_an_invalid_argument_rejects_the_point_and_has_no_draws(invalid, x):
    assert invalid.logpdf(x) == -np.inf
    with pytest.raises(ValueError, match="must be"):
        invalid.sample(rng=0)


def test_values_outside_the_support():
    assert dist.Poisson(2).logpdf([-1, 0.5]).tolist() == [-np.inf] * 2
    assert dist.Categorical([0.5, 0.5]).logpdf(2) == dist.Beta(2, 2).logpdf(1.5) == -np.inf
