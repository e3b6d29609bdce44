import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastmc.optimize import batch_moments, line_search, minimize
from tests.support.checks import ignoring_problems
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays


def bowl(x, rng):
    return (x - 1) @ (x - 1) / 2, x - 1, 0, 0


@quick(20)
@given(st.data(), st.integers(1, 9), st.integers(-6, 6))
def test_a_bowl_is_solved_from_any_start_and_rate(data, dim, exponent):
    x0 = data.draw(forms_of(start := data.draw(tame_arrays(dim))))
    np.testing.assert_allclose(minimize(bowl, x0, learning_rate=10.0**exponent, max_evaluations=80).x, 1, atol=1e-4)
    step = line_search(bowl, x0, learning_rate=10.0**exponent)
    np.testing.assert_allclose(step.x, start - step.learning_rate * (start - 1), atol=1e-12)
    assert step.evaluation.f <= bowl(start, None)[0]


@quick(60)
@given(wild_arrays((5, 4)), st.sampled_from([5e-324, 1.0, 1e99, 1e308]))
def test_any_returned_numbers_end_in_a_finite_point_or_a_refusal(table, rate):
    def objective(x, rng):
        f, g, var_f, var_g = table[rng.integers(len(table))]
        return f, [g], abs(var_f), abs(var_g)

    with refusing("at the start", "learning_rate"):
        with ignoring_problems():
            result = minimize(objective, [0], learning_rate=rate, max_evaluations=30, rng=0)
        step = line_search(objective, [0], learning_rate=rate, rng=0)
        assert result.nfev == 30
        assert np.isfinite([result.x_last, step.x]).all()
        assert np.isfinite(result.x).all() or not result.success
        assert 0 <= step.wolfe_probability <= 1


@quick(20)
@given(st.data(), st.integers(2, 9), st.integers(1, 3))
def test_batch_moments_take_any_layout(data, batch, dim):
    gradients = data.draw(tame_arrays((batch, dim)))
    moments = batch_moments(data.draw(forms_of(gradients[:, 0])), data.draw(forms_of(gradients)))
    mean = gradients.sum(axis=0) / batch
    variance = ((gradients**2).mean(axis=0) - mean**2) / (batch - 1)
    np.testing.assert_allclose(np.hstack(moments), np.hstack([mean[0], mean, variance[0], variance]), atol=1e-12)
