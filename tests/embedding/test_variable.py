import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmc as mc
from fastmc._common.variables import Variable
from fastmc.embedding import RandomVariable, apply, mmd
from fastmc.quadrature import RBF, Gaussian, design
from fastmc.results.weighted import WeightedSample
from tests.support.checks import z_limit


def normal(size, mean=0.0, sd=1.0, seed=0):
    """Evenly spaced quantiles, so that the inputs have almost no error of their own."""
    return RandomVariable(stats.norm(mean, sd).ppf((np.arange(size) + 0.5) / size), rng=seed)


def assert_zero(variable):
    assert_allclose(variable.points, 0, atol=1e-12)


@pytest.mark.parametrize("operation", [np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot, np.greater])
def test_independent_variables_meet_on_the_product_grid(operation):
    result = operation(RandomVariable([1, 2], [1, 3]), RandomVariable([3, 1.5, 5], [1, 1, 2]))
    assert_array_equal(result.points, [operation(x, y) for x in (1, 2) for y in (3, 1.5, 5)])
    assert_allclose(result.weights, np.array([1, 1, 2, 3, 3, 6]) / 16)


def test_operators_constants_and_events():
    X, Y = RandomVariable([1, 2, 4]), RandomVariable([0, 1])
    assert_array_equal((2 ** (-X) + np.float64(1) / X - abs(X) * 3).points, [-1.5, -5.25, -11.6875])
    assert_allclose((((X > 1) & ~(Y == 1)) | (X == 1)).mean(), 2 / 3)
    assert_allclose((np.array([1, 10]) * X).mean(), [7 / 3, 70 / 3])
    total = X
    total += Y
    assert (len(total.points), len(X.points)) == (6, 3)


def test_a_shared_origin_is_enumerated_once():
    die, other = RandomVariable(np.arange(1, 7)), RandomVariable(np.arange(1, 7))
    result = (die + other) * (die - other) + die
    assert sorted(result.points) == sorted(a * a - b * b + a for a in range(1, 7) for b in range(1, 7))
    assert_allclose((die - other).var(), 35 / 6)


@pytest.mark.parametrize("sizes", [(5, 6, 7), (200, 300, 20), (50_000, 20, 1000)])
def test_identities_hold_whether_or_not_grids_are_reduced(sizes):
    X, Y, Z = (normal(size, 3) for size in sizes)
    assert_zero(X - X)
    assert_zero((X + Y) * Z - Z * Y - X * Z)
    assert_zero((Y * Z + X) - X - Z * Y)
    assert_zero(pickle.loads(pickle.dumps(X * Y)) - Y * X)


def test_a_long_chain_of_resamples_pickles_and_stays_paired():
    first = last = RandomVariable(np.arange(5.0))
    for step in range(600):
        last = last.resample(5, rng=step) + 1
    stored = pickle.dumps(last)
    assert len(stored) < 1000 * 600
    for copied in (pickle.loads(stored), copy.deepcopy(last)):
        assert_zero(copied - first - 600)


def test_columns_stay_paired():
    chains = np.random.default_rng(0).normal(size=(2, 100, 1)) * [1, 2, 3]
    variables = [Variable("a"), Variable("b", (2,))]
    posterior = mc.Posterior(chains, variables, "test")
    assert_zero(2 * RandomVariable(posterior)["a"] - RandomVariable(posterior)["b"][0])
    assert_zero(3 * RandomVariable(posterior)[0] - RandomVariable(posterior)["b[1]"])
    table = RandomVariable(pd.DataFrame(chains[0], columns=["a", "b", "c"]))
    a, b, c = table
    assert_zero(a + b - c)
    assert_zero((table / table["a"]) - [1, 2, 3])
    sample = WeightedSample(chains[0], np.arange(100.0), variables, "test")
    assert_allclose(RandomVariable(sample).mean(), sample.mean())
    assert_allclose(RandomVariable(sample).var(), np.diag(sample.cov()))


def test_a_long_sum_stays_small_and_is_gaussian():
    """False alarms: below 1 in 10,000, as a Latin hypercube does no worse than independent draws."""
    terms = [normal(500, seed=seed) for seed in range(100)]
    total = sum(terms)
    assert len(total.points) == 16_384
    assert total.weights.min() > 0
    assert abs(total.mean()) < 0.005  # independent draws would be 0.08 away
    assert stats.kstest(total.points, stats.norm(0, 10).cdf).pvalue > 1e-4
    assert_zero(total - sum(reversed(terms)))


def test_a_product_of_weighted_lognormals_is_lognormal():
    """False alarms: 1 seed in 10,000."""
    grid = np.linspace(-6, 6, 4001)
    X, Y = (RandomVariable(np.exp(sd * grid), stats.norm.pdf(grid), rng=0) for sd in (0.3, 0.4))
    assert stats.kstest((X * Y).points, stats.lognorm(0.5).cdf).pvalue > 1e-4
    assert_allclose((X * Y).quantile(0.5), 1, atol=0.02)


def test_long_inputs_keep_their_size():
    assert len((normal(100_000) * normal(300)).points) >= 100_000


@pytest.mark.parametrize("size", [16_385, 40_000, 100_003])
def test_long_sorted_inputs_keep_their_values_and_are_independent(size):
    """False alarms: under 1 seed in 10,000."""
    values = np.linspace(0, 1, size)
    X, Y = RandomVariable(values, rng=0), RandomVariable(values, rng=1)
    uses = [apply(lambda x, y: np.column_stack([x, y]), X, Y).points for _ in range(3)]  # the last is remembered
    np.testing.assert_array_equal(np.sort(uses[0], axis=0).T, [values, values])
    np.testing.assert_array_equal(uses[1:], [uses[0], uses[0]])
    assert abs(np.corrcoef(uses[0].T)[0, 1]) < 4.5 / np.sqrt(size)


def test_seeds_repeat_results_and_never_pair_variables():
    assert_array_equal((normal(300) * normal(400)).points, (normal(300) * normal(400)).points)
    assert_allclose((normal(300, 0) - normal(300, 1)).var(), 2, rtol=0.1)
    with pytest.raises(ValueError, match="same points and the same rng"):
        normal(300) - normal(300)


@pytest.mark.slow
def test_the_grid_error_follows_its_formula():
    """For X + Y, E MMD**2 = (a + b) / m + (t - a - b) / m**2 in closed form. False alarms: 1 seed in 10,000."""
    rng, kernel, truth, m, squares = np.random.default_rng(0), RBF(1), Gaussian(0, 2), 6, []
    c = 1 / np.sqrt(5)
    for _ in range(1000):
        U = RandomVariable(rng.normal(size=m)) + RandomVariable(rng.normal(size=m))
        w = U.weights
        squares.append(w @ kernel(U.points, U.points) @ w - 2 * w @ truth.kernel_mean(kernel, U.points) + c)
    a, t = 1 / np.sqrt(3) - c, 1 - c
    assert abs(np.mean(squares) - 2 * a / m - (t - 2 * a) / m**2) < z_limit(1) * stats.sem(squares)


@pytest.mark.parametrize("size", [20, 150])
def test_reduction_is_close_positive_and_keeps_origins(size):
    X, Y = normal(size, 3, 0.5), normal(size, 4, 0.5)
    product = X * Y
    small = product.reduce(20, rng=0)
    assert len(small.points) <= 20
    assert small.weights.min() > 0
    assert_allclose([small.weights.sum(), small.mean(), small.std()], [1, product.mean(), product.std()], rtol=3e-3)
    assert_zero(2 * small - 2 * product)
    assert_zero(2 * small / X - 2 * Y)
    assert_zero(2 * (2 * small).resample(7, rng=0) - 4 * product)
    assert len((small * normal(10)).points) == 10 * len(small.points)


def test_a_reduced_variable_meets_its_relatives_on_all_its_points():
    X, Y = normal(30), normal(40, 1)
    assert_allclose(((X + Y).reduce(5) - X).var(), Y.var())
    assert_allclose(((X + Y).reduce(5) * (X - Y).reduce(5)).mean(), (X * X - Y * Y).mean())


def test_lost_pairing_is_refused_and_never_taken_for_independence():
    X, Y = normal(300), normal(400)
    with pytest.raises(ValueError, match="different points"):
        2 * X.reduce(5) + 2 * X.reduce(6)
    with pytest.raises(ValueError, match="was not computed"):
        2 * X.reduce(5) + X * Y


def test_reweighting_tilts_the_variable_and_its_relatives():
    X = normal(4000)
    tilted = X.reweight(lambda x: 0.5 * x - 1000)
    assert_allclose([tilted.mean(), tilted.std()], [0.5, 1], atol=0.005)
    assert_allclose((tilted + 2 * X).mean(), 3 * tilted.mean())
    Y = normal(3000)
    positive = (X + Y).reweight(lambda s: np.where(s > 0, 0, -np.inf))
    assert np.isfinite(np.log(positive).mean())
    assert_allclose((positive - Y).mean(), 1 / np.sqrt(np.pi), atol=0.04)  # four standard errors
    with pytest.warns(mc.ConvergenceWarning, match="effective points"):
        X.reweight(lambda x: 50 * x)


def test_resampling_follows_the_weights():
    sample = RandomVariable([0, 1, 2, 3], [0.1, 0, 0.6, 0.3]).resample(1000, rng=0)
    assert_allclose(np.bincount(sample.points.astype(int)), [100, 0, 600, 300], atol=1)
    assert_array_equal(sample.weights, 1e-3)


def test_negative_weights_work_where_they_have_a_meaning():
    rule = design(Gaussian(0, 1), 20, kernel=RBF(1), method="frank_wolfe", rng=0)
    X = RandomVariable(rule.nodes[:, 0], rule.weights)
    assert X.weights.min() < 0
    assert_allclose((X + RandomVariable([0, 1])).expect(np.cos), np.exp(-0.5) * (1 + np.cos(1)) / 2, atol=2e-3)
    for refused in (X.plot, lambda: X.resample(5), lambda: X.quantile(0.5), lambda: X * normal(5000)):
        with pytest.raises(ValueError, match=r"reduce\(n\)"):
            refused()
    positive = X.reduce(20, kernel=RBF(1))
    assert positive.weights.min() > 0
    assert mmd(positive, X, RBF(1)) < 0.05


def test_apply_calls_f_once_and_nothing_can_change_a_variable():
    source, calls = np.array([1.0, 2.0]), []
    X, Y = RandomVariable(source), RandomVariable([[1, 2], [3, 4], [5, 6]])

    def f(x, y, scale):
        calls.append((x.shape, y.shape))
        x *= scale
        return x + y.sum(axis=1)

    assert apply(f, X, Y, 10).points.tolist() == [13, 17, 21, 23, 27, 31]
    assert calls == [((6,), (6, 2))]
    X.expect(lambda x: np.negative(x, out=x))
    source[:] = 0
    assert X.points.tolist() == [1, 2]
    assert not X.points.flags.writeable


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda X: np.log(X), ValueError, "log is nan at -1.0"),
        (lambda X: RandomVariable([3]) / (X + 1), ValueError, "divide is inf at 3.0 and 0.0"),
        (lambda X: apply(np.sum, X), ValueError, "each of 2 points"),
        (lambda X: apply(np.sum, 1), TypeError, "at least one"),
        (lambda X: X + "one", TypeError, "numbers"),
        (lambda X: bool(X > 0), TypeError, "probability"),
        (lambda X: np.where(X, 1, 0), TypeError, "apply"),
        (lambda X: X[0], TypeError, "no columns"),
        (lambda X: X.reduce(0), ValueError, "at least 1"),
        (lambda X: X.resample(10**13), ValueError, "GB"),
        (lambda X: X.reweight([-np.inf, -np.inf]), ValueError, "every point"),
        (lambda X: X.reweight([0, np.nan]), ValueError, "row 1"),
        (lambda X: RandomVariable(X), TypeError, "independent copy"),
        (lambda X: RandomVariable([1, np.nan]), ValueError, "row 1"),
        (lambda X: RandomVariable([]), ValueError, "not empty"),
        (lambda X: RandomVariable([1, 2], [1]), ValueError, "2 values"),
        (lambda X: RandomVariable([1, 2], [0, 0]), ValueError, "positive sum"),
    ],
)
def test_bad_input_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        action(RandomVariable([-1, 2]))


@pytest.mark.usefixtures("close_figures")
def test_the_plot_shows_the_weighted_density():
    grid = np.linspace(-6, 6, 5000)
    x, density = RandomVariable(grid, stats.norm.pdf(grid)).plot().axes[0].lines[0].get_data()
    assert_allclose(density, stats.norm.pdf(x), atol=0.015)
    figure = RandomVariable(pd.DataFrame({r"$\bad{$": [0, 1, 1], "b": [2, 2, 2]})).plot()
    figure.canvas.draw()
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes] == [
        (r"$\bad{$", "probability"),
        ("b", "probability"),
    ]


def test_columns_of_one_result_are_never_taken_for_independent():
    rng = np.random.default_rng(0)
    a = rng.standard_normal((4, 500))
    b = 0.1 * rng.standard_normal((4, 500)) - a
    with pytest.raises(ValueError, match=r"np\.stack"):
        RandomVariable(a)
    with pytest.raises(ValueError, match=r"np\.stack"):
        RandomVariable(a[..., None]) + RandomVariable(b[..., None])
    joint = RandomVariable(np.stack([a, b], axis=-1))
    assert (joint[0] + joint[1]).std() == pytest.approx((a + b).std())


@pytest.mark.parametrize("sign", [1, -1])
def test_reduction_keeps_the_quantiles_and_the_mean_of_a_skewed_variable(sign):
    values = sign * np.exp(2.5 * np.random.default_rng(0).normal(size=5000))
    small, shares = RandomVariable(values).reduce(20, rng=0), np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    assert_allclose((values[:, None] <= small.quantile(shares)).mean(axis=0), shares, atol=0.08)
    assert_allclose(small.mean(), values.mean(), rtol=0.02)


@pytest.mark.parametrize("size", [16_385, 32_768, 100_000])
def test_long_sorted_inputs_are_paired_at_random_and_keep_every_point(size):
    """False alarms: 1 seed in 10,000 for each size."""
    inputs = [RandomVariable(np.arange(size), rng=seed) for seed in range(8)]
    columns = apply(lambda *x: np.column_stack(x), *inputs).points.T.astype(int)
    assert_array_equal(np.sort(columns), [np.arange(size)] * 8)
    for digits in (columns * 16 // size, columns % 16):
        tables = [np.bincount(16 * digits[a] + digits[b], minlength=256) for a in range(8) for b in range(a)]
        assert min(stats.chi2_contingency(table.reshape(16, 16)).pvalue for table in tables) > 1e-4 / 56
    joint = RandomVariable(np.arange(size)[:, None] * [1, 2], rng=0)
    assert_zero((joint + inputs[0])[1] - inputs[0] - 2 * joint[0])
    assert_zero((inputs[0] + inputs[1]).resample(9, rng=0) * 1 - inputs[1] - inputs[0])


@pytest.mark.parametrize("size", [16_385, 32_768, 600_001])
def test_a_long_input_is_copied_and_keeps_its_order(size):
    source = np.random.default_rng(0).random(2 * size)[::2]
    expected, (X, Y, Z) = source.copy(), (RandomVariable(source, rng=seed) for seed in range(3))
    source[:] = 0
    assert_array_equal((X * X + 1).points, expected * expected + 1)
    assert_array_equal((X * [1, 2]).points, expected[:, None] * [1, 2])
    assert_array_equal(X.points, expected)
    assert_array_equal(pickle.loads(pickle.dumps(Y)).points, expected)
    longer = RandomVariable(np.zeros(2 * size + 5))
    assert_zero(Z + longer - (2 * Z) / 2)
    assert_array_equal(Z.points, expected)


def test_arrays_with_the_same_values_in_another_order_may_share_a_seed():
    """A shift by a whole row of the checksum's table leaves every column's sum as it was."""
    x = np.random.default_rng(0).integers(100, size=40 * 1021)
    first, second = RandomVariable(x, rng=1), RandomVariable(np.roll(x, 1021), rng=1)
    assert (first - second).var() == pytest.approx(2 * x.var(), rel=0.05)  # 10 standard errors
