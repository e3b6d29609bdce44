"""Files written by a released version must open in every later version. Never regenerate them."""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastmc as mc
from tests.support.stored import answers

FOLDER = Path(__file__).parent / "format_1"
MEANS_WHEN_SAVED = {
    "posterior": {"beta[0]": -0.00015032, "beta[1]": -0.10070093},
    "set_posterior": {"item[0]": 0.625, "item[1]": 0.3125, "item[2]": 0.625},
    "timed_posterior": {"Intercept": -0.46627978, "x0": -0.01002503},
    "weighted_sample": {"beta[0]": -0.12072057, "beta[1]": 0.11958209},
}


@pytest.mark.parametrize("kind", MEANS_WHEN_SAVED)
def test_a_saved_result_has_the_means_it_had(kind):
    summary = mc.load(FOLDER / f"{kind}.npz").summary()
    assert dict(zip(summary.names, summary["mean"], strict=True)) == pytest.approx(MEANS_WHEN_SAVED[kind], abs=1e-8)


def test_a_saved_regression_predicts_what_it_did():
    fit = mc.regression.load(FOLDER / "regression.npz")
    assert fit.predict({"x": [0.5], "town": ["b"], "g": ["q"]})["mean"].item() == pytest.approx(2.13344103, abs=1e-8)


ANSWERS = {
    path.parent / name: values
    for path in sorted(FOLDER.parent.glob("format_*/answers.json"))
    for name, values in json.loads(path.read_text()).items()
}


def flat_answers(thing):
    return np.concatenate([np.ravel(part) for part in answers(thing)])


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
@pytest.mark.parametrize("path", ANSWERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_was_stored_gives_the_answers_that_it_gave(path):
    np.testing.assert_allclose(flat_answers(mc.load(path, allow_pickle=True)), ANSWERS[path], rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
@pytest.mark.parametrize("name", ["fit_logistic", "fit_grouped", "fit_gaussian", "fit_target", "laplace_gamma"])
def test_an_old_fit_still_proposes_for_its_model_and_travels_anew(name, tmp_path):
    fit = mc.load(FOLDER / f"{name}.pickle", allow_pickle=True)
    fit.save(tmp_path / "fit")
    for copy in (mc.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(copy.sample(3, rng=0), fit.sample(3, rng=0))
    weighted = mc.importance.sample(fit.model, fit, 2000, rng=0)
    assert weighted.stats["log_weights"].mean() == pytest.approx(fit.elbo, abs=0.05 + 8 * fit.elbo_se)


@pytest.mark.slow
def test_an_old_fit_of_a_pymc_model_opens_with_its_model(tmp_path):
    """Its weights have the prior Dirichlet(4, 5, 6), and no data. False alarms: under 1 seed in 10,000."""
    pytest.importorskip("pymc")
    (tmp_path / "fit").write_bytes(lzma.decompress((FOLDER / "fit_pymc.pickle.xz").read_bytes()))
    fit, expected = mc.load(tmp_path / "fit", allow_pickle=True), json.loads((FOLDER / "fit_pymc.json").read_text())
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(flat_answers(copy), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(mc.sample(fit.model, rng=0)["w"].mean(axis=(0, 1)), np.r_[4, 5, 6] / 15, atol=0.01)


def test_a_pickle_is_opened_only_when_allowed():
    with pytest.raises(ValueError, match="allow_pickle=True"):
        mc.load(FOLDER / "rule_box.pickle")


def test_a_fit_that_was_saved_as_draws_says_why_it_has_no_density(tmp_path):
    program = mc.Program(lambda m: m.param("x", mc.dist.Normal()))
    mc.variational.fit(program, rng=0).save(tmp_path / "fit")
    assert mc.load(tmp_path / "fit").sd == pytest.approx(1, abs=0.05)
    with pytest.raises(ValueError, match="saved as its draws"):
        mc.load(tmp_path / "fit").logpdf([0.0])
