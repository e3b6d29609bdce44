"""Every entry point gives a right answer or a clear refusal, whatever the shape, layout and values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import fastmc as mc
from fastmc import subsets
from tests.support.checks import ignoring_problems
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays
from tests.support.subsets import all_masks, log_det, probabilities

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 9))


def gram(A):
    with np.errstate(all="ignore"):
        return A @ A.T


def selection(A, **settings):
    return subsets.VariableSelection(A, np.arange(len(A)) ** 2, **settings)


def explained(A, S):
    """The g-prior's log Bayes factor, plus the log prior with even odds."""
    rows, y = len(A), np.arange(len(A)) ** 2.0
    design = np.column_stack([np.ones(rows), A[:, S]])
    if np.linalg.matrix_rank(design) <= S.sum():
        return -np.inf
    left = np.mean((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) / y.var()
    return ((rows - 1 - S.sum()) * np.log1p(rows) - (rows - 1) * np.log1p(rows * left)) / 2 - len(S) * np.log(2)


def marginal_kernel(A):
    with np.errstate(all="ignore"):
        return gram(A) / (1 + 2 * np.trace(gram(A)))


def from_marginals(K, S):
    determinant = abs(np.linalg.det(K - np.diag(~S)) / np.linalg.det(np.eye(len(K)) - K))
    return np.log(determinant) if not S.any() or np.linalg.matrix_rank(K[S][:, S]) == S.sum() else -np.inf


# The argument that is made from a matrix, the function of that argument, and its formula.
FAMILIES = {
    "modular": (lambda A: A[:, 0], subsets.Modular, lambda u, S: u[S].sum()),
    "facility": (np.abs, subsets.FacilityLocation, lambda W, S: W[S].max(axis=0, initial=0).sum()),
    "flid": (np.abs, lambda W: subsets.FLID(1, W), lambda W, S: S.sum() + W[S].max(0, initial=0).sum() - W[S].sum()),
    "coverage": (lambda A: np.abs(np.floor(A)), subsets.Coverage, lambda A, S: A[S].any(axis=0).sum()),
    "concave": (np.abs, subsets.ConcaveOfModular, lambda A, S: np.sqrt(A[S].sum(axis=0)).sum()),
    "cut": (gram, subsets.GraphCut, lambda J, S: J[S][:, ~S].sum()),
    "kernel": (gram, subsets.LogDet, lambda L, S: log_det(L[S][:, S])),
    "features": (np.copy, subsets.LogDet.from_features, lambda A, S: log_det(gram(A[S]))),
    "marginals": (marginal_kernel, subsets.LogDet.from_marginal_kernel, from_marginals),
    "g-prior": (lambda A: np.vstack([A.T, np.ones(len(A))]), lambda X: selection(X, model_prior=0.5), explained),
}
EXTRA = {
    "normal prior": (np.transpose, lambda X: selection(X, prior="normal")),
    "own": (lambda A: A[:, 0], lambda u: subsets.SetFunction(lambda S: sum(u[S].tolist()), len(u))),
}


@pytest.mark.parametrize("name", FAMILIES)
@quick(10)
@given(A=SHAPES.flatmap(tame_arrays), data=st.data())
def test_values_match_the_formula_in_any_form(name, A, data):
    prepare, make, formula = FAMILIES[name]
    F, masks = make(data.draw(forms_of(prepare(A)))), all_masks(len(A))
    exact = [formula(prepare(A), mask) for mask in masks]
    np.testing.assert_allclose(F(data.draw(forms_of(masks))), exact, atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES | EXTRA)
@quick(12)
@given(A=SHAPES.flatmap(lambda shape: tame_arrays(shape) | wild_arrays(shape)), data=st.data())
def test_samplers_give_possible_sets_or_refuse(name, A, data):
    prepare, make, *_ = (FAMILIES | EXTRA)[name]
    scale = data.draw(st.sampled_from([1, 1, -1, 0, 1e-300, 1e300]))
    size = data.draw(st.none() | st.integers(0, len(A)))
    values = None
    with refusing():
        F = scale * make(prepare(A))
        F = F if size is None else F.with_size(size)
        values = F(all_masks(F.dim))
    if values is None:
        return
    assert (values < np.inf).all()
    bits = 1 << np.arange(F.dim)
    with ignoring_problems(), refusing():
        posterior = mc.sample(F, chains=2, draws=3, warmup=2, threads=1, rng=0)
        assert ((posterior.inclusion >= 0) & (posterior.inclusion <= 1)).all()
        assert np.isfinite(values[posterior.draws @ bits]).all()
        if posterior.independent:
            np.testing.assert_allclose(posterior.inclusion, probabilities(values) @ all_masks(F.dim), atol=1e-6)
    with ignoring_problems(), refusing():
        result = subsets.smc(F, particles=200, ess_fraction=0.5, threads=1, rng=0)
        assert np.isfinite(values[result.points[result.weights > 0] @ bits]).all()
        assert result.problems or result.log_evidence == pytest.approx(logsumexp(values), abs=2)
    if size is None:
        with refusing():
            bound = subsets.mixing_bound(F)
            assert bound.zeta >= 0
            assert bound.steps is None or bound.steps >= F.dim
