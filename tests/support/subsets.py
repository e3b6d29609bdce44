"""Small set functions, each beside a plain formula for it, and exact answers by enumeration."""

from functools import cache

import numpy as np
from scipy import sparse, stats
from scipy.special import betaln, logsumexp

import fastmc as mc

N = 8


def all_masks(n):
    return np.arange(2**n)[:, None] >> np.arange(n) & 1 > 0


def log_det(matrix):
    return np.linalg.slogdet(matrix)[1] if not len(matrix) or np.linalg.matrix_rank(matrix) == len(matrix) else -np.inf


def g_prior(X, y, g):
    """The log Bayes factor by least squares."""

    def f(S):
        design = np.column_stack([np.ones(len(y)), X[:, S]])
        if np.linalg.matrix_rank(design) < design.shape[1]:
            return -np.inf
        unexplained = np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) / np.sum((y - y.mean()) ** 2)
        return (len(y) - 1 - S.sum()) / 2 * np.log1p(g) - (len(y) - 1) / 2 * np.log1p(g * unexplained)

    return f


def normal_prior(X, y, scale, df, variance):
    """The log Bayes factor from the multivariate t distribution of y."""

    def marginal(S):
        shape = variance * (np.eye(len(y)) + scale**2 * X[:, S] @ X[:, S].T)
        return stats.multivariate_t.logpdf(y, np.zeros(len(y)), shape, df)

    null = marginal(np.zeros(X.shape[1], bool))
    return lambda S: marginal(S) - null


def _cases():
    sets, rng = mc.subsets, np.random.default_rng(0)
    u, W, tied = rng.normal(size=N), rng.random((N, 11)), rng.integers(3, size=(N, 5)).astype(float)
    tied[1] = tied[0]
    A, weights = rng.random((N, 6)) * (rng.random((N, 6)) < 0.5), rng.random(6)
    J = np.triu(rng.normal(size=(N, N)) * (rng.random((N, N)) < 0.6), 1) / 2
    J += J.T
    features, thin = rng.normal(size=(N, 12)) * rng.uniform(0.2, 0.6, (N, 1)), rng.normal(size=(N, 4))
    thin[1], thin[2] = thin[0], 0
    L = features @ features.T
    X = rng.normal(size=(20, N)) + rng.normal(size=(20, 1))
    y = 0.5 * X[:, 0] - 0.4 * X[:, 3] + rng.normal(size=20)
    awkward = X[:6].copy()  # more columns than rows, a repeated one and a constant one
    awkward[:, 1], awkward[:, 2] = 3 * awkward[:, 0], 0.1
    by_g, by_awkward, by_normal = g_prior(X, y, 20), g_prior(awkward, y[:6], 3), normal_prior(X, y, 0.7, 4, 1.5)

    def facility(W, S):
        return W[S].max(axis=0, initial=0).sum()

    def knapsack(S):
        return u[S].sum() + np.sin(S.sum()) if 0 < S @ np.arange(1, N + 1) <= 17 else -np.inf

    return {
        "modular": (sets.Modular(u), lambda S: u[S].sum()),
        "facility": (0.5 * sets.FacilityLocation(W) + sets.Modular(u), lambda S: facility(W, S) / 2 + u[S].sum()),
        "ties": (sets.FacilityLocation(tied) / 2, lambda S: facility(tied, S) / 2),
        "sparse": (sets.FacilityLocation(sparse.coo_array(tied)) / 2, lambda S: facility(tied, S) / 2),
        "sparse flid": (sets.FLID(u, sparse.csc_matrix(A)), lambda S: u[S].sum() + facility(A, S) - A[S].sum()),
        "all tied": (sets.FacilityLocation(np.ones((N, 3))), lambda S: 3.0 * S.any()),
        "flid": (sets.FLID(u + 1, W / 3), lambda S: (u + 1)[S].sum() + (facility(W, S) - W[S].sum()) / 3),
        "coverage": (sets.Coverage(sparse.coo_matrix(A > 0), weights), lambda S: weights @ A[S].any(axis=0)),
        "sqrt": (sets.ConcaveOfModular(A, weights=weights), lambda S: weights @ np.sqrt(A[S].sum(axis=0))),
        "log1p": (sets.ConcaveOfModular(A, "log1p"), lambda S: np.log1p(A[S].sum(axis=0)).sum()),
        "saturate": (sets.ConcaveOfModular(A, "saturate"), lambda S: np.minimum(A[S].sum(axis=0), 1).sum()),
        "cut": (sets.GraphCut(sparse.csc_array(J + np.eye(N))), lambda S: J[S][:, ~S].sum()),
        "log det": (sets.LogDet(L), lambda S: log_det(L[S][:, S])),
        "log det and modular": (sets.LogDet(L) + sets.Modular(u), lambda S: log_det(L[S][:, S]) + u[S].sum()),
        "singular": (sets.LogDet(thin @ thin.T), lambda S: log_det(thin[S] @ thin[S].T)),
        "features": (sets.LogDet.from_features(thin), lambda S: log_det(thin[S] @ thin[S].T)),
        "g-prior": (sets.VariableSelection(X, y), lambda S: by_g(S) + betaln(1 + S.sum(), 1 + N - S.sum())),
        "collinear": (
            sets.VariableSelection(awkward, y[:6], g=3, model_prior=0.5),
            lambda S: by_awkward(S) - N * np.log(2),
        ),
        "normal prior": (
            sets.VariableSelection(
                X, y, prior="normal", scale=0.7, noise_prior=(4, 1.5), model_prior=0.3, intercept=False
            ),
            lambda S: by_normal(S) + np.log(np.where(S, 0.3, 0.7)).sum(),
        ),
        "own": (sets.SetFunction(knapsack, N), knapsack),
        "sum": (
            2 - sets.GraphCut(J) + np.float64(0.7) * (sets.LogDet(L) - sets.FacilityLocation(W)),
            lambda S: 2 - J[S][:, ~S].sum() + 0.7 * (log_det(L[S][:, S]) - facility(W, S)),
        ),
    }


CASES = _cases()
DETERMINANTAL = ["log det", "log det and modular", "singular", "features"]


@cache
def _table(name):
    return np.array([CASES[name][1](mask) for mask in all_masks(N)])


def case(name, size=None):
    """The model, and the formula's value at each of all_masks(N)."""
    if size is None:
        return CASES[name][0], _table(name)
    return CASES[name][0].with_size(size), np.where(all_masks(N).sum(axis=1) == size, _table(name), -np.inf)


def pairs_of(masks):
    """Indicators of each item and each pair of items."""
    first, second = np.triu_indices(masks.shape[-1])
    return masks[..., first] & masks[..., second]


def probabilities(values):
    return np.exp(values - logsumexp(values))


def assert_shares(shares, exact, count, false_alarm=1e-5):
    """Shares of `count` independent draws agree with exact probabilities, by exact binomial tails."""
    exact, hits = np.clip(exact, 0, 1), np.rint(shares * count)
    tails = np.minimum(stats.binom.cdf(hits, count, exact), stats.binom.sf(hits - 1, count, exact))
    assert tails.min() > false_alarm / (2 * tails.size), (shares[tails.argmin()], exact[tails.argmin()])


def assert_evidence(result, exact, false_alarm=1e-5):
    limit = stats.t.isf(false_alarm / 2, 19)  # the standard error comes from 20 islands
    assert abs(result.log_evidence - exact) <= limit * result.log_evidence_se + 1e-9


def curie_weiss(n, coupling):
    return -coupling * mc.subsets.GraphCut(np.ones((n, n)))
