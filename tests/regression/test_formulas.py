"""Formulas and tables become the right model, or a clear error."""

import decimal

import numpy as np
import pandas as pd
import pytest

import fastmc as mc
from fastmc.regression import MissingDataWarning, regress
from tests.support.checks import sample_quietly
from tests.support.regression import policies, regress_briefly

TABLE = policies()
FORMULA = "claims ~ age + zone + young + offset(log(years)) + (1 | agent)"


@pytest.fixture(scope="module")
def clean_fit():
    return regress_briefly(FORMULA, TABLE)


def test_a_formula_gives_the_glm_built_by_hand(clean_fit):
    X = np.column_stack([TABLE.age, TABLE.zone == "farm", TABLE.zone == "town", TABLE.young])
    model = mc.GLM(X, TABLE.claims, "poisson", offset=np.log(TABLE.years), groups=TABLE.agent)
    np.testing.assert_array_equal(
        clean_fit.posterior.draws, sample_quietly(model, chains=1, draws=40, warmup=30, rng=0).draws
    )
    assert clean_fit.summary().names == ["Intercept", "age", "zone[T.farm]", "zone[T.town]", "young", "sd(agent)"]
    assert clean_fit.summary(effects=True).names[6:] == [f"1|agent[{level}]" for level in "abcde"]


FORMS = {
    "nullable": lambda t: t.convert_dtypes(),
    "objects": lambda t: t.astype(object),
    "narrow": lambda t: t.astype({"age": "int8", "years": "float32", "young": "uint8"}),
    "decimals": lambda t: t.assign(years=[decimal.Decimal(x) for x in t.years]),
    "unused levels": lambda t: t.assign(
        zone=pd.Categorical(t.zone, ["alps", "city", "farm", "town"], ordered=True),
        agent=pd.Categorical(t.agent, list("abxcde")),
    ),
    "padded text": lambda t: t.assign(zone=t.zone.where(t.young, t.zone + " ")),
    "repeated index": lambda t: t.set_axis([7] * len(t)),
    "several index levels": lambda t: t.set_index(["zone", "agent"], drop=False),
    "dict": lambda t: t.to_dict("list"),
    "records": lambda t: t.to_records(),
    "missing elsewhere": lambda t: t.assign(note=np.nan),
    "columns named like transforms": lambda t: t.assign(log=np.nan, offset=np.nan),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_users_have_them_give_the_same_fit(form, clean_fit):
    table = FORMS[form](TABLE)
    fit = regress_briefly(FORMULA, table)
    assert fit.posterior.names == clean_fit.posterior.names
    np.testing.assert_array_equal(fit.posterior.draws, clean_fit.posterior.draws)
    np.testing.assert_array_equal(clean_fit.predict(table), clean_fit.predict(TABLE))
    pd.testing.assert_frame_equal(TABLE, policies())


def test_awkward_names(clean_fit):
    names = {"claims": "n ~ claims", "age": "class", "zone": "a | b", "young": "is.young", "years": "a (b)", "agent": 7}
    formula = "`n ~ claims` ~ `class` + `a | b` + is.young\n + offset(log(Q('a (b)'))) + (1 | `7`)"
    fit = regress_briefly(formula, TABLE.rename(columns=names))
    np.testing.assert_array_equal(fit.posterior.draws, clean_fit.posterior.draws)
    assert fit.summary().names[1:] == ["class", "a | b[T.farm]", "a | b[T.town]", "is.young", "sd(7)"]


def test_a_column_named_1_is_not_the_intercept():
    fit = regress_briefly("y ~ .", {0: TABLE.age, 1: TABLE.years, "y": TABLE.claims}, priors={"1": 0.5})
    assert fit.summary().names == ["Intercept", "0", "1"]
    np.testing.assert_array_equal(fit.model.design.X, TABLE[["age", "years"]])


def test_a_column_named_np_leaves_numpy_in_reach():
    fit = regress_briefly("claims ~ np.log(np)", TABLE.assign(np=TABLE.years))
    np.testing.assert_array_equal(fit.model.design.X[:, 0], np.log(TABLE.years))


def test_conditions_on_boolean_columns():
    fit = regress_briefly("claims ~ I(~young) + I(young & (age > 40)) + I((age > 40) | young)", TABLE)
    young, old = TABLE.young, TABLE.age > 40
    np.testing.assert_array_equal(fit.model.design.X, np.column_stack([~young, young & old, young | old]))


def test_an_accent_is_one_level_however_it_is_encoded():
    table = TABLE.assign(zone=np.where(TABLE.young, "caf\u00e9", np.where(TABLE.age > 40, "cafe\u0301", "bar")))
    assert regress_briefly("claims ~ zone", table).summary().names == ["Intercept", "zone[T.caf\u00e9]"]


def test_a_success_of_zero_is_stated():
    fit = regress_briefly("y ~ age", TABLE.assign(y=pd.Categorical(1 * TABLE.young, [1, 0])), "logistic")
    assert "Success is y = 0" in repr(fit)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("1", ["Intercept"]),
        ("0 + zone", ["zone[city]", "zone[farm]", "zone[town]"]),
        ("(1|agent) + age - 1", ["age", "sd(agent)"]),
        ("offset(log(years))", ["Intercept"]),
        ("age * young", ["Intercept", "age", "young", "age:young"]),
        ("(1 | zone/agent)", ["Intercept", "sd(zone)", "sd(zone:agent)"]),
        ("(1 | zone) + (1 | age) + (1|zone)", ["Intercept", "sd(zone)", "sd(age)"]),
        (". - zone + offset(log(years)) + (1 | agent)", ["Intercept", "age", "young", "sd(agent)"]),
        ("C(young) + I(odd == 'a.|(')", ["Intercept", "C(young)[T.1]", "I(odd == 'a.|(')"]),
        (
            "C(zone, Treatment('town'))",
            ["Intercept", *(f"C(zone, Treatment('town'))[T.{z}]" for z in ("city", "farm"))],
        ),
    ],
)
def test_terms(right, names):
    table = TABLE.assign(odd=np.resize(["a.|(", "b"], len(TABLE))) if "odd" in right else TABLE
    assert regress_briefly(f"claims ~ {right}", table).summary().names == names


def test_expressions_do_float_arithmetic_and_offsets_add():
    table = TABLE.astype({"age": "int8"})
    fit = regress_briefly(
        "claims ~ I(age**2) + I(young + young) + exp10(years) + offset(years) - offset(age/50)", table
    )
    np.testing.assert_allclose(fit.model.design.X, np.column_stack([TABLE.age**2, 2 * TABLE.young, 10**TABLE.years]))
    np.testing.assert_allclose(fit.model.response.offset, TABLE.years - TABLE.age / 50)


def test_groups_keep_long_identifiers_and_colons_apart():
    table = TABLE.assign(
        id=2**60 + TABLE.young, a=np.where(TABLE.young, "x:y", "x"), b=np.where(TABLE.young, "z", "y:z")
    )
    fit = regress_briefly("claims ~ (1 | id) + (1 | a:b)", table)
    assert fit.posterior["1|id"].shape[2] == fit.posterior["1|a:b"].shape[2] == 2


@pytest.mark.parametrize(("levels", "success"), [(None, "yes"), (["yes", "no"], "no")])
def test_the_later_of_two_levels_is_success(levels, success):
    text = np.where(TABLE.young, "yes", "no")
    fit = regress_briefly("new ~ age", TABLE.assign(new=pd.Categorical(text, levels) if levels else text), "logistic")
    np.testing.assert_array_equal(fit.model.response.y, text == success)
    assert fit.success == success
    assert f"Success is new = {success!r}" in repr(fit)


def test_missing_rows_are_dropped_and_counted():
    holes = TABLE.convert_dtypes().assign(w=1.0)
    holes.loc[[0, 1], "age"], holes.loc[1, "zone"], holes.loc[2, "agent"], holes.loc[3, "w"] = None, None, " ", np.nan
    formula = "claims ~ center(age) + zone + (1 | agent)"
    with pytest.warns(MissingDataWarning, match="4 of 120 rows .* 1 in 'agent', 2 in 'age', 1 in 'zone', 1 in 'w'"):
        fit = regress_briefly(formula, holes, weights="w")
    np.testing.assert_allclose(fit.posterior.draws, regress_briefly(formula, TABLE[4:]).posterior.draws, atol=1e-6)
    assert list(fit.predict().index) == list(range(4, 120))
    with pytest.raises(ValueError, match="3 of 120 rows have missing values"):
        regress(formula, holes, "poisson", missing="raise")


def test_errors_name_rows_by_their_labels_after_dropping():
    table = pd.DataFrame({"n": [1, 2, 0.2], "x": [np.nan, 1, 2]}, index=["p", "q", "r"])
    with pytest.warns(MissingDataWarning), pytest.raises(ValueError, match=r"'n' is 0\.2 in the row labelled 'r'"):
        regress("n ~ x", table, "poisson")


def test_weights_and_trials_by_name_array_or_series():
    table = TABLE.assign(n=TABLE.claims + 2)
    model = mc.GLM(table.age, table.claims, "probit", weights=table.years, trials=table.n)
    for weights, trials in [("years", "n"), (table.years.to_numpy(), list(table.n)), (table.years, table.n)]:
        fit = regress_briefly("claims ~ age", table, "probit", weights=weights, weight_kind="frequency", trials=trials)
        assert fit.model.log_density([0.1, 0.01])[0] == model.log_density([0.1, 0.01])[0]


def test_priors_are_set_by_name_and_printed():
    priors = {"zone[T.town]": (3, 1e-3), "zone": 0.5, "sd(agent)": 1e-3, "sigma": 7}
    fit = regress_briefly("claims ~ age + zone + (1 | agent)", TABLE, "gaussian", priors=priors)
    assert fit.priors[2:6] == [
        "zone[T.farm] ~ Normal(0, 0.5)",
        "zone[T.town] ~ Normal(3, 0.001)",
        "sigma ~ Exponential(mean 7)",
        "sd(agent) ~ HalfNormal(0, 0.001)",
    ]
    assert all(line in repr(fit) for line in fit.priors)
    assert np.abs(fit.posterior["zone[T.town]"] - 3).max() < 0.01
    assert fit.posterior["sd(agent)"].max() < 0.01


def test_the_callers_functions_and_constants_work_but_not_their_data():
    def decades(x):
        return x / 10

    degree, outside = 2, TABLE.age[::-1]  # noqa: F841 (the formulas read them)
    fit = regress("claims ~ decades(age) + poly(years, degree)", TABLE, "poisson", rng=0)
    np.testing.assert_array_equal(fit.model.design.X[:, 0], TABLE.age / 10)
    np.testing.assert_allclose(fit.predict(TABLE[:3]), fit.predict()[:3])
    with pytest.raises(ValueError, match="Data in a formula must be columns"):
        regress("claims ~ log(outside)", TABLE, "poisson")


ODD = TABLE.assign(
    price=[f"{1000 + i:,}" for i in range(120)],
    height=[*map(str, range(119)), "n/a"],
    day=pd.date_range("2020-01-01", periods=120),
    empty=np.nan,
    typed=["FARM", *TABLE.zone[1:]],
    **{"net pay": 1.0},
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("claims ~ aeg", {}, "no column 'aeg'. Did you mean 'age'"),
        ("claim ~ age", {}, "Did you mean 'claims'"),
        ("claims ~ offset(log(yeras))", {}, "Did you mean 'years'"),
        ("claims ~ (1 | AGENT)", {}, "Did you mean 'agent'"),
        ("claims ~ centre(age)", {}, "Did you mean 'center'"),
        ("claims ~ net pay", {}, "`net pay` in backticks"),
        ("claims ~ age", {"family": "poison"}, "Did you mean 'poisson'"),
        ("claims ~ age", {"family": "binomial"}, "Did you mean 'logistic'"),
        ("claims ~ age", {"weights": "year"}, "Did you mean 'years'"),
        ("claims ~ age", {"weights": [1, 2]}, "the table has 120 rows"),
        ("claims ~ age", {"priors": {"ages": 1}}, "Did you mean 'age'"),
        ("claims ~ age", {"priors": {"age": (0, -1)}}, "prior sd of 'age' must be positive"),
        ("claims + age", {}, "one ~"),
        ("claims + age ~ 1", {}, "one response"),
        ("claims ~ (age", {}, "brackets do not match"),
        ("claims ~ 0", {}, "nothing to estimate"),
        ("claims ~ (1 | agent) + (age | agent)", {}, "'1.agent' twice"),
        ("claims ~ (0 | agent)", {}, "Nothing is left to vary"),
        ("claims ~ (s(age) | agent)", {}, "smooth is a term of its own"),
        ("claims ~ s(age):zone", {}, "by=f"),
        ("claims ~ s(age, years)", {}, "of one variable"),
        ("claims ~ s(age, k=2)", {}, "k in s"),
        ("claims ~ s(zone)", {}, "x must be numbers"),
        ("claims ~ s(young)", {}, "4 distinct values"),
        ("claims ~ s(years, by=age)", {}, "46 here, and at most 30"),
        ("claims ~ age + 1 | agent", {}, "in brackets"),
        ("claims ~ age:offset(years)", {}, "term of its own"),
        ("claims ~ I(age^2)", {}, r"write a power with \*\*"),
        ("claims ~ log(age - age)", {}, "is -inf in the row labelled 0"),
        ("claims ~ C(zone, levels=['city', 'town'])", {}, "'farm' is not among its levels"),
        ("claims ~ price", {}, "looks like numbers, but holds text, such as '1,000'"),
        ("claims ~ height", {}, "such as 'n/a'"),
        ("claims ~ typed", {}, "both 'FARM' in the row .* and 'farm'"),
        ("claims ~ I(~age)", {}, "columns of booleans"),
        ("q ~ age", {}, r"no column 'q'. It has \['age', 'years'"),
        ("claims ~ day", {}, "must be numbers, but holds dates"),
        ("claims ~ empty", {}, "120 of 120 rows have missing values"),
        ("claims ~ C(price):C(height)", {}, "14,400 columns.*varying intercept"),
        ("zone ~ age", {"family": "logistic"}, "needs two levels, but 'zone' has 3"),
        ("zone ~ age", {}, "'zone' must be numbers"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        regress(formula, ODD, **{"family": "poisson"} | options)


def test_wrong_types_and_tables():
    with pytest.raises(TypeError, match="must be a DataFrame"):
        regress("y ~ x", np.ones((3, 2)))
    with pytest.raises(TypeError, match="formula must be text"):
        regress(None, TABLE)
    with pytest.raises(TypeError, match="Did you mean 'rng'"):
        regress(FORMULA, TABLE, random_seed=1)
    with pytest.raises(TypeError, match=r"in the formula, as \+ offset"):
        regress(FORMULA, TABLE, offset="years")
    with pytest.raises(TypeError, match=r"in the formula, as \+ \(1 \| "):
        regress(FORMULA, TABLE, groups="agent")
    with pytest.raises(ValueError, match="no rows"):
        regress(FORMULA, TABLE[:0])
    with pytest.raises(ValueError, match="several columns named 'age'"):
        regress(FORMULA, pd.concat([TABLE, TABLE.age], axis=1))
