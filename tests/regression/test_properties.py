"""Any table and formula give the right model or a clear error."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmc as mc
from tests.support.refusals import refusing
from tests.support.regression import FAMILIES, policies, regress_briefly
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

BRIEF = {"draws": 4, "warmup": 2, "method": mc.mcmc.NUTS(max_depth=3)}
TABLE = policies(12)


@pytest.fixture(scope="module")
def fit():
    return regress_briefly("claims ~ age + offset(years) + (1 | agent)", TABLE)


@quick(12)
@given(st.data(), st.sampled_from(FAMILIES), st.integers(1, 9))
def test_columns_in_any_form_give_the_same_model(data, family, n):
    x, g = data.draw(tame_arrays(n)), data.draw(tame_arrays(n, 0, 1))
    y = np.arange(n) % 2 + (family == "gamma")
    table = {name: data.draw(forms_of(column)) for name, column in {"x": x, "g": g, "y": y}.items()}
    expected = mc.GLM(x, y, family, groups=g)
    try:
        model = regress_briefly("y ~ x + (1 | g)", table, family, **BRIEF).model
    except ValueError as error:
        assert family == "gaussian" and "sigma collapses" in str(error)  # noqa: PT017, PT018
        return
    theta = np.linspace(0.5, 1, expected.dim)
    assert model.log_density(theta)[0] == pytest.approx(expected.log_density(theta)[0])


@pytest.mark.slow
@quick(40)
@given(st.data(), st.sampled_from(FAMILIES), st.sampled_from(["x", "y", "o", "g", "w"]), st.booleans())
def test_extreme_values_give_a_fit_or_an_error(data, family, wild, grouped):
    table = {"x": TABLE.age[:6], "y": np.arange(6) % 2 + (family == "gamma"), "o": 0, "g": [0, 0, 1, 1, 2, 2], "w": 1}
    table[wild] = data.draw(wild_arrays(6))
    with warnings.catch_warnings(action="ignore"), refusing():
        found = regress_briefly("y ~ x + offset(o)" + " + (1 | g)" * grouped, table, family, weights="w", **BRIEF)
        ranking = mc.compare([found, found])
        assert np.isfinite(found.posterior.draws).all()
        assert not found.predict().isna().any(axis=None)
        assert len(ranking) == 2


@quick(20)
@given(st.integers(0, 4).flatmap(lambda n: wild_arrays((n, 3))))
def test_a_prediction_is_nan_only_where_a_value_is_missing_or_infinite(fit, values):
    new = pd.DataFrame(values, columns=["age", "years", "agent"])
    with warnings.catch_warnings(action="ignore"):
        found, draws = fit.predict(new, rng=0), fit.predict_draws(new, draws=3, rng=0)
    absent = ~np.isfinite(values).all(axis=1)
    assert found["mean"][absent].isna().all()  # as it also is for a heavy tail
    np.testing.assert_array_equal(found.drop(columns="mean").isna(), np.tile(absent[:, None], 3))
    np.testing.assert_array_equal(np.isnan(draws), [absent] * 3)


_WORDS = [
    "age",
    "zone",
    "young",
    "`age`",
    "1",
    "0",
    "2",
    ".",
    "log(",
    "C(",
    "I(",
    "offset(",
    "(1|",
    "'",
    *"()+-*:/|~,^",
]


@quick(150)
@given(st.lists(st.sampled_from(_WORDS), min_size=1, max_size=6))
def test_any_formula_is_refused_or_survives_saving(tmp_path_factory, words):
    right = " ".join(words)
    right += ")" * (right.count("(") - right.count(")"))
    found = None
    with refusing():
        found = regress_briefly(f"claims ~ {right}", TABLE, **BRIEF)
    if found is None:
        return
    found.save(path := tmp_path_factory.getbasetemp() / "any_formula")
    pd.testing.assert_frame_equal(mc.regression.load(path).predict(TABLE), found.predict())
