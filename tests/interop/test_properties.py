"""Any point, init or data gives `from_pymc` a right answer or a clear error. Compiling makes every test slow."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import fastmc as mc
from tests.support.checks import sample_quietly
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

pytestmark = pytest.mark.slow
Y = np.array([0.5, -1, 2])
BRIEF = {"method": mc.mcmc.NUTS(max_depth=2), "chains": 2, "draws": 2, "warmup": 2, "rng": 0}


@pytest.fixture(scope="module")
def pm():
    return pytest.importorskip("pymc")


@pytest.fixture(scope="module")
def model(pm):
    with pm.Model():
        means, sigma = pm.Normal("means", shape=2), pm.Exponential("sigma", 1)
        pm.Deterministic("gap", means[0] - means[1])
        pm.Normal("y", means[[0, 1, 1]], sigma, observed=Y)
        return mc.from_pymc()


def expected(theta):
    rows = stats.norm.logpdf(Y, theta[[0, 1, 1]], theta[2])
    return rows.sum() + stats.norm.logpdf(theta[:2]).sum() - theta[2]


@quick()
@given(st.data(), tame_arrays(3))
def test_a_point_in_any_form_has_scipys_density(model, data, theta):
    value = model.log_density(data.draw(forms_of(theta)))[0]
    assert value == (pytest.approx(expected(theta)) if theta[2] > 0 else -np.inf)


@quick()
@given(st.data(), st.sampled_from([(3,), (4,), (2, 3), (2, 4)]))
def test_an_init_in_any_form_gives_the_same_draws(model, data, shape):
    init = data.draw(tame_arrays(shape, 1, 4))
    clean = sample_quietly(model, init=init, **BRIEF).draws
    np.testing.assert_array_equal(sample_quietly(model, init=data.draw(forms_of(init)), **BRIEF).draws, clean)
    np.testing.assert_array_equal(clean[..., 3], clean[..., 0] - clean[..., 1])


@quick(100)
@given(st.sampled_from([(0,), (2,), (3,), (3,), (4,), (2, 3), (1, 1, 3)]).flatmap(wild_arrays))
def test_a_wild_point_is_answered_or_refused(model, theta):
    try:
        value = model.log_density(theta)[0]
    except ValueError:
        assert theta.shape not in ((3,), (4,)) or not np.isfinite(theta).all()
    else:
        with np.errstate(all="ignore"):
            assert value == pytest.approx(expected(theta) if theta[2] > 0 else -np.inf)
    with refusing("init", "infinity"):
        assert np.isfinite(sample_quietly(model, init=theta, **BRIEF).draws).all()


@quick()
@given(st.none() | st.integers() | st.text(max_size=3) | st.lists(st.text(max_size=3) | st.integers(), min_size=1))
def test_deterministics_that_name_nothing_are_refused(pm, wanted):
    with pm.Model(), pytest.raises((TypeError, ValueError), match="deterministic"):  # noqa: PT012
        pm.Deterministic("square", pm.Normal("x") ** 2)
        mc.from_pymc(deterministics=wanted)


@quick(4)
@given(
    st.integers(0, 9).flatmap(lambda n: arrays(np.int64, n, elements=st.integers(-3, 2))),
    st.sampled_from([np.int8, np.int64]),
    st.sampled_from([np.float32, np.float64, np.int64]),
)
@example(np.array([2]), np.int64, np.float64)
@example(np.array([0, -1, 2, 2, -3]), np.int8, np.float32)
def test_indexed_effects_have_numpys_density_and_gradient(pm, codes, code_type, data_type):
    """One vector is indexed in two ways, and the mean is summed as well as used, so the fused loops share arrays."""
    x = np.arange(len(codes)) - 2
    with pm.Model():
        effects, sigma = pm.Normal("effects", shape=3), pm.Exponential("sigma", 1)
        mean = effects[codes.astype(code_type)] + effects[codes[::-1]] * x.astype(data_type)
        pm.Normal("y", mean, sigma, observed=(x**2).astype(data_type))
        pm.Potential("pull", -(mean.sum() ** 2))
        density = mc.from_pymc().density

    def logp(point):
        mean = point[:3][codes] + point[:3][codes[::-1]] * x
        rows = stats.norm.logpdf(x**2, mean, np.exp(point[3])).sum() - mean.sum() ** 2
        return rows + stats.norm.logpdf(point[:3]).sum() + point[3] - np.exp(point[3])

    point = np.array([0.3, -0.7, 1.1, 0.4])
    value, gradient = density.evaluate(point)
    assert value == pytest.approx(logp(point), rel=1e-7)
    np.testing.assert_allclose(gradient, [(logp(point + h) - logp(point - h)) / 2e-5 for h in 1e-5 * np.eye(4)], 1e-6)
