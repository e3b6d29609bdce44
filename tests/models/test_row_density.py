import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastmc as mc
from fastmc.models import DataTarget
from tests.support.checks import sample_quietly
from tests.support.row_models import LOGLIK, loglik, logprior, robust_data, robust_regression

ROW_LAWS = {
    "logistic": lambda eta, extra: stats.bernoulli(special.expit(eta)),
    "probit": lambda eta, extra: stats.bernoulli(special.ndtr(eta)),
    "poisson": lambda eta, extra: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta, extra: stats.nbinom(extra, extra / (extra + np.exp(eta))),
    "gamma": lambda eta, extra: stats.gamma(extra, scale=np.exp(eta) / extra),
    "gaussian": lambda eta, extra: stats.norm(eta, extra),
}


def assert_consistent(model, point, rng):
    """The rows add up to the model's density, and batches, squares and gradients agree with single rows."""
    density, everything = model.rows, np.arange(model.n_rows)
    assert model.offers("rows")
    values, gradients = density.evaluate_each(point, everything)
    prior, prior_gradient = density.evaluate_prior(point)
    for value, gradient in (model.density.evaluate(point), density.evaluate(point)):
        np.testing.assert_allclose(prior + values.sum(), value, rtol=1e-11)
        np.testing.assert_allclose(prior_gradient + gradients.sum(axis=0), gradient, rtol=1e-9, atol=1e-9)
    for j, step in enumerate(1e-6 * np.eye(model.dim)):
        ahead, behind = (density.evaluate_each(point + sign * step, everything)[0] for sign in (1, -1))
        np.testing.assert_allclose(gradients[:, j], (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)
    for size in (0, 1, 7, 32, 77):
        rows, scales = rng.integers(model.n_rows, size=size), rng.uniform(0, 3, size)
        scaled = scales[:, None] * gradients[rows]
        expected = scales * values[rows], scaled.sum(axis=0), (scaled**2).sum(axis=0)
        for found, wanted in zip(density.evaluate_batch(point, rows, scales), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-10)


@pytest.mark.vector
@pytest.mark.parametrize("family", ROW_LAWS)
@pytest.mark.parametrize(("columns", "order", "extras"), [(9, "C", False), (3, "F", True), (0, "C", False)])
def test_glm_rows_match_scipy(family, columns, order, extras):
    rng = np.random.default_rng(0)
    X = np.array(rng.standard_normal((301, columns)) + 1, order=order)
    y = ROW_LAWS[family](np.zeros(301), 2.0).rvs(random_state=rng)
    weights, offset = (rng.integers(0, 4, 301), rng.uniform(-1, 1, 301)) if extras else (np.ones(301), np.zeros(301))
    model = mc.GLM(X, y, family, intercept=not extras, **({"weights": weights, "offset": offset} if extras else {}))
    points = 0.3 * rng.standard_normal((2, model.dim))
    assert_consistent(model, points[0], rng)

    def exact(theta):
        eta = offset + (X @ theta[:columns] if extras else theta[0] + X @ theta[1 : columns + 1])
        law = ROW_LAWS[family](eta, theta[-1])
        return weights * (law.logpdf(y) if family in ("gamma", "gaussian") else law.logpmf(y))

    first, second = (model.rows.evaluate_each(point, np.arange(301))[0] for point in points)
    thetas = model.constrain(points)
    np.testing.assert_allclose(first - second, exact(thetas[0]) - exact(thetas[1]), atol=1e-10)
    np.testing.assert_allclose(first.sum(), exact(thetas[0]).sum())


@pytest.mark.vector
@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25])
def test_glm_rows_count_each_column_once_at_any_width(columns):
    """A row's last vector overlaps the one before, unless the columns fill whole vectors."""
    rng = np.random.default_rng(0)
    X = np.full((80, columns + 2), np.nan)[:, 1:-1]  # a read past either end of a row shows
    X[:], y = rng.standard_normal(X.shape), rng.integers(2, size=80)
    model, point = mc.GLM(X, y, "logistic"), 0.3 * rng.standard_normal(columns + 1)
    design = np.c_[np.ones(80), (X - X.mean(axis=0)) / X.std(axis=0)]
    eta = design @ point
    values, gradients = ROW_LAWS["logistic"](eta, None).logpmf(y), (y - special.expit(eta))[:, None] * design
    for size in (1, 5, 31, 32, 33, 70):
        rows = rng.integers(80, size=size)
        expected = values[rows], gradients[rows].sum(axis=0), (gradients[rows] ** 2).sum(axis=0)
        for found, wanted in zip(model.rows.evaluate_batch(point, rows), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("compiled", [False, True])
def test_data_target_is_the_users_sum_with_a_jacobian(compiled):
    X, y = robust_data(9000)
    model, point = robust_regression(X, y, compiled), np.array([0.1, -0.2, 0.3, 0.7])
    assert model.calls_python is not compiled
    assert_consistent(model, point, np.random.default_rng(0))
    theta = model.constrain(point)
    expected = loglik(theta, X, y)[0].sum() + logprior(theta)[0]
    assert model.log_density(theta)[0] == pytest.approx(expected)
    assert model.density.evaluate(point)[0] == pytest.approx(expected + point[-1])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, pd.DataFrame, np.ndarray.tolist, np.float32, np.int16, lambda X: X[::-1].copy()[::-1]],
)
def test_any_array_gives_the_result_of_a_clean_one(compiled, convert):
    X, y = robust_data(50)
    X, point = X.round(), np.full(4, 0.1)
    found = robust_regression(convert(X), pd.Series(y), compiled).density.evaluate(point)
    clean = robust_regression(X, y, compiled).density.evaluate(point)
    np.testing.assert_allclose(np.append(*found), np.append(*clean), rtol=1e-13)


def test_integers_can_index_and_arguments_can_be_overwritten():
    def by_group(theta, group, y):
        y -= theta[group]
        theta[:] = np.nan
        return -0.5 * y**2, np.eye(2)[group] * y[:, None]

    y = np.array([1.0, 2.0, 3.0])
    model = DataTarget(by_group, (np.array([0, 1, 1], np.uint8), y), 2, logprior=logprior)
    np.testing.assert_array_equal(model.log_density([0, 0])[1], [1, 5])
    np.testing.assert_array_equal(y, [1, 2, 3])


@pytest.mark.parametrize("method", [None, mc.mcmc.HMC(), mc.mcmc.AdaptiveMetropolis()], ids=repr)
def test_full_data_samplers_read_every_row(method):
    model = pickle.loads(pickle.dumps(robust_regression(*robust_data(100))))
    posterior = sample_quietly(model, method, chains=1, warmup=10, draws=10, rng=0)
    assert posterior.exact
    assert (posterior.stats["rows_read"] % 100 == 0).all()
    assert posterior.stats["rows_read"].min() >= 100


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (np.ones((3, 2)), TypeError, "tuple of arrays"),
        ((), ValueError, "empty"),
        ([1.0, 2.0], ValueError, "one number"),
        ((np.ones(3), np.ones(4)), ValueError, r"data\[1\] has 4 rows"),
        ((np.ones((0, 2)),), ValueError, "no rows"),
        ((pd.DataFrame({"a": [1, np.nan]}),), ValueError, "row 1, column 'a'"),
        ((["a", "b"],), ValueError, "not a number"),
    ],
)
def test_bad_data_are_refused(data, error, message):
    with pytest.raises(error, match=message):
        DataTarget(loglik, data, 2, logprior=logprior)


@pytest.mark.parametrize(
    ("likelihood", "prior", "error", "message"),
    [
        (lambda theta, y: y, logprior, ValueError, "a pair"),
        (lambda theta, y: (y.sum(), theta), logprior, ValueError, "without summing"),
        (lambda theta, y: (y, np.ones((2, 3))), logprior, ValueError, r"\(2, 3\), not \(3, 2\)"),
        (lambda theta, y: (y, None), logprior, TypeError, "real numbers"),
        (lambda theta, y: 1 / 0, logprior, ZeroDivisionError, r"evaluating loglik at \[1., 2.\]"),
        (loglik, lambda theta: 0.0, ValueError, "logprior must return"),
        (numba.cfunc(LOGLIK)(lambda a, b, c, d, e, f: 0), logprior, RuntimeError, "returned 0"),
        ("text", logprior, TypeError, "loglik must be a function"),
    ],
)
def test_faults_in_the_functions_reach_the_caller(likelihood, prior, error, message):
    with pytest.raises(error, match=message):
        DataTarget(likelihood, (np.ones(3),), 2, logprior=prior).log_density([1, 2])
