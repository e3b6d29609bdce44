"""Values and cached gains against plain formulas, and the checks on input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import helmert

import fastmc as mc
from fastmc import subsets
from tests.support.subsets import CASES, N, all_masks, case, g_prior

BITS = 1 << np.arange(N)


@pytest.mark.vector
@pytest.mark.parametrize("name", CASES)
def test_values_match_the_formula(name):
    F, values = case(name)
    np.testing.assert_allclose(F(all_masks(N)), values, atol=1e-9)
    np.testing.assert_allclose(case(name, 3)[0](all_masks(N)), case(name, 3)[1], atol=1e-9)
    assert F({0, 3}) == F([1, 0, 0, 1, 0, 0, 0, 0]) == pytest.approx(values[9])


@pytest.mark.vector
@pytest.mark.parametrize("name", CASES)
def test_gains_match_the_formula_after_long_runs(name):
    (F, values), rng = case(name), np.random.default_rng(1)
    state = F.state()
    state.assign(np.array([0]))
    for length in [20_000 // (20 if F.calls_python else 1), *[3] * 60]:
        state.flip_allowed(rng.integers(N, size=length), length)
        code = BITS[state.members].sum()
        np.testing.assert_allclose(state.gains(), values[code | BITS] - values[code & ~BITS], atol=1e-8)
        if 0 < code < 2**N - 1:
            leaving, joining = rng.choice(state.members), rng.choice(np.flatnonzero(~code & BITS))
            expected = values[code - BITS[leaving] + BITS[joining]] - values[code]
            assert state.gain_of_swap(leaving, joining) == pytest.approx(expected, abs=1e-8)


@pytest.mark.vector
def test_large_determinants_neither_underflow_nor_drift():
    rng = np.random.default_rng(2)
    features = rng.normal(size=(450, 500)) / 200
    L = features @ features.T
    masks = rng.random((60, 450)) < np.linspace(0, 0.95, 60)[:, None] ** 2
    expected = [np.linalg.slogdet(L[S][:, S])[1] for S in masks]
    assert min(expected) < -1000
    for F in subsets.LogDet(L), subsets.LogDet.from_features(features):
        np.testing.assert_allclose(F(masks), expected, rtol=1e-10)
    state, fresh = F.state(), F.state()
    state.flip_allowed(rng.integers(450, size=3000), 3000)
    fresh.assign(state.members)
    np.testing.assert_allclose(state.gains(), fresh.gains(), rtol=1e-10)


def test_running_sums_keep_small_terms_beside_huge_ones():
    state = subsets.ConcaveOfModular([[1e20], [0.1], [0.3]]).state()
    state.flip_allowed(np.array([1, 0, 0]), 3)
    assert state.gains()[1:] == pytest.approx([np.sqrt(0.1), np.sqrt(0.4) - np.sqrt(0.1)])


def test_default_normal_prior_integrates_the_intercept_out():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(15, 3)) * [1, 100, 0.01] + 5, rng.normal(size=15) + 3
    Z, contrasts = helmert(15) @ (X / X.std(axis=0)), helmert(15) @ y

    def marginal(S):
        covariance = np.eye(14) + Z[:, S] @ Z[:, S].T
        return -np.linalg.slogdet(covariance)[1] / 2 - 7 * np.log(contrasts @ np.linalg.solve(covariance, contrasts))

    expected = np.array([marginal(S) for S in all_masks(3)])
    F = subsets.VariableSelection(X, y, prior="normal", model_prior=0.5)
    np.testing.assert_allclose(F(all_masks(3)), expected - expected[0] - np.log(8), atol=1e-10)


def test_a_column_of_times_is_as_good_as_a_standardised_one():
    rng = np.random.default_rng(4)
    X, y = rng.integers(100, size=(5000, 2)).astype(float), rng.normal(size=5000)
    F = subsets.VariableSelection(X * [86400, 1] + [1.7e9, 1e12], y, model_prior=0.5)
    expected = [g_prior(X, y, 5000)(S) - np.log(4) for S in all_masks(2)]
    np.testing.assert_allclose(F(all_masks(2)), expected, atol=1e-8)


def test_marginal_kernel_gives_its_diagonal():
    K = np.array([[0.5, 0.2, 0], [0.2, 0.3, 0.1], [0, 0.1, 0.9]])
    posterior = mc.sample(subsets.LogDet.from_marginal_kernel(K), draws=1, rng=0)
    np.testing.assert_allclose(posterior.inclusion, K.diagonal())


MAKERS = [
    subsets.FacilityLocation,
    subsets.Coverage,
    subsets.ConcaveOfModular,
    subsets.GraphCut,
    subsets.LogDet,
    subsets.LogDet.from_features,
    lambda M: subsets.FLID(1, M),
    lambda M: subsets.VariableSelection(M, [[1], [4], [2]]),
]


@pytest.mark.parametrize("make", MAKERS)
def test_arrays_as_users_have_them(make):
    clean = np.array([[3.0, 1, 0], [1, 4, 2], [0, 2, 5]])
    frozen = clean.copy()
    frozen.flags.writeable = False
    expected = make(clean)(all_masks(3))
    for M in (
        np.asfortranarray(clean),
        clean[::-1].copy()[::-1],
        frozen,
        clean.astype(np.float32),
        clean.astype(np.int8),
        clean.tolist(),
        pd.DataFrame(clean).astype({0: int}),
        sparse.csr_matrix(clean),
    ):
        np.testing.assert_array_equal(make(M)(all_masks(3)), expected)
    F = make(clean)
    np.testing.assert_array_equal(clean, frozen)
    clean[:] = 7
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(F))(all_masks(3)), expected)


def test_names_come_from_tables_and_must_agree():
    table = pd.DataFrame(np.eye(3), index=list("abc"), columns=list("xyz"))
    assert (subsets.Modular(np.ones(3)) + 2 * subsets.Coverage(table)).with_size(1).names == list("abc")
    assert subsets.VariableSelection(table, [1, 2, 4]).names == list("xyz")
    assert subsets.Modular(pd.Series([1, 2])).names == ["item[0]", "item[1]"]
    with pytest.raises(ValueError, match="'a' against 'c'"):
        subsets.LogDet(table) + subsets.Modular(table["x"][::-1])


def test_flid_matches_the_names_of_its_utilities():
    u = pd.Series([1, 2], index=["b", "a"])
    assert subsets.FLID(u, np.eye(2)).names == ["b", "a"]
    aligned = subsets.FLID(u, pd.DataFrame(np.eye(2), index=["a", "b"]))
    assert (aligned.names, aligned({0}), aligned({1})) == (["a", "b"], 2, 1)


def test_features_that_one_huge_column_swamps_are_sampled_exactly_or_refused():
    features = np.random.default_rng(0).normal(size=(30, 3))
    features[:, 0] = 1.7e9 + 86400 * np.arange(30)
    F, (vectors, values, _) = subsets.LogDet.from_features(features), np.linalg.svd(features, full_matrices=False)
    np.testing.assert_allclose(mc.sample(F, rng=0).inclusion, vectors**2 @ (1 / (1 + values**-2)), atol=1e-5)
    for call in lambda: F({0, 1}), lambda: subsets.smc(F), lambda: mc.sample(F, subsets.Gibbs()):
        with pytest.raises(ValueError, match="similar scales"):
            call()


def test_large_sparse_input_stays_sparse():
    n = 200_000
    path = sparse.diags_array([np.ones(n - 1)] * 2, offsets=[1, -1])
    assert subsets.GraphCut(path)({0, 5, 6}) == 3
    assert subsets.Coverage(path)({0, 2}) == 2


ONES = subsets.Modular(np.ones(3))
X3, Y3 = np.arange(6.0).reshape(3, 2) ** 2, [1, 0, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subsets.FacilityLocation([[1, -2]]), "W is -2 at row 0, column 1"),
        (lambda: subsets.FacilityLocation([[1], [np.nan]]), "W is nan at row 1, column 0"),
        (lambda: subsets.FacilityLocation(np.ones((0, 3))), "at least one"),
        (lambda: subsets.Coverage(sparse.csr_array([[0, 0], [0, np.inf]])), "A is inf at row 1, column 1"),
        (lambda: subsets.Coverage([[0.5]]), "partial cover"),
        (lambda: subsets.Coverage([[1]], [-1]), "weights is -1"),
        (lambda: subsets.ConcaveOfModular([[1]], "log"), "Did you mean 'log1p'"),
        (lambda: subsets.GraphCut([[0, 1], [0, 0]]), r"J\[0, 1\] is 1 and J\[1, 0\] is 0"),
        (lambda: subsets.GraphCut(np.ones((2, 3))), "items, items"),
        (lambda: subsets.LogDet([[1, 2, 0], [2, 1, 0], [0, 0, 1]]), "eigenvalue -1"),
        (lambda: subsets.LogDet([[0, 1], [1, 0]]), "eigenvalue -1"),
        (lambda: subsets.LogDet(sparse.eye_array(20_000)), "from_features"),
        (lambda: subsets.LogDet(np.ones((3, 3))).with_size(2), "rank 1"),
        (lambda: -subsets.LogDet(np.ones((3, 3))), "negative multiple"),
        (lambda: subsets.LogDet.from_marginal_kernel(np.eye(2)), "projection"),
        (lambda: subsets.Modular(1.0), "np.full"),
        (lambda: ONES + subsets.Modular([1]), "3 items to one of 1"),
        (lambda: ONES.with_size(4), "at most 3"),
        (lambda: ONES.with_size(1) + ONES.with_size(2), "two fixed sizes"),
        (lambda: ONES * np.nan, "finite"),
        (lambda: ONES([0, 2]), "Python set"),
        (lambda: ONES([0, 1, 2]), "other values"),
        (lambda: ONES({3}), "at most 2"),
        (lambda: subsets.Modular([1e308, 1e308])([1, 1]), "overflows"),
        (lambda: subsets.VariableSelection(X3, [1, 2]), "must have 3 values"),
        (lambda: subsets.VariableSelection(X3, [0.1] * 3), "y is constant"),
        (lambda: subsets.VariableSelection(X3 * [1, 1e-170], Y3), "Column 1 of X is too small"),
        (lambda: subsets.VariableSelection(X3, Y3, scale=1), "does not apply"),
        (lambda: subsets.VariableSelection(X3, Y3, model_prior=1), "below 1"),
        (lambda: subsets.VariableSelection(X3[:, [0, 0]], Y3, prior="normal", scale=1e9), "collinear"),
    ],
)
def test_bad_values_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: ONES * ONES,
        lambda: ONES + np.ones(3),
        lambda: subsets.SetFunction(3, 3),
        lambda: subsets.SetFunction(lambda S: None, 3)({0}),
        lambda: subsets.smc(sum),
        lambda: mc.sample(ONES, mc.mcmc.NUTS()),
        lambda: mc.sample(mc.Target(sum, 2), subsets.Gibbs()),
    ],
)
def test_wrong_types_are_refused(call):
    with pytest.raises(TypeError):
        call()
