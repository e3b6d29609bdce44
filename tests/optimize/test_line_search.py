import numpy as np
import pytest

import fastmc as mc
from bench.baseline import line_search as baseline
from fastmc.optimize import batch_moments, line_search
from tests.support.training import least_squares


def parabola(x, rng):
    return x @ x / 2, x, 0, 0


def test_it_makes_the_published_choices_where_no_safeguard_acts():
    objective, _, _ = least_squares([1, 3, 10], batch=8)
    rng, counts = np.random.default_rng(0), []
    for seed in range(300):
        x, rate = rng.standard_normal(3), 10 ** rng.uniform(-3.5, 0)
        step = line_search(objective, x, learning_rate=rate, rng=seed)
        if step.n_discarded == 0 and step.learning_rate > 0:
            stream = np.random.default_rng(seed)
            start = objective(x, stream)
            accepted, end, count = baseline.search(lambda x, rng=stream: objective(x, rng), x, start, rate)
            assert (step.learning_rate, step.nfev) == (pytest.approx(accepted, rel=1e-5), 1 + count)
            np.testing.assert_allclose(step.x, x - step.learning_rate * start.g)
            np.testing.assert_allclose(step.evaluation.g, end.g, rtol=1e-4, atol=1e-4)
            counts.append(count)
    assert len(counts) > 250
    assert set(counts) == set(range(1, 8))


def test_an_overshoot_is_interpolated_exactly():
    step = line_search(parabola, [3.0, -4.0], learning_rate=3)
    assert (step.nfev, step.wolfe_probability) == (3, 1)
    assert (step.learning_rate, step.next_learning_rate) == pytest.approx((1, 1.3))


def test_a_loop_of_searches_is_minimize():
    objective, _, _ = least_squares([1, 3])
    result = mc.optimize.minimize(objective, [5, 5], max_evaluations=100, rng=1)
    rng, step, rates = np.random.default_rng(1), None, []
    for _ in range(40):
        step = line_search(objective, step.x if step else [5, 5], previous=step, rng=rng)
        rates.append(step.learning_rate)
    np.testing.assert_array_equal(rates[:10], result.history["learning_rate"][:10])  # then it preconditions


def test_a_point_moved_in_place_is_evaluated_afresh():
    step = line_search(parabola, [1.0], learning_rate=0.6)
    step.x[:] = -7
    assert line_search(parabola, step.x, previous=step, learning_rate=1).x == pytest.approx(0)


def test_a_direction_is_followed_unless_it_points_uphill():
    np.testing.assert_allclose(line_search(parabola, [2, 3], direction=[-2, 0]).x, [0, 3])
    with pytest.raises(ValueError, match="points uphill"):
        line_search(parabola, [2, 3], direction=[1, 0])


def test_a_search_that_finds_only_higher_ground_stays():
    step = line_search(lambda x, rng: (abs(x[0]), [1.0], 0, 0), [0.0])
    assert (step.x[0], step.learning_rate) == (0, 0)
    assert step.next_learning_rate < 0.1
    assert step.nfev <= 9


def test_batch_moments_are_those_of_the_means():
    assert np.hstack(batch_moments([1, 3], [[0, 2], [4, 2]])).tolist() == [2, 2, 2, 1, 4, 0]
    with pytest.raises(ValueError, match="at least 2"):
        batch_moments([1], [[1]])
    with pytest.raises(ValueError, match=r"\(2,\) and \(3, 1\)"):
        batch_moments([1, 2], [[1]] * 3)


@pytest.mark.usefixtures("close_figures")
def test_the_plot_is_in_the_users_units():
    above, below = line_search(parabola, [3.0, -4.0], learning_rate=3).plot().axes
    rates, losses = above.lines[0].get_data()
    np.testing.assert_allclose(losses[rates <= 3], 12.5 * (1 - rates[rates <= 3]) ** 2, atol=1e-5)
    assert below.lines[0].get_ydata().max() > 0.9
    with pytest.raises(ValueError, match="flat"):
        line_search(parabola, [0.0]).plot()


def test_wrong_types_are_refused():
    with pytest.raises(TypeError, match="objective must be a function"):
        line_search(3, [1.0])
    with pytest.raises(TypeError, match="previous must be"):
        line_search(parabola, [1.0], previous=0.1)
