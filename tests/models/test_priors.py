import numpy as np
import pandas as pd
import pytest

import fastmc as mc

TABLE = pd.DataFrame({"dose": [1.0, 2, 4, 3], "age": [30, 50, 40, 20]})
Y = [0, 1, 1, 0]


def test_without_an_intercept_the_prior_reaches_the_level_of_y():
    """The tolerance is over 50 Monte Carlo sds."""
    X = np.eye(2)[np.arange(20) % 2]
    y = X @ [36.8, 37.2] + 0.2 * np.random.default_rng(0).standard_normal(20)
    model = mc.GLM(X, y, "gaussian", intercept=False)
    np.testing.assert_allclose(mc.sample(model, rng=0).summary()["mean"][:2], y @ X / 10, atol=0.1)
    assert model.priors.scales[0].scale == pytest.approx(y.std(), rel=1e-3)


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_labelled_priors_are_matched_by_name(form):
    model = mc.GLM(TABLE, Y, "logistic", prior_scale=form({"age": 3, "dose": 2}), prior_mean=form({"age": 1}))
    assert repr(model) == repr(mc.GLM(TABLE, Y, "logistic", prior_scale=[None, 2, 3], prior_mean=[None, None, 1]))
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        mc.GLM(TABLE, Y, "logistic", prior_scale=form({"doses": 1}))


@pytest.mark.parametrize("name", ["sigma", "Intercept"])
def test_a_reserved_name_is_explained(name):
    with pytest.raises(ValueError, match=f"reserves the name {name!r}"):
        mc.GLM(TABLE.rename(columns={"age": name}), Y, "gaussian")
    with pytest.raises(ValueError, match=f"reserves the name {name!r}"):
        mc.regression.regress(f"dose ~ {name}", TABLE.rename(columns={"age": name}), "gaussian")


def test_a_categorical_column_is_not_taken_for_a_slope():
    table = TABLE.astype({"age": "category"})
    for X in (table, table["age"], table["age"].array):
        with pytest.raises(ValueError, match="categorical"):
            mc.GLM(X, Y, "logistic")
