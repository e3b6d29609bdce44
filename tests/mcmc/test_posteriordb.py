"""Default NUTS against six reference posteriors from posteriordb (Magnusson, Bürkner and Vehtari)."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import fastmc as mc
from tests.support.checks import sample_quietly

FOLDER = os.environ.get("FASTMC_POSTERIORDB")
FREE, POSITIVE, UNIT = (None, None), (0, None), (0, 1)


def half_cauchy(value, scale):
    return -np.log1p((value / scale) ** 2), -2 * value / (scale**2 + value**2)


def regression(X, y, prior_precision, sigma_prior):
    def logp(theta):
        beta, sigma = theta[:-1], theta[-1]
        z = (y - X @ beta) / sigma
        prior, prior_slope = sigma_prior(sigma)
        value = prior - len(y) * np.log(sigma) - 0.5 * (z @ z + prior_precision * beta @ beta)
        return value, np.append(z @ X / sigma - prior_precision * beta, prior_slope + (z @ z - len(y)) / sigma)

    return logp, [FREE] * X.shape[1] + [POSITIVE], lambda draws: draws


def kidiq(kid_score, mom_iq, **_):
    return regression(np.column_stack([np.ones(len(mom_iq)), mom_iq]), kid_score, 0, lambda s: half_cauchy(s, 2.5))


def sblrc(X, y, **_):
    return regression(X, y, 0.01, lambda s: (-(s**2) / 200, -s / 100))


def ark(y, K, **_):
    lags = [y[K - k : -k] for k in range(1, K + 1)]
    return regression(np.column_stack([np.ones(len(y) - K), *lags]), y[K:], 0.01, lambda s: half_cauchy(s, 2.5))


def eight_schools(y, sigma, **_):
    def logp(theta):
        z, mu, tau = theta[:8], theta[8], theta[9]
        pull = (y - mu - tau * z) / sigma**2
        prior, prior_slope = half_cauchy(tau, 5)
        value = prior - mu**2 / 50 - 0.5 * (z @ z + pull**2 @ sigma**2)
        return value, np.append(tau * pull - z, [pull.sum() - mu / 25, pull @ z + prior_slope])

    def report(draws):
        return np.concatenate([draws[..., 8:9] + draws[..., 9:] * draws[..., :8], draws[..., 8:]], axis=-1)

    return logp, [FREE] * 9 + [POSITIVE], report


def garch11(y, sigma1, **_):
    """The last parameter is beta1's share of 1 - alpha1."""

    def logp(theta):
        mu, alpha0, alpha1, share = theta
        beta, error = share * (1 - alpha1), y - mu
        variance = lfilter([1], [1, -beta], np.append(sigma1**2, alpha0 + alpha1 * error[:-1] ** 2))
        direct = 0.5 * (error**2 / variance - 1) / variance
        adjoint = lfilter([1], [1, -beta], direct[::-1])[::-1][1:]
        beta_slope = adjoint @ variance[:-1]
        gradient = [
            (error / variance).sum() - 2 * alpha1 * adjoint @ error[:-1],
            adjoint.sum(),
            adjoint @ error[:-1] ** 2 - share * beta_slope - 1 / (1 - alpha1),
            (1 - alpha1) * beta_slope,
        ]
        return np.log1p(-alpha1) - 0.5 * (np.log(variance) + error**2 / variance).sum(), gradient

    def report(draws):
        return np.concatenate([draws[..., :3], draws[..., 3:] * (1 - draws[..., 2:3])], axis=-1)

    return logp, [FREE, POSITIVE, UNIT, UNIT], report


def gauss_mix(y, **_):
    """The second parameter is the gap between the means."""

    def logp(theta):
        mu, sigma, share = np.cumsum(theta[:2]), theta[2:4], np.array([theta[4], 1 - theta[4]])
        z = (y - mu[:, None]) / sigma[:, None]
        terms = np.log(share / sigma)[:, None] - 0.5 * z**2
        belongs = expit(terms - terms[::-1])
        mu_slope = (belongs * z).sum(axis=1) / sigma - mu / 4
        sigma_slope = (belongs * (z**2 - 1)).sum(axis=1) / sigma - sigma / 4
        share_slope = (belongs.sum(axis=1) + 4) / share
        value = (terms.max(axis=0) - np.log(belongs.max(axis=0))).sum()
        value += 4 * np.log(share).sum() - (mu @ mu + sigma @ sigma) / 8
        return value, [mu_slope.sum(), mu_slope[1], *sigma_slope, share_slope[0] - share_slope[1]]

    def report(draws):
        return np.concatenate([np.cumsum(draws[..., :2], axis=-1), draws[..., 2:]], axis=-1)

    return logp, [FREE, POSITIVE, POSITIVE, POSITIVE, UNIT], report


@pytest.mark.skipif(not FOLDER, reason="set FASTMC_POSTERIORDB to the folder of reference posteriors")
@pytest.mark.parametrize("model", [eight_schools, kidiq, sblrc, ark, garch11, gauss_mix])
def test_default_nuts_matches_the_reference(model):
    """Means and sds within 4 combined standard errors. False alarms: 1 seed in 230, over all 70 comparisons."""
    entry = json.loads(Path(FOLDER, f"{model.__name__}.json").read_text())
    logp, bounds, report = model(**{name: np.array(values) for name, values in entry["data"].items()})
    with np.errstate(all="ignore"):
        posterior = sample_quietly(mc.Target(logp, len(bounds), grad=True, bounds=bounds), rng=0)
    assert [problem for problem in posterior.problems if "divergent" not in problem] == []
    assert posterior.stats["diverging"].mean() < 0.005

    ours = mc.diagnostics.describe_chains(report(posterior.draws))
    for column, our_error, their_error in [("mean", "mcse", "mcse_mean"), ("sd", "mcse_sd", "mcse_sd")]:
        value, error = np.array([(row[column], row[their_error]) for row in entry["reference"].values()]).T
        assert np.abs((ours[column] - value) / np.hypot(ours[our_error], error)).max() < 4
