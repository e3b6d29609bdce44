"""An exact logistic regression on 1e8 generated rows by 20 columns (16 GB), with two Dask workers of 2 GB."""

import os
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import expit

import fastmc as mc
from bench.harness import ALL_CORES, CAN_PIN, have, record

N_COLUMNS, CHUNK_ROWS = 20, 500_000
TRUTH = np.append(-0.5, np.linspace(-0.4, 0.4, N_COLUMNS))
MAX_PASSES, MAX_CLIENT_GB = 8, 1.0


def generate(log, block_id=None):
    """One chunk, with y as its last column. The log counts reads without taking fastmc's word for them."""
    start = time.perf_counter()
    rng = np.random.default_rng(block_id[0])
    columns = np.empty((N_COLUMNS + 1, CHUNK_ROWS))
    rng.random(out=columns)
    columns[:-1] -= 0.5
    columns[-1] = columns[-1] < expit(TRUTH[0] + TRUTH[1:] @ columns[:-1])
    with open(log, "a") as file:
        file.write(f"{block_id[0]} {time.perf_counter() - start}\n")
    return columns.T


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main(n_rows=100_000_000):
    if not have("distributed"):
        return
    import dask.array as da
    import distributed

    if CAN_PIN:
        os.sched_setaffinity(0, ALL_CORES)  # the workers inherit this
    n_chunks = n_rows // CHUNK_ROWS
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        tempfile.TemporaryDirectory() as folder,
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        log = Path(folder) / "reads"
        table = da.map_blocks(generate, log, chunks=((CHUNK_ROWS,) * n_chunks, (N_COLUMNS + 1,)), meta=np.empty((0, 0)))
        start = time.perf_counter()
        posterior = mc.sample(mc.GLM(table[:, :-1], table[:, -1], "logistic"), threads=1, rng=0)
        seconds = time.perf_counter() - start
        reads, workers = np.loadtxt(log), max(client.run(peak_gb).values())

    passes, summary, stats = len(reads) / n_chunks, posterior.summary(), posterior.stats
    errors = np.abs(summary["mean"] - TRUTH) / summary["sd"]
    print(f"  {n_rows:,} rows in {n_chunks} chunks, each read at most {max(Counter(reads[:, 0]).values())} times")
    record("Dask, 1e8 rows: passes", passes, target=MAX_PASSES, at_most=True)
    record("Dask, 1e8 rows: the client's peak, GB", peak_gb(), target=MAX_CLIENT_GB, at_most=True)
    print(f"    workers' peak  {workers:8.2f} GB")
    print(f"    wall time      {seconds:8.1f} s, of which each worker generated rows for {reads[:, 1].sum() / 2:.1f} s")
    print(f"    rows a step    {stats['rows_read'].sum() / stats['n_steps'].sum():8.2f}")
    print(
        f"    least bulk ESS {summary['ess_bulk'].min():8.0f}; the truth is at most {errors.max():.1f} sds from a mean"
    )
