import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmc as mc
from fastmc.subsets import FacilityLocation, LogDet, Modular, SetFunction, maximize
from tests.support.subsets import CASES, N


@pytest.mark.parametrize("name", sorted(set(CASES) - {"own"}))
@pytest.mark.parametrize("k", [None, 0, 4])
def test_each_step_takes_the_best_item_by_the_plain_formula(name, k):
    (F, formula), chosen, single = CASES[name], np.zeros(N, bool), np.eye(N, dtype=bool)

    def gains():
        return np.array([-np.inf if chosen[i] else formula(chosen | single[i]) - formula(chosen) for i in range(N)])

    result = maximize(F, k)
    for item, gain in zip(result.items, result.gains, strict=True):
        assert_allclose([gain, gains()[item]], gains().max(), atol=1e-9)
        chosen[item] = True
    assert_allclose(result.value, formula(chosen), atol=1e-9)
    assert len(result.items) == k or (k is None and gains().max() < 1e-9 and (result.gains > 0).all())


def test_lazy_steps_agree_with_full_scans_on_sparse_and_dense_similarities():
    rng = np.random.default_rng(0)
    W = rng.integers(1, 9, (400, 300)) * (rng.random((400, 300)) < 0.05)
    best, expected = np.zeros(300), []
    for _ in range(60):
        expected.append(np.maximum(W, best).sum(axis=1).argmax())
        best = np.maximum(best, W[expected[-1]])
    for given in (W, sparse.csr_matrix(W)):
        assert_array_equal(maximize(FacilityLocation(given).with_size(60)).items, expected)
        assert_array_equal(maximize(given, 60).items, expected)


@pytest.mark.vector
@pytest.mark.parametrize("width", [1, 13, 70, 70_001])
@pytest.mark.parametrize("unit", [1e-290, 1, 1e290])
def test_rounded_bounds_change_no_choice(width, unit):
    # The rows differ by less than 16 bits can show, and the unit of rounding grows as they are read.
    rng = np.random.default_rng(0)
    W = unit * (rng.random(width) + 1e-6 * rng.random((30, width))) * np.repeat([1e-3, 1, 1], 10)[:, None]
    result, best = maximize(np.asfortranarray(W), 12), np.zeros(width)
    for item, gain in zip(result.items, result.gains, strict=True):
        gains = np.maximum(W - best, 0).sum(axis=1)
        assert_allclose([gain, gains[item]], gains.max(), rtol=1e-10)
        best = np.maximum(best, W[item])
    assert_allclose(result.value, best.sum(), rtol=1e-10)


@pytest.mark.vector
@pytest.mark.parametrize("rows", [20, 1100])
@pytest.mark.parametrize("change", ["swap", "last bit", "unread row"])
def test_a_later_change_to_the_similarities_is_not_seen_or_is_refused(rows, change):
    W = np.random.default_rng(0).random((rows, 1001))
    W[-1] = 0
    F, expected = FacilityLocation(W), maximize(W.copy(), 5)
    sent, best = pickle.loads(pickle.dumps(FacilityLocation(W))), W[expected.items[0]]
    if change == "swap":
        best[[0, -1]] = best[[-1, 0]]
    elif change == "last bit":
        best[500] = np.nextafter(best[500], 2)
    else:
        W[-1] = 9
    assert maximize(sent, 5).value == expected.value
    if rows == 20 or change == "unread row":
        assert maximize(F, 5).value == expected.value
    else:
        with pytest.raises(ValueError, match="W has changed"):
            maximize(F, 5)
    if rows == 20:
        assert F({rows - 1}) == 0
    else:
        with pytest.raises(ValueError, match="W has changed"):
            F({rows - 1})


def test_a_constraint_ends_the_set():
    assert maximize(SetFunction(lambda S: S @ [1, 3, 2] if S.sum() < 3 else -np.inf, 3)).items.tolist() == [1, 2]
    with pytest.warns(mc.ConvergenceWarning, match="NaN"):
        assert maximize(SetFunction(lambda S: np.nan if S[0] else S.sum(), 2)).items.tolist() == [1]


@pytest.mark.parametrize(
    ("F", "k", "message"),
    [
        (Modular([1, 2]), 3, "at most 2"),
        (Modular([1, 2]).with_size(1), 2, "fixed size"),
        (LogDet(np.ones((3, 3))), 2, "After 1 items"),
        (np.array([[1, 2, 3], [4, 5, -6]]), 1, "is -6.*row 1"),
        (np.full((2, 16), np.inf), 1, "is inf"),
        (CASES["own"][0], None, "empty set"),
    ],
)
def test_an_impossible_request_is_refused(F, k, message):
    with pytest.raises(ValueError, match=message):
        maximize(F, k)
