"""Fitted objects that are not posteriors survive saving too."""

import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import fastmc as mc
from fastmc import quadrature
from fastmc.results.archive import read_archive, write_archive
from tests.results.test_saved_files import FOLDER, flat_answers
from tests.support.stored import table

pytestmark = pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")


@pytest.mark.parametrize(
    "name", ["rule_box", "rule_draws", "rule_gaussian", "rule_mixture", "black_box", "classifier", "regressor"]
)
def test_a_saved_object_answers_as_it_did(name, tmp_path):
    thing = mc.load(FOLDER / f"{name}.pickle", allow_pickle=True)
    thing.save(tmp_path / name, **{"data": True} if hasattr(thing, "lesions") else {})
    loaded = mc.load(tmp_path / name)
    assert type(loaded) is type(thing)
    np.testing.assert_array_equal(flat_answers(loaded), flat_answers(thing))


def test_a_saved_estimator_holds_no_training_rows_unless_asked(tmp_path):
    X, y = table()[["x", "net pay"]], table().town
    fitted = mc.nn.HighwayClassifier(2, 3, max_evaluations=50, rng=np.random.default_rng(0)).fit(X, y)
    fitted.save(tmp_path / "fit")
    assert not any(len(array) == len(X) for array in read_archive(tmp_path / "fit")[1].values() if array.ndim)
    loaded = mc.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.predict(X[["net pay", "x"]]), fitted.predict(X))
    assert loaded.lesions(X, y) == fitted.lesions()
    with pytest.raises(ValueError, match="data=True"):
        loaded.lesions()


def test_a_fit_with_many_crossed_groups_survives(tmp_path):
    rng = np.random.default_rng(0)
    groups = {"a": rng.integers(0, 310, 2000), "b": rng.integers(0, 320, 2000)}
    model = mc.GLM(rng.standard_normal(2000), rng.poisson(2, 2000), "poisson", groups=groups)
    fit = mc.variational.fit(model, family="mean_field", max_steps=100, check_draws=100, rng=0)
    fit.save(tmp_path / "fit")
    draws = mc.load(tmp_path / "fit").sample(2, rng=0)
    np.testing.assert_array_equal(draws, fit.sample(2, rng=0))
    np.testing.assert_array_equal(mc.load(tmp_path / "fit").logpdf(draws), fit.logpdf(draws))


def test_a_file_can_name_only_fastmcs_own_classes(tmp_path):
    write_archive(tmp_path / "odd", "nn", {"root": {"object": 0}, "objects": [["Popen", {}]]}, {})
    with pytest.raises(ValueError, match="damaged"):
        mc.load(tmp_path / "odd")

    class Own(quadrature.Uniform):
        pass

    quadrature.design(quadrature.Uniform(0, 1), 4, rng=0).save(tmp_path / "rule")
    with pytest.raises(TypeError, match="holds a Own"):
        quadrature.design(Own(0, 1), 4, rng=0).save(tmp_path / "rule")
    assert zipfile.is_zipfile(tmp_path / "rule")


def test_labels_of_any_type_are_saved_as_their_text(tmp_path):
    fit = mc.variational.laplace(mc.GLM(table().x, table().y, "poisson", groups=pd.cut(table().n, 3)), rng=0)
    fit.save(tmp_path / "fit")
    assert mc.load(tmp_path / "fit").names == fit.names


@pytest.mark.parametrize(
    ("file", "name", "attribute"),
    [
        ("black_box", "Bernoulli", "n_categories"),
        (None, "Conditional", "place"),
        (None, "Conditional", "own_scale"),
        ("classifier", "HighwayNetwork", "dim"),
        ("regressor", "HighwayNetwork", "n_rows"),
    ],
)
def test_a_size_that_the_arrays_do_not_have_is_refused(file, name, attribute, tmp_path):
    grouped = mc.GLM(table().x, table().y, "poisson", groups=table().g)
    thing = mc.load(FOLDER / f"{file}.pickle", allow_pickle=True) if file else mc.variational.laplace(grouped, rng=0)
    thing.save(tmp_path / "file")
    header, arrays = read_archive(tmp_path / "file")
    dict(header["objects"])[name][attribute] = 10**9
    write_archive(tmp_path / "file", header["kind"], header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        mc.load(tmp_path / "file")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
def test_no_edited_size_crashes_or_exhausts_memory():
    script = "from tests.fuzz import engine, loader; engine.cap_memory(); loader.check_every_size()"
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=FOLDER.parents[2], check=True)
