"""Methods other than NUTS work on grouped models in their good coordinates."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import fastmc as mc
from tests.support.checks import ignoring_problems

_rng = np.random.default_rng(0)
G, X = np.arange(100) // 5, _rng.standard_normal(100)
Y = X + 0.3 * _rng.standard_normal(20)[G] + _rng.standard_normal(100)
MODEL = mc.GLM(X, Y, "gaussian", groups=G, prior_scale={"Intercept": 2, "x0": 2, "sigma": 1, "sd(group)": 1})


@pytest.fixture(scope="module")
def exact():
    """The log evidence, and the mean and sd of the groups' sd. Given the two sds, y is normal."""
    taus, sigmas, logs = (np.arange(200) + 0.5) / 100, np.linspace(0.6, 1.6, 101), []
    for tau in taus:
        values, vectors = np.linalg.eigh(4 + 4 * np.outer(X, X) + tau**2 * (G[:, None] == G))
        rows = stats.norm.logpdf(Y @ vectors, 0, np.sqrt(values + sigmas[:, None] ** 2)).sum(axis=1)
        logs.append(logsumexp(rows - sigmas) + stats.halfnorm.logpdf(tau))
    mean = np.average(taus, weights=(weights := np.exp(logs - np.max(logs))))
    return logsumexp(logs) + 2 * np.log(0.01), mean, np.sqrt(np.average((taus - mean) ** 2, weights=weights))


def test_vi_finds_the_groups_sd(exact):
    with ignoring_problems():
        draws = mc.variational.fit(MODEL, rng=0)["sd(group)"]
    assert abs(draws.mean() - exact[1]) < 0.25 * exact[2]
    assert draws.std() == pytest.approx(exact[2], rel=0.3)


def test_smcs_evidence_matches_quadrature(exact):
    """False alarms: 1 seed in 10,000."""
    result = mc.importance.smc(MODEL, rng=0)
    assert abs(result.log_evidence - exact[0]) < 4.5 * result.log_evidence_se < 1
    assert result.weights @ result["sd(group)"] == pytest.approx(exact[1], abs=0.2 * exact[2])


def test_laplaces_bound_is_below_the_evidence_and_near_it(exact):
    with ignoring_problems():
        assert exact[0] - 2 < mc.variational.laplace(MODEL, rng=0).elbo < exact[0]
