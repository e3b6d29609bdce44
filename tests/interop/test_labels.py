"""PyMC redraws from the prior any variable whose labels differ from the model's, so they must come back equal."""

import datetime
import enum

import numpy as np
import pandas as pd
import pytest

import fastmc as mc

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "text": ["a", "b"],
    "float32": np.float32([0.1, 0.2]),
    "timestamps": DAYS,
    "numpy days": DAYS.to_numpy("M8[D]"),
    "zoned, across a change of clocks": DAYS.tz_localize("Europe/Paris"),
    "dates": DAYS.date,
    "times": [datetime.time(9), datetime.time(17, 30)],
    "durations": DAYS - DAYS[0],
    "numpy durations": np.array([1, 2], "m8[h]"),
    "quarters": pd.period_range("2024", periods=2, freq="Q"),
    "bins": pd.cut([1, 5], 2).categories,
    "pairs": pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
    "bytes": np.array([b"a", b"b"]),
}


def posterior_over(labels):
    """A model, and a result laid out for it without compiling it."""
    pm = pytest.importorskip("pymc")
    from fastmc.interop.pymc import layout

    with pm.Model(coords={"d": labels}) as model:
        x = pm.Normal("x", dims="d")
    posterior = mc.Posterior(np.zeros((1, 3, len(labels))), [layout.describe_variable(model, "x", (len(labels),))], "")
    posterior.source = layout.describe_source(model, [x])
    return model, posterior


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_equal(kind, tmp_path):
    model, posterior = posterior_over(LABELS[kind])
    posterior.save(tmp_path / "run")
    for result in (posterior, mc.load(tmp_path / "run")):
        exported = result.to_arviz().posterior["d"].data
        assert list(exported) == list(model.coords["d"])
        if kind != "pairs":  # NumPy reads the model's tuples as a table, so PyMC cannot match these from anyone
            assert np.all(exported == model.coords["d"])


def test_saving_warns_of_labels_that_become_text(tmp_path):
    _, posterior = posterior_over(list(enum.Enum("Side", "left right")))
    with pytest.warns(UserWarning, match="labels of 'd' are saved as text, since a file cannot hold a Side"):
        posterior.save(tmp_path / "run")
    assert list(mc.load(tmp_path / "run").to_arviz().posterior["d"].data) == ["Side.left", "Side.right"]
