import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from bench.baseline import quadrature as baseline
from fastmc.quadrature import RBF, GaussianMixture, Matern, Uniform, design
from fastmc.quadrature.draws import Draws
from fastmc.quadrature.rule import METHODS
from fastmc.quadrature.trends import Trends
from tests.support.quadrature import SMOOTHNESSES, dense_mmd, gram, make_kernel

SQUARE = Uniform([0, 0], [1, 1])
POOL = np.random.default_rng(0).random((301, 2))


@pytest.mark.vector
@pytest.mark.parametrize("nu", SMOOTHNESSES)
def test_each_sequential_node_is_the_best_by_brute_force(nu):
    kernel = make_kernel(nu, 0.3)
    matrix, means, chosen = gram(nu, 0.3, POOL, POOL), SQUARE.kernel_mean(kernel, POOL), []

    def explained(rows):
        return means[rows] @ np.linalg.solve(matrix[np.ix_(rows, rows)], means[rows])

    for _ in range(12):
        chosen.append(max(set(range(len(POOL))) - set(chosen), key=lambda i: explained([*chosen, i])))
    assert_array_equal(design(SQUARE, 12, kernel=kernel, candidates=POOL).nodes, POOL[chosen])


@pytest.mark.vector
def test_without_a_length_scale_each_node_is_the_best_with_the_trends_too():
    kernel, chosen = Draws(POOL).resolve(None), []
    trends = Trends(Draws(POOL), POOL, with_waves=True).beside(kernel)
    matrix = gram(2.5, kernel.lengthscale, POOL, POOL) + trends @ trends.T
    means = matrix.mean(axis=1)

    def explained(rows):
        return means[rows] @ np.linalg.solve(matrix[np.ix_(rows, rows)], means[rows])

    for _ in range(12):
        chosen.append(max(set(range(len(POOL))) - set(chosen), key=lambda i: explained([*chosen, i])))
    assert_array_equal(design(POOL, 12).nodes, POOL[chosen])


@pytest.mark.vector
@pytest.mark.parametrize("method", METHODS[1:])
def test_frank_wolfe_matches_numpy_and_merges_repeats(method):
    means, total = baseline.box_means(POOL / 0.3, 1 / 0.3)
    steps, weights = baseline.frank_wolfe(POOL / 0.3, means, 150, line_search=method != "frank_wolfe")
    rows = list(dict.fromkeys(steps))
    own = design(SQUARE, 150, kernel=RBF(0.3), method=method, weights="frank_wolfe", candidates=POOL)
    assert len(rows) < 150
    assert_array_equal(own.nodes, POOL[rows])
    assert_allclose(own.weights, np.bincount(steps, weights)[rows], rtol=1e-8)
    w = own.weights
    assert_allclose(own.mmd**2, total - 2 * w @ means[rows] + w @ gram(np.inf, 0.3, own.nodes, own.nodes) @ w, 1e-4)
    assert design(SQUARE, 150, kernel=RBF(0.3), method=method, candidates=POOL).mmd < own.mmd / 10


def test_the_line_search_takes_the_best_step():
    rule = design(SQUARE, 2, kernel=RBF(0.3), method="frank_wolfe_line_search", weights="frank_wolfe", rng=0)
    best = design(SQUARE, 2, kernel=RBF(0.3), method="frank_wolfe_line_search", rng=0)
    assert_allclose(rule.weights, best.weights)


def test_weights_and_mmd_match_a_multiprecision_solve():
    kernel = Matern(2.5, 0.6)
    rule = design(SQUARE, 20, kernel=kernel, rng=0)
    means, matrix = SQUARE.kernel_mean(kernel, rule.nodes), gram(2.5, 0.6, rule.nodes, rule.nodes)
    with mpmath.workdps(40):
        bordered = mpmath.matrix(np.block([[matrix, np.ones((20, 1))], [np.ones(20), 0]]))
        weights = np.array(list(mpmath.lu_solve(bordered, [*means, 1]))[:20], float)
    assert_allclose(rule.weights, weights, atol=1e-9)
    assert_allclose(rule.mmd**2, SQUARE.total(rule.kernel, 1) - 2 * weights @ means + weights @ matrix @ weights, 1e-6)


def test_non_negative_weights_solve_the_quadratic_programme():
    options = {"kernel": RBF(0.5), "method": "frank_wolfe", "candidates": POOL[:60]}
    free = design(POOL, 25, **options)
    rule = design(POOL, 25, weights="non_negative", **options)
    matrix, means = gram(np.inf, 0.5, free.nodes, free.nodes), gram(np.inf, 0.5, free.nodes, POOL).mean(axis=1)
    start, uniform = np.full(len(means), 1 / len(means)), np.full(len(POOL), 1 / len(POOL))
    best = minimize(
        lambda w: (1e4 * (w @ matrix @ w - 2 * w @ means), 2e4 * (matrix @ w - means)),
        start,
        jac=True,
        bounds=[(0, 1)] * len(means),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-11,
    ).x
    assert free.weights.min() < 0 < rule.weights.min()
    assert_allclose(rule.mmd, dense_mmd(np.inf, 0.5, rule.nodes, rule.weights, POOL, uniform), rtol=1e-4)
    assert_allclose(rule.mmd, dense_mmd(np.inf, 0.5, free.nodes, best, POOL, uniform), rtol=1e-2)


def test_the_mmd_never_rises_with_more_nodes():
    assert (np.diff([design(SQUARE, n, candidates=POOL).mmd for n in range(1, 40)]) < 0).all()


@pytest.mark.slow
def test_the_methods_rank_as_in_the_paper():
    """Briol and others' simulation. The gaps are factors of three or more, so chance plays no part."""
    rng = np.random.default_rng(0)
    mixture = GaussianMixture(np.ones(20), rng.uniform(-3, 3, (20, 2)), rng.uniform(0.3, 0.8, (20, 2)) ** 2)

    def squared(method, weights):
        return design(mixture, 100, kernel=RBF(0.8), method=method, weights=weights, candidates=10_000, rng=0).mmd ** 2

    for method in METHODS[1:]:
        assert 1e-4 < squared(method, "frank_wolfe") < 1e-3
        assert 1e-5 < squared(method, "bayesian") < 1e-4
    assert 1e-6 < squared("sequential", "bayesian") < 1e-5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kernel", [RBF(1e-9), RBF(0.3), RBF(1e3), RBF(1e300), Matern(2.5, 1e9), Matern(0.5, 1e-300)])
def test_extreme_length_scales_and_repeated_candidates_give_a_sound_rule(kernel, method):
    rule = design(SQUARE, 200, kernel=kernel, method=method, candidates=np.tile(POOL, (2, 1)))
    assert len(np.unique(rule.nodes, axis=0)) == len(rule.nodes)
    assert method != "sequential" or len(rule.nodes) == 200
    assert_allclose(rule.weights.sum(), 1, rtol=1e-12)
    assert 1e-8 < rule.mmd < 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n": 0}, ValueError, "at least 1"),
        ({"n": 10**9}, ValueError, "at most 3,000"),
        ({"n": 2000, "weights": "non_negative"}, ValueError, "at most 1,000"),
        ({"method": "frankwolfe"}, ValueError, "Did you mean 'frank_wolfe'"),
        ({"weights": "frank_wolfe"}, ValueError, "needs a Frank-Wolfe method"),
        ({"kernel": "rbf"}, TypeError, "kernel must be"),
        ({"kernel": RBF([1, 2, 3])}, ValueError, "3 length scales"),
        ({"candidates": 3}, ValueError, "at least 10"),
        ({"candidates": 2**30, "measure": Uniform(np.zeros(900), 1)}, ValueError, "GB"),
        ({"candidates": POOL[:, :1]}, ValueError, "2 columns"),
        ({"measure": (0, 1)}, TypeError, "Uniform"),
        ({"measure": []}, ValueError, "not empty"),
        ({"measure": [[0, 1], [2, np.nan]]}, ValueError, "row 1, column 1"),
        ({"measure": np.ones((4, 1000))}, ValueError, r"\(chain, draw\)"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        design(**{"measure": SQUARE, "n": 10} | options)


def test_a_generators_state_chooses_the_nodes():
    def nodes(rng):
        return design(Uniform([0, 0], [1, 1]), 5, rng=rng).nodes

    used = np.random.default_rng(0)
    used.random()
    assert not np.array_equal(nodes(used), nodes(np.random.default_rng(0)))
    np.testing.assert_array_equal(*(nodes(np.random.Generator(np.random.Philox(key=5))) for _ in range(2)))
