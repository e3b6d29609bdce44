"""Any input to the core entry points gives a right answer or a clear error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastmc as mc
from tests.support.checks import sample_quietly
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays
from tests.support.targets import FAMILIES, extra_log_prior, glm_data, row_log_likelihood, standard_normal

SHAPES = st.tuples(st.integers(1, 70), st.integers(0, 5))
SHORT = {"chains": 2, "warmup": 20, "draws": 5, "rng": 0}


@quick(60)
@given(st.sampled_from(FAMILIES), SHAPES, st.data())
def test_a_glms_log_density_is_right_for_any_shape_and_form(family, shape, data):
    X, y = data.draw(tame_arrays(shape)), glm_data(family, *shape)[1]
    model = mc.GLM(data.draw(forms_of(X)), data.draw(forms_of(y)), family, prior_scale=2)
    theta, p = np.linspace(0.1, 0.3, model.dim), shape[1] + 1
    expected = row_log_likelihood(family, y, theta[0] + X @ theta[1:p], theta[-1]).sum()
    expected += stats.norm.logpdf(theta[:p], 0, 2).sum()
    if model.dim > p:
        expected += extra_log_prior(family, theta[-1], y.std() or 1)
    assert model.log_density(theta)[0] == pytest.approx(expected, rel=1e-10)


@quick(150)
@given(
    st.sampled_from(FAMILIES), st.sampled_from(["X", "y", "offset", "weights", "prior_mean", "prior_scale"]), st.data()
)
def test_extreme_data_give_finite_draws_or_a_value_error(family, argument, data):
    X, y = glm_data(family, 4, 1)
    shape = {"X": (4, 1), "prior_mean": 2, "prior_scale": 2}.get(argument, 4)
    values = np.abs(data.draw(wild_arrays(shape))) if data.draw(st.booleans()) else data.draw(wild_arrays(shape))
    try:
        posterior = sample_quietly(mc.GLM(**{"X": X, "y": y, "family": family, argument: values}), **SHORT)
    except ValueError as error:
        assert type(error) is not np.linalg.LinAlgError  # noqa: PT017
    else:
        assert np.isfinite(posterior.draws).all()


@quick(60)
@given(st.sampled_from([mc.mcmc.NUTS(), mc.mcmc.HMC(), mc.mcmc.AdaptiveMetropolis()]), wild_arrays((1, 2)), st.data())
def test_draws_respect_any_bounds_and_start(sampler, bounds, data):
    init = data.draw(st.none() | wild_arrays(1))
    try:
        with np.errstate(all="ignore"):
            draws = sample_quietly(standard_normal(1, bounds=np.sort(bounds)), sampler, init=init, **SHORT).draws
    except ValueError:
        return
    assert bounds.min() < draws.min() <= draws.max() < bounds.max()


@quick()
@given(st.tuples(st.integers(1, 3), st.integers(1, 12), st.integers(1, 2)), st.data())
def test_any_draws_are_summarised_and_survive_saving(tmp_path_factory, shape, data):
    draws = data.draw(tame_arrays(shape) | wild_arrays(shape))
    table = mc.diagnostics.describe_chains(data.draw(forms_of(draws)))
    if np.abs(draws).max() < 10:
        np.testing.assert_allclose(table["mean"], draws.mean(axis=(0, 1)), atol=1e-12)
        np.testing.assert_allclose(table["q50"], np.median(draws, axis=(0, 1)), atol=1e-12)
    names = data.draw(st.lists(st.text(max_size=5), min_size=shape[2], max_size=shape[2], unique=True))
    posterior = mc.Posterior(draws, standard_normal(shape[2], names=names).variables, "given")
    path = tmp_path_factory.mktemp("saved") / "fit"
    posterior.save(path)
    assert str(mc.load(path).summary()) == str(posterior.summary())


@quick()
@given(st.sampled_from(["chains", "draws", "warmup", "thin", "threads", "min_ess", "rng"]), st.data())
def test_any_option_runs_or_is_refused(option, data):
    value = data.draw(st.sampled_from([-1, 0, 1, 3, 2.0, 2.5, np.int8(2), np.nan, np.inf, 1e300, "2", [2], True]))
    try:
        posterior = sample_quietly(standard_normal(1), **SHORT | {option: value})
    except (TypeError, ValueError) as error:
        assert option in str(error)  # noqa: PT017
    else:
        assert np.isfinite(posterior.draws).all()
