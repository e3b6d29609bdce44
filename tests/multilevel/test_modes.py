"""A slope within groups that differs from that between them, where each mode holds much of the mass."""

import functools

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc import dist
from tests.support.checks import ignoring_problems, z_limit

G, N = 20, 10
_rng, GROUP = np.random.default_rng(0), np.repeat(np.arange(G), N)
X = _rng.normal(size=G)[GROUP] + 0.1 * _rng.normal(size=G * N)
WITHIN, NOISE = X - np.bincount(GROUP, X)[GROUP] / N, _rng.normal(size=G * N)
SLOPE, PRIORS = 10.2, {"Intercept": 10, "x": 20, "sigma": 2, "sd(g)": 10}
Y = SLOPE * WITHIN + NOISE


@functools.cache
def share_within():
    """The chance that sd(g) is above 2, by quadrature over both scales with the rest integrated out."""
    sigma, sd = np.meshgrid(np.geomspace(0.6, 2.5, 80), np.geomspace(1e-3, 60, 240))
    fixed = np.column_stack([PRIORS["Intercept"] * np.ones(G * N), PRIORS["x"] * X])
    sizes, axes = np.linalg.eigh(np.equal.outer(GROUP, GROUP) * 1.0)
    variances, A, y = sigma[..., None] ** 2 + sd[..., None] ** 2 * sizes, axes.T @ fixed, axes.T @ Y
    precision, pull = np.eye(2) + np.einsum("ni,abn,nj->abij", A, 1 / variances, A), (y / variances) @ A
    explained = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=-1)
    logs = -0.5 * ((y**2 / variances + np.log(variances)).sum(axis=-1) + np.linalg.slogdet(precision)[1] - explained)
    logs += stats.expon(0, PRIORS["sigma"]).logpdf(sigma) + stats.halfnorm(0, PRIORS["sd(g)"]).logpdf(sd)
    masses = np.exp(logs - logs.max()) * sigma * sd
    return masses[sd > 2].sum() / masses.sum()


def regress(y=Y, family="gaussian", priors=PRIORS, **options):
    with ignoring_problems():
        return mc.regress("y ~ x + (1 | g)", {"g": GROUP, "x": X, "y": y}, family, priors=priors, rng=0, **options)


def share_of(fit):
    is_within = (fit["sd(g)"] > 2).astype(float)
    return is_within.mean(), is_within.std() / np.sqrt(mc.diagnostics.ess_bulk(is_within))


# A Student-t prior with so many degrees of freedom is the same prior, but makes the model a traced one.
@pytest.mark.parametrize(
    ("method", "prior"), [(None, 20), (mc.mcmc.NUTS(), 20), (None, dist.StudentT(1e6, 0, 20))], ids=str
)
def test_chains_give_each_mode_its_mass(method, prior):
    """False alarms: 1 seed in 10,000."""
    fit = regress(priors=PRIORS | {"x": prior}, method=method)
    share, error = share_of(fit)
    assert 0.2 < share_within() < 0.8
    assert abs(share - share_within()) < z_limit(3) * error < 0.1
    (problem,) = fit.problems
    assert "two modes" in problem


def test_a_chain_starts_in_the_mode_of_its_init():
    fit = regress(draws=100)
    init = fit.posterior.draws[0][fit["sd(g)"][0].argsort()[[0, -1]]]
    with ignoring_problems():
        still = mc.sample(fit.model, mc.mcmc.NUTS(1e-30, max_depth=1), chains=2, init=init, warmup=0, draws=1)
    np.testing.assert_allclose(still.draws[:, 0], init, atol=1e-6)


@pytest.mark.slow
def test_sweeps_that_read_the_rows_cross_as_nuts_does():
    """False alarms: 1 seed in 10,000."""
    y = np.random.default_rng(1).poisson(np.exp(1 + 4.9 * WITHIN))
    fits = [regress(y, "poisson", {"x": 20, "sd(g)": 5}, method=m) for m in (mc.multilevel.Sweeps(), mc.mcmc.NUTS())]
    (first, one), (second, other) = map(share_of, fits)
    assert 0.01 < first < 0.99
    assert abs(first - second) < z_limit(1) * np.hypot(one, other) < 0.15


def test_an_approximation_says_what_it_leaves_out():
    with ignoring_problems():
        assert "two modes" in mc.variational.laplace(regress(draws=10).model, rng=0).problems[0]


def test_a_mode_with_one_slope_within_its_groups_and_another_between_is_found():
    """Laplace's estimate gives it 3% of the mass. False alarms: under 1 seed in 10,000."""
    rng, (a, b) = np.random.default_rng(0), np.divmod(np.arange(400), 20)
    (u, v), noise = 0.1 * rng.normal(size=(2, 400)), rng.normal(size=400)
    table = {"a": a, "b": b, "x": rng.normal(size=20)[a] + u, "z": rng.normal(size=20)[b] + v}
    table["y"], priors = 8 * u + 6 * v + noise, {"x": 20, "z": 20, "sd(a)": 10, "sd(b)": 10}
    with ignoring_problems():
        fit = mc.regress("y ~ x + z + (1 | a) + (1 | b)", table, "gaussian", priors=priors, rng=0)
    assert 0.01 < np.mean((fit["x"] > 2) & (fit["z"] < 2)) < 0.06
