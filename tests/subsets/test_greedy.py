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
        (CASES["own"][0], None, "empty set"),
    ],
)
def test_an_impossible_request_is_refused(F, k, message):
    with pytest.raises(ValueError, match=message):
        maximize(F, k)
