import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastmc.nn import HighwayClassifier, HighwayNetwork, HighwayRegressor
from tests.support.checks import ignoring_problems
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

SHAPES = st.tuples(st.integers(2, 40), st.integers(1, 4))
FAMILIES = st.sampled_from(["categorical", "gaussian"])


@quick(25)
@given(st.data(), SHAPES, FAMILIES, st.lists(st.sampled_from([1, 3, 9]), max_size=4))
def test_any_layout_and_architecture_give_the_same_consistent_network(data, shape, family, widths):
    X, y, options = data.draw(tame_arrays(shape)), np.arange(shape[0]) % 3, {"depth": len(widths), "width": widths}
    clean = HighwayNetwork(X, y, family, **options)
    other = HighwayNetwork(data.draw(forms_of(X)), data.draw(forms_of(y)), family, **options)
    theta = clean.initial_point(0)
    np.testing.assert_allclose(other.log_density(data.draw(forms_of(theta)))[1], clean.log_density(theta)[1], atol=1e-9)
    np.testing.assert_allclose(other.loss(theta, data.draw(forms_of(X)), y), clean.batch_loss(theta, range(len(y)))[0])
    if clean.layers.highway:
        assert 0 < np.nanmin(gates := other.gates(theta).values) <= np.nanmax(gates) < 1
        assert list(other.lesions(theta)) == clean.layers.highway


@quick(60)
@given(wild_arrays((3, 1)), wild_arrays((3,)), wild_arrays((1, 1)), st.booleans(), st.sampled_from(["tanh", "relu"]))
def test_extreme_data_give_finite_predictions_or_a_refusal(X, y, new, standardize, activation):
    with refusing("X is", "y is"):
        network = HighwayNetwork(X, y, "gaussian", depth=2, width=2, standardize=standardize, activation=activation)
        predicted = network.predict(theta := network.initial_point(0), new)
        assert not np.isnan(predicted).any()
        assert np.isfinite(network.log_density(theta)[0])


@quick(20)
@given(st.data(), st.integers(2, 70), st.sampled_from([HighwayClassifier, HighwayRegressor]), st.integers(3, 70))
def test_estimators_fit_any_small_table(data, rows, estimator, budget):
    X, y = data.draw(tame_arrays((rows, 2))), np.arange(rows) % 2
    with ignoring_problems():
        fitted = estimator(2, 3, max_evaluations=budget, rng=0).fit(data.draw(forms_of(X)), data.draw(forms_of(y)))
    assert fitted.n_iter_ <= budget
    assert fitted.predict(X).shape == (rows,)
    assert -np.inf < fitted.score(X, y) <= 1
