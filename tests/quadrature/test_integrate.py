import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import cauchy, chi, gamma, lognorm, norm, pareto, qmc, t

import fastmc as mc
from bench.baseline.integrands import (
    CURVES,
    EXTREME,
    FURTHER,
    GAMMA_SHAPE,
    GAUSSIAN,
    GENZ,
    HEAVY,
    MORE,
    POLES,
    ROUGH,
    SHAPES,
    SMOOTH,
    bump,
    cusp,
    discounts,
    distances,
    exp_radius,
    exp_square,
    faint_jump,
    fronts,
    gaussian_peak,
    jump,
    kink,
    least_axis,
    log_pole,
    oscillatory,
    pendulums,
    pole,
    pole_in_a_wave,
    product_peak,
    roots,
    saturations,
    well_on_a_slope,
)
from bench.baseline.untuned_integrands import UNTUNED_GAMMA, UNTUNED_GAUSSIAN, UNTUNED_ROUGH, UNTUNED_SMOOTH
from bench.quadrature_coverage import (
    LEAST_COVERAGE,
    LEAST_GAIN,
    WIDEST,
    gamma_study,
    gaussian_study,
    silent_misses,
    study,
)
from fastmc.quadrature import RBF, Gaussian, GaussianMixture, Matern, Uniform, design, integrate
from fastmc.quadrature.gram import LEAST_JITTER_PER_NODE, GramSystem, best_on_grid, noisy_log_likelihoods
from fastmc.quadrature.rule import METHODS
from fastmc.quadrature.trends import Trends
from tests.support.checks import ignoring_problems
from tests.support.quadrature import gram

SQUARE = Uniform([0, 0], [1, 1])


def wave(x):
    return np.cos(x.sum(axis=1))


def assert_holds(result, exact, widest):
    low, high = result.interval()
    assert np.all((low <= exact) & (exact <= high) & (high - low < widest)), (result, exact)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("measure", "exact"),
    [
        (SQUARE, np.cos(1) * (2 * np.sin(0.5)) ** 2),
        (Gaussian([1, 0], [0.5, 1]), np.cos(1) * np.exp(-0.75)),
        (Gaussian([1, 0], [[1, 0.6], [0.6, 1]]), np.cos(1) * np.exp(-1.6)),
        (Gaussian([1, 0], [[1, 1], [1, 1]]), np.cos(1) * np.exp(-2)),
        (GaussianMixture([1, 3], [-2, 3], [1, 0.2]), (np.cos(2) * np.exp(-0.5) + 3 * np.cos(3) * np.exp(-0.1)) / 4),
    ],
)
def test_closed_forms(measure, exact, method):
    # Frank-Wolfe's nodes stop short of a Gaussian's tails, which the error bar allows for.
    assert_holds(integrate(wave, measure, method=method, rng=0), exact, 1e-2 if method == "sequential" else 6e-2)


@pytest.mark.parametrize("dim", [20, 50, pytest.param(200, marks=pytest.mark.slow)])
def test_the_bias_of_few_nodes_in_many_dimensions_is_in_the_error_bar(dim):
    draws = np.random.default_rng(0).standard_normal((2000, dim))
    for measure, exact in ((Gaussian(np.zeros(dim), 1), dim), (Uniform(-np.ones(dim), 1), dim / 3), (draws, dim)):
        with ignoring_problems():  # the tails of so many axes cannot be checked
            assert_holds(integrate(lambda x: (x**2).sum(axis=1), measure, rng=0), exact, exact)


@pytest.mark.parametrize("dim", [5, 10, 20])
def test_tails_that_the_nodes_do_not_reach_are_in_the_error_bar(dim):
    for seed in range(3):
        with ignoring_problems():
            result = integrate(lambda x: (x**4).mean(axis=1), Gaussian(np.zeros(dim), 1), rng=seed)
        assert_holds(result, 3, 12)


@pytest.mark.parametrize("n", [4, 6])
def test_a_handful_of_nodes_is_a_problem_and_trends_are_not_overfitted_to_them(n):
    with pytest.warns(mc.ConvergenceWarning, match="rests on a few nodes"):
        sds = [integrate(wave, SQUARE, n, rng=seed).sd for seed in range(21)]
    assert max(sds) < 0.2  # as for plain Monte Carlo


def test_a_heavy_tail_is_a_problem():
    rule = design(Gaussian(np.zeros(5), 1), 100, rng=0)
    with pytest.warns(mc.ConvergenceWarning, match=r"values of 'f\[1\]' have so heavy a tail"):
        rule.integrate(np.exp(np.outer(rule.nodes.sum(axis=1), [0.1, 0.9])))


def test_a_bounded_peak_on_a_box_is_no_heavy_tail():
    rule = design(Uniform([0, 0], 1), 100, rng=0)
    rng = np.random.default_rng(0)
    values = np.column_stack([kink(2, rng)[0](rule.nodes) for _ in range(10)])
    with ignoring_problems():
        assert not any("tail" in problem for problem in rule.integrate(values).problems)


@pytest.mark.parametrize("dim", [1, 2])
def test_an_infinite_mean_is_a_problem_in_few_dimensions(dim):
    with pytest.warns(mc.ConvergenceWarning, match="so heavy a tail|rests on a few nodes"):
        integrate(lambda x: np.exp((x**2).sum(axis=1) / 2), Gaussian(np.zeros(dim), 1), rng=0)


@pytest.mark.parametrize("dim", [1, 2])
def test_an_infinite_variance_is_covered(dim):
    """Coverage is over 95%, and under 60% without the widening. False alarms: under 1 seed in 1,000."""
    for coverage, width in gaussian_study(dim, 0, [exp_square, exp_radius], designs=8).values():
        assert coverage >= 0.75
        assert width < 15


@pytest.mark.parametrize("sign", [1, -1])
def test_an_interval_reaches_further_on_the_side_of_a_heavy_tail(sign):
    with ignoring_problems():
        result = integrate(lambda x: sign * np.exp(x.sum(axis=1)), Gaussian(np.zeros(4), 1), rng=0)
    away, towards = np.abs(np.subtract(result.interval(), result.value))[::sign]
    assert towards > 3 * away
    assert result.interval()[0] < sign * np.exp(2) < result.interval()[1]
    assert_allclose(towards, t(result.degrees_of_freedom).ppf(0.975) * result.sd)


def test_correlations_cost_a_gaussian_no_rivals():
    """The width is near 3, and near 7 with only the smooth rival. False alarms: about 1 seed in 1,000."""
    coverage, width = gaussian_study(5, 0.8, [pendulums], designs=6, each=20)[pendulums]
    assert coverage >= 0.85
    assert width < 5


def test_a_singular_gaussian_is_integrated():
    assert_holds(integrate(wave, Gaussian([0, 0], np.ones((2, 2))), rng=0), np.exp(-2), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2, 5])
def test_a_pole_on_a_larger_wave_is_covered(dim):
    """Coverage is near 92%, from 2,000 integrands. False alarms: about 1 seed in 50."""
    assert study(dim, [pole_in_a_wave], designs=100, each=20)[pole_in_a_wave].coverage >= LEAST_COVERAGE


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2, 5, 20])
def test_heavy_tails_are_covered(dim):
    """Coverage is 90% or more, from 200 integrands on 40 designs. False alarms: about 1 seed in 1,000."""
    for family, (coverage, _) in gaussian_study(dim, 0, HEAVY, designs=40).items():
        assert coverage >= 0.8, family


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2])
def test_tails_that_no_interval_covers_are_reported(dim):
    """At most 5% miss in silence. False alarms: under 1 seed in 10,000."""
    for family in EXTREME:
        assert silent_misses(Gaussian(np.zeros(dim), 1), family) < 0.17, family


def test_smooth_integrands_on_an_interval_get_no_padding():
    for cell in study(1, SMOOTH, designs=2).values():
        assert cell.coverage == 1
        assert cell.width < 5


def test_smooth_integrands_under_tails_get_little_padding():
    """Widths are 3 to 5 in the long run, and 10 to 25 if a bump or a fitted trend counts as a bias. False alarms: about
    1 seed in 100."""
    cells = gamma_study(1, [discounts, saturations], designs=4) | gaussian_study(2, 0, [bump], designs=4, each=10)
    for family, (coverage, width) in cells.items():
        assert coverage >= LEAST_COVERAGE, family
        assert width < 8, family


@pytest.mark.slow
def test_a_logarithmic_pole_is_never_missed_by_much():
    """Midway between two nodes it passes for a smooth dip. False alarms: about 1 seed in 100."""
    rng = np.random.default_rng(0)
    for _ in range(10):
        rule, (functions, exact) = (
            design(Uniform(0, 1), 100, rng=rng),
            zip(*(log_pole(1, rng) for _ in range(200)), strict=True),
        )
        with ignoring_problems():
            result = rule.integrate(np.column_stack([f(rule.nodes) for f in functions]))
        assert np.all(np.abs(result.value - exact) < 3 * (result.interval()[1] - result.value))


@pytest.mark.slow
def test_a_minimum_of_two_axes_is_covered_by_few_nodes():
    """Coverage is 93%, and 76% without the margin for few nodes. False alarms: about 1 seed in 100."""
    assert study(2, [least_axis], 30, designs=300, each=10)[least_axis].coverage >= LEAST_COVERAGE


@pytest.mark.parametrize("size", [1, 2, 11, 12, 25])
def test_the_search_of_a_grid_finds_every_peak(size):
    peaks = np.arange(size)
    for start, steps in ((0, (1,)), (size // 2, (2, 1)), (size - 1, (4, 1))):
        assert_array_equal(best_on_grid(lambda k: -np.abs(peaks - k), size, np.full((size, 1), start), steps), peaks)


@pytest.mark.parametrize("rough", [kink, jump])
def test_a_faint_rough_part_of_a_smooth_integrand_is_covered(rough):
    """Coverage is near 99%. False alarms: under 1 seed in 10,000."""

    def family(dim, rng):
        (f, exact), (g, extra) = product_peak(dim, rng), rough(dim, rng)
        return lambda x: f(x) + 1e-4 * g(x), exact + 1e-4 * extra

    assert study(1, [family], designs=4, each=25)[family].coverage > 0.85


@pytest.mark.slow
def test_rough_integrands_that_look_smooth_on_many_axes_are_covered():
    """Coverage is over 95%, and 60% to 80% if all errors are taken to cancel. False alarms: about 1 seed in 1,000."""
    for family, cell in study(5, [cusp, roots, faint_jump], 300, designs=3, each=20).items():
        assert cell.coverage >= 0.9, family
    assert gaussian_study(5, 0, [distances], 300, designs=3, each=20)[distances][0] >= 0.9


@pytest.mark.parametrize("dim", [2, 5])
def test_errors_that_cancel_are_not_counted_in_full(dim):
    """Widths are 3 to 5 in the long run, and 9 to 15 from the jackknife. False alarms: about 1 seed in 100."""
    for family, cell in study(dim, [oscillatory, gaussian_peak], designs=3, each=20).items():
        assert cell.coverage >= LEAST_COVERAGE, family
        assert cell.width < 7, family


@pytest.mark.parametrize("n", [15, 30])
def test_a_pole_between_few_nodes_is_covered(n):
    """Coverage is 96% or more, and 75% and 88% if errors may cancel. False alarms: about 1 seed in 1,000."""
    assert study(1, [pole], n, designs=10, each=40)[pole].coverage > 0.92


def test_a_function_with_complex_poles_is_not_taken_for_a_rough_one():
    """Widths are 5 to 7, and 12 or more without the Cauchy kernel. False alarms: about 1 seed in 100."""
    for family, cell in study(1, [product_peak, fronts], 30, designs=6, each=20).items():
        assert cell.coverage >= LEAST_COVERAGE, family
        assert cell.width < 10, family


def test_a_few_nodes_to_an_axis_earn_no_discount():
    """Coverage is near 99%, and 83% with the discount. False alarms: about 1 seed in 100."""
    for family, cell in study(5, [roots, least_axis], 30, designs=12, each=6).items():
        assert cell.coverage >= LEAST_COVERAGE, family


def test_likelihoods_at_many_noises_match_a_factorisation_for_each():
    nodes, kernel, noises = np.random.default_rng(0).random((30, 2)), Matern(2.5, 0.4), np.array([0, 1e-6, 1])
    columns = np.column_stack([wave(3 * nodes), nodes[:, 0] > 0.5])
    process = kernel, nodes, Trends(SQUARE, nodes)
    expected = [GramSystem(*process, noise, LEAST_JITTER_PER_NODE).log_likelihoods(columns) for noise in noises]
    assert_allclose(noisy_log_likelihoods(*process, columns, noises), expected, rtol=1e-6)


def test_a_rare_distant_component_gets_nodes():
    assert_holds(integrate(lambda x: x, GaussianMixture([1 - 1e-5, 1e-5], [0, 1e6], [1, 1]), rng=0), 10, 0.1)


def test_named_candidates_are_matched_by_name():
    table = pd.DataFrame(np.random.default_rng(0).normal([0, 5, 9], size=(50, 3)), columns=["a", "b", "c"])
    assert_array_equal(*(design(table, 5, candidates=given).nodes for given in (table, table[["b", "c", "a"]])))


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "correlation"), [(2, 0.8), (3, 0.8), (5, 0), (20, 0)])
def test_coverage_under_gaussians(dim, correlation):
    """Coverage is 90% or more, from 200 integrands on 40 designs. False alarms: about 1 seed in 100."""
    for family, (coverage, _) in gaussian_study(dim, correlation, GAUSSIAN, designs=40).items():
        assert coverage >= 0.85, family


def test_an_integrand_that_grows_in_the_tails():
    assert_holds(integrate(np.exp, Gaussian(0, 1), rng=0), np.exp(0.5), 1e-3)


@pytest.mark.parametrize("measure", [SQUARE, Gaussian(0, 1), np.random.default_rng(0).random((500, 2))])
def test_a_constant_is_exact_but_not_taken_on_trust(measure):
    with pytest.warns(mc.ConvergenceWarning, match="same at all 30 nodes"):
        result = integrate(lambda x: np.full(len(x), 0.1), measure, 30, rng=0)
    assert result.value == 0.1
    assert 0 < result.sd < 1e-15
    assert len(result.problems) == 1


def test_a_spike_that_one_node_sees_is_a_problem():
    rule = design(SQUARE, 50, rng=0)
    with pytest.warns(mc.ConvergenceWarning, match=r"'f\[1\]' rests on a few nodes"):
        rule.integrate(np.column_stack([wave(rule.nodes), np.arange(50) == 7]))


def test_f_sees_each_node_once_and_cannot_corrupt_them():
    calls = []

    def f(x):
        calls.append(x.copy())
        values = wave(x)
        x[:] = np.nan
        return values

    result = integrate(f, SQUARE, 40, rng=0)
    assert len(calls) == 1
    assert_array_equal(calls[0], result.nodes)
    assert len(np.unique(result.nodes, axis=0)) == 40
    assert result.value == integrate(wave, SQUARE, 40, rng=0).value


def test_values_computed_elsewhere_give_the_same_answer():
    rule = design(SQUARE, 40, rng=0)
    values = wave(rule.nodes)
    rule.nodes *= 2
    for given in (values, values.tolist(), pd.Series(values)):
        assert rule.integrate(given).value == integrate(wave, SQUARE, 40, rng=0).value


def test_each_output_is_fitted_as_if_alone():
    parts = [wave, lambda x: np.abs(x[:, 0] - 0.3), lambda x: 1e9 * x[:, 1] ** 2, lambda x: wave(9 * x)]
    rule = design(SQUARE, 60, rng=0)
    together = rule.integrate(lambda x: np.column_stack([f(x) for f in parts]).reshape(-1, 2, 2))
    alone = [rule.integrate(f) for f in parts]
    assert together.value.shape == together.interval()[0].shape == (2, 2)
    assert_allclose(together.value.ravel(), [result.value for result in alone], rtol=1e-10)
    assert_allclose(together.sd.ravel(), [result.sd for result in alone], rtol=1e-4)
    assert_allclose((together.weights * together.values).sum(axis=0), together.value, rtol=1e-9)
    assert alone[3].lengthscale[0] < alone[0].lengthscale[0]


def test_the_length_scale_of_a_gaussian_process_is_recovered():
    """The median of 40 fits is within one step of the grid, sqrt(2). False alarms: far below 1 seed in 10,000."""
    rule, rng = design(SQUARE, 100, rng=0), np.random.default_rng(0)
    paths = np.linalg.cholesky(gram(2.5, 0.2, rule.nodes, rule.nodes)) @ rng.standard_normal((100, 40))
    assert 0.2 / 1.42 < np.median(rule.integrate(50 + 3 * paths).lengthscale) < 0.2 * 1.42


def test_a_given_length_scale_is_kept_and_a_kernel_section_is_exact():
    kernel = Matern(1.5, [0.3, 0.5])
    rule = design(SQUARE, 30, kernel=kernel, rng=0)
    sections = kernel(rule.nodes, rule.nodes[:2])
    # With a free constant, the functions that are integrated exactly have coefficients that sum to zero.
    result = rule.integrate(sections[:, 0] - sections[:, 1])
    assert_array_equal(result.lengthscale, [0.3, 0.5])
    assert_allclose(result.value, -np.diff(SQUARE.kernel_mean(kernel, rule.nodes[:2]))[0], atol=1e-11)


def test_left_out_errors_match_refitting():
    nodes = np.random.default_rng(0).random((12, 2))
    values, expected = wave(3 * nodes), []
    bordered = np.block([[gram(2.5, 0.4, nodes, nodes), np.ones((12, 1))], [np.ones(12), 0]])
    for i in range(12):
        rest = np.delete(np.arange(13), i)
        expected.append(
            values[i] - np.linalg.solve(bordered[np.ix_(rest, rest)], bordered[rest, i])[:-1] @ values[rest[:-1]]
        )
    assert_allclose(GramSystem(Matern(2.5, 0.4), nodes).left_out_errors(values[:, None])[:, 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "make",
    [lambda low, size: Uniform(low, low + size), lambda low, size: Gaussian(low, size**2)],
    ids=["box", "normal"],
)
@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_units_do_not_matter(make, unit):
    low, size = np.array([1.7e9, 0]), np.array([86400, 1e-12])
    plain = integrate(wave, make(np.zeros(2), np.ones(2)), 60, rng=0)
    scaled = integrate(lambda x: unit * (7 + wave((x - low) / size)), make(low, size), 60, rng=0)
    assert_allclose([scaled.value / unit - 7, scaled.sd / unit], [plain.value, plain.sd], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kernel", [RBF(1e-6), RBF(5), RBF(1e9), Matern(2.5, 1e9)])
def test_a_badly_chosen_length_scale_never_gives_false_certainty(kernel):
    f, exact = kink(2, np.random.default_rng(0))
    with ignoring_problems():
        assert_holds(integrate(f, SQUARE, kernel=kernel, rng=0), exact, np.inf)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_very_few_nodes_give_a_wide_interval_and_a_problem(n):
    with pytest.warns(mc.ConvergenceWarning):
        result = integrate(np.exp, Uniform(0, 1), n, rng=0)
    low, high = result.interval()
    assert low < np.e - 1 < high
    assert f"from {n} nodes" in repr(result)


def test_rough_integrands_are_covered():
    """Coverage is near 99%, against 35% to 60% from the model's variance alone. False alarms: under 1 in 10,000."""
    cells = study(1, [kink, jump], designs=4, each=25)
    assert min(cell.coverage for cell in cells.values()) > 0.85
    assert cells[jump].width < 12
    assert cells[kink].width < 25  # so sharp a peak could be a pole


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2, 5])
def test_coverage_and_accuracy_on_every_family(dim):
    """From 400 integrands on 40 designs. Coverage is 90% or more, so this holds the targets on one seed."""
    for family, cell in study(dim, GENZ + ROUGH + POLES + MORE + FURTHER, designs=40).items():
        assert cell.coverage >= LEAST_COVERAGE, family
        assert cell.width < (WIDEST if family in SMOOTH else 25), family
        assert family not in SMOOTH or cell.gain >= LEAST_GAIN.get(dim, 1000), family


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [f for f in GENZ + ROUGH + MORE + FURTHER + CURVES + SHAPES if f not in (pole_in_a_wave, well_on_a_slope)]
    + UNTUNED_SMOOTH
    + UNTUNED_ROUGH,
)
def test_the_families_have_the_integrals_that_they_claim(family):
    for dim in (1, 2, 5):
        f, exact = family(dim, np.random.default_rng(0))
        assert_allclose(f(qmc.Sobol(dim, seed=0).random(2**18)).mean(), exact, rtol=1e-2, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", GAUSSIAN + UNTUNED_GAUSSIAN + UNTUNED_GAMMA)
def test_the_families_under_tails_have_the_integrals_that_they_claim(family):
    quantile = gamma(GAMMA_SHAPE).ppf if family in UNTUNED_GAMMA else norm.ppf
    for dim in (1, 2, 5):
        f, exact = family(dim, np.random.default_rng(0))
        assert_allclose(f(quantile(qmc.Sobol(dim, seed=0).random(2**17))).mean(), exact, rtol=1e-2, atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", HEAVY + POLES)
def test_the_heavy_families_have_the_integrals_that_they_claim(family):
    f, exact = family(1, np.random.default_rng(0))
    if family in POLES:  # the grid misses a little of the pole
        assert_allclose(f((np.arange(2**22)[:, None] + 0.5) / 2**22).mean(), exact, rtol=0.05)
    else:
        z = np.linspace(-20, 20, 400_001)
        assert_allclose(np.average(f(z[:, None]), weights=np.exp(-(z**2) / 2)), exact, rtol=1e-6)


def test_intervals_widen_with_the_level():
    result = integrate(wave, SQUARE, 30, rng=0)
    assert result.interval(0.99)[0] < result.interval(0.5)[0] < result.value < result.interval(0.5)[1]
    with pytest.raises(ValueError, match="below 1"):
        result.interval(95)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (
            lambda x: np.where(np.arange(len(x)) >= 3, np.nan, 1),
            ValueError,
            r"f is nan at node 3, x = \[0\.\d+, 0\.\d+\]",
        ),
        (lambda x: x[0] + x[1], ValueError, r"x\[:, 0\]"),
        (lambda x: 1.0, ValueError, "one value or row for each node"),
        (lambda x: 1j * wave(x), TypeError, "real numbers"),
        (lambda x: None, TypeError, "None"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (np.ones(10), TypeError, "design"),
    ],
)
def test_a_bad_integrand_is_named(f, error, message):
    with pytest.raises(error, match=message):
        integrate(f, SQUARE, 10, rng=0)


@pytest.mark.usefixtures("close_figures")
def test_plots_show_every_node_and_keep_names_as_text():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", r"$\bad{$", "c"])
    for shown in (design(table, 40), integrate(wave, table, 40), integrate(np.sin, Uniform(0, 1), 40, rng=0)):
        figure = shown.plot()
        figure.canvas.draw()
        assert sum(len(c.get_offsets()) for c in figure.axes[0].collections if hasattr(c, "get_sizes")) == 40
    assert design(table, 5).plot((2, 1)).axes[0].get_ylabel() == r"$\bad{$"
    with pytest.raises(ValueError, match="at most 2"):
        design(table, 5).plot((0, 3))


def test_a_distance_in_many_dimensions_is_accurate_and_covered():
    """Without trends the error is near 0.03. False alarms: 1 seed in 1,000 at a coverage of 90%."""
    results = [integrate(lambda x: np.linalg.norm(x, axis=1), Gaussian(np.zeros(9), 1), rng=seed) for seed in range(20)]
    assert sum(low <= chi(9).mean() <= high for low, high in (each.interval() for each in results)) >= 13
    assert abs(np.mean([each.value for each in results]) - chi(9).mean()) < 0.01


@pytest.mark.parametrize("profile", [lambda t: np.tanh(t / 4), lambda t: np.minimum(t, 9.5)])
def test_a_radial_function_that_levels_off_is_covered(profile):
    """Coverage is near 99%, and 30% if the rivals follow no waves. False alarms: about 1 seed in 1,000."""
    exact, measure = chi(4).expect(lambda r: profile(r**2)), Gaussian(np.zeros(4), 1)
    ends = [integrate(lambda x: profile((x**2).sum(axis=1)), measure, rng=seed).interval() for seed in range(20)]
    assert sum(low <= exact <= high for low, high in ends) >= 17


def test_a_trend_keeps_its_mean_at_a_rare_distant_component():
    mixture = GaussianMixture([1 - 1e-5, 1e-5], [np.zeros(5), [100, 0, 0, 0, 0]], [1, 1])
    with ignoring_problems():
        assert_holds(integrate(lambda x: (x**2).sum(axis=1), mixture, rng=0), 5.1, 0.1)


@pytest.mark.parametrize(("dim", "centre", "sd"), [(6, 0, 5), (3, 1, 0.5)])
def test_candidates_that_miss_the_mass_are_a_problem(dim, centre, sd):
    rule = design(Gaussian(np.zeros(dim), 1), 60, candidates=np.random.default_rng(0).normal(centre, sd, (2000, dim)))
    with ignoring_problems():
        assert "half as many random draws" in rule.integrate(wave).problems[-1]


def test_a_designed_rule_covers_a_sum_of_skewed_inputs():
    """Coverage is 95% and the error 0.007; without trends, 80% and 0.025. False alarms: about 1 seed in 200."""
    results = [design([lognorm(1)] * 5, 100, rng=seed).integrate(lambda x: x.sum(axis=1)) for seed in range(40)]
    assert sum(low <= 5 * np.exp(0.5) <= high for low, high in (each.interval() for each in results)) >= 34
    assert np.median([abs(each.value - 5 * np.exp(0.5)) for each in results]) < 0.01


def test_a_peak_in_the_middle_is_no_heavy_tail():
    """Its values fall off like a power law, but towards the edge. As a tail it would get a one-sided interval."""
    rule = design(Gaussian(np.zeros(3), 1), 200, rng=0)
    result = rule.integrate((1 + (rule.nodes**2).sum(axis=1) / 2) ** -4)
    assert_allclose(np.mean(result.interval()), result.value, rtol=0, atol=result.sd / 10)


def test_a_root_at_the_edge_is_covered_though_a_smooth_kernel_is_far_likelier():
    """Coverage is near 100%, and 60% if that kernel is believed. False alarms: under 1 seed in 1,000."""
    assert study(1, [roots], 70, designs=10, each=20)[roots].coverage >= LEAST_COVERAGE


@pytest.mark.filterwarnings("ignore:The values of f have so heavy a tail")
@pytest.mark.parametrize(
    ("parts", "signs"),
    [([norm(), pareto(3)], [1, 1]), ([lognorm(1), pareto(2.5)], [1, -1]), ([lognorm(1)] * 5, [1] * 5)],
)
def test_a_sum_of_skewed_inputs_is_covered_though_the_nodes_stop_short(parts, signs):
    """With no allowance for the far nodes' misses, about 80% are. False alarms: 1 seed in 300 at a coverage of 98%."""
    exact = np.dot([part.mean() for part in parts], signs)
    ends = [integrate(lambda x: x @ signs, parts, rng=seed).interval() for seed in range(60)]
    assert sum(low <= exact <= high for low, high in ends) >= 56


def test_a_wave_that_outruns_the_nodes_in_the_tails_is_covered():
    """With errors taken to cancel, about half are. False alarms: under 1 seed in 1,000 at a coverage of 95%."""
    rates = np.linspace(0.3, 2, 30)
    low, high = integrate(lambda x: np.cos(x * rates), cauchy(), rng=0).interval()
    assert np.sum((low <= np.exp(-rates)) & (np.exp(-rates) <= high)) >= 24
