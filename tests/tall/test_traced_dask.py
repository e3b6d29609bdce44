"""Traced likelihoods on Dask collections, with Dask's synchronous scheduler."""

from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastmc as mc
from bench.datasets.likelihoods import FUNCTIONS, simulate
from fastmc import dist
from fastmc._common.subsamples import scattered_rows
from fastmc.chains import Request, Sampler
from fastmc.models import chunked
from fastmc.tall import streams, traced
from fastmc.tall.subsampling import Rules, make_plan
from tests.support.checks import sample_quietly
from tests.support.chunks import record_passes, uneven
from tests.support.tall_grid import LIMIT, assert_agree, moment_errors, quick_only
from tests.tall.test_traced import ORACLES, OTHERS, median, small_problem


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def bounded(wrap, n_rows):
    twin = OTHERS["bounds"](n_rows)
    limits = list(zip(twin.bounds.low, twin.bounds.high, strict=True))
    return mc.DataTarget(twin.loglik, [*map(wrap, twin.data)], 3, logprior=twin.logprior, grad="auto", bounds=limits)


def counts(wrap, n_rows):
    (X, y), rng = simulate("negative_binomial", n_rows, 3), np.random.default_rng(1)
    options = {"weights": wrap(rng.choice([0, 0.5, 2], n_rows)), "offset": rng.normal(0, 0.1, n_rows)}
    return mc.GLM(wrap(X[:, 1:] + 100), y, "negative_binomial", prior_scale=1e3, **options)


def five(name):
    return lambda wrap, n_rows: mc.Program(FUNCTIONS[name], *map(wrap, simulate(name, n_rows, 3)))


MAKERS = {name: five(name) for name in FUNCTIONS} | {
    "kinks": lambda wrap, n_rows: mc.Program(median, *map(wrap, simulate("student_t", n_rows, 3))),
    "bounds": bounded,
    "GLM": counts,
}


@pytest.mark.parametrize("name", quick_only(MAKERS, "GLM"))
def test_the_surrogate_and_the_remainders_add_up_to_the_posterior_in_memory(name):
    model, twin, rng = MAKERS[name](uneven, 5000), MAKERS[name](np.asarray, 5000), np.random.default_rng(0)
    plan = mc.tall.Subsampling().plan(model, Request(1, None, None, 1, rng))
    supply, surrogate = plan.correction.supply, plan.surrogate
    (parts,) = supply.chunks.sum(lambda k, *part: ([part],))
    others = np.flatnonzero(~np.concatenate([supply.line.apply(part)[0] for part in parts]))
    remainders = supply.line.for_kernel(supply.chunks.join(parts))[0]
    gaps, left = [], []
    for z in rng.normal(size=(5, model.dim)):
        left.append(remainders.evaluate_rows(surrogate.whitening.factor @ z, others).sum())
        gaps.append(twin.density.evaluate(surrogate.whitening.place(z))[0] + surrogate.energy(z) + left[-1])
    assert np.ptp(gaps) < 1e-6 < 1e-4 < np.ptp(left)


@pytest.mark.parametrize("name", quick_only(MAKERS, "bounds"))
def test_default_settings_agree_with_memory_in_few_passes(name, monkeypatch, tmp_path):
    """False alarms: 1 seed in 10,000."""
    passes = record_passes(monkeypatch)
    posterior = mc.sample(MAKERS[name](lambda values: da.from_array(values, 50_000), 150_000), rng=0)
    assert (posterior.method, posterior.exact) == ("Subsampling", True)
    assert len(passes) <= 8
    assert_agree(posterior.summary(), mc.sample(MAKERS[name](np.asarray, 150_000), rng=1).summary())
    posterior.save(tmp_path / "run.npz")
    np.testing.assert_array_equal(mc.load(tmp_path / "run.npz").draws, posterior.draws)


class Forced(Sampler):
    """With a few exact rows, short streams, a radius that chains often leave, and any change to the correction."""

    def __init__(self, twin, change):
        self.twin, self.change = twin, change

    def plan(self, model, request):
        bounds = traced.TracedSplitter(self.twin, request, 0.5, False).bounds
        rules = Rules((1.5 * model.dim**1.5 * np.sort(bounds)[-4:-2].mean(),), min_kept=0, margin=0.5)
        self.made = make_plan(model, request, rules, must_beat_nuts=False)
        self.made.correction = self.change(self.made.correction)
        return self.made


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_it_is_exact_through_every_branch(is_broken, monkeypatch):
    """Against quadrature. False alarms: 1 seed in 10,000. The broken kernel skips the correction."""
    monkeypatch.setattr(traced, "_MOST_SKEW", 1e100)
    monkeypatch.setattr(traced, "_WIDER", 0)
    monkeypatch.setattr(streams, "STREAM_BYTES", 100 * 32 * 5000)
    twin, moments = small_problem("student_t")
    data = simulate("student_t", ORACLES["student_t"][2][0], 1)
    model = mc.Program(twin.function, *(da.from_array(values, 25) for values in data))
    sampler = Forced(twin, lambda correction: None if is_broken else correction)
    posterior = sample_quietly(model, sampler, chains=100, draws=200, warmup=30, threads=1, rng=0)
    errors, totals = moment_errors(posterior, moments), {key: values.sum() for key, values in posterior.stats.items()}
    if is_broken:
        assert errors.max() > 1.5 * LIMIT
    else:
        assert errors.max() < LIMIT
        assert 0 < len(sampler.made.surrogate.chosen) < 20
        assert 0.02 < totals["full_passes"] / totals["n_steps"] < 0.5
        assert sampler.made.correction.supply.fetched.total() > 150


def test_served_full_passes_give_the_draws_of_local_ones():
    request = Request(2, 0, None, 1, np.random.default_rng(0))
    model, twin = five("decay")(uneven, 5000), five("decay")(np.asarray, 5000)
    streamed, local = (mc.tall.Subsampling().plan(each, request) for each in (model, twin))
    local.surrogate, local.tuning, local.starts = streamed.surrogate, streamed.tuning, streamed.starts

    class FullPasses(Sampler):
        def plan(self, given, request):
            plan = streamed if given is model else local
            plan.correction = replace(plan.correction, most_draws=-1)
            return plan

    ours, theirs = (sample_quietly(each, FullPasses(), chains=2, draws=4, rng=0) for each in (model, twin))
    np.testing.assert_allclose(ours.draws, theirs.draws, rtol=1e-9)
    assert ours.stats["full_passes"].mean() > 0.5


def from_table(m, table, y, n_groups, centre):
    effects, slope = m.param("effects", dist.Normal(), shape=n_groups), m.param("slope", dist.Normal())
    mean = effects[table["group"].to_numpy()] + slope * (table["x"].to_numpy() - centre) * (
        table["kind"].to_numpy() == "a"
    )
    m.observe("y", dist.StudentT(4, mean, 1), y)


def test_inputs_as_users_have_them():
    """A DataFrame with text and codes, chunks of unknown lengths, and a lazy scalar. False alarms: 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(3, 1, 6000), "group": np.arange(6000) // 2000, "kind": ["a", "b"] * 3000})
    table["y"] = table.group + rng.standard_t(4, 6000)
    frame, kept = dd.from_pandas(table, npartitions=3).query("x > 2"), table.query("x > 2")
    model = mc.Program(from_table, frame, frame.y, 3, centre=frame.x.mean())
    assert repr(model) == f"<Program on Dask: {len(kept):,} rows, 4 parameters>"
    twin = mc.Program(from_table, kept, kept.y, 3, kept.x.mean())
    assert_agree(mc.sample(model, rng=0).summary(), mc.sample(twin, mc.mcmc.NUTS(), rng=1).summary())


@pytest.mark.parametrize(
    "column",
    [lambda x: x - x.mean(), lambda x: np.roll(x, 1), lambda x: x * (np.arange(len(x)) % 2), lambda x: x / len(x)],
)
def test_a_function_that_reads_across_rows_is_refused(column):
    def function(m, x, y):
        m.observe("y", dist.StudentT(4, m.param("slope", dist.Normal(0, 1e4)) * column(x), 1), y)

    x, y = simulate("decay", 2000)
    with pytest.raises(ValueError, match=r"In chunk \d, .*depends on that row alone"):
        mc.sample(mc.Program(function, da.from_array(x, 1000), y), rng=0)


def test_bad_data_are_placed_and_changed_data_refused():
    t, y = simulate("decay", 200)
    lazy = da.from_delayed(dask.delayed(lambda: t)(), t.shape, float)
    model = mc.Program(FUNCTIONS["decay"], lazy, y)
    t[7] += 1
    with pytest.raises(ValueError, match="Chunk 0 has changed"):
        mc.sample(model)
    y[150] = np.nan
    for data, message in [
        ((da.from_array(t, 100), y), "In chunk 1, 'y' is nan at row 50"),
        ((uneven(t), uneven(y[1:])), "array 2 of the data has 199 rows"),
        ((uneven(t)[:0], y[:0]), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.Program(FUNCTIONS["decay"], *data)


RARE_STATISTICS = {
    "greatest": lambda z, x: z / (1 + z.max()),
    "total": lambda z, x: (z > 0) / max(np.count_nonzero(z), 1),
    "hidden in a sum": lambda z, x: x + z / (1 + z.max()),
    "of a product": lambda z, x: (rare := (np.abs(x - 1) < 1e-9) * (z + 1)) / (1 + rare.max()),
}


@pytest.mark.parametrize("n_nonzero", [1, 5])
@pytest.mark.parametrize("name", RARE_STATISTICS)
def test_a_statistic_of_a_mostly_zero_column_is_refused(name, n_nonzero, monkeypatch):
    """With one nonzero row in a chunk, only rows of other chunks can show it. The client's sample has none."""

    def function(m, z, x, y):
        m.observe("y", dist.StudentT(4, m.param("b", dist.Normal()) * RARE_STATISTICS[name](z, x), 1), y)

    monkeypatch.setattr(chunked, "_SAMPLE_ROWS", 300)
    z, (x, y) = np.zeros(15_000), np.random.default_rng(0).standard_normal((2, 15_000))
    z[7 :: 5000 // n_nonzero] = 1 + np.arange(3 * n_nonzero)
    x[z > 0] = 1
    if name == "of a product":  # whose rows are extreme in no column of the data
        z[1::1000], z[2::1000] = -100, 100
    model = mc.Program(function, da.from_array(z, 5000), x, y)
    assert not (model.sample[1] == 1).any()
    with pytest.raises(ValueError, match="depends on that row alone"):
        mc.sample(model, rng=0)


@pytest.mark.parametrize("statistic", [np.max, np.min, np.mean])
@pytest.mark.parametrize("as_table", [False, True])
def test_a_statistic_of_rows_that_are_extreme_in_no_column_is_refused(statistic, as_table, monkeypatch):
    """Each chunk has one row of the kind, whose statistic is hidden in a column that all rows have."""

    def function(m, table):
        kind, x, y = np.asarray(table).T
        share = np.where(kind == 1, x / statistic(x[kind == 1]) if (kind == 1).any() else 0, 0)
        m.observe("y", dist.StudentT(4, m.param("b", dist.Normal()) * (x + share), 1), y)

    monkeypatch.setattr(chunked, "_SAMPLE_ROWS", 300)
    table = np.random.default_rng(0).standard_normal((6000, 3))
    table[:, 0] = 2 * (np.arange(6000) % 2)
    table[7::2000] = [[1, 0.2, 0], [1, 0.5, 0], [1, 0.9, 0]]
    lazy = dd.from_pandas(pd.DataFrame(table), npartitions=3) if as_table else da.from_array(table, (2000, 3))
    model = mc.Program(function, lazy)
    assert not (np.asarray(model.sample[0])[:, 0] == 1).any()
    with pytest.raises(ValueError, match="depends on that row alone"):
        mc.sample(model, rng=0)


@pytest.mark.parametrize("chosen_by", ["a code", "a label", "two codes"])
def test_the_maximum_of_whole_numbers_over_a_few_rows_is_refused(chosen_by, monkeypatch):
    """Each chunk has one of those rows, and no number of theirs is extreme or may be nudged."""

    def function(m, table):
        a, b, x, y = (table[name].to_numpy() for name in "abxy")
        chosen = (a == 0) & (b == 2) if chosen_by == "two codes" else a.astype(int) == 1
        share = np.where(chosen, x / x[chosen].max(initial=1), 0)
        m.observe("y", dist.StudentT(4, m.param("b", dist.Normal()) * (x + share), 1), y)

    monkeypatch.setattr(chunked, "_SAMPLE_ROWS", 300)
    rng, usual = np.random.default_rng(0), 2 * (np.arange(6000) % 2)
    table = pd.DataFrame({"a": usual, "b": usual, "x": rng.integers(8, size=6000), "y": rng.standard_normal(6000)})
    table.loc[7::2000, ["a", "x"]] = [[int(chosen_by != "two codes"), x] for x in (2, 3, 4)]
    table = table.astype({"a": str}) if chosen_by == "a label" else table
    with pytest.raises(ValueError, match="depends on that row alone"):
        mc.sample(mc.Program(function, dd.from_pandas(table, npartitions=3)), rng=0)


@pytest.mark.parametrize(("n_near", "n_far"), [(80, 120), (100, 100)])
def test_the_modes_of_a_small_group_that_the_sample_lacks_are_found(n_near, n_far, monkeypatch):
    """Its rows lie around 0 and around 12. The farther mode has all the mass, or else both have some."""

    def function(m, group, y):
        a, b = m.param("a", dist.Normal(0, 0.001)), m.param("b", dist.Normal(6 * (n_near == n_far), 5))
        m.observe("y", dist.StudentT(4, a + b * group, 1), y)

    monkeypatch.setattr(chunked, "_SAMPLE_ROWS", 60_000)
    group, y = np.zeros(100_000), np.random.default_rng(0).standard_t(4, 100_000)
    rows = np.setdiff1d(np.arange(1000), scattered_rows(50_000, 30_000))[: n_near + n_far]
    group[rows], y[rows[n_near:]] = 1, 12 - y[rows[:n_far]]
    model = mc.Program(function, da.from_array(group, 50_000), y)
    assert not model.sample[0].any()
    plan = make_plan(model, Request(1, None, None, 1, np.random.default_rng(0)), Rules(), must_beat_nuts=False)
    if n_near == n_far:
        assert "several modes" in plan.problems[0]
    else:
        assert abs(plan.start.points[0, 1] - 12) < 1.5
        assert not plan.problems


def test_a_mostly_zero_column_is_accepted():
    """False alarms: 1 seed in 10,000."""

    def function(m, z, y):
        m.observe("y", dist.StudentT(4, m.param("a", dist.Normal()) + m.param("b", dist.Normal()) * z, 1), y)

    z, y = np.zeros(6000), np.random.default_rng(0).standard_t(4, 6000)
    z[7::2000] = [1, 2, 3]
    ours, twin = mc.Program(function, da.from_array(z, 2000), y), mc.Program(function, z, y)
    assert_agree(mc.sample(ours, rng=0).summary(), mc.sample(twin, mc.mcmc.NUTS(), rng=1).summary())


def test_columns_of_lists_and_dicts_that_the_model_never_reads_change_nothing():
    def function(m, table):
        m.observe("y", dist.StudentT(4, m.param("b", dist.Normal()) * table["x"].to_numpy(), 1), table["y"].to_numpy())

    plain = pd.DataFrame(np.random.default_rng(0).standard_normal((6000, 2)), columns=["x", "y"])
    with dask.config.set({"dataframe.convert-string": False}):
        tables = [dd.from_pandas(t, npartitions=3) for t in (plain, plain.assign(tags=[[1]] * 6000, meta=[{}] * 6000))]
    first, second = (mc.sample(mc.Program(function, table), draws=500, rng=0).summary() for table in tables)
    assert abs(first["mean"][0] - second["mean"][0]) < 0.3 * first["sd"][0]
