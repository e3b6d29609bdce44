import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastmc as mc
from fastmc.subsets import VariableSelection
from tests.support.subsets import all_masks, probabilities


def small_table():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(25, 4)) + rng.normal(size=(25, 1))) * [1, 10, 0.1, 3] + [5, 0, 2, -40]
    return X, 3 + X[:, 0] - 4 * X[:, 2] + rng.normal(size=25)


@pytest.mark.parametrize("prior", ["g", "normal"])
def test_averaged_coefficients_match_the_conjugate_formulas(prior):
    X, y = small_table()
    F = VariableSelection(X, y, **({"g": 7} if prior == "g" else {"prior": prior, "scale": 2, "noise_prior": (3, 1.5)}))
    masks, centred, response = all_masks(4), X - X.mean(axis=0), y - y.mean()
    means, variances = np.zeros((2, 16, 4))
    for mask, mean, variance in zip(masks, means, variances, strict=True):
        A = centred[:, mask]
        cov = np.linalg.inv(A.T @ A + (A.T @ A / 7 if prior == "g" else np.eye(mask.sum()) / 4))
        mean[mask], (df, squares) = cov @ A.T @ response, (24, 0) if prior == "g" else (27, 4.5)
        variance[mask] = np.diag(cov) * (squares + response @ (response - centred @ mean)) / (df - 2)
    shares = probabilities(F(masks))
    result, mean = mc.WeightedSample(masks, shares, F.variables, "all sets"), shares @ means
    found = F.coefficients(result)
    assert_allclose([found.mean, found.sd**2], [mean, shares @ (variances + means**2) - mean**2], rtol=1e-8)
    assert_allclose([F.predict(result, X), found.intercept + X @ mean], [y.mean() + centred @ mean] * 2)
    # About 4,000 effective draws give an error of 0.016 sd. False alarms: under 1 seed in 10,000.
    assert (abs(F.coefficients(mc.sample(F, rng=0)).mean - mean) < 0.1 * found.sd).all()


def test_predictions_match_columns_by_name_and_refuse_other_results():
    X, y = small_table()
    table = pd.DataFrame(X, columns=list("abcd"))
    post = mc.subsets.smc(F := VariableSelection(table, y), particles=400, rng=0)
    assert_allclose(F.predict(post, table[list("dcab")]), F.predict(post, X))
    with pytest.raises(ValueError, match="3 columns"):
        F.predict(post, X[:, :3])
    with pytest.raises(ValueError, match="For one row"):
        F.predict(post, X[0])
    with pytest.raises(ValueError, match="these 3 columns"):
        VariableSelection(X[:, :3], y).coefficients(post)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(80, 300), pytest.param(200, 2000, marks=pytest.mark.slow)])
def test_wide_selection_converges_by_default(rows, columns):
    rng, true = np.random.default_rng(0), [3, 20, 41]
    X = lfilter([0.714], [1, -0.7], rng.normal(size=(rows, columns)))
    post = mc.sample(VariableSelection(X, X[:, true] @ [1.5, -1.5, 1.2] + rng.normal(size=rows)), rng=0)
    assert not post.problems
    assert post.inclusion[true].min() > 0.9
    assert post.stats["size"].mean(axis=1).max() < 10
