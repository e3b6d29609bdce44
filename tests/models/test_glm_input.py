import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmc as mc
from tests.support.checks import sample_quietly

RNG = np.random.default_rng(0)
X = RNG.integers(0, 2, (70, 3)).astype(float) * [1, 3, 1] + RNG.integers(0, 40, (70, 3)) * [0, 1, 2]
Y = RNG.integers(0, 2, 70).astype(float)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


INDEX = RNG.permutation(70)


def mixed_table(types):
    return pd.DataFrame(X, columns=["a", "b c", "<d>"], index=INDEX).astype(
        dict(zip(["a", "b c", "<d>"], types, strict=True))
    )


FORMS = {
    "fortran": (np.asfortranarray(X), Y),
    "reversed": (X[::-1].copy()[::-1], Y[::-1].copy()[::-1]),
    "strided": (np.repeat(X, 2, axis=1)[:, ::2], np.repeat(Y, 2)[::2]),
    "read-only": (read_only(X), read_only(Y)),
    "float32": (X.astype(np.float32), Y.astype(np.float32)),
    "int and bool": (X.astype(int), Y.astype(bool)),
    "big-endian": (X.astype(">f8"), Y.astype(">i4")),
    "unaligned": (np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape), Y),
    "lists": (X.tolist(), Y.tolist()),
    "objects": (X.astype(object), Y.astype(object)),
    "unmasked": (np.ma.array(X), np.ma.array(Y)),
    "sparse": (sparse.csr_array(X), Y),
    "y as a column": (X, Y[:, None]),
    "mixed table": (mixed_table([bool, np.int8, np.float32]), pd.Series(Y, INDEX)),
    "nullable table": (mixed_table(["boolean", "Int64", "Float64"]), pd.DataFrame({"y": Y}, INDEX, dtype="Int64")),
}


def draws_of(X, y, family):
    return sample_quietly(mc.GLM(X, y, family), draws=10, warmup=10, chains=1, rng=0).draws


@pytest.mark.parametrize("family", ["logistic", "gaussian"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_data_gives_the_same_draws(form, family):
    np.testing.assert_array_equal(draws_of(*FORMS[form], family), draws_of(X, Y, family))


def test_the_callers_data_are_neither_changed_nor_copied():
    given = {"X": X.copy(), "y": Y.copy(), "weights": np.full(70, 2.0), "trials": np.full(70, 3.0)}
    before = {name: values.copy() for name, values in given.items()}
    model = mc.GLM(family="logistic", **given)
    sample_quietly(model, draws=10, rng=0)
    np.testing.assert_equal(given, before)
    assert np.shares_memory(model.design.X, given["X"])


def test_names():
    assert mc.GLM(FORMS["mixed table"][0], Y, "gaussian").names == ["Intercept", "a", "b c", "<d>", "sigma"]
    assert mc.GLM(X, Y + 1, "gamma", intercept=False).names == ["x0", "x1", "x2", "shape"]
    assert mc.GLM(pd.Series(Y, name="dose"), Y, "poisson").names == ["Intercept", "dose"]


def changed(array, place, value):
    array = array.astype(type(value) if isinstance(value, float) else object)
    array[place] = value
    return array


REFUSED = [
    ({"X": changed(X, (5, 1), np.nan)}, "X is nan at row 5, column 'x1'"),
    ({"X": changed(X, (0, 2), np.inf), "names": list("abc")}, "X is inf at row 0, column 'c'"),
    ({"X": changed(X, (9, 0), np.nan), "weights": 1 - np.eye(70)[9]}, "row 9, column 'x0'"),
    ({"X": np.ma.masked_array(X, np.eye(70, 3, -4))}, "row 4, column 'x0'"),
    ({"X": pd.DataFrame({"n": pd.array([None, *range(69)], "Int64")})}, "row 0, column 'n'"),
    ({"X": pd.DataFrame({"n": Y, "town": "Oslo"})}, "'Oslo' at row 0, column 'town'"),
    ({"X": changed(X, (3, 2), "n/a").tolist()}, "'n/a' at row 3, column 2"),
    ({"X": X * 1e200}, "Column 'x0' of X is too large"),
    ({"X": X[:0], "y": Y[:0]}, "no rows"),
    ({"X": [[1, 2], [3]], "y": [0, 1]}, "rectangular"),
    ({"X": np.zeros((70, 5001))}, "at most 5,000"),
    ({"y": Y[1:]}, r"y has shape \(69,\), but must have 70"),
    ({"y": changed(Y, 7, np.nan)}, "y is nan at row 7"),
    ({"y": Y + 1}, "y is 2 at row .* must be 0 or 1"),
    ({"y": 0.7 * Y}, "y is 0.7"),
    ({"y": changed(Y, 2, 0.2), "family": "poisson"}, "y is 0.2 at row 2.*whole number"),
    ({"y": changed(Y + 1, 4, 0.0), "family": "gamma"}, "y is 0 at row 4.*positive"),
    ({"weights": changed(Y, 3, -1.0)}, "weights is -1 at row 3"),
    ({"weights": 0 * Y}, "no data"),
    ({"y": 3 * Y, "trials": 2}, "y is 3.*trials"),
    ({"trials": 2, "family": "poisson"}, "trials applies"),
    ({"offset": changed(Y, 1, -np.inf)}, "offset is -inf at row 1"),
    ({"offset": changed(Y, 4, -1e308)}, r"offset is -1e\+308 at row 4.*overflow"),
    ({"weights": changed(Y, 1, 1e200)}, r"weights is 1e\+200 at row 1.*overflow"),
    ({"trials": 1e308}, r"trials is 1e\+308 at row 0.*overflow"),
    ({"y": changed(Y, 2, 1e308), "family": "poisson"}, r"y is 1e\+308 at row 2.*overflow"),
    ({"family": "logisitc"}, "Did you mean 'logistic'"),
    ({"prior_scale": [1, 2, 3]}, "4 coefficients, counting any intercept"),
    ({"prior_scale": 0}, "prior_scale is 0"),
    ({"names": ["a", "a", "b"]}, "'a' is used twice"),
]


@pytest.mark.parametrize(("arguments", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_values_are_refused_by_name_and_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        mc.GLM(**{"X": X, "y": Y, "family": "logistic"} | arguments)


@pytest.mark.parametrize("arguments", [{"X": X + 1j}, {"X": None}, {"intercept": "no"}, {"family": 3}])
def test_wrong_types_are_refused(arguments):
    with pytest.raises(TypeError, match=next(iter(arguments))):
        mc.GLM(**{"X": X, "y": Y, "family": "logistic"} | arguments)


@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_a_share_of_successes_that_rounds_to_one_leaves_the_prior_finite(family):
    model = mc.GLM(X, Y, family, weights=np.where(Y, 1e20, 1))
    assert 8 < model.priors.mean[0] < 50


def test_predictors_changed_after_building_are_noticed():
    own = X.copy()
    model = mc.GLM(own, Y, "logistic")
    own[[3, 4]] = own[[4, 3]]
    with pytest.raises(ValueError, match="X has changed"):
        mc.sample(model)
