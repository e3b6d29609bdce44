"""Whatever the input, a right answer or a clear error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import fastmc as mc
from fastmc.diagnostics.pareto import pareto_smooth
from tests.support.evidence import quietly
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

LENGTHS = st.sampled_from([1, 2, 24, 25, 60])


@quick()
@given(LENGTHS.flatmap(tame_arrays), st.data())
def test_diagnose_takes_any_form_of_array(values, data):
    found, weights = mc.importance.diagnose(data.draw(forms_of(values))), special.softmax(values)
    assert (found.ess, found.q_n) == pytest.approx((1 / (weights @ weights), weights.max()))
    assert found.log_mean == pytest.approx(special.logsumexp(values) - np.log(len(values)), abs=1e-12)
    np.testing.assert_array_equal(found.weights, pareto_smooth(values)[0])


@quick(60)
@given(LENGTHS.flatmap(wild_arrays), st.sampled_from([None, 1e-300, 1, 1e300]))
def test_extreme_log_weights(values, n):
    if not np.isfinite(values.max()):
        with pytest.raises(ValueError, match="log weight"):
            mc.importance.diagnose(values)
        return
    found = mc.importance.diagnose(values)
    assert found.weights.sum() == pytest.approx(1)
    assert not np.isnan([found.ess, found.kl, found.pareto_k, found.log_mean, *found.error_bounds(n)]).any()


@quick()
@given(tame_arrays((30, 3)), st.sampled_from([0, 1, -1]), st.data())
def test_smoothing_treats_each_slice_alone(values, axis, data):
    weights, k = pareto_smooth(data.draw(forms_of(values)), axis=axis)
    own_weights, own_k = pareto_smooth(values[:, 2] if axis == 0 else values[2])
    np.testing.assert_allclose(weights[:, 2] if axis == 0 else weights[2], own_weights)
    assert k[2] == pytest.approx(own_k)


@quick(20)
@given(st.integers(1, 3), st.sampled_from([1, 2, 3, 50]), st.sampled_from([1e-100, 1, 1e100]), st.booleans())
def test_the_target_as_its_own_proposal(dim, n, scale, is_univariate):
    model = mc.Target(lambda x: -0.5 * np.square(x / scale).sum(), dim)
    proposal = stats.norm(0, scale) if is_univariate else stats.multivariate_normal(np.zeros(dim), scale**2)
    result = quietly(mc.importance.sample, model, proposal, n, rng=0)
    assert result.log_evidence == pytest.approx(dim * np.log(scale * np.sqrt(2 * np.pi)))
    np.testing.assert_allclose(result.summary()["mean"] / scale, result.points.mean(axis=0) / scale, atol=1e-9)
    assert result.resample(4, rng=0).shape == (4, dim)


@pytest.mark.slow
@quick(20)
@given(st.sampled_from(["smc", "gradient_sample"]), wild_arrays(2), st.sampled_from([1e-150, 1, 1e150]))
def test_extreme_densities_and_starts(method, values, scale):
    """The density takes one value on each side of zero, beneath a normal."""
    model = mc.Target(lambda x: (values[int(x[0] > 0)] - min(abs(x[0]), 1e100) ** 2, -2 * x), 1, grad=True)
    options = {"moves": 1} if method == "smc" else {"rounds": 2}
    with refusing():
        start = stats.multivariate_normal(0, scale)
        result = quietly(getattr(mc.importance, method), model, start=start, particles=40, rng=0, **options)
        assert np.isfinite([result.log_evidence, *result.mean()]).all()
