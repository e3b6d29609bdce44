"""Dask's distributed scheduler, with two worker processes on this machine."""

import os
import signal
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pytest

import fastmc as mc
from bench.datasets import likelihoods
from bench.datasets.tall import simulate
from bench.problems import flights
from tests.support.checks import ignoring_problems, sample_quietly
from tests.support.chunks import assert_same_model, many_chains, small_dask_model, uneven
from tests.support.tall_grid import LIMIT, Forced, assert_agree, moment_errors, small_problem

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial", "program"])
def test_uneven_and_empty_chunks_give_the_draws_of_one_process(client, kind):
    data = likelihoods.simulate("student_t", 5000, 3) if kind == "program" else simulate(5000, 3, kind)
    X, y = map(uneven, data)

    def fit():
        return mc.sample(
            mc.Program(likelihoods.student_t, X, y) if kind == "program" else mc.GLM(X, y, kind), rng=0
        ).draws

    with distributed.get_task_stream(client) as tasks:
        draws = fit()
    assert len(tasks.data) > 20
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_equal(draws, fit())


@pytest.mark.parametrize("family", ["logistic", "gamma"])
def test_exact_through_every_branch(client, family):
    """False alarms: 1 seed in 10,000."""
    twin, moments = small_problem(family, True)
    sampler = Forced(lambda correction: replace(correction, most_draws=60 * correction.total), twin=twin)
    posterior = many_chains(small_dask_model(family, True), sampler)
    assert moment_errors(posterior, moments).max() < LIMIT
    assert posterior.stats["full_passes"].sum() > 100
    assert posterior.stats["rows_drawn"].sum() > 0.1 * posterior.stats["n_steps"].sum()


def test_flights_from_parquet_agree_with_memory(client, tmp_path):
    """The flights include a carrier with 29 rows. False alarms: 1 seed in 10,000."""
    X, y = flights()
    for k, start in enumerate(range(0, len(X), 50_000)):
        X.assign(late=y).iloc[start : start + 50_000].to_parquet(tmp_path / f"{k}.parquet")
    table = dd.read_parquet(tmp_path)
    model, twin = mc.GLM(table.drop(columns="late"), table["late"], "logistic"), mc.GLM(X, y, "logistic")
    assert_same_model(model, twin)
    assert_agree(mc.sample(model, draws=4000, rng=0).summary(), mc.sample(twin, draws=4000, rng=1).summary())


def test_chains_on_the_cluster_give_a_local_runs_draws(client):
    model = mc.GLM(*simulate(3000, 3), "logistic")
    for method in (None, mc.mcmc.NUTS()):
        there = sample_quietly(model, method, draws=200, executor=client.get_executor(), rng=0)
        np.testing.assert_equal(there.draws, sample_quietly(model, method, draws=200, rng=0).draws)


def test_shards_on_the_cluster_give_a_local_runs_draws(client):
    model = mc.GLM(*simulate(4000, 3), "logistic")
    with ignoring_problems(), distributed.get_task_stream(client) as tasks:
        there = mc.tall.consensus(model, 3, draws=200, executor=client.get_executor(), rng=0)
        here = mc.tall.consensus(model, 3, draws=200, rng=0)
    assert len(tasks.data) == 3
    np.testing.assert_equal((there.draws, there.stats), (here.draws, here.stats))
    with pytest.raises(TypeError, match="get_executor"):
        mc.tall.consensus(model, 3, executor=client)


@pytest.mark.parametrize("fatal_read", [1, 3], ids=["the first pass", "a Newton step"])
def test_killing_a_worker_during_set_up_changes_nothing(client, tmp_path, fatal_read):
    X, y = simulate(40_000, 3)
    log, test_process = tmp_path / "reads", os.getpid()

    def read(block, block_id=None):
        if block_id[0] == 17:
            with log.open("a") as file:
                file.write(f"{os.getpid()}\n")
            if len(log.read_text().split()) == fatal_read and os.getpid() != test_process:
                os.kill(os.getpid(), signal.SIGKILL)  # the worker that runs this task
        return block

    def fit():
        chunks = da.from_array(X, chunks=(2000, 3)).map_blocks(read, meta=X[:0])
        return mc.sample(mc.GLM(chunks, y, "logistic"), rng=0)

    survived = fit()
    readers = log.read_text().split()
    client.wait_for_workers(2)
    assert int(readers[fatal_read - 1]) not in client.run(os.getpid).values()
    undisturbed = fit()
    assert len(log.read_text().split()) < 2 * len(readers)  # the first fit had to read the chunk again
    np.testing.assert_equal((survived.draws, survived.stats), (undisturbed.draws, undisturbed.stats))
