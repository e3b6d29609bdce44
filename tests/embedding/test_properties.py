"""Any input to random variables gives a right answer or a clear error."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastmc.embedding import RandomVariable, apply, median_kernel, mmd
from tests.support.checks import ignoring_problems
from tests.support.quadrature import dense_mmd
from tests.support.refusals import ODD_OPTIONS, refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 3))


@quick(15)
@given(st.data(), SHAPES, st.sampled_from([np.add, np.multiply, np.maximum, np.less]))
def test_summaries_of_a_grid_are_right_for_any_shape_and_form(data, shape, operation):
    x, weights, y = (data.draw(tame_arrays(*each)) for each in ([shape], [shape[0], 1, 3], [3]))
    X, Y = RandomVariable(data.draw(forms_of(x)), data.draw(forms_of(weights))), RandomVariable(data.draw(forms_of(y)))
    grid, shares = 1.0 * operation(x[:, None], y[:, None]).reshape(-1, shape[1]), np.repeat(weights, 3)
    mean = np.average(grid, axis=0, weights=shares)
    for result in (operation(X, Y), apply(lambda a, b: operation(a, b[:, None]), X, Y)):
        assert_allclose(result.mean(), mean, atol=1e-12)
        assert_allclose(result.var(), np.average((grid - mean) ** 2, axis=0, weights=shares), atol=1e-12)
        assert_array_equal(result.quantile([0, 1]), [grid.min(axis=0), grid.max(axis=0)])


@quick(15)
@given(st.data(), SHAPES)
def test_the_mmd_is_right_for_any_shape_and_form(data, shape):
    x, y = data.draw(tame_arrays(shape)), data.draw(tame_arrays((4, shape[1]), 5, 8))
    exact = dense_mmd(np.inf, median_kernel(x, y).lengthscale, x, np.full(len(x), 1 / len(x)), y, np.full(4, 1 / 4))
    assert_allclose(mmd(data.draw(forms_of(x)), data.draw(forms_of(y))), exact, rtol=1e-9)


@quick(15)
@given(st.data(), SHAPES, st.lists(st.sampled_from(["reduce", "resample", "reweight"]), max_size=4))
def test_any_chain_of_selections_stays_paired_with_its_origin(data, shape, steps):
    first = last = RandomVariable(data.draw(tame_arrays(shape)))
    for step in steps:
        if step == "reweight":
            last = last.reweight(data.draw(tame_arrays(len(last.points), -1, 1))) + 1
        else:
            last = getattr(last, step)(data.draw(st.integers(1, 25)), rng=0) + 1
        assert_allclose(last.weights.sum(), 1)
    assert_array_equal((last - first).points, len(steps))


@quick(80)
@given(wild_arrays(3), st.none() | wild_arrays(3).map(np.abs), wild_arrays(3), st.integers(0, 6))
def test_extreme_points_and_weights_give_finite_answers_or_a_refusal(points, weights, other, action):
    with refusing("points", "weights", "log_weights", "multiply", "sd"), ignoring_problems():
        X = RandomVariable(points, weights)
        answers = [
            lambda: [X.mean(), X.std()],
            lambda: X.quantile(0.5),
            lambda: (X * RandomVariable(other)).mean(),
            lambda: X.reduce(2, rng=0).weights,
            lambda: X.resample(2, rng=0).points,
            lambda: X.reweight(other[: len(X.points)]).weights,
            lambda: mmd(X, other),
        ]
        assert np.isfinite(answers[action]()).all()


@quick(40)
@given(st.sampled_from(["n", "kernel", "threads", "rng", "q"]), ODD_OPTIONS)
def test_any_option_runs_or_is_refused(option, value):
    X = RandomVariable(np.arange(9.0))
    with refusing(option, errors=(TypeError, ValueError)):
        assert np.isfinite(X.quantile(value) if option == "q" else X.reduce(**{"n": 3, option: value}).mean()).all()
