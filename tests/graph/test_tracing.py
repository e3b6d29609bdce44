"""Tracing is right, or says at once where it failed and what to write."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastmc as mc
from fastmc.graph import TraceError
from tests.support.checks import assert_moments, sample_quietly

X = np.linspace(0, 5, 30)
Y = 1 + 2 * X + np.sin(7 * X)


def auto(function, dim=2, **options):
    return mc.Target(function, dim, grad="auto", **options)


def test_a_line_fit_as_an_emcee_user_writes_it():
    def log_prior(theta):
        intercept, slope = theta
        if -50 < intercept < 50 and -50 < slope < 50:
            return 0.0
        return -np.inf

    def log_probability(theta):
        lp = log_prior(theta)
        if not np.isfinite(lp):
            return -np.inf
        return lp - 0.5 * np.sum((Y - theta[0] - theta[1] * X) ** 2)

    model, design = auto(log_probability), np.column_stack([np.ones(30), X])
    assert not model.calls_python
    assert model.log_density([60, 0])[0] == -np.inf
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert_moments(mc.sample(model, rng=0), np.linalg.lstsq(design, Y)[0], sds)


def test_every_branch_is_kept():
    def logp(x):
        assert x[1] < 900
        if x[0] > 700:
            return -np.sqrt(x[0]) * max(x[1], 2.0)
        return -abs(x[1]) if x[0] < -700 else -x @ x

    model = auto(logp)
    for point, gradient in [
        ([900, 3], [-0.05, -30]),
        ([900, 1], [-1 / 30, 0]),
        ([-900, 1], [0, -1]),
        ([1, 2], [-2, -4]),
    ]:
        np.testing.assert_allclose(np.hstack(model.log_density(point)), [logp(np.array(point)), *gradient])
    assert np.isnan(model.log_density([0, 1000])[0])


def fills_a_plain_array(x):
    values = np.zeros(2)
    values[0] = x[0]
    return values.sum()


def swallows(x):
    try:
        return math.exp(x[0])
    except Exception:
        return 0.0 * x[0]


def adds_to_a_plain_array(x):
    values = np.zeros(2)
    values += x
    return values.sum()


def waits(x):
    while x[0] > 1:
        x = x / 2
    return x[0]


@pytest.mark.parametrize(
    ("function", "line", "remedy"),
    [
        (lambda x: math.exp(x[0]), "math.exp", "np.exp"),
        (fills_a_plain_array, "values[0] = x[0]", "like="),
        (adds_to_a_plain_array, "values += x", "a = a + b"),
        (lambda x: special.expit(np.asarray(x)).sum(), "expit", "leave out np.asarray"),
        (swallows, "math.exp", "np.exp"),
        (lambda x: special.logsumexp(x), "logsumexp", "np.logaddexp.reduce"),
        (lambda x: stats.norm.logpdf(x).sum(), "stats.norm", "fastmc.dist"),
        (lambda x: X[int(x[0])], "int(", "np.where"),
        (lambda x: x[x > 0].sum(), "x > 0", "np.where"),
        (lambda x: np.sort(x)[0], "np.sort", "sort is not among"),
        (lambda x: np.sum(x, where=[True, False]), "where=", "keyword"),
        (lambda x: (x[0] * np.ma.masked_less(X, 1)).sum(), "masked_less", "masked"),
        (lambda x: sum(max(x[0], t) for t in X[:9]), "max(x[0], t)", "np.maximum"),
        (waits, "while", "np.where"),
        (lambda x: sum(x[0] * t for t in range(10**9)), "10**9", "whole arrays"),
        (lambda x: (x[0] * np.ones((10**5, 1)) * np.ones(10**5)).sum(), "10**5", "broadcast"),
    ],
)
def test_what_cannot_be_traced_names_its_line_and_remedy(function, line, remedy):
    with pytest.raises(TraceError, match=rf"line \d+ of .*test_tracing.py.*{re.escape(line)}.*{re.escape(remedy)}"):
        auto(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x @ x * np.random.default_rng().random(),
        lambda x: -x @ x * (1 + isinstance(x, np.ndarray)),
        lambda x, calls=[]: -x @ x * len(calls.append(0) or calls),
        lambda x: (pd.Series([1.0, np.nan]) * x[0]).sum(),
    ],
)
def test_replay_shows_what_tracing_cannot_see(function):
    with pytest.raises(TraceError, match="its trace gives"):
        auto(function)


def test_replay_after_sampling_sees_the_region_that_matters():
    model = auto(lambda x: -((x[0] - 50) ** 2) + (isinstance(x, np.ndarray) and x[0] > 40), 1)
    with pytest.raises(TraceError, match="its trace gives"):
        sample_quietly(model, rng=0)


def test_a_function_that_loses_digits_is_not_blamed():
    def logp(x):
        chance = 1 / (1 + np.exp(-20 * x[0] * X))
        return np.sum(np.log(1 - chance)) + np.log(1 - special.expit(17 * x[1]))

    assert np.isfinite(auto(logp).log_density([0.1, 0.1])[0])


def test_box_priors_in_their_usual_forms():
    def returning(x):
        for value in x:
            if value < -10 or value > 10:
                return -np.inf
        return -x @ x

    def adding(x):
        return sum(0.0 if -10 < value < 10 else -np.inf for value in x) - x @ x

    for function, dim in [(returning, 60), (adding, 4)]:
        model = auto(function, dim)
        assert [model.log_density(np.full(dim, value))[0] for value in (1, 11)] == [-dim, -np.inf]


def test_missing_data_are_refused():
    with pytest.raises(ValueError, match="NaN, at row 3"):
        auto(lambda x: -np.sum((np.where(np.arange(30) == 3, np.nan, Y) - x[0]) ** 2))


def test_changed_data_are_refused():
    y = Y.copy()
    model = auto(lambda x: -np.sum((y - x[0]) ** 2), 1)
    posterior = mc.sample(model, rng=0)
    y[3] += 1e-6
    for run in (lambda: mc.sample(model), lambda: posterior.extend(5), lambda: mc.variational.fit(model)):
        with pytest.raises(ValueError, match="data have changed"):
            run()


def test_a_functions_own_errors_reach_the_user_as_they_are():
    with pytest.raises(IndexError, match="out of bounds"):
        auto(lambda x: x[5])
    for function in (lambda x: x, lambda x: (x[0], x), lambda x: None):
        with pytest.raises(ValueError, match="must return one number"):
            auto(function)


def test_rows_are_offered_only_where_each_reads_its_own():
    def model(loglik):
        return mc.DataTarget(loglik, (X, Y), 2, logprior=lambda t: -t @ t, grad="auto", bounds=[None, (0, None)])

    assert model(lambda t, x, y: -((y - t[0] * x) ** 2) / t[1]).offers("rows")
    assert not model(lambda t, x, y: -((y - np.cumsum(t[0] * x)) ** 2)).offers("rows")
    assert not model(lambda t, x, y: t[0] * y - np.log(np.exp(t[0] * x).sum())).offers("rows")
