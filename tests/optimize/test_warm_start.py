import numpy as np
import pytest

import fastmc as mc
from fastmc.models.design import scattered_rows
from fastmc.optimize import expand
from fastmc.optimize.expansion import Passes, newton, null_point
from tests.support.targets import glm_data


def assert_reaches_the_mode(model, monkeypatch):
    """Returns the full passes with the subsample's help, and without it."""
    passes, evaluate = [], Passes.evaluate
    monkeypatch.setattr(Passes, "evaluate", lambda self, *a, **k: passes.append(self.model) or evaluate(self, *a, **k))
    warm = expand(model)
    n_warm = passes.count(model)
    cold = newton(Passes(model, model.design, model.response, 1), null_point(model))
    assert np.linalg.norm(cold.root @ (warm.mode - cold.mode)) < 0.1
    return n_warm, passes.count(model) - n_warm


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
