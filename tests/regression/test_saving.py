import pickle

import numpy as np
import pandas as pd
import pytest

from fastmc.regression import load
from fastmc.results.archive import read_archive, write_archive
from tests.support.regression import policies, regress_briefly

TABLE = policies().assign(**{"car age": lambda t: t.age % 7, "day": pd.Timestamp("2020-01-01")})


@pytest.mark.parametrize(
    "right",
    [
        "scale(age) * zone + young + offset(np.log(years)) + (1 | agent/young)",
        "poly(age, 3) + center(log(years)) + C(zone, contr.sum) + (1 | day)",
        "bs(age, df=5) + cr(years, df=3, constraints='center') + standardize(`car age`)",
        "0 + C(`car age`, Treatment(3)) + I((age > 40) & (zone == 'city')) + sin(2 * np.pi * age ** (1 / 3))",
        "C(zone, levels=['town', 'city', 'farm']):age",
        "I(scale(age) + scale(age)**2) + I(~young)",
        r"""center((odd == 'a"b') + (odd == '\\') + (odd == "'`") + age)""",  # quoted text is never read as code
    ],
)
def test_a_loaded_fit_predicts_any_rows_as_the_fit_did(right, tmp_path):
    table = TABLE.assign(odd=np.resize(['a"b', "\\", "'`", "plain"], len(TABLE)))
    fit = regress_briefly(f"claims ~ {right}", table)
    fit.save(tmp_path / "fit")
    for copy in (load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.predict(table[5:7]), fit.predict()[5:7], rtol=1e-10)
        np.testing.assert_array_equal(copy.predict_draws(table, rng=0), fit.predict_draws(rng=0))
        assert repr(copy) == repr(fit)


def test_a_loaded_fit_says_that_it_has_no_rows(tmp_path):
    regress_briefly("claims ~ age", TABLE).save(tmp_path / "fit")
    with pytest.raises(ValueError, match="holds no rows"):
        load(tmp_path / "fit").loo()


def test_a_formula_with_other_code_keeps_its_draws_but_does_not_predict(tmp_path):
    fit = regress_briefly("claims ~ I(age.clip(30))", TABLE)
    with pytest.warns(UserWarning, match="will not predict"):
        fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.posterior.draws, fit.posterior.draws)
    with pytest.raises(ValueError, match="never run"):
        loaded.predict(TABLE)


@pytest.mark.parametrize(
    "code",
    [
        "open('marker', 'w')",
        "__import__('pathlib').Path('marker').touch()",
        "np.savetxt('marker', age)",
        "log(age.to_csv('marker'))",
        "center(age, _state=open('marker', 'w'))",
        "I([open('marker', 'w') for _ in age])",
        "I((lambda: open('marker', 'w'))())",
        "I(f\"{open('marker', 'w')}\")",
        "log.__class__",
        "log(age).to_csv('marker')",
        "np.log(*[open('marker', 'w')])",
        "C(age, **{'levels': open('marker', 'w')})",
        "I(age[open('marker', 'w')])",
        "I((log := open)('marker', 'w'))",
        "I([age] * 10)",
    ],
)
@pytest.mark.parametrize("part", ["terms", "offsets", "groupings"])
def test_code_in_a_file_is_never_run(code, part, tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    header, arrays = read_archive(saved)
    header["encoder"]["formula"][part] = [code] if part == "offsets" else [[code]]
    write_archive("edited", header.pop("kind"), header, arrays)
    with pytest.raises(ValueError, match="never run"):
        load("edited").predict(TABLE)
    assert not (tmp_path / "marker").exists()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit"
    regress_briefly("claims ~ age", TABLE).save(path)
    return path


def test_other_files_get_clear_errors(saved, tmp_path):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:500])
    load(saved).posterior.save(tmp_path / "posterior")
    write_archive(tmp_path / "bare", "regression", {}, {})
    write_archive(tmp_path / "pickled", "regression", {}, {"draws": np.array([{}])})
    for name, message in {
        "cut": "truncated",
        "posterior": "not a regression",
        "bare": "damaged",
        "pickled": "pickle",
    }.items():
        with pytest.raises(ValueError, match=message):
            load(tmp_path / name)
