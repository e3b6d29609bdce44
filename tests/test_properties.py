"""Any input to the core entry points gives a right answer or a clear error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastmc as mc
from fastmc import diagnostics
from fastmc.results import SetPosterior, TimedPosterior, WeightedSample
from tests.support.checks import sample_quietly
from tests.support.refusals import refusing
from tests.support.row_models import NU, robust_regression
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays
from tests.support.targets import FAMILIES, extra_log_prior, glm_data, own_scale, row_log_likelihood, standard_normal

SHAPES = st.tuples(st.integers(1, 70), st.integers(0, 5))
SHORT = {"chains": 2, "warmup": 20, "draws": 5, "rng": 0}
DRAW_SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 12), st.integers(1, 2))

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@quick(60)
@given(st.sampled_from(FAMILIES), SHAPES, st.data())
def test_a_glms_log_density_is_right_for_any_shape_and_form(family, shape, data):
    X, y = data.draw(tame_arrays(shape)), glm_data(family, *shape)[1]
    model = mc.GLM(data.draw(forms_of(X)), data.draw(forms_of(y)), family, prior_scale=2)
    theta, p = np.linspace(0.1, 0.3, model.dim), shape[1] + 1
    expected = row_log_likelihood(family, y, theta[0] + X @ theta[1:p], theta[-1]).sum()
    expected += stats.norm.logpdf(theta[:p], 0, 2).sum()
    if model.dim > p:
        expected += extra_log_prior(family, theta[-1], own_scale(model))
    assert model.log_density(theta)[0] == pytest.approx(expected, rel=1e-10)


@quick(150)
@given(
    st.sampled_from(FAMILIES), st.sampled_from(["X", "y", "offset", "weights", "prior_mean", "prior_scale"]), st.data()
)
def test_extreme_data_give_finite_draws_or_a_value_error(family, argument, data):
    X, y = glm_data(family, 4, 1)
    shape = {"X": (4, 1), "prior_mean": 2, "prior_scale": 2}.get(argument, 4)
    values = np.abs(data.draw(wild_arrays(shape))) if data.draw(st.booleans()) else data.draw(wild_arrays(shape))
    with refusing():
        posterior = sample_quietly(mc.GLM(**{"X": X, "y": y, "family": family, argument: values}), **SHORT)
        assert np.isfinite(posterior.draws).all()


@quick(60)
@given(st.sampled_from([mc.mcmc.NUTS(), mc.mcmc.HMC(), mc.mcmc.AdaptiveMetropolis()]), wild_arrays((1, 2)), st.data())
def test_draws_respect_any_bounds_and_start(sampler, bounds, data):
    init = data.draw(st.none() | wild_arrays(1))
    with refusing("bounds", "init", "start"), np.errstate(all="ignore"):
        draws = sample_quietly(standard_normal(1, bounds=np.sort(bounds)), sampler, init=init, **SHORT).draws
        assert bounds.min() < draws.min() <= draws.max() < bounds.max()


@pytest.mark.filterwarnings("ignore:draws was read as")
@quick()
@given(DRAW_SHAPES, st.data())
def test_any_draws_are_summarised_and_survive_saving(tmp_path_factory, shape, data):
    draws = data.draw(tame_arrays(shape) | wild_arrays(shape))
    table = mc.diagnostics.describe_chains(data.draw(forms_of(draws)))
    if np.abs(draws).max() < 10:
        np.testing.assert_allclose(table["mean"], draws.mean(axis=(0, 1)), atol=1e-12)
        np.testing.assert_allclose(table["q50"], np.median(draws, axis=(0, 1)), atol=1e-12)
    names = data.draw(st.lists(st.text(max_size=5), min_size=shape[2], max_size=shape[2], unique=True))
    posterior = mc.Posterior(draws, standard_normal(shape[2], names=names).variables, "given")
    assert_survives_saving(posterior, tmp_path_factory)


def assert_survives_saving(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit"
    result.save(path)
    loaded = mc.load(path)
    assert repr(loaded) == repr(result)
    assert str(loaded.summary()) == str(result.summary())
    assert loaded._repr_html_() == result._repr_html_()
    assert list(loaded.summary().to_pandas().index) == result.names


@quick(25)
@given(st.sampled_from([TimedPosterior, WeightedSample]), DRAW_SHAPES, st.sampled_from([1, 1e-150, 1e150]), st.data())
def test_weighted_results_are_summarised_at_any_scale(tmp_path_factory, kind, shape, unit, data):
    draws, variables = data.draw(tame_arrays(shape)), standard_normal(shape[2]).variables
    weights = np.tile(data.draw(tame_arrays(shape[1], 0)) + 1e-9, (shape[0], 1))
    weights /= weights.sum()
    points, shares = draws.reshape(-1, shape[2]), weights.ravel()
    if kind is TimedPosterior:
        result = TimedPosterior(unit * draws, variables, "given", weights=weights)
        assert np.isin(result.unweighted().draws, unit * draws).all()
    else:
        result = WeightedSample(unit * points, shares, variables, "given")
        assert np.isin(result.resample(3, rng=0), unit * draws).all()
    summary, mean = result.summary(), shares @ points
    np.testing.assert_allclose(summary["mean"] / unit, mean, atol=1e-12)
    np.testing.assert_allclose(summary["sd"] / unit, np.sqrt(shares @ (points - mean) ** 2), atol=1e-12)
    assert_survives_saving(result, tmp_path_factory)


@quick(15)
@given(DRAW_SHAPES.flatmap(tame_arrays), st.booleans())
def test_any_sets_are_summarised_and_survive_saving(tmp_path_factory, values, independent):
    masks, variables = values > 0, standard_normal(values.shape[2]).variables
    shares, recorded = masks.mean(axis=(0, 1)), {"size": masks.sum(axis=2), "lp": values.sum(axis=2)}
    posterior = SetPosterior(masks, variables, "given", inclusion=shares, independent=independent, stats=recorded)
    posterior.problems += posterior.mixing_problems()
    np.testing.assert_allclose(posterior.summary()["mean"], shares)
    assert [len(items) for items in posterior.sets()] == recorded["size"].ravel().tolist()
    assert_survives_saving(posterior, tmp_path_factory)


@pytest.mark.filterwarnings("ignore:draws was read as")
@quick(40)
@given(st.sampled_from(["r_hat", "ess_bulk", "ess_tail", "mcse"]), DRAW_SHAPES, st.data())
def test_a_diagnostic_treats_each_parameter_alone_in_any_layout(name, shape, data):
    draws, diagnostic = data.draw(tame_arrays(shape) | wild_arrays(shape)), getattr(diagnostics, name)
    given = data.draw(forms_of(draws).filter(lambda form: np.asarray(form).dtype.kind == "f"))
    found = diagnostic(given)
    np.testing.assert_allclose(found, [diagnostic(draws[:, :, j]) for j in range(shape[2])], rtol=1e-9)
    assert not (found < 0).any()


@quick()
@given(st.sampled_from([1, 4, 25, 60]).flatmap(lambda n: tame_arrays(n) | wild_arrays(n)), st.data())
def test_any_log_weights_have_a_tail_index_or_are_refused(log_weights, data):
    given = data.draw(forms_of(log_weights))
    if np.isfinite(log_weights.max()):
        weights, k = diagnostics.pareto_smooth(log_weights)
        assert diagnostics.pareto_k(given) == k
        assert weights.sum() == pytest.approx(1)
        assert diagnostics.pareto_threshold(len(weights)) <= 0.7
    else:
        with pytest.raises(ValueError, match=r"log[ _]weight"):
            diagnostics.pareto_k(given)


@quick()
@given(st.tuples(st.integers(1, 40), st.integers(1, 4)), st.booleans(), st.data())
def test_a_data_targets_log_density_is_right_for_any_shape_and_form(shape, compiled, data):
    X, y = data.draw(tame_arrays(shape) | wild_arrays(shape)), data.draw(tame_arrays(shape[0]))
    given, theta = (data.draw(forms_of(X)), data.draw(forms_of(y))), np.linspace(0.5, 2, shape[1] + 1)
    if not np.isfinite(X).all():
        with pytest.raises(ValueError, match=r"data\[0\] is .* at row"):
            robust_regression(*given, compiled)
    elif np.abs(X).max() < 1e151:
        rows = stats.t.logpdf(y, NU, X @ theta[:-1], theta[-1]) - stats.t.logpdf(0, NU)
        value, _ = robust_regression(*given, compiled).log_density(theta)
        assert value == pytest.approx(rows.sum() - 0.005 * theta @ theta, rel=1e-12)


@quick()
@given(st.sampled_from(["chains", "draws", "warmup", "thin", "threads", "min_ess", "rng"]), st.data())
def test_any_option_runs_or_is_refused(option, data):
    value = data.draw(st.sampled_from([-1, 0, 1, 3, 2.0, 2.5, np.int8(2), np.nan, np.inf, 1e300, "2", [2], True]))
    with refusing(option, errors=(TypeError, ValueError)):
        posterior = sample_quietly(standard_normal(1), **SHORT | {option: value})
        assert np.isfinite(posterior.draws).all()
