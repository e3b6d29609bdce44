"""Every kind of model through every method: each cell is a checked answer, or the standard refusal."""

import functools

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import fastmc as mc
from tests.support.catalogue import METHODS, MODELS, model_of
from tests.support.checks import ignoring_problems

KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * (kind == "pymc")) for kind in MODELS]


@functools.cache
def reference(kind):
    """Means, sds and the log evidence, by importance sampling on `log_density` from a wide copy of a long run."""
    if kind == "sets":
        chances = expit([-1.0, 0.2, 1.5])
        return chances, np.sqrt(chances * (1 - chances)), -np.log(1 - chances).sum()
    model, rng = (
        model_of({"dask": "logistic", "dask program": "program", "no gradient": "target"}.get(kind, kind)),
        np.random.default_rng(0),
    )
    draws = mc.sample(model, mc.mcmc.NUTS(), draws=5000, rng=0).draws.reshape(-1, model.dim)
    z, factor = rng.standard_normal((6000, model.dim)), 1.05 * np.linalg.cholesky(np.cov(draws.T))
    logs = np.array([model.log_density(point)[0] for point in draws.mean(axis=0) + z @ factor.T])
    logs += (z**2 + np.log(2 * np.pi)).sum(axis=1) / 2 + np.log(np.diag(factor)).sum()
    return draws.mean(axis=0), draws.std(axis=0), logsumexp(logs) - np.log(len(z))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_cell(kind, method):
    """The limits are over five Monte Carlo errors of the least precise method."""
    (run, takes), model = METHODS[method], model_of(kind)
    if kind not in takes:
        with pytest.raises(ValueError, match=f"needs .*, which this {type(model).__name__} does not offer. It takes"):
            run(model, rng=1)
        return
    with ignoring_problems():
        result, (mean, sd, log_evidence) = run(model, rng=1), reference(kind)
    if method == "early stopping":
        assert -np.inf < result.bound < log_evidence + 5 * result.se
    elif method == "minimize":
        assert np.abs((result.x - mean) / sd).max() < 1.5
    else:
        summary = result.summary()
        assert np.abs((summary["mean"] - mean) / sd).max() < 0.35
        np.testing.assert_allclose(summary["sd"], sd, rtol=0.25)
        if isinstance(result, mc.WeightedSample):
            assert result.log_evidence == pytest.approx(log_evidence, abs=0.1 + 5 * result.log_evidence_se)
