"""A Program's statements, results, predictions and refusals."""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from bench import posteriors
from fastmc import dist
from tests.support.checks import assert_moments, ignoring_problems, sample_quietly, z_limit

_rng = np.random.default_rng(0)
G = np.arange(60) % 3
Y = _rng.normal(np.array([-1, 0, 2.0])[G])


def means(m, g, y):
    level = m.param("level", dist.Normal(0, 2), labels={"town": ["a", "b", "c"]})
    m.keep("gap", level[2] - level[0])
    m.observe("y", dist.Normal(level[g], 1), y)


PROGRAM = mc.Program(means, G, Y)
VARIANCE = 1 / (20 + 1 / 4)
MEANS = np.bincount(G, Y) * VARIANCE


@pytest.fixture(scope="module")
def posterior():
    return mc.sample(PROGRAM, rng=0)


def test_a_conjugate_posterior_with_its_names(posterior):
    assert posterior.names == ["level[a]", "level[b]", "level[c]", "gap"]
    assert list(posterior.to_arviz().posterior["level"].town) == ["a", "b", "c"]
    assert_moments(posterior, [*MEANS, MEANS[2] - MEANS[0]], np.sqrt(VARIANCE * np.array([1, 1, 1, 2])))


def test_the_evidence_from_the_prior():
    """False alarms: 1 seed in 10,000."""
    result, exact = (
        mc.importance.smc(PROGRAM, rng=0),
        stats.multivariate_normal(None, np.eye(60) + 4 * (G[:, None] == G)),
    )
    assert abs(result.log_evidence - exact.logpdf(Y)) < 4.5 * result.log_evidence_se


def constrained(m):
    low = m.param("low", dist.Uniform(-1, 1))
    m.param("above", dist.Truncated(dist.Normal(), low))
    m.param("cuts", dist.Gamma(3, 1), shape=3, ordered=True)
    m.param("shares", dist.Dirichlet([2, 3, 4]), shape=2)
    m.param("factor", dist.LKJCholesky(3, 2))


def test_every_constraint_keeps_its_prior_and_its_mass():
    """False alarms: 1 seed in 5,000."""
    program = mc.Program(constrained)
    drawn = np.hstack([values.reshape(4000, -1) for values in program.simulate(4000, rng=0).values()])
    summary, varies = mc.sample(program, rng=0).summary(), drawn.std(axis=0) > 0
    errors = np.hypot(summary["mcse"], drawn.std(axis=0) / 4000**0.5)[varies]
    assert np.abs((summary["mean"] - drawn.mean(axis=0))[varies] / errors).max() < z_limit(varies.sum())
    with ignoring_problems():
        weighted = mc.importance.smc(program, start=mc.variational.laplace(program, rng=0), rng=0)
    assert abs(weighted.log_evidence) < 4.5 * weighted.log_evidence_se
    np.testing.assert_allclose(program.constrain(program.unconstrain(drawn)), drawn, atol=1e-9)
    assert program.log_density(drawn[0] * np.r_[1, 1, -1, np.ones(17)])[0] == -np.inf


def test_log_density_is_on_the_users_scale():
    value, gradient = mc.Program(
        lambda m: m.observe("y", dist.Poisson(m.param("r", dist.Gamma(2, 3))), [1, 4])
    ).log_density([2])
    assert value == pytest.approx(stats.gamma.logpdf(2, 2, scale=1 / 3) + stats.poisson.logpmf([1, 4], 2).sum())
    assert gradient == pytest.approx([6 / 2 - 5])


def test_predictions_for_old_and_new_rows(posterior):
    """The limits are six Monte Carlo errors."""
    assert PROGRAM.predict(posterior, rng=0)["y"].shape == (4000, 60)
    new = PROGRAM.predict(posterior, [2, 0], None, rng=0)
    np.testing.assert_allclose(new["y"].mean(axis=0), MEANS[[2, 0]], atol=0.1)
    np.testing.assert_allclose(new["y"].var(axis=0), 1 + VARIANCE, atol=0.15)
    np.testing.assert_array_equal(new["gap"], posterior["gap"].ravel())


@pytest.mark.parametrize("block", [2**23, 7 * 4000])
def test_loo_matches_the_closed_form(posterior, block, monkeypatch):
    monkeypatch.setattr("fastmc.crossvalidation._VALUES_PER_BLOCK", block)
    variance, found = 1 / (19 + 1 / 4), mc.loo(PROGRAM, posterior)
    exact = stats.norm.logpdf(Y, (np.bincount(G, Y)[G] - Y) * variance, np.sqrt(1 + variance))
    np.testing.assert_allclose(found.pointwise, exact, atol=0.06)
    pooled = mc.Program(means, 0 * G, Y)
    assert list(mc.compare({"pooled": mc.loo(pooled, mc.sample(pooled, rng=0)), "apart": found}).index) == [
        "apart",
        "pooled",
    ]


def test_predictions_match_labels_and_never_mix_old_rows_with_new():
    def towns(m, town, y):
        names, codes = np.unique(town, return_inverse=True)
        m.observe("y", dist.Normal(m.param("level", dist.Normal(0, 2), labels=names)[codes], 1), y)

    program = mc.Program(towns, np.array(list("abc"))[G], Y)
    fitted = mc.sample(program, rng=0)
    assert program.predict(fitted, np.array(["c"]), None, rng=0)["y"].mean() == pytest.approx(MEANS[2], abs=0.1)
    with pytest.raises(ValueError, match="no label 'z'"):
        program.predict(fitted, np.array(["b", "z"]), None)
    with pytest.raises(ValueError, match="pass 'y' too"):
        program.predict(fitted, np.array(["b"]))


def test_columns_are_aligned_by_their_labels():
    table = pd.DataFrame({"g": G, "y": Y}, index=np.arange(60) * 2)
    assert mc.Program(means, table.g, y=table.y[::-1]).log_density(MEANS)[0] == PROGRAM.log_density(MEANS)[0]


def test_an_executor_gives_the_same_draws():
    options = {"chains": 2, "draws": 50, "rng": 0}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        far = sample_quietly(PROGRAM, executor=pool, **options)
    np.testing.assert_array_equal(far.draws, sample_quietly(PROGRAM, **options).draws)


def observing(make, y, x=0.0):
    return lambda m: m.observe("y", make(m.param("a", dist.Normal()) + x), y)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (observing(dist.Normal, [1, np.nan]), "'y' is nan at row 1"),
        (observing(dist.Normal, [1, "two"]), "'y' has 'two' at row 1"),
        (observing(lambda a: dist.Poisson(np.exp(a)), [1, 2, 2.5]), "'y' is 2.5 at row 2, but must be a whole number"),
        (observing(lambda a: dist.Beta(np.exp(a), 1), [0.5, 0]), "'y' is 0 at row 1, but must be above 0 and below 1"),
        (observing(lambda a: dist.Normal(a, [1, 0]), [1, 2]), "In 'y', Normal's scale is 0 at row 1"),
        (observing(dist.Normal, np.ones((3, 1)), np.zeros(3)), "more than once"),
        (lambda m: m.param("k", dist.Poisson(2)), "Sum it out"),
        (lambda m: m.param("a", dist.Normal(np.zeros(3)), shape=2), "shape"),
        (lambda m: [m.param("a", dist.Normal()) for _ in range(2)], "used twice"),
        (lambda m: m.param("a", stats.norm()), "from fastmc.dist"),
        (lambda m: m.add(0), "no parameter"),
    ],
)
def test_mistakes_are_refused_by_name_and_row(function, message):
    with pytest.raises(ValueError, match=message):
        mc.Program(function)


def test_a_missing_predictor_is_named():
    with pytest.raises(ValueError, match="'x' is nan at row 1"):
        mc.Program(lambda m, x: m.observe("y", dist.Normal(m.param("b", dist.Normal()) * x), [0, 1]), [1, np.nan])


def assert_agrees(summary, names, reference):
    """Means and sds. False alarms: 1 seed in 10,000."""
    ours = summary.to_pandas().loc[names]
    for column, error in [("mean", "mcse"), ("sd", "mcse_sd")]:
        z = (ours[column].to_numpy() - reference[column]) / np.hypot(ours[error].to_numpy(), reference[error])
        assert np.nanmax(np.abs(z)) < z_limit(2 * len(names)) + 0.5, column  # errors of errors


FOLDER = os.environ.get("FASTMC_POSTERIORDB")


@pytest.mark.skipif(not FOLDER, reason="set FASTMC_POSTERIORDB to the folder of reference posteriors")
@pytest.mark.parametrize(
    ("file", "name", "columns"),
    [
        ("eight_schools", "eight_schools", [*range(10, 18), 0, 1]),
        ("ark", "autoregression", range(7)),
        ("garch11", "garch", range(4)),
        ("gauss_mix", "mixture", range(5)),
        ("gp_pois_regr", "gaussian_process", [0, 1, *range(13, 24)]),
        ("hmm_example", "hidden_markov", range(6)),
    ],
)
def test_programs_match_posteriordb(file, name, columns):
    entry, case = json.loads(Path(FOLDER, f"{file}.json").read_text()), posteriors.CASES[name]
    program = mc.Program(case.function, **{key: entry["data"][key] for key in case.data})
    reference = pd.DataFrame(entry["reference"].values()).rename(columns={"mcse_mean": "mcse"})
    assert_agrees(sample_quietly(program, rng=0).summary(), [program.names[k] for k in columns], reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", posteriors.CASES)
def test_programs_match_stans_own_sampler(name):
    stanli, case = pytest.importorskip("stanli"), posteriors.CASES[name]
    program, draws = mc.Program(case.function, **case.data), 300 if name == "student_t" else 1000
    fit = stanli.Model(stan_code=case.stan_code(), data=case.data, fast_math=True).sample(
        refresh=0, warmup=draws, samples=draws, delta=0.9
    )
    theirs = {}
    for ours in program.names[: program.n_free]:
        base, _, index = ours.rstrip("]").partition("[")
        theirs[ours] = fit.draws(".".join([base, *(str(int(k) + 1) for k in index.split(", ") if k)]))
    reference = mc.diagnostics.describe_chains(np.stack(list(theirs.values()), axis=-1))
    assert_agrees(sample_quietly(program, rng=0, draws=draws).summary(), list(theirs), reference)
