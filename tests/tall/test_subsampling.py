"""The default for tall GLMs: when it is chosen, and that the driver's promises hold under it."""

import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fastmc as mc
from bench.baseline import subsampling as baseline
from bench.datasets.tall import AWKWARD, awkward_model, fertility, simulate, with_levels
from bench.problems import flights
from fastmc.tall import subsampling
from fastmc.tall.common import run_pilot
from tests.support.checks import sample_quietly
from tests.support.tall_grid import assert_agree
from tests.support.targets import glm_data, standard_normal

FAMILIES = ["logistic", "probit", "poisson", "gamma"]


def assert_agrees_with_nuts(model, **options):
    posterior = mc.sample(model, rng=0, **options)
    assert posterior.method == "Subsampling"
    assert_agree(posterior.summary(), sample_quietly(model, mc.mcmc.NUTS(), rng=1).summary())
    return posterior


@pytest.fixture(scope="module")
def rare_level():
    return with_levels(3000, 4, 1, 6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_reads_few_rows_and_agrees_with_nuts(family):
    """False alarms: 1 seed in 10,000."""
    posterior = assert_agrees_with_nuts(mc.GLM(*with_levels(1500, 4, 1, 6, family), family))
    assert posterior.exact
    assert 0 < posterior.stats["rows_read"].mean() < 150


@pytest.mark.parametrize("family", FAMILIES)
def test_merged_rows_agree_with_the_rows_themselves(family):
    """False alarms: 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    X, y = simulate(20_000, 2, family)
    options = {"weights": rng.integers(0, 3, len(y)), "offset": rng.choice([0, 0.3], len(y))}
    merged = mc.sample(mc.GLM(X.round(1), y, family, **options), rng=0)
    jittered = mc.sample(mc.GLM(X.round(1) + 1e-9 * X, y, family, **options), rng=1)
    assert merged.method == jittered.method == "Subsampling"
    assert_agree(merged.summary(), jittered.summary())


def test_it_agrees_with_the_numpy_baseline(rare_level):
    """False alarms: 1 seed in 10,000."""
    X, y = rare_level
    draws = baseline.sample(np.column_stack([np.ones(len(X)), X]), y, 2.5, 2000, np.random.default_rng(0))
    posterior = mc.sample(mc.GLM(X, y, "logistic", prior_scale=2.5), rng=0)
    assert_agree(posterior.summary(), mc.diagnostics.describe_chains(draws[None]))


def test_rows_read_fall_as_the_data_grow():
    reads = [mc.sample(mc.GLM(*simulate(n, 8), "logistic"), rng=0).stats["rows_read"].mean() for n in (4000, 256_000)]
    assert reads[1] < reads[0] / 5


def _collinear():
    X, y = simulate(2000, 2)
    return mc.GLM(np.column_stack([X, X[:, 0]]), y, "logistic", prior_scale=1e5)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: mc.GLM(*simulate(999, 2), "logistic"), id="few rows"),
        pytest.param(lambda: mc.GLM(*glm_data("gaussian", 2000, 2), "gaussian"), id="gaussian"),
        pytest.param(
            lambda: mc.GLM(*glm_data("negative_binomial", 2000, 2), "negative_binomial"), id="few rows to trace"
        ),
        pytest.param(lambda: mc.GLM(simulate(2000, 1)[0], np.arange(2000) < 3, "logistic"), id="three events"),
        pytest.param(_collinear, id="collinear"),
    ],
)
def test_the_default_falls_back_to_nuts(make):
    assert sample_quietly(make(), draws=5, warmup=5, rng=0).method == "NUTS"


def test_the_default_is_nuts_when_a_draw_would_cost_more(monkeypatch):
    model = mc.GLM(*with_levels(1000, 41, 40, 8), "logistic")
    assert sample_quietly(model, draws=5, warmup=5, rng=0).method == "Subsampling"
    monkeypatch.setattr("fastmc.tall.tuning._DRAWN_ROW_COST", 1e6)
    assert sample_quietly(model, draws=5, warmup=5, rng=0).method == "NUTS"


def test_a_correction_that_rejects_too_much_gets_more_exact_rows(rare_level):
    class Strict(mc.tall.Subsampling):
        _rules = subsampling.Rules(min_kept=1)

    model = mc.GLM(*rare_level, "logistic")
    usual, strict = (sample_quietly(model, method, draws=50, rng=0) for method in (None, Strict()))
    assert strict.stats["rows_read"].mean() > 10 * usual.stats["rows_read"].mean()


def test_what_it_cannot_sample_is_refused():
    with pytest.raises(TypeError, match="this Target does not offer"):
        mc.sample(standard_normal(2), mc.tall.Subsampling())
    with pytest.raises(ValueError, match="Poisson, gamma or negative binomial"):
        mc.sample(mc.GLM(*glm_data("gaussian", 50, 2), "gaussian"), mc.tall.Subsampling())
    with pytest.raises(ValueError, match="collinear"):
        mc.sample(_collinear(), mc.tall.Subsampling())


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        pytest.param([[1.0]], [1], {}, id="one row"),
        pytest.param(*simulate(5, 12), {}, id="more columns than rows"),
        pytest.param(np.arange(40.0), np.arange(40) > 20, {}, id="separated"),
        pytest.param(np.ones((50, 1)), np.arange(50) < 9, {"prior_scale": 2}, id="constant column"),
        pytest.param(np.ones((50, 0)), np.arange(50) < 9, {}, id="no columns"),
        pytest.param(*simulate(300, 2), {"offset": 800.0 * (np.arange(300) < 3), "prior_mean": 0}, id="eta of 800"),
    ],
)
def test_degenerate_data_give_the_right_posterior(X, y, options):
    """False alarms: 1 seed in 10,000."""
    assert_agrees_with_nuts(mc.GLM(X, y, "logistic", **options), method=mc.tall.Subsampling())


def test_a_large_all_zero_level_is_kept_exact():
    """Each of its rows has a tiny bound, but together they are far from Gaussian."""
    rng = np.random.default_rng(0)
    level = np.arange(100_000) < 30_000
    y = (rng.random(len(level)) < 0.3) & ~level
    jitter = 1e-9 * rng.standard_normal(len(level))  # keeps the rows from merging
    plan = _plan(mc.GLM(level + jitter, y, "logistic", prior_scale=2.5))
    assert plan.surrogate.tilt.n_rows == 30_000


def _plan(model):
    return mc.tall.Subsampling().plan(model, mc.chains.Request(1, None, None, 1, np.random.default_rng(0)))


def test_unix_times_are_as_good_as_a_standardised_column(rare_level):
    X, y = rare_level
    plain, timed = (mc.sample(mc.GLM(table, y, "logistic"), rng=0) for table in (X, 1.7e9 + 86400 * X))
    np.testing.assert_allclose(86400 * timed.draws[..., 1:], plain.draws[..., 1:], atol=1e-3)  # priors have four digits
    np.testing.assert_array_equal(timed.stats["rows_read"], plain.stats["rows_read"])


@pytest.mark.parametrize("repeats", [False, True])
def test_draws_depend_on_neither_threads_nor_layout(repeats, tmp_path):
    X, y = with_levels(70_000, 4, 1, 6)
    X = X.round(1) if repeats else X
    np.save(tmp_path / "X.npy", X)
    strided, mapped = np.repeat(X[::-1], 2, axis=1)[::-1, ::2], np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = sample_quietly(mc.GLM(X, y, "logistic"), draws=100, threads=1, rng=0)
    for table, threads in ((np.asfortranarray(X), 2), (strided, 8), (mapped, 1)):
        model = mc.GLM(table, y, "logistic")
        assert np.shares_memory(model.design.X, table)
        np.testing.assert_array_equal(sample_quietly(model, draws=100, threads=threads, rng=0).draws, expected.draws)
    assert not np.array_equal(expected.draws[0], expected.draws[1])


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("logistic", mc.tall.Subsampling()),
        ("gamma", mc.tall.Subsampling()),
        ("gamma", mc.tall.Confidence(refresh=7)),
        ("logistic", mc.tall.Firefly()),
        ("poisson", mc.tall.DelayedAcceptance()),
    ],
)
def test_a_pickled_plan_takes_up_a_chain(family, method):
    model, rng = mc.GLM(*with_levels(1000, 3, 1, 6, family), family), np.random.default_rng(0)
    plan = method.plan(model, mc.chains.Request(1, 20, None, 1, rng))
    first, second = plan.kernel(0), pickle.loads(pickle.dumps(plan)).kernel(0)
    run_pilot(first, rng, 10)
    second.restore_state(first.export_state())
    np.testing.assert_equal(*(run_pilot(kernel, np.random.default_rng(1), 30) for kernel in (first, second)))


@pytest.mark.slow
def test_other_processes_give_the_same_draws(rare_level):
    model, options = mc.GLM(*rare_level, "logistic"), {"draws": 20, "warmup": 5, "rng": 0}
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        for method in (None, mc.tall.Confidence(refresh=7), mc.tall.Firefly(), mc.tall.DelayedAcceptance()):
            remote = sample_quietly(model, method, executor=pool, **options)
            np.testing.assert_array_equal(remote.draws, sample_quietly(model, method, **options).draws)


def test_min_ess_draws_more(rare_level):
    posterior = mc.sample(mc.GLM(*rare_level, "logistic"), draws=100, min_ess=2000, rng=0)
    assert posterior.summary()["ess_tail"].min() >= 2000


@pytest.mark.parametrize("warmup", [0, 1, 5, 20])
def test_any_warmup_works(rare_level, warmup):
    assert mc.sample(mc.GLM(*rare_level, "logistic"), warmup=warmup, rng=0).method == "Subsampling"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("value", [1.0, 1e3, 1e300])
def test_a_far_init_does_not_trap_a_chain(family, value):
    """False alarms: 1 seed in 10,000."""
    model = mc.GLM(*simulate(5000, 2, family), family)
    posterior = mc.sample(model, init=np.full(model.dim, value), rng=0)
    assert posterior.method == "Subsampling"
    assert_agree(posterior.summary(), mc.sample(model, rng=1).summary())


def test_without_warmup_a_chain_starts_at_its_init(rare_level):
    model = mc.GLM(*rare_level, "logistic")
    init = mc.sample(model, rng=0).draws[0]
    plan = mc.tall.Subsampling().plan(model, mc.chains.Request(1000, 0, init, 1, np.random.default_rng(0)))
    np.testing.assert_allclose(model.constrain(plan.surrogate.whitening.place(plan.starts)), init)
    assert sample_quietly(model, init=np.full(5, 3.0), warmup=0, draws=5, rng=0).method == "NUTS"
    with pytest.raises(ValueError, match="init lies far out"):
        mc.sample(model, mc.tall.Subsampling(), init=np.full(5, 3.0), warmup=0)
    with pytest.raises(ValueError, match="init has shape"):
        mc.sample(model, init=[0.0])


def test_a_long_stay_is_a_problem(rare_level):
    rates = np.ones((2, 200))
    plan, draws = _plan(mc.GLM(*rare_level, "logistic")), np.zeros((2, 200, 5))
    rates[0, -20:] = rates[1, :20] = 0
    assert not plan.result(draws, {"acceptance_rate": rates}, []).problems
    rates[1, :50] = 0
    assert "stayed at one point for 51 draws" in plan.result(draws, {"acceptance_rate": rates}, []).problems[0]


def test_memory_is_a_few_numbers_a_row():
    X, y = simulate(1_000_000, 6)
    tracemalloc.start()
    try:
        assert mc.sample(mc.GLM(X, y, "logistic"), threads=1, rng=0).method == "Subsampling"
        assert tracemalloc.get_traced_memory()[1] < 48 * len(X)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("data", [flights, fertility])
def test_real_data_agree_with_nuts(data):
    """The flights include a carrier with 29 rows. False alarms: 1 seed in 10,000."""
    assert_agrees_with_nuts(mc.GLM(*data(), "logistic"), draws=4000)


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_mix_with_default_settings(name):
    posterior = mc.sample(awkward_model(name), rng=0)
    assert posterior.method == ("NUTS" if name == "small" else "Subsampling")
    assert posterior.summary()["r_hat"].max() < 1.01
    assert posterior.summary()["ess_bulk"].min() > 400


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in AWKWARD if "30 rows" in name or "columns" in name or "40" in name])
def test_awkward_data_agree_with_nuts(name):
    """False alarms: 1 seed in 10,000."""
    assert_agrees_with_nuts(awkward_model(name, shrink=20))
