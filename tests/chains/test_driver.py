import gc
import io
import sys
import tracemalloc

import numpy as np
import pytest

import fastmc as mc
from fastmc.chains import Request, blocks, driver
from fastmc.mcmc import HMC, NUTS, AdaptiveMetropolis
from tests.support.checks import sample_quietly
from tests.support.targets import glm_data, standard_normal

MODEL = mc.GLM(*glm_data("logistic", 100, 3), "logistic")
SAMPLERS = pytest.mark.parametrize("sampler", [NUTS(), HMC(), AdaptiveMetropolis()], ids=lambda s: type(s).__name__)


def run(sampler=None, model=MODEL, **options):
    return sample_quietly(model, sampler or NUTS(), **{"draws": 60, "warmup": 100, "rng": 0} | options)


@SAMPLERS
def test_draws_depend_on_the_seed_alone(sampler, monkeypatch):
    first = run(sampler, threads=1, chains=5)
    for threads in (2, 8):
        np.testing.assert_array_equal(run(sampler, threads=threads, chains=5).draws, first.draws)
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1e-5)  # blocks now end in mid-trajectory
    np.testing.assert_equal(run(sampler, threads=1, chains=5).stats, first.stats)
    assert len(np.unique(first.draws[:, -1, 0])) == 5
    assert not np.isin(run(sampler, rng=1).draws, first.draws).any()


def test_a_generator_is_used_through_its_state():
    generator = np.random.default_rng(5)
    state = generator.bit_generator.state
    first, second = run(rng=generator), run(rng=generator)
    generator.bit_generator.state = state
    np.testing.assert_array_equal(run(rng=generator).draws, first.draws)
    assert not np.array_equal(first.draws, second.draws)


@SAMPLERS
def test_thinning_keeps_every_nth_draw_and_counts_all_the_work(sampler):
    full, thinned = run(sampler), run(sampler, draws=20, thin=3)
    np.testing.assert_array_equal(thinned.draws, full.draws[:, 2::3])
    np.testing.assert_array_equal(thinned.stats["n_steps"], full.stats["n_steps"].reshape(4, 20, 3).sum(axis=2))
    np.testing.assert_array_equal(full.stats["rows_read"], 100 * full.stats["n_steps"])


@SAMPLERS
def test_extending_gives_the_draws_of_one_long_run(sampler):
    posterior = run(sampler, thin=2)
    assert posterior.problems
    assert posterior.extend(1940) is posterior
    whole = run(sampler, thin=2, draws=2000)
    np.testing.assert_array_equal(posterior.draws, whole.draws)
    np.testing.assert_equal(posterior.summary().columns, whole.summary().columns)
    assert posterior.problems == []


def test_extending_refuses_changed_data():
    X, y = glm_data("logistic", 100, 3)
    centre = np.zeros(2)
    target = mc.Target(lambda x: -np.square(x - centre).sum(), 2, grad=lambda x: 2 * (centre - x))
    results = [run(model=mc.GLM(X, y, "logistic")), run(model=target)]
    X[50, 1] += 1e-9
    centre += 1
    for posterior in results:
        with pytest.raises(ValueError, match="changed"):
            posterior.extend(10)
        assert posterior.draws.shape[1] == 60


@SAMPLERS
def test_a_kernels_state_moves_to_another_kernel(sampler):
    plan = sampler.plan(MODEL, Request(1, 100, None, 1, np.random.default_rng(0)))
    original, copy = (driver.Run(plan, [np.random.default_rng(1)], 1, 1, False) for _ in range(2))
    original.sample(5)
    copy.kernels[0].restore_state(original.kernels[0].export_state())
    copy.streams[0].bit_generator.state = original.streams[0].bit_generator.state
    copy.iterations[:] = original.iterations
    np.testing.assert_array_equal(copy.sample(30).draws[:, 5:], original.sample(30).draws[:, 5:])


def test_min_ess_doubles_the_draws_until_it_is_met():
    posterior = mc.sample(MODEL, NUTS(), draws=100, min_ess=3000, rng=0)
    assert posterior.draws.shape[1] in (800, 1600, 3200)
    assert min(posterior.summary()["ess_bulk"].min(), posterior.summary()["ess_tail"].min()) >= 3000


def test_min_ess_gives_up_at_64_times_the_draws():
    posterior = run(draws=10, min_ess=1e6)
    assert posterior.draws.shape[1] == 640
    assert "short of min_ess=1e+06" in posterior.problems[-1]


def test_memory_follows_the_kept_draws():
    tiny = mc.GLM(*glm_data("gaussian", 30, 20), "gaussian")
    run(model=tiny)
    tracemalloc.start()
    try:
        run(model=tiny, chains=1, warmup=100_000, draws=10)
        assert tracemalloc.get_traced_memory()[1] < 2e6  # all the warm-up's points would take 35 MB
        gc.collect()
        gc.disable()  # results must be freed at once, not whenever cycles are next collected
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(100):
            run(model=mc.GLM(*glm_data("logistic", 200, 5), "logistic"), chains=1, warmup=0, draws=200)
        assert tracemalloc.get_traced_memory()[0] - before < 1e6
    finally:
        gc.enable()
        tracemalloc.stop()


def test_an_impossible_request_is_refused_at_once_with_its_size():
    with pytest.raises(ValueError, match=r"1,000,000,000,000 draws would need [\d,.]+ GB"):
        mc.sample(MODEL, draws=10**12)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "progress", "slow", "shown"),
    [
        (Terminal, None, True, True),
        (Terminal, None, False, False),
        (Terminal, False, True, False),
        (io.StringIO, None, True, False),
        (io.StringIO, True, False, True),
    ],
)
def test_the_progress_bar_waits_for_a_long_run_on_a_terminal(stream, progress, slow, shown, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr("tqdm.std.time", lambda: 2.0 * next(clock) if slow else 0.0)
    monkeypatch.setattr(sys, "stderr", stream())
    run(progress=progress)
    assert ("NUTS: 100%" in sys.stderr.getvalue()) == shown


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"chains": 0}, ValueError, "chains must be"),
        ({"draws": 2.5}, ValueError, "draws must be a whole number"),
        ({"warmup": -1}, ValueError, "warmup must be"),
        ({"thin": "2"}, TypeError, "thin must be"),
        ({"threads": 0}, ValueError, "threads must be"),
        ({"min_ess": np.nan}, ValueError, "min_ess must be"),
        ({"method": "nuts"}, TypeError, r"NUTS\(\)"),
        ({"method": NUTS}, TypeError, r"NUTS\(\)"),
        ({"model": np.sum}, TypeError, "Wrap a log density"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        mc.sample(**{"model": standard_normal(2)} | options)
