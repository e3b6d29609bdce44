"""Any input gives a right answer or a clear error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmc as mc
from fastmc.diagnostics import kernel_stein_discrepancy, kernel_stein_test, stein_identities
from fastmc.optimize import find_mode
from fastmc.sgmcmc import LDA, SGHMC, SGLD, SGNHT, SGRHMC, SGRLD, Decay, Recipe, held_out_perplexity
from tests.support.checks import ignoring_problems, sample_quietly
from tests.support.refusals import refusing
from tests.support.strategies import EXTREMES, forms_of, quick, tame_arrays, wild_arrays

SHAPES = st.tuples(st.integers(2, 6), st.integers(1, 3))
NUMBERS = st.sampled_from([0.5, 0.01, 1, 1e-11, 1e11, 0, -1, *EXTREMES])
LDA_METHODS = st.sampled_from(["sgrhmc", "sgrld", "cir"])


def location_model(X):
    def loglik(theta, rows):
        return -0.5 * ((rows - theta) ** 2).sum(axis=1), rows - theta

    return mc.DataTarget(loglik, (X,), np.shape(X)[1], logprior=lambda theta: (-0.5 * theta @ theta, -theta))


def short_run(model, sampler):
    with np.errstate(all="ignore"):
        return sample_quietly(model, sampler, chains=1, warmup=2, draws=8, rng=0).draws


@quick(15)
@given(SHAPES.flatmap(tame_arrays), st.data())
def test_any_form_of_rows_gives_the_same_draws_and_the_conjugate_mode(X, data):
    model, sampler = location_model(data.draw(forms_of(X))), SGHMC(0.1, 1, False)
    np.testing.assert_array_equal(short_run(model, sampler), short_run(location_model(X), sampler))
    found = find_mode(model, data.draw(forms_of(X[0])))
    np.testing.assert_allclose(found.mode, X.sum(axis=0) / (len(X) + 1), atol=1e-4)


@quick(20)
@given(SHAPES.flatmap(wild_arrays), st.booleans())
def test_wild_rows_give_finite_draws_or_an_error(X, precondition):
    with refusing():
        assert np.isfinite(short_run(location_model(X), SGLD(0.1, 1, precondition))).all()


@quick(60)
@given(st.sampled_from([SGLD, SGHMC, SGNHT, SGRLD, SGRHMC]), NUMBERS, NUMBERS, st.booleans(), st.booleans())
def test_wild_settings_give_finite_draws_or_an_error(method, step_size, number, precondition, decays):
    name = {SGHMC: "friction", SGNHT: "friction", SGRLD: "inverse_metric", SGRHMC: "inverse_metric"}.get(method)
    with refusing():
        settings = ({name: number} if name else {}) | {"schedule": Decay(0.5, number) if decays else None}
        assert np.isfinite(short_run(location_model(np.eye(2)), method(step_size, 1, precondition, **settings))).all()


@quick(20)
@given(tame_arrays((2, 2)), st.data())
def test_a_recipe_takes_any_form_of_valid_matrices_and_no_others(A, data):
    def run(D, Q):
        return short_run(location_model(np.eye(2)), Recipe(D, Q, step_size=1e-3))

    D, Q = A @ A.T, A - A.T
    np.testing.assert_array_equal(run(data.draw(forms_of(D)), data.draw(forms_of(Q))), run(D, Q))
    with pytest.raises(ValueError, match="semidefinite"):
        run(D - (np.linalg.eigvalsh(D)[0] + 0.01) * np.eye(2), Q)
    with refusing():
        assert np.isfinite(run(data.draw(wild_arrays((2, 2)) | wild_arrays(2)), Q)).all()


@quick(15)
@given(SHAPES.flatmap(tame_arrays), st.data())
def test_stein_checks_ignore_the_form_of_arrays_and_the_scale_of_weights(x, data):
    points, scores, heavy = data.draw(forms_of(x)), data.draw(forms_of(1 - x)), np.full(len(x), 1e308)
    assert kernel_stein_discrepancy(points, scores, heavy) == kernel_stein_discrepancy(x, 1 - x)
    assert kernel_stein_test(points, scores, rng=0) == kernel_stein_test(x, 1 - x, rng=0)
    np.testing.assert_allclose(stein_identities(points, scores)["spread"], x.var(axis=0), atol=1e-12)


@quick(40)
@given(wild_arrays((3, 1)), wild_arrays((3, 1)))
def test_stein_checks_of_wild_values_are_finite_or_refused(x, s):
    with refusing():
        assert 0 <= kernel_stein_discrepancy(x, s) < np.inf
        assert all(np.isfinite(column).all() for column in stein_identities(x, s).values())


@quick(25)
@given(SHAPES.flatmap(lambda shape: tame_arrays(shape, 0)), st.integers(1, 4), LDA_METHODS, st.data())
def test_topics_and_shares_are_distributions(halves, n_topics, method, data):
    counts, priors = 2 * halves, st.sampled_from([0.1, 1e-12, 1e11])
    counts[0, 0] += 1
    model = LDA(n_topics, alpha=data.draw(priors), beta=data.draw(priors), method=method, steps=8, batch_size=2)
    with ignoring_problems():
        model.fit(data.draw(forms_of(counts)), rng=0)
    for shares in (model.topics, model.topic_draws, model.transform(counts, rng=0)):
        assert (shares >= 0).all()
        np.testing.assert_allclose(shares.sum(axis=-1), 1)


@quick(40)
@given(wild_arrays((2, 2)).map(np.abs))
def test_wild_topics_and_counts_are_used_or_refused(values):
    with refusing():
        assert held_out_perplexity(values, [[9, 9]], 0.1, rng=0) >= 1
    with refusing():
        assert np.isfinite(LDA(2, steps=2).fit(values, rng=0).topics).all()


@pytest.mark.parametrize("scale", [5e-324, 1e308])
def test_perplexity_ignores_the_scale_of_topics(scale):
    assert held_out_perplexity(np.full((2, 3), scale), [[4, 5, 6]], 0.1, rng=0) == pytest.approx(3)
