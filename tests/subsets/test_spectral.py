"""Exact draws from determinantal processes, and the Gibbs chain on the hard ones."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from bench.subsets import digit_distances
from fastmc import subsets
from tests.support.checks import sample_quietly, z_limit
from tests.support.subsets import DETERMINANTAL, N, all_masks, assert_shares, case, probabilities


def rbf(n, lengthscale):
    grid = np.linspace(0, 1, n)
    return np.exp(-(((grid[:, None] - grid) / lengthscale) ** 2) / 2)


def marginals(L):
    return np.diag(np.linalg.solve(L + np.eye(len(L)), L))


@pytest.mark.vector
@pytest.mark.parametrize("size", [None, 1, 3])
@pytest.mark.parametrize("name", DETERMINANTAL)
def test_every_set_has_its_probability(name, size):
    """False alarms: 1 seed in 100,000 for each case."""
    F, values = case(name, size)
    posterior = mc.sample(F, draws=10_000, rng=0)
    assert posterior.method == "Spectral"
    counts = np.bincount((posterior.draws @ (1 << np.arange(N))).ravel(), minlength=2**N)
    assert_shares(counts / 40_000, probabilities(values), 40_000)
    np.testing.assert_allclose(posterior.inclusion, probabilities(values) @ all_masks(N), atol=1e-12)


@pytest.mark.parametrize("size", [None, 3])
def test_utilities_of_any_size_keep_the_small_eigenvalues(size):
    u = np.array([0, 150, 0, -200, 1, 70, 0, 0])
    F, values = case("log det", size)
    posterior = mc.sample(F + subsets.Modular(u), subsets.Spectral(), draws=1, rng=0)
    exact = probabilities(values + all_masks(N) @ u) @ all_masks(N)
    np.testing.assert_allclose(posterior.inclusion, exact, atol=1e-10)


@pytest.mark.parametrize(
    ("F", "reason"),
    [
        (2 * case("log det")[0], "scaled by 2"),
        (case("log det")[0] + case("cut")[0], "one LogDet"),
        (case("log det")[0] + subsets.Modular([1e4, *[0] * 7]), "scales differ"),
    ],
)
def test_other_models_go_to_gibbs(F, reason):
    assert mc.sample(F, rng=0).method == "Gibbs"
    with pytest.raises(ValueError, match=reason):
        mc.sample(F, subsets.Spectral())


@pytest.mark.parametrize("method", [subsets.Spectral(), subsets.Gibbs()], ids=repr)
def test_a_zero_kernel_gives_the_empty_set(method):
    assert not mc.sample(subsets.LogDet(np.zeros((3, 3))), method, rng=0).draws.any()


@pytest.mark.slow
@pytest.mark.parametrize("method", [subsets.Spectral(), subsets.Gibbs(3000)], ids=repr)
def test_the_ill_conditioned_kernel(method):
    """The mean size at condition number 1e10. False alarms: 1 seed in 10,000."""
    L = 1e8 * rbf(300, 0.1)
    eigenvalues = np.linalg.eigvalsh(L).clip(0)
    posterior = sample_quietly(subsets.LogDet(L), method, draws=250, warmup=50, rng=0)
    size = mc.diagnostics.describe_chains(posterior.stats["size"])
    assert size["mcse"] < 0.05
    assert abs(size["mean"] - np.sum(eigenvalues / (1 + eigenvalues))) < z_limit(1) * size["mcse"]
    if "lp" in posterior.stats:  # the factor, after 900,000 steps, against 40-digit arithmetic
        S = posterior.draws[1, -1]
        with mpmath.workdps(40):
            exact = float(mpmath.log(mpmath.det(mpmath.matrix(L[S][:, S].tolist()))))
        assert posterior.stats["lp"][1, -1] == pytest.approx(exact, abs=1e-4)


def test_float32_rounding_is_tolerated():
    L = rbf(200, 0.2)
    assert np.linalg.eigvalsh(L.astype(np.float32).astype(float))[0] < -1e-8
    posterior = mc.sample(subsets.LogDet(L.astype(np.float32)), draws=1, rng=0)
    np.testing.assert_allclose(posterior.inclusion, marginals(L), atol=1e-5)
    with pytest.raises(ValueError, match="rank"):
        subsets.LogDet(L.astype(np.float32)).with_size(50)


@pytest.fixture(scope="module")
def digits():
    L = np.exp(-digit_distances() / 18.625)
    return subsets.LogDet(L), marginals(L)


@pytest.mark.slow
def test_a_thousand_marginals(digits):
    """False alarms: 1 seed in 50,000."""
    F, exact = digits
    posterior = mc.sample(F, rng=0)
    np.testing.assert_allclose(posterior.inclusion, exact, atol=1e-10)
    shares = posterior.draws.mean(axis=(0, 1))
    assert_shares(shares, exact, 4000)
    assert stats.chi2.sf(np.sum((shares - exact) ** 2 / (exact * (1 - exact) / 4000)), 1000) > 1e-5


@pytest.mark.slow
def test_a_thousand_marginals_by_gibbs(digits):
    """The plain shares are judged by their own errors, and those bound the others'. False alarms: 1 in 1,000."""
    F, exact = digits
    posterior = mc.sample(F, subsets.Gibbs(), rng=0)
    summary = posterior.summary()
    z = (summary["mean"] - exact) / np.sqrt(exact * (1 - exact) / summary["ess_bulk"])
    assert 0.9 < z.std() < 1.1
    assert np.abs(posterior.inclusion - exact).max() < summary["mcse"].max()


def test_four_hundred_items_do_not_underflow(digits):
    F = digits[0].with_size(400)
    exact = mc.sample(F, chains=1, draws=5, rng=0)
    assert (exact.draws.sum(axis=2) == 400).all()
    assert exact.inclusion.sum() == pytest.approx(400)
    chain = sample_quietly(F, subsets.Gibbs(100), chains=1, draws=10, warmup=0, init=exact.draws[0, 0], rng=0)
    assert chain.stats["acceptance_rate"].mean() > 0.2
    assert chain.stats["lp"].max() < -745


@pytest.mark.slow
def test_a_hundred_thousand_items_from_features():
    """Counts in 100 groups of items vary less than Poisson ones. False alarms: under 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100_000, 100)) * np.linspace(0.001, 0.01, 100_000)[:, None]
    exact = np.sum(features @ np.linalg.inv(np.eye(100) + features.T @ features) * features, axis=1)
    posterior = mc.sample(subsets.LogDet.from_features(features), draws=250, rng=1)
    np.testing.assert_allclose(posterior.inclusion, exact, rtol=1e-8)
    counts, expected = (x.reshape(100, -1).sum(axis=1) for x in (posterior.draws.sum(axis=(0, 1)), 1000 * exact))
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < z_limit(100)
