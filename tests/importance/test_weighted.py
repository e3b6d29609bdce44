import numpy as np
import pytest

import fastmc as mc
from fastmc._common.variables import make_variables
from fastmc.results.weighted import WeightedSample


def make(points, weights, names=None, **options):
    points = np.asarray(points)
    return WeightedSample(points, np.asarray(weights, float), make_variables(names, points.shape[1]), "test", **options)


def test_whole_weights_act_as_repeats():
    rng = np.random.default_rng(0)
    points, counts = rng.standard_normal((50, 3)), rng.integers(0, 5, 50)
    result, repeated = make(points, counts, {"a": (), "b": 2}), points.repeat(counts, axis=0)
    np.testing.assert_allclose(result.mean(), repeated.mean(axis=0))
    np.testing.assert_allclose(result.cov(), np.cov(repeated.T, ddof=0))
    np.testing.assert_allclose(result.summary()["sd"], repeated.std(axis=0))
    np.testing.assert_array_equal(result.summary()["q97.5"], np.quantile(repeated, 0.975, 0, method="inverted_cdf"))
    np.testing.assert_array_equal(np.sort(result.resample(counts.sum(), rng=1), axis=0), np.sort(repeated, axis=0))
    assert result["b"].shape == (50, 2)


def test_standard_errors_count_islands_and_not_their_copies():
    values = np.random.default_rng(1).standard_normal(20)
    result = make(values.repeat(10)[:, None], np.ones(200), islands=np.arange(20).repeat(10))
    assert result.summary()["mcse"] == pytest.approx(values.std(ddof=1) / np.sqrt(20))


@pytest.mark.parametrize("dtype", [float, bool])
@pytest.mark.usefixtures("close_figures")
def test_saved_results_come_back_and_names_stay_text(dtype, tmp_path):
    rng = np.random.default_rng(2)
    points = rng.integers(2, size=(40, 2)).astype(dtype)
    result = make(points, rng.random(40), ["<b>", r"$\x$"], log_evidence=-3, stats={"beta": [0, 1]}, problems=["Odd."])
    result.save(tmp_path / "result")
    loaded = mc.load(tmp_path / "result")
    assert loaded.points.dtype == dtype
    np.testing.assert_array_equal(loaded.weights, result.weights)
    assert repr(loaded.summary()) == repr(result.summary())
    assert "<b>" not in loaded._repr_html_()
    for kind in (None, "forest"):
        loaded.plot(kind=kind).canvas.draw()


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [1, np.nan], [1, 1, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match=r"weights|shape"):
        make(np.zeros((2, 1)), weights)
