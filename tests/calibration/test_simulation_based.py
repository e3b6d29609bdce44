"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018) of `sample`'s default path."""

import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from tests.support.checks import sample_quietly
from tests.support.targets import FAMILIES, row_log_likelihood

pytestmark = pytest.mark.slow
REPLICATES, KEPT, THIN = 200, 49, 5
PRIOR_SD = 0.7


def simulate(family, n_rows, rng):
    """Parameters from the prior, and data from them. One column is a rare level."""
    X = np.column_stack([rng.standard_normal(n_rows), np.arange(n_rows) < 6])
    theta = rng.normal(0, PRIOR_SD, 3)
    eta = theta[0] + X @ theta[1:]
    if family in ("logistic", "probit"):
        return theta, X, rng.random(n_rows) < (special.expit if family == "logistic" else special.ndtr)(eta)
    if family == "poisson":
        return theta, X, rng.poisson(np.exp(eta))
    if family == "gaussian":
        sigma = rng.exponential()
        return np.append(theta, sigma), X, rng.normal(eta, sigma)
    shape = rng.exponential(10) if family == "gamma" else rng.standard_normal() ** -2
    y = rng.gamma(shape, np.exp(eta) / shape)
    return np.append(theta, shape), X, np.maximum(y, 1e-300) if family == "gamma" else rng.poisson(y)


def posterior_draws(family, X, y, rng):
    # Default priors depend on y, and calibration needs ones that do not.
    own = {"gaussian": {"sigma": 1}, "gamma": {"shape": 10}, "negative_binomial": {"shape": 1}}.get(family, {})
    model = mc.GLM(X, y, family, prior_scale=dict.fromkeys(["Intercept", "x0", "x1"], PRIOR_SD) | own)
    posterior = sample_quietly(model, chains=1, draws=KEPT, thin=THIN, rng=rng)
    return posterior.draws[0], posterior.method


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n_rows", [30, 1500])
def test_true_parameters_have_uniform_ranks(family, n_rows):
    """Ranks of each parameter, and of the likelihood, which shows errors in the joint spread.

    False alarms: 1 seed in 10,000 for each case.
    """
    rng = np.random.default_rng(0)
    ranks, methods = [], []
    for _ in range(REPLICATES):
        truth, X, y = simulate(family, n_rows, rng)
        draws, method = posterior_draws(family, X, y, rng)
        thetas = np.vstack([truth, draws])
        eta = thetas[:, :1] + thetas[:, 1:3] @ X.T
        quantities = np.column_stack([thetas, row_log_likelihood(family, y, eta, thetas[:, -1:]).sum(axis=1)])
        ranks.append((quantities[1:] < quantities[0]).sum(axis=0))
        methods.append(method)
    if n_rows > 1000 and family in ("logistic", "probit", "poisson", "gamma"):
        assert methods.count("Subsampling") > REPLICATES / 2

    # Random offsets make the ranks exactly uniform. Folding them shows a wrong spread.
    uniform = (np.array(ranks) + rng.random(np.shape(ranks))) / (KEPT + 1)
    p_values = stats.ks_1samp(np.hstack([uniform, np.abs(2 * uniform - 1)]), stats.uniform.cdf).pvalue
    assert p_values.min() > 1e-4 / len(p_values)
