"""A table means the same however it was saved, or is refused by its cell."""

import time

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastmc as mc
from fastmc.results.archive import read_archive, write_archive
from tests.support.regression import regress_briefly

N = 120
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": _rng.normal(5, 2, N),
        "y": _rng.standard_normal(N),
        "sex": np.resize(["male", "female"], N),
        "bay": np.resize(["North Bay", "South Bay", "East Bay"], N),
        "dose": np.resize(np.arange(1, 9), N),
        "won": np.resize(["yes", "no", "no"], N),
    }
)


def fit(formula, table=TABLE, family="gaussian", **options):
    return regress_briefly(formula, table, family, **options)


def design(*arguments):
    return fit(*arguments).model.design.X


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).with_columns(pl.col("won", "bay").cast(pl.Categorical)),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.to_dict("list"),
    ],
)
def test_every_kind_of_table_gives_the_same_fit(convert):
    formula = "won ~ x + sex + I(dose > 4) + (1 | bay)"
    found, expected = fit(formula, convert(TABLE), "logistic"), fit(formula, TABLE, "logistic")
    assert (found.success, found.posterior.names) == ("yes", expected.posterior.names)
    np.testing.assert_array_equal(found.posterior.draws, expected.posterior.draws)
    np.testing.assert_array_equal(found.predict(convert(TABLE)), expected.predict())


@pytest.mark.parametrize(
    ("term", "expected"),
    [("I(x > x.median())", lambda x: x > TABLE.x.median()), ("I(x / x.max())", lambda x: x / TABLE.x.max())],
)
def test_a_summary_in_a_term_is_the_fits(term, expected, tmp_path):
    found, new = fit(f"y ~ {term}"), pd.DataFrame({"x": [20.0, 30, 40]})
    found.save(tmp_path / "fit")
    intercept, slope = found.summary()["mean"][:2]
    for each in (found, mc.load(tmp_path / "fit")):
        np.testing.assert_allclose(each.predict(new)["mean"], intercept + slope * expected(new.x))


def test_a_header_is_only_ever_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "a` + I(open('marker', 'w')) + `b"
    found = fit("y ~ .", TABLE[["y", "x"]].rename(columns={"x": header}))
    assert found.posterior.names[1] == header
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("formula", ["y ~ bay", "y ~ (1 | bay)", "y ~ (1 | sex:bay)", "y ~ I(bay == 'North Bay')"])
def test_one_label_spelt_two_ways_is_refused_wherever_it_is_used(formula):
    table = TABLE.copy()
    table.loc[6, "bay"] = "north bay"
    with pytest.raises(ValueError, match="'north bay' in the row labelled 6"):
        fit(formula, table)
    with pytest.raises(ValueError, match="'north bay' in the row labelled 6"):
        fit(formula).predict(table[6:7])


def test_a_number_and_its_text_are_one_label():
    found = fit("y ~ (1 | g)", TABLE.assign(g=np.resize(np.array([1, "1", "a"], object), N)))
    assert found.posterior.names[-3:] == ["sd(g)", "1|g[1]", "1|g[a]"]


def test_a_response_spelt_two_ways_is_refused():
    with pytest.raises(ValueError, match="'Yes'"):
        fit("won ~ x", TABLE.assign(won=np.resize(["yes", "Yes"], N)), "logistic")


@pytest.mark.parametrize("declare", [lambda t: ("y ~ C(g)", t), lambda t: ("y ~ g", t.astype({"g": "category"}))])
@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["1", "2", "-"], ["2020-01-01", "2020-01-02", "2020-01-03"]])
def test_declared_labels_are_taken_as_they_are(declare, labels):
    assert design(*declare(TABLE.assign(g=np.resize(labels, N)))).shape == (N, 2)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ I(sex == 'Male')", {}, "never 'Male'.*'male'"),
        ("y ~ dose", {"dose": TABLE.dose.astype(str).mask(TABLE.index == 17, "-")}, "'-' in the row labelled 17"),
        ("y ~ day", {"day": [f"2020-01-{1 + k % 9:02}" for k in range(N)]}, "'day'.*date"),
        ("y ~ log(x, dose)", {}, "log takes 1 argument"),
        ("y ~ g", {"g": np.resize(["a", "b", "b\u200b"], N)}, "holds both"),
        ("y ~ I((c - c.min()) / (c.max() - c.min()))", {"c": np.resize([0.3, 0.1 + 0.2], N)}, "finite"),
        ("y ~ x + x**2", {}, r"I\(x\*\*2\)"),
        ("y ~ C(dose, bay)", {}, "C takes one column"),
        ("y ~ C(bay, 'East Bay')", {}, "Treatment"),
        ("y ~ x + x^2", {}, r"I\(x\*\*2\)"),
    ],
)
def test_what_is_ambiguous_is_refused(formula, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(formula, TABLE.assign(**changes))


@pytest.mark.parametrize(
    "spelling",
    ["USD {}.99", "{} EUR", "R$ {},50", "US${}.00", "CHF -1'{}", "${}k", "${}/hr", "${} per month", "£{}m", "$2.{}M"],
)
@pytest.mark.parametrize("count", [3, 12, 40])
def test_money_held_as_text_is_refused_unless_it_is_declared_to_be_levels(spelling, count):
    table = TABLE.assign(price=[spelling.format(100 + k % count) for k in range(N)])
    with pytest.raises(ValueError, match="'price' looks like numbers"):
        fit("y ~ price", table)
    assert design("y ~ C(price)", table).shape[1] == count - 1


@pytest.mark.parametrize("spelling", ["USD {}", "Rs. {}", "KSh {}", "about {}"])
@pytest.mark.parametrize("numbers", [37 * np.arange(N), np.arange(10, 200, 10), np.arange(100, 120)])
def test_numbers_after_a_word_are_refused_unless_they_count_the_levels(spelling, numbers):
    with pytest.raises(ValueError, match="'price' looks like numbers"):
        fit("y ~ price", TABLE.assign(price=[spelling.format(k) for k in np.resize(numbers, N)]))


@pytest.mark.parametrize(
    "cells",
    [
        *([spelling.format(k) for k in range(1, 21)] for spelling in ("USD {}", "usd{}", "EUR {} each")),
        *([spelling.format(k) for k in (1, 2, 3)] for spelling in ("USD {}", "${}", "Rs. {}0", "usd{}0", "{} euros")),
        ["free", "$500", "$1.2k"],
        *(["5", "10", "20", stray] for stray in ("USD 10", "USD 15", "$15", "KSh 10", "10 kg")),
    ],
)
def test_repeated_amounts_do_not_become_levels(cells):
    with pytest.raises(ValueError, match="'price' looks like numbers"):
        fit("y ~ price", TABLE.assign(price=np.resize(cells, N)))


@pytest.mark.parametrize(
    "labels",
    [
        ["rs123", "rs4567", "rs7412"],
        ["under $10", "$10-20", "over $20"],
        ["$0-10", "$10-20", "$20+"],
        *(["1", "2", "3", last] for last in ("4 or more", "3b", "other")),
        *([f"{word}{k}" for k in (1, 2, 3)] for word in ("Try ", "RP", "KR", "CAD", "COP2", "PHP ", "#", "0.")),
        [f"{a}{b}" for a in range(1, 6) for b in "ABC"],
        ["1st", "2nd", "3rd", *(f"{k}th" for k in range(4, 15))],
        *([f"{word} {a}.{b}" for a in range(14, 18) for b in range(4)] for word in ("Plot", "iOS")),
    ],
)
def test_labels_with_a_number_in_them_are_levels(labels):
    assert design("y ~ v", TABLE.assign(v=np.resize(labels, N))).shape[1] == len(labels) - 1


def test_words_and_a_number_are_amounts_unless_they_number_the_levels():
    for amounts in [f"about {k % 30 / 4} hours" for k in range(N)], [f"{37 * k} kilometres a day" for k in range(N)]:
        with pytest.raises(ValueError, match="looks like numbers"):
            fit("y ~ v", TABLE.assign(v=amounts))
    for spelling, count in ("site {}", 100), ("E11.{}", 20), ("{}0 mg", 3), ("Euro group {}", 20):
        assert design("y ~ v", TABLE.assign(v=[spelling.format(k % count) for k in range(N)])).shape[1] == count - 1


@pytest.mark.parametrize("right", ["x + bay + C(dose)", "bay * x + bs(x, df=4) + poly(dose, 2) + C(sex, Sum)"])
def test_a_long_table_gets_formulaics_columns(right):
    table = TABLE.sample(17_000, replace=True, random_state=0).sort_values("bay")
    found, expected = fit(f"y ~ {right}", table), formulaic.model_matrix(right, table).drop(columns="Intercept")
    assert found.posterior.names[1:-1] == list(expected)
    np.testing.assert_allclose(found.model.design.X, expected, atol=1e-12)


def test_a_row_just_beyond_a_spline_spoils_no_other():
    found = fit("y ~ bs(x, df=4)")
    with pytest.warns(UserWarning, match="range"):
        predicted = found.predict({"x": [TABLE.x[0], TABLE.x.max() + 1e-6]})["mean"]
    np.testing.assert_allclose(predicted, found.predict()["mean"][[0, TABLE.x.idxmax()]], atol=1e-4)


def test_rounding_error_is_not_taken_for_spread():
    found = fit("y ~ scale(c)", TABLE.assign(c=14.62))
    at, near = found.predict({"c": [14.62, 14.63]})["mean"]
    assert near == pytest.approx(at, abs=0.1)
    assert "cannot determine 'scale(c)'" in found.problems[0]


def test_weights_are_never_paired_by_an_index_that_means_nothing():
    ordered = TABLE.assign(w=1 + 9 * (TABLE.y > 0)).sort_values("x")
    expected = fit("y ~ 1", ordered, weights="w").posterior.draws
    for table in (pl.from_pandas(ordered), ordered.to_dict("list")):
        np.testing.assert_array_equal(fit("y ~ 1", table, weights=ordered.w).posterior.draws, expected)
    for table, weights in [
        (ordered.reset_index(drop=True), ordered.w),
        (ordered, ordered.w.reset_index(drop=True)),
        ({"x": ordered.x, "y": ordered.y.reset_index(drop=True)}, None),
    ]:
        with pytest.raises(ValueError, match="only counts its rows"):
            fit("y ~ x", table, weights=weights)


def test_types_keep_their_meaning_inside_expressions():
    scores = {"North Bay": 1, "South Bay": 2, "East Bay": 5}
    np.testing.assert_array_equal(design(f"y ~ I(bay.map({scores}))")[:, 0], TABLE.bay.map(scores))
    np.testing.assert_array_equal(
        design("y ~ I(v <= 0.2)", TABLE.assign(v=np.float32(TABLE.dose / 10)))[:, 0], TABLE.dose <= 2
    )
    assert design("y ~ shift", TABLE.assign(shift=np.resize(["08:00-12:00", "08:00-16:00"], N))).shape == (N, 1)


def test_a_continuous_response_points_to_family():
    with pytest.raises(ValueError, match="family="):
        mc.regress("y ~ x", TABLE)


def test_conditions_are_numbers_inside_an_expression():
    expected = 1.0 * (TABLE.x > 5) + (TABLE.sex == "male")
    np.testing.assert_array_equal(design("y ~ I((x > 5) + (sex == 'male'))")[:, 0], expected)
    np.testing.assert_array_equal(design("y ~ I(small**3)", TABLE.assign(small=TABLE.dose.astype("int8")))[7], 512)


def test_unbounded_work_is_refused_before_it_begins(tmp_path):
    start = time.process_time()
    with pytest.raises(ValueError, match=r"terms|columns"):
        fit("y ~ " + "*".join(f"v{k}" for k in range(25)), TABLE.assign(**{f"v{k}": TABLE.x for k in range(25)}))
    with pytest.raises(ValueError, match="at most 1,000,000 sparse"):
        mc.GLM(sparse.csr_array((100_000, 10**7)), np.zeros(100_000), "logistic")
    fit("y ~ x").save(tmp_path / "fit")
    header, arrays = read_archive(tmp_path / "fit")
    header["encoder"]["formula"]["terms"] = [["I(x + np.power([10**30], [10**9]))"]]
    write_archive(tmp_path / "fit", header.pop("kind"), header, arrays)
    with pytest.raises(ValueError, match="is not a number"):
        mc.load(tmp_path / "fit").predict(TABLE)
    assert time.process_time() - start < 60  # each would take hours
