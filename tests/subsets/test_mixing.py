"""The mixing bounds, against exact transition matrices."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from fastmc import subsets
from fastmc.subsets import mixing
from tests.support.subsets import CASES, N, all_masks, case, curie_weiss, probabilities

FINITE = [name for name in CASES if name not in ("singular", "features", "collinear", "own")]


def distance_after(values, steps):
    """The total variation distance of the Gibbs chain from its target, from the worst start."""
    codes, matrix = np.arange(2**N), np.zeros((2**N, 2**N))
    for bit in 1 << np.arange(N):
        matrix[codes, codes ^ bit] = expit(values[codes ^ bit] - values) / N
    matrix[codes, codes] = 1 - matrix.sum(axis=1)
    return np.abs(np.linalg.matrix_power(matrix, steps) - probabilities(values)).sum(axis=1).max() / 2


@pytest.mark.parametrize("name", FINITE)
def test_both_theorems_hold_and_the_cheap_bounds_are_bounds(name, monkeypatch):
    F, values = case(name)
    exact = subsets.mixing_bound(0.05 * F, 0.01)
    assert exact.theorem == 2
    for steps in exact.bounds:
        assert distance_after(0.05 * values, int(np.ceil(steps))) < 0.01
    monkeypatch.setattr(mixing, "MAX_ENUMERATED", 0)
    cheap = subsets.mixing_bound(0.05 * F, 0.01)
    assert cheap.zeta >= exact.zeta - 1e-12
    assert cheap.gamma >= exact.gamma - 1e-12
    assert cheap.bounds[0] >= exact.bounds[0] * (1 - 1e-9)
    if name in ("modular", "facility", "ties", "flid", "coverage", "cut"):
        assert cheap.gamma == pytest.approx(exact.gamma, abs=1e-12)


def test_theorem_one_by_hand():
    F = subsets.FacilityLocation(np.ones((N, 1)))
    bound, least = subsets.mixing_bound(F, 0.1), probabilities(F(all_masks(N))).min()
    assert (bound.zeta, bound.gamma) == pytest.approx((1, 7 * np.tanh(0.5)))
    assert (bound.theorem, bound.steps) == (1, np.ceil(2 * N**2 * np.e * np.log(10 / least)))


def test_theorem_one_doubles_the_exponent_without_curvature():
    F, values = case("cut")  # its weights have both signs
    bound = subsets.mixing_bound(F, 0.1)
    assert bound.bounds[0] == pytest.approx(
        2 * N**2 * np.exp(2 * bound.zeta) * np.log(10 / probabilities(values).min())
    )


def test_the_cheap_bound_allows_for_sets_that_only_interactions_make_rare(monkeypatch):
    monkeypatch.setattr(mixing, "MAX_ENUMERATED", 0)
    F = subsets.FLID(0, np.ones((N, 2)))
    bound, least = subsets.mixing_bound(F, 0.1), probabilities(F(all_masks(N))).min()
    assert bound.bounds[0] >= 2 * N**2 * np.exp(bound.zeta) * np.log(10 / least)


def test_a_long_weak_ring_has_a_certificate():
    n = 50_000
    ring = sparse.diags_array([0.2] * 4, offsets=[1, -1, n - 1, 1 - n], shape=(n, n))
    bound = subsets.mixing_bound(subsets.GraphCut(ring))
    assert bound.steps == np.ceil(n * np.log(100 * n) / (1 - 2 * np.tanh(0.2)))
    assert "Certificate by theorem 2" in repr(bound)
    assert subsets.mixing_bound(10 * subsets.GraphCut(ring)).steps is None


def test_a_nearly_diagonal_kernel_has_a_certificate(monkeypatch):
    F = subsets.LogDet(2 * np.eye(N) + 0.4 * np.eye(N, k=1) + 0.4 * np.eye(N, k=-1))
    exact = subsets.mixing_bound(F)
    monkeypatch.setattr(mixing, "MAX_ENUMERATED", 0)
    assert exact.gamma <= subsets.mixing_bound(F).gamma < 1.5 * exact.gamma


@pytest.mark.parametrize(
    "F", [curie_weiss(20, 0.5), case("singular")[0], case("own")[0], subsets.SetFunction(np.sum, 20)], ids=repr
)
def test_no_certificate_is_said(F):
    bound = subsets.mixing_bound(F)
    assert (bound.steps, bound.theorem) == (None, None)
    assert repr(bound).startswith("No certificate")


def test_a_fixed_size_is_refused():
    with pytest.raises(ValueError, match="fixed size"):
        subsets.mixing_bound(case("cut", 2)[0])
