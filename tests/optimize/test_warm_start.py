import numpy as np
import pytest

import fastmc as mc
from fastmc._common.subsamples import scattered_rows
from fastmc.linear.likelihood import Likelihood
from tests.support.targets import glm_data


def assert_reaches_the_mode(model, monkeypatch):
    """Returns the full passes with the subsample's help, and without it."""
    linear, passes, sums = model.linear.with_(), [], Likelihood.sums
    monkeypatch.setattr(Likelihood, "sums", lambda self, *arguments: passes.append(self) or sums(self, *arguments))
    warm = linear.expand(1)
    n_warm = passes.count(linear.likelihood)
    cold = linear.climb(linear.expand_at(linear.null_point, -np.inf, 1), 1)
    assert np.linalg.norm(cold.root @ (warm.mode - cold.mode)) < 0.1
    return n_warm, passes.count(linear.likelihood) - n_warm


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson", "negative_binomial", "gamma"])
def test_a_subsample_saves_passes(family, monkeypatch):
    warm, cold = assert_reaches_the_mode(mc.GLM(*glm_data(family, 50_000, 8), family), monkeypatch)
    assert warm < cold


def test_an_outlier_that_the_subsample_misses_does_no_harm(monkeypatch):
    X, y = glm_data("poisson", 20_000, 1)
    missed = np.setdiff1d(np.arange(len(y)), scattered_rows(len(y), 1000))[:2]
    X[missed, 0] = 3000, -3000
    warm, cold = assert_reaches_the_mode(mc.GLM(X, y, "poisson", prior_scale=1), monkeypatch)
    assert warm <= cold + 2


def test_a_subsample_with_no_weight_is_skipped(monkeypatch):
    X, y = glm_data("logistic", 20_000, 1)
    weights = np.ones(len(y))
    weights[scattered_rows(len(y), 1000)] = 0
    warm, cold = assert_reaches_the_mode(mc.GLM(X, y, "logistic", weights=weights), monkeypatch)
    assert warm == cold
