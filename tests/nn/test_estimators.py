import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base, datasets, linear_model, metrics, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import fastmc as mc
from fastmc.nn import HighwayClassifier, HighwayRegressor
from tests.support.checks import ignoring_problems, run_python
from tests.support.training import digits

SMALL = {"depth": 3, "width": 8, "max_evaluations": 400, "rng": 0}


def held_out_score(estimator, X, y):
    train_X, test_X, train_y, test_y = model_selection.train_test_split(X, y, random_state=0)
    return estimator.fit(train_X, train_y).score(test_X, test_y)


@pytest.mark.slow
def test_depth_50_classifies_digits_by_default():
    """The limit is about 3 sds over seeds below the usual score. False alarms: about 1 seed in 100."""
    assert held_out_score(HighwayClassifier(depth=50, rng=0), *digits()) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 1000])
def test_depth_50_classifies_circles_by_default(n):
    X, y = datasets.make_circles(n, noise=0.05, factor=0.5, random_state=0)
    fresh = datasets.make_circles(1000, noise=0.05, factor=0.5, random_state=1)
    assert HighwayClassifier(depth=50, rng=0).fit(X, y).score(*fresh) >= 0.95


@pytest.mark.slow
def test_the_default_regressor_bends_where_it_should_and_does_not_overfit():
    x = np.random.default_rng(0).uniform(-3, 3, (400, 1))
    assert held_out_score(HighwayRegressor(rng=0), 1.7e9 + 86400 * x, 1e6 * np.sin(3 * x[:, 0]) + 1e9) > 0.9
    X, y = datasets.load_diabetes(return_X_y=True)
    assert held_out_score(HighwayRegressor(rng=0), X, y) > held_out_score(linear_model.LinearRegression(), X, y) - 0.1


def test_they_clone_and_work_in_pipelines_and_searches():
    X, y = datasets.load_iris(return_X_y=True)
    classifier = HighwayClassifier(**SMALL)
    assert base.is_classifier(classifier)
    assert base.is_regressor(HighwayRegressor())
    assert base.clone(classifier).get_params() == classifier.get_params()
    assert repr(classifier) == "HighwayClassifier(depth=3, width=8, max_evaluations=400, rng=0)"
    chain = pipeline.make_pipeline(preprocessing.MinMaxScaler(), classifier)
    assert model_selection.cross_val_score(chain, X, y, cv=3).mean() > 0.9
    assert model_selection.cross_val_score(chain, X, y, cv=3, scoring="neg_log_loss").mean() > -0.3
    X, y = datasets.make_circles(300, noise=0.05, factor=0.5, random_state=0)
    with ignoring_problems():
        search = model_selection.GridSearchCV(HighwayRegressor(**SMALL), {"width": [1, 8]}, cv=2).fit(X, y)
    assert search.best_params_ == {"width": 8}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [HighwayClassifier, HighwayRegressor])
def test_scikit_learns_checks_pass(estimator):
    differences = {
        "check_complex_data": "refused with a TypeError",
        "check_dtype_object": "a cell that is no number is refused with a ValueError",
        "check_estimators_nan_inf": "refused, but the message spells it nan",
        "check_supervised_y_2d": "y as a column is taken without a warning",
    }
    check_estimator(estimator(2, 8, max_evaluations=150, rng=0), expected_failed_checks=differences)


def test_a_fit_that_learnt_nothing_says_so():
    X, y = datasets.make_circles(300, noise=0.05, factor=0.5, random_state=0)
    for estimator in (HighwayClassifier, HighwayRegressor):
        with pytest.warns(mc.ConvergenceWarning, match="no better than a constant"):
            assert estimator(depth=0, rng=0).fit(X, y).problems_


def test_tables_text_labels_seeds_and_pickles():
    table, codes = datasets.load_iris(return_X_y=True, as_frame=True)
    labels = pd.Series(np.array(["c", "<b>", "a"])[codes], dtype="category")
    fitted = HighwayClassifier(**SMALL).fit(table, labels)
    assert fitted.classes_.tolist() == ["<b>", "a", "c"]
    assert (fitted.n_features_in_, fitted.feature_names_in_.tolist()) == (4, list(table))
    assert fitted.score(table, labels) == metrics.accuracy_score(labels, fitted.predict(table)) > 0.9
    probabilities = fitted.predict_proba(table)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(table.iloc[:, ::-1]), probabilities)
    assert fitted.gates(table).values.shape == (150, 2, 8)
    assert list(fitted.lesions()) == [1, 2]
    np.testing.assert_array_equal(fitted.fit(table.to_numpy(), list(labels)).predict_proba(table), probabilities)
    assert not hasattr(fitted, "feature_names_in_")


def test_several_outputs_and_weighted_scores():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((200, 2)), rng.random(200)
    y = X * [1, 1000] + rng.normal(0, [0.2, 200], (200, 2))
    fitted = HighwayRegressor(**SMALL).fit(X, y)
    expected = metrics.r2_score(y, fitted.predict(X), sample_weight=weights)
    assert fitted.score(X, y, weights) == pytest.approx(expected)
    assert expected > 0.9
    with pytest.raises(ValueError, match="sample_weight"):
        fitted.score(X, y, 0 * weights)
    np.testing.assert_allclose(HighwayRegressor(**SMALL).fit(X, np.full(200, 7)).predict(X), 7, atol=0.2)


def test_misuse_is_named():
    with pytest.raises(ValueError, match="not fitted"):
        HighwayClassifier().predict([[1.0]])
    with pytest.raises(ValueError, match="Did you mean 'depth'"):
        HighwayClassifier().set_params(dept=3)
    with pytest.raises(ValueError, match="max_evaluations"):
        HighwayClassifier(max_evaluations=0).fit([[0], [1]], [0, 1])


@pytest.mark.slow
def test_scikit_learn_is_not_imported():
    script = """
        import sys, fastmc as mc
        fitted = mc.nn.HighwayClassifier(2, 4, rng=0).fit([[0], [1]] * 5, [0, 1] * 5)
        print(fitted.predict([[1]]), "sklearn" in sys.modules)
    """
    assert run_python(script).strip() == "[1] False"


def test_every_version_of_scikit_learn_can_tell_the_kind():
    """Before 1.6 it reads this attribute, and without it does not stratify its folds."""
    for estimator in HighwayClassifier(), HighwayRegressor():
        assert estimator._estimator_type == estimator.__sklearn_tags__().estimator_type
