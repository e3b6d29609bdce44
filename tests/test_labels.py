"""Every entry point that takes two labelled inputs aligns them by label, or refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmc as mc
from fastmc import quadrature, subsets, variational
from tests.support.stored import logprior

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((6, 2)), list("uvwxyz"), ["a", "b"])
Y = pd.Series(RNG.integers(1, 9, 6), X.index)
THETA = np.array([0.1, 0.2, 0.3])


def network_loss(y):
    network = mc.nn.HighwayNetwork(X, y, "gaussian", depth=0)
    return [network.loss(np.ones(network.dim)), network.loss(np.ones(network.dim), X, y)]


def data_target(y):
    model = mc.DataTarget(lambda t, x, y: (y * (x @ t), y[:, None] * x), (X, y), 2, logprior=logprior)
    return model.log_density([1, 2])[0]


BY_ROW = {
    "GLM y": lambda y: mc.GLM(X, y, "poisson").log_density(THETA)[0],
    "GLM weights": lambda y: mc.GLM(X, Y, "poisson", weights=y).log_density(THETA)[0],
    "GLM offset": lambda y: mc.GLM(X, Y, "poisson", offset=y).log_density(THETA)[0],
    "GLM trials": lambda y: mc.GLM(X, Y, "logistic", trials=y).log_density(THETA)[0],
    "GLM groups": lambda y: mc.GLM(X, Y, "poisson", groups=y).groups[0].codes,
    "DataTarget": data_target,
    "HighwayNetwork": network_loss,
    "score": lambda y: mc.nn.HighwayRegressor(0, max_evaluations=99, rng=0).fit(X, X.a).score(X, Y, y),
    "VariableSelection": lambda y: subsets.VariableSelection(X, y)({0}),
    "FLID": lambda y: subsets.FLID(y, X)({0, 1}),
    "RandomVariable": lambda y: mc.embedding.RandomVariable(X, y).mean(),
    "Stein": lambda y: mc.diagnostics.kernel_stein_discrepancy(X.a, y),
    "Factor": lambda y: variational.Factor(print, X, y, variational.Normal("mu")).arguments[1],
    "Uniform": lambda y: quadrature.Uniform(X.a, y).high,
    "Gaussian": lambda y: quadrature.Gaussian(X.a, y).cov,
    "GaussianMixture": lambda y: quadrature.GaussianMixture(y, X, np.ones(6)).weights,
    "batch_moments": lambda y: mc.optimize.batch_moments(y, X).g,
}


@pytest.mark.parametrize("entry", BY_ROW)
def test_rows_are_aligned_or_refused(entry):
    call = BY_ROW[entry]
    np.testing.assert_allclose(call(Y[::-1]), call(Y.to_numpy()))
    with pytest.raises(ValueError, match="lacks the label"):
        call(Y.rename({"u": "other"}))


def test_an_index_that_only_counts_rows_is_not_trusted():
    table = X.reset_index(drop=True)
    with pytest.raises(ValueError, match="only counts its rows"):
        mc.GLM(table.sort_values("b")[["a"]], table.b, "gaussian")


SQUARE = pd.DataFrame([[2, 1], [1, 3.0]], X.columns, X.columns)
BY_NAME = {
    "log_density": lambda v: mc.GLM(X, Y, "poisson", intercept=False).log_density(v)[0],
    "bounds": lambda v: mc.Target(np.sum, 2, bounds=v.map(lambda b: (b, None)), names=list(X)).constrain(np.zeros(2)),
    "Coverage": lambda v: subsets.Coverage(X > 0.5, v)(np.eye(6)),
    "mask": lambda v: subsets.Modular(X.mean())(v > 1),
    "scale": lambda v: subsets.VariableSelection(X, Y, prior="normal", scale=v)({0}),
    "kernel": lambda v: subsets.LogDet(SQUARE.set_axis(["a", "b"], axis=1).reindex(columns=v.index, fill_value=0))({0}),
    "covariance": lambda v: quadrature.Gaussian(X.mean(), SQUARE.reindex(index=v.index, columns=v.index)).cov,
}


@pytest.mark.parametrize("entry", BY_NAME)
def test_names_are_aligned_or_refused(entry):
    call, values = BY_NAME[entry], pd.Series({"a": 1.0, "b": 2.0})
    np.testing.assert_allclose(call(values[::-1]), call(values))
    with pytest.raises(ValueError, match="lacks the label 'b'"):
        call(values.rename({"b": "c"}))


@pytest.mark.parametrize("form", [pl.DataFrame, pa.table])
def test_other_tables_keep_their_names_and_refuse_dates(form):
    model = mc.GLM(form(X.to_dict("list")), Y, "poisson")
    assert model.names == ["Intercept", "a", "b"]
    assert model.log_density(THETA)[0] == mc.GLM(X, Y, "poisson").log_density(THETA)[0]
    with pytest.raises(ValueError, match="'day' of X holds Date"):
        mc.GLM(form({"a": list(X.a), "day": list(pd.date_range("2020", periods=6).date)}), Y, "poisson")
