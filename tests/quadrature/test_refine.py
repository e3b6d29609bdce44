"""SciPy's distributions, failed evaluations, features beyond the nodes, and adding nodes."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmc as mc
from bench.baseline.integrands import cusp, jump, kink, pole
from fastmc.quadrature import Gaussian, Uniform, design, integrate, refine
from tests.quadrature.test_integrate import SQUARE, assert_holds, wave
from tests.support.checks import ignoring_problems

WAVE = np.cos(1) * (2 * np.sin(0.5)) ** 2
NORMAL, UNIT = Gaussian(np.zeros(5), 1), Uniform(0, 1)


def rare_loss(x):
    return 100 + x[:, 1] + 1000 * (x[:, 0] > 3)


@pytest.mark.parametrize(
    ("measure", "exact"),
    [
        (stats.gamma(3, scale=2), 6),
        ([stats.beta(2, 6), stats.lognorm(0.5)], np.exp(0.125) / 4),
        ((stats.uniform(1, 2), stats.uniform(0, 5)), 5),
        ([stats.norm(2, 3), stats.norm(-1, 0.1)], -2),
        (stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 1]]), 2.5),
        (stats.rv_histogram(([1, 3], [0, 1, 2])), 1.25),
    ],
)
def test_scipy_distributions_are_measures(measure, exact):
    assert_holds(integrate(lambda x: x.prod(axis=1), measure, rng=0), exact, 0.01)
    rule = design(measure, 100, rng=0)
    assert_allclose(rule.weights @ rule.nodes.prod(axis=1), exact, rtol=0.02)


@pytest.mark.parametrize(
    ("measure", "error", "message"),
    [
        (stats.poisson(3), ValueError, "discrete"),
        (stats.gamma, TypeError, "with its parameters"),
        ([stats.norm(), 3], TypeError, "Axis 1"),
        (stats.norm([0, 1]), ValueError, "scalar parameters"),
        (stats.gamma(-1), ValueError, "median nan"),
    ],
)
def test_other_distributions_are_refused(measure, error, message):
    with pytest.raises(error, match=message):
        design(measure, 10)


@pytest.mark.parametrize("raises", [False, True])
def test_a_failed_evaluation_loses_no_other(raises):
    def f(x):
        broken = abs(x[:, 0] - 0.5) < 0.03
        if raises and broken.any():
            raise RuntimeError("no convergence")
        return np.where(broken, np.nan, wave(x))

    with pytest.warns(mc.ConvergenceWarning, match="no convergence" if raises else "f is nan"):
        result = integrate(f, SQUARE, rng=0)
    assert_holds(result, WAVE, 1e-4)
    assert len(result.nodes) + len(result.failed_nodes) == 100
    assert (abs(result.failed_nodes[:, 0] - 0.5) < 0.03).all()
    with pytest.warns(mc.ConvergenceWarning, match="left out"):
        assert_holds(refine(result, f, result.sd, rng=0), WAVE, 2 * result.sd)


@pytest.mark.parametrize(
    ("f", "measure", "exact"),
    [
        (rare_loss, NORMAL, 101.35),
        (rare_loss, Gaussian([0, 0], 1), 101.35),
        (lambda x: np.exp(0.47 * x.sum(axis=1) ** 2 / 5), NORMAL, 0.06**-0.5),
        (lambda x: abs(x[:, 0] - 0.3) ** -0.7, UNIT, (0.3**0.3 + 0.7**0.3) / 0.3),
        (lambda x: 1 / abs(x[:, 0] - 0.3), UNIT, np.inf),
    ],
    ids=["rare loss", "rare loss on two axes", "heavy tail", "pole", "infinite"],
)
def test_a_hard_integral_is_covered_or_reported(f, measure, exact):
    """If 2% miss in silence, three of 15 do so for 3 seeds in 1,000."""
    with ignoring_problems():
        results = [integrate(f, measure, rng=seed) for seed in range(15)]
    assert sum(not (r.problems or r.interval()[0] <= exact <= r.interval()[1]) for r in results) <= 2


@pytest.mark.parametrize(
    ("dim", "n", "message"), [(5, 30, "heavy a tail"), (20, 100, "heavy a tail"), (5, 20, "Use 24")]
)
def test_few_nodes_find_a_rare_loss_or_say_that_they_could_not_look(dim, n, message):
    with ignoring_problems():
        results = [integrate(rare_loss, Gaussian(np.zeros(dim), 1), n, rng=seed) for seed in range(3)]
    for result in results:
        assert message in "".join(result.problems) or result.interval()[1] > 101.35


def test_refining_checks_the_tails_that_a_rule_did_not():
    with ignoring_problems():
        result = refine(design(NORMAL, 20, rng=0).integrate(rare_loss), rare_loss, 0.1, max_nodes=50, rng=0)
    assert result.values.max() > 1000
    assert result.problems


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2])
def test_a_refined_pole_is_covered_or_reported(dim):
    """If 2% miss in silence, five of 40 do so for 1 seed in 1,000. Without `beyond_peak`, 20% do on two axes."""
    rng, misses = np.random.default_rng(0), 0
    for f, exact in [pole(dim, rng) for _ in range(40)]:
        with ignoring_problems():
            first = integrate(f, Uniform(np.zeros(dim), 1), 40, rng=rng)
            result = refine(first, f, exact / 5, max_nodes=250, rng=rng)
        misses += not (result.problems or result.interval()[0] <= exact <= result.interval()[1])
    assert misses < 5


@pytest.mark.parametrize("family", [kink, jump, cusp])
def test_refining_reaches_the_tolerance_with_nodes_where_f_is_rough(family):
    (f, exact), seen = family(1, np.random.default_rng(0)), []
    with ignoring_problems():
        first = integrate(f, UNIT, 40, rng=0)
    tolerance = first.sd / 50
    result = refine(first, lambda x: (seen.append(x), f(x))[1], tolerance, rng=0)
    assert result.interval()[1] - result.value <= tolerance
    assert abs(result.value - exact) < 2 * tolerance
    assert_array_equal(np.vstack([first.nodes, *seen]), result.nodes)
    assert np.histogram(result.nodes[40:], 10, (0, 1))[0].max() > 0.25 * len(result.nodes[40:])


def test_refining_does_not_stop_on_one_lucky_round():
    first = integrate(np.exp, UNIT, 9, rng=0)
    with ignoring_problems():
        one_round = refine(first, np.exp, first.sd, max_nodes=17, rng=0)
    assert len(one_round.nodes) == 17
    assert one_round.sd >= first.sd / 2
    assert len(refine(first, np.exp, first.sd, rng=0).nodes) > 17


def test_refining_says_why_it_stopped_short():
    first = integrate(wave, SQUARE, 20, rng=0)
    with pytest.warns(mc.ConvergenceWarning, match="With 50 nodes.*max_nodes"):
        refine(first, wave, 1e-12, max_nodes=50, rng=0)
    with pytest.warns(mc.ConvergenceWarning, match="more draws"):
        refine(integrate(wave, np.random.default_rng(0).random((500, 2)), 20), wave, 1e-6, rng=0)
    with pytest.raises(ValueError, match="must be positive"):
        refine(first, wave, 0)
    assert not first.problems


@pytest.mark.parametrize("raises", [False, True])
def test_a_simulator_that_breaks_down_while_refining_loses_no_evaluation(raises):
    done = []

    def f(x):
        if len(done) >= 28:
            return np.full(len(x), 1 / 0 if raises else np.nan)
        done.extend(x)
        return wave(x)

    with ignoring_problems():
        result = refine(integrate(f, SQUARE, 20, rng=0), f, 1e-12, rng=0)
    assert_array_equal(result.nodes, done)
    assert_holds(result, WAVE, 1e-2)
    assert len(result.failed_nodes) < 20
    assert "fails at too many" in result.problems[-1]
    assert ("ZeroDivisionError" in result.problems[0]) == raises


def test_a_constant_output_does_not_use_up_the_nodes():
    def f(x):
        return np.column_stack([wave(x), np.ones(len(x))])

    with ignoring_problems():
        assert len(refine(integrate(f, SQUARE, 20, rng=0), f, 1e-3, rng=0).nodes) < 50


def test_a_saved_integral_loads_whole_and_can_be_refined(tmp_path):
    first = integrate(wave, [stats.beta(2, b=3), stats.norm(0, 0.5)], 40, rng=0)
    first.save(tmp_path / "integral")
    loaded = mc.load(tmp_path / "integral")
    assert (loaded.interval(), repr(loaded)) == (first.interval(), repr(first))
    results = [refine(start, wave, first.sd / 3, rng=1) for start in (first, loaded)]
    assert results[0].value == results[1].value
    assert len(results[1].nodes) > 40


@pytest.mark.parametrize("measure", [SQUARE, NORMAL, np.random.default_rng(0).random((50, 2))])
@pytest.mark.parametrize(("name", "value"), [("dim", 10**9), ("n_probes", 10**9), ("nodes", "x"), ("lengthscale", -1)])
def test_an_edited_rule_is_refused_on_loading(measure, name, value, tmp_path):
    rule = design(measure, 10, rng=0)
    if name in rule._node_set._fields:
        rule._node_set = rule._node_set._replace(**{name: value})
    else:
        rule = copy.deepcopy(rule)
        setattr(rule._node_set.measure if name == "dim" else rule.kernel, name, value)
    rule.save(tmp_path / "rule")
    with pytest.raises(ValueError, match="is damaged"):
        mc.load(tmp_path / "rule")


@pytest.mark.parametrize("power", [1, 2, 4])
def test_a_polynomial_is_no_surprise_in_the_tails(power):
    result = integrate(lambda x: (x**power).sum(axis=1), NORMAL, rng=0)
    assert_holds(result, 5 * stats.norm.moment(power), 10)
    assert not result.problems
