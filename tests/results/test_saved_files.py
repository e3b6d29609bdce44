"""Files written in format 1 must open in every later version. Never regenerate them."""

from pathlib import Path

import pytest

import fastmc as mc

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
