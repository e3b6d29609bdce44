"""GLMs on Dask collections, with Dask's synchronous scheduler. test_cluster.py has worker processes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from bench.datasets.tall import simulate, with_levels
from fastmc.chains import Request
from fastmc.models.chunks import Chunks
from fastmc.tall import streams
from fastmc.tall.subsampling import Rules
from tests.support.checks import ignoring_problems, run_python, sample_quietly
from tests.support.chunks import assert_same_model, many_chains, record_passes, small_dask_model, uneven
from tests.support.tall_grid import LIMIT, Forced, assert_agree, moment_errors, quick_only, small_problem

FAMILIES = ["logistic", "probit", "poisson", "gamma"]


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def forced_plan(model, twin=None):
    return Forced(twin=twin).plan(model, Request(4, None, None, 1, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("family", "dressed"),
    quick_only([("poisson", True), ("probit", True), ("gamma", False), ("logistic", False)], ("poisson", True)),
)
def test_exact_through_every_branch(family, dressed, monkeypatch):
    """False alarms: 1 seed in 10,000."""
    monkeypatch.setattr(streams, "STREAM_BYTES", 100 * 48 * 100)  # 100 rows a stream
    twin, moments = small_problem(family, dressed)
    sampler = Forced(lambda correction: replace(correction, most_draws=60 * correction.total), twin=twin)
    posterior = many_chains(small_dask_model(family, dressed), sampler, thin=2 if not dressed else 1)
    assert moment_errors(posterior, moments).max() < LIMIT
    assert 0 < sampler.made.surrogate.tilt.n_rows < twin.n_rows / 2
    assert posterior.stats["full_passes"].sum() > 0.003 * posterior.stats["n_steps"].sum()
    assert sampler.made.correction.supply.fetched.total() > 200


@pytest.mark.parametrize("dressed", quick_only([False, True], True))
@pytest.mark.parametrize("family", FAMILIES)
def test_set_up_matches_the_one_in_memory(family, dressed):
    twin, model = small_problem(family, dressed)[0], small_dask_model(family, dressed)
    assert_same_model(model, twin)
    point = np.full(model.dim, -0.3)
    sums = (each.linear.likelihood.sums(point, 1)[:4] for each in (model, twin))
    for ours, theirs in zip(*sums, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11)
    ours, theirs = forced_plan(model, twin), forced_plan(twin)
    np.testing.assert_allclose(ours.surrogate.design.X, theirs.surrogate.design.X, atol=1e-7)
    for name in ("total", "growth", "shift"):
        np.testing.assert_allclose(getattr(ours.correction, name), getattr(theirs.correction, name), rtol=1e-5)


@pytest.mark.parametrize("family", quick_only(["logistic", "gamma"], "gamma"))
def test_served_full_passes_give_the_draws_of_local_ones(family):
    twin, model = small_problem(family, True)[0], small_dask_model(family, True)
    local = forced_plan(twin)

    class FullPasses(Forced):
        def plan(self, model, request):
            plan = super().plan(model, request)
            plan.tuning, plan.starts = local.tuning, local.starts
            return plan

    method = FullPasses(lambda correction: replace(correction, most_draws=-1), twin=twin)
    ours, theirs = (sample_quietly(each, method, draws=15, warmup=2, rng=0) for each in (model, twin))
    np.testing.assert_allclose(ours.draws, theirs.draws, rtol=1e-5)
    np.testing.assert_equal(ours.stats["rows_read"], theirs.stats["rows_read"])
    assert ours.stats["full_passes"].mean() > 0.5


class Starved:
    """Stands in for a kernel that has run out of rows."""

    def __init__(self):
        self.streams = []

    def awaited_pass(self):
        return None

    def take_stream(self, rows, cumulative, order):
        self.streams.append(np.diff(cumulative, prepend=0)[order])


def test_streams_are_independent_draws_in_proportion_to_the_bounds():
    """Rows are told apart by their bounds. False alarms: 1 seed in 10,000, over 3 tests."""
    twin = small_problem("poisson", True)[0]
    supply = forced_plan(small_dask_model("poisson", True), twin).correction.supply
    bounds = np.diff(forced_plan(twin).correction.cumulative, prepend=0)
    bounds = np.sort(bounds[bounds > 0])
    kernels = {0: Starved(), 1: Starved()}
    for _ in range(2):
        supply.serve(kernels)
    rows = [np.searchsorted((bounds[1:] + bounds[:-1]) / 2, s) for kernel in kernels.values() for s in kernel.streams]
    counts = np.bincount(np.concatenate(rows), minlength=len(bounds))
    assert stats.chisquare(counts, counts.sum() * bounds / bounds.sum()).pvalue > 3e-5

    # Neither the next draw, nor the next stream, nor another chain's, repeats a row more than chance would.
    first, chance = rows[0], np.square(bounds / bounds.sum()).sum()
    pairs = [(first[:-1:2], first[1::2]), (np.tile(first, 2), np.concatenate([rows[1][: len(first)], rows[2]]))]
    for a, b in pairs:
        assert stats.binomtest(int((a == b).sum()), len(a), chance).pvalue > 3e-5
    assert not np.array_equal(np.sort(rows[0]), np.sort(rows[2]))


def test_every_drawn_row_was_fetched_for_that_use(monkeypatch):
    monkeypatch.setattr(streams, "STREAM_BYTES", 2 * 48 * 100)
    sampler = Forced(lambda correction: replace(correction, most_draws=1e9), twin=small_problem("poisson")[0])
    posterior = sample_quietly(small_dask_model("poisson", False), sampler, chains=2, draws=150, warmup=0, rng=0)
    fetched = [sampler.made.correction.supply.fetched[chain] for chain in range(2)]
    assert min(fetched) > 1
    assert fetched == np.ceil(posterior.stats["rows_drawn"].sum(axis=1) / 100).tolist()


def test_draws_depend_on_neither_threads_nor_stops(monkeypatch):
    monkeypatch.setattr(streams, "STREAM_BYTES", 4 * 48 * 200)
    model, twin = small_dask_model("poisson", False), small_problem("poisson")[0]
    method = Forced(lambda correction: replace(correction, most_draws=60 * correction.total), twin=twin)
    whole = sample_quietly(model, method, draws=80, threads=2, rng=1)
    with ignoring_problems():
        extended = sample_quietly(model, method, draws=30, threads=1, rng=1).extend(50)
    np.testing.assert_equal(extended.draws, whole.draws)


def test_ctrl_c_during_a_served_pass_loses_nothing(monkeypatch):
    monkeypatch.setattr(streams, "STREAM_BYTES", 4 * 48 * 200)
    model, method = small_dask_model("poisson", False), Forced(twin=small_problem("poisson")[0])
    whole, original = sample_quietly(model, method, draws=100, warmup=1, rng=1), Chunks.sum
    method.made = None

    def interrupted(self, summand, **options):
        if method.made:
            raise KeyboardInterrupt
        return original(self, summand, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Chunks, "sum", interrupted)
        part = sample_quietly(model, method, draws=100, warmup=1, rng=1)
    assert "interrupted" in part.problems[0]
    with ignoring_problems():
        np.testing.assert_equal(part.extend(100 - part.draws.shape[1]).draws, whole.draws)


def test_default_settings_agree_with_memory_in_few_passes(monkeypatch):
    """The rare levels lie in one chunk of many. False alarms: 1 seed in 10,000."""
    X, y = with_levels(60_000, 5, 2, 8)
    passes = record_passes(monkeypatch)
    posterior = mc.sample(mc.GLM(da.from_array(X, chunks=(3000, 2)), da.from_array(y, chunks=7000), "logistic"), rng=0)
    assert (posterior.method, posterior.exact) == ("Subsampling", True)
    assert len(passes) <= 8
    assert_agree(posterior.summary(), mc.sample(mc.GLM(X, y, "logistic"), rng=1).summary())


def test_inputs_as_users_have_them():
    X, y = simulate(300, 3, "poisson")
    table = pd.DataFrame({"a": X[:, 0].astype(np.float32), "b": X[:, 1] > 0, "c": pd.array(y + 10**9, "Int64")})
    keep, options = X[:, 2] > -1, {"weights": 2, "offset": 0.5}
    twin = mc.GLM(table[keep], y[keep], "poisson", **options)
    frame = dd.from_pandas(table.assign(y=y, keep=keep), npartitions=4).query("keep")
    matrix, mask = uneven(table.to_numpy(float)), uneven(keep)
    for X_form, y_form, names in [
        (frame[["a", "b", "c"]], frame["y"], None),
        (frame[["a", "b", "c"]], frame[["y"]], None),
        (matrix[mask], uneven(y)[mask], "abc"),  # of unknown lengths
        (uneven(table[keep].to_numpy(float)), list(y[keep]), "abc"),
    ]:
        assert_same_model(mc.GLM(X_form, y_form, "poisson", names=names and list(names), **options), twin)
    assert_same_model(mc.GLM(frame["a"], frame["y"], "poisson"), mc.GLM(table["a"][keep], y[keep], "poisson"))


def test_chunks_of_zero_weight_count_for_nothing():
    X, y = simulate(3000, 2)
    weights = (np.arange(3000) // 1000 == 1).astype(float)
    X[weights == 0] += 1e6
    model = mc.GLM(da.from_array(X, chunks=1000), y, "logistic", weights=weights)
    assert_same_model(model, twin := mc.GLM(X, y, "logistic", weights=weights))
    assert_agree(mc.sample(model, rng=0).summary(), mc.sample(twin, rng=1).summary())


def test_leading_empty_chunks_are_not_read_one_at_a_time(monkeypatch):
    X, y = simulate(50, 2)
    calls, compute = [], dask.compute
    monkeypatch.setattr(dask, "compute", lambda *terms: calls.append(len(terms)) or compute(*terms))
    model = mc.GLM(da.from_array(X, chunks=((0,) * 63 + (50,), 2)), y, "logistic")
    assert len(calls) <= 8
    assert_same_model(model, mc.GLM(X, y, "logistic"))


@pytest.mark.parametrize("annotations", [{}, {"retries": 2}])
def test_an_array_joined_from_files(annotations):
    """Its graph has layers for each chunk. A copy of them for each chunk would take quadratic memory."""
    X, y = simulate(200, 2)
    reads = []

    def read(k):
        reads.append(k)
        return np.column_stack([X, y])[k : k + 10]

    with dask.annotate(**annotations):
        table = da.concatenate([da.from_delayed(dask.delayed(read)(k), (10, 3), float) for k in range(0, 200, 10)])
    model = mc.GLM(table[:, :2], table[:, 2], "logistic")
    assert sorted(reads) == [0, *range(0, 200, 10)]
    assert_same_model(model, mc.GLM(X, y, "logistic"))
    layers = model.linear.chunks.parts[0][0].dask.layers.values()
    assert any(layer.annotations == annotations for layer in layers) if annotations else len(layers) == 1


def test_small_data_may_be_all_exact():
    """False alarms: 1 seed in 10,000."""
    X, y = simulate(12, 2)
    method = mc.tall.Subsampling()
    method._rules = Rules(max_rates=())
    posterior = mc.sample(mc.GLM(uneven(X), y, "logistic"), method, rng=0)
    assert posterior.stats["rows_drawn"].sum() == 0
    assert_agree(posterior.summary(), mc.sample(mc.GLM(X, y, "logistic"), rng=1).summary())


def test_bad_values_are_placed():
    X, y = simulate(100, 2)
    bad_X, bad_y = X.copy(), y.astype(float)
    bad_X[25, 1], bad_y[2] = np.nan, 2
    for arguments, options, message in [
        ((uneven(bad_X), y), {}, "In chunk 4, X is nan at row 4, column 'x1'"),
        ((uneven(X), bad_y), {}, "In chunk 2, y is 2 at row 1"),
        ((uneven(X), y), {"weights": 0}, "no data"),
        ((uneven(X)[:0], y[:0]), {}, "no rows"),
        ((uneven(np.full_like(X, 1e308)), y), {}, "too large or small"),
        ((uneven(X * 1e200), y), {}, "too large or small"),
        ((uneven(X)[uneven(y)], uneven(y)[~uneven(y)]), {}, r"In chunk \d, y has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.GLM(*arguments, "logistic", **options)


@pytest.mark.parametrize("dressed", [False, True])
def test_gaussian_rows_give_the_posterior_of_the_same_rows_in_memory(dressed, monkeypatch):
    """False alarms: 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    X, offset = rng.normal(5, 2, (300, 2)), rng.normal(0, 30, 300)
    y = 1e6 + X @ [20, -3] + rng.normal(0, 4, 300) + dressed * offset
    options = {"offset": offset, "weights": rng.choice([0, 0.5, 2], 300)} if dressed else {}
    chunked, plain = (mc.GLM(values, y, "gaussian", **options) for values in (uneven(X), X))
    assert repr(chunked) == repr(plain)  # which lists the default priors
    monkeypatch.delattr(Chunks, "sum")
    assert_agree(mc.sample(chunked, rng=0).summary(), mc.sample(plain, rng=1).summary())


def test_bad_arguments_are_refused_before_any_pass(monkeypatch):
    X, y = simulate(100, 2)
    X, unknown = uneven(X), uneven(X)[uneven(y)]
    monkeypatch.delattr(Chunks, "sum")
    for arguments, options, message in [
        ((X, y, "logistic"), {"groups": y}, "cannot have groups"),
        ((X, uneven(y[1:]), "logistic"), {}, "y has 99 rows, but X has 100"),
        ((unknown, y, "logistic"), {}, "unknown lengths"),
        ((unknown, da.from_array(y), "logistic"), {}, "y has 1 chunks and X has 6"),
        ((X[:, :, None], y, "logistic"), {}, "must have shape"),
        ((X, y, "logistic"), {"prior_scale": {"x7": 1}}, "not a coefficient"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.GLM(*arguments, **options)


@pytest.mark.parametrize("which", [0, 1])
def test_data_that_change_between_passes_are_refused(which):
    data = [values.astype(float) for values in simulate(200, 2)]
    X, y = (da.from_delayed(dask.delayed(lambda v=v: v)(), v.shape, float) for v in data)
    model = mc.GLM(X, y, "logistic")
    data[which][7] = 1 - data[which][7]
    with pytest.raises(ValueError, match="Chunk 0 has changed"):
        mc.sample(model)


def test_the_log_density_is_refused_without_a_pass(monkeypatch):
    model = small_dask_model("logistic", False)
    monkeypatch.delattr(Chunks, "sum")
    with pytest.raises(ValueError, match="needs the rows in memory"):
        model.log_density([0, 0])


def test_an_executor_for_the_chains_is_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=r"executor= needs .* Leave it out"):
        mc.sample(small_dask_model("logistic", False), executor=pool)


def test_an_exact_set_that_does_not_fit_is_refused_before_it_is_fetched(monkeypatch):
    X, y = with_levels(8000, 3, 1, 5000, all_zero=True)
    model = mc.GLM(uneven(X), y, "logistic")
    monkeypatch.delattr(streams.Supply, "start")
    with monkeypatch.context() as patch:
        patch.setattr(streams, "_SMALL_BYTES", 1000)
        with pytest.raises(
            ValueError, match=r"keep 5,\d+ of the 8,000 rows exact, which would gather most of the data"
        ):
            mc.sample(model)
    monkeypatch.setattr(streams, "_EXACT_COPIES", 1e9)
    with pytest.raises(ValueError, match=r"rows exact, and on the client they would need .* few events"):
        mc.sample(model)


@pytest.mark.slow
def test_arrays_under_query_planning():
    script = """
    import dask
    dask.config.set({"array.query-planning": True})
    import dask.array as da, numpy as np, fastmc as mc
    X, y = np.random.default_rng(0).normal(size=(4000, 2)), np.arange(4000) % 4 == 0
    model = mc.GLM(da.from_array(X, chunks=(1000, 1)), da.from_array(y, chunks=500), "logistic")
    print(round(mc.sample(model, rng=0)["Intercept"].mean(), 1))
    """
    assert run_python(script) == "-1.1\n"


def test_collections_whose_rows_may_not_match_are_refused():
    X, y = simulate(200, 1)
    table = pd.DataFrame({"x": X[:, 0], "y": y}, index=np.arange(200) * 3)
    shuffled = table.iloc[np.r_[99:-1:-1, 100:200]]
    with pytest.raises(ValueError, match=r"different indexes.*Persist the whole table"):
        mc.GLM(dd.from_pandas(shuffled, 2, sort=False)[["x"]], dd.from_pandas(table, 2).y, "logistic")


def test_pandas_columns_beside_dask_collections_are_aligned():
    X, y = simulate(200, 1)
    table = pd.DataFrame({"x": X[:, 0], "y": y, "w": 1 + 3 * y}, index=np.arange(200) * 3)
    expected = mc.GLM(X, y, "logistic", weights=table.w)
    assert_same_model(mc.GLM(da.from_array(X, 50), table.y, "logistic", weights=table.w[::-1]), expected)
    mixed = mc.GLM(table[["x"]][::-1], dd.from_pandas(table, 2).y, "logistic", weights=table.w, prior_scale=1)
    assert mixed.log_density([0, 1])[0] == pytest.approx(
        mc.GLM(X, y, "logistic", weights=table.w, prior_scale=1).log_density([0, 1])[0]
    )
