import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fastmc as mc
from tests.support.checks import run_python, sample_quietly
from tests.support.targets import glm_data

FIT = """
import numpy as np, fastmc as mc
rng = np.random.default_rng(0)
model = mc.GLM(rng.normal(size=(300, 3)), rng.random(300) < 0.4, "logistic")
def fit(threads):
    return mc.sample(model, threads=threads, rng=1).draws
"""
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")


def test_a_forked_pool_finishes_after_a_threaded_fit():
    script = """
import multiprocessing
alone = fit(2)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(np.array_equal(draws, alone) for draws in pool.map_async(fit, [2, None]).get(250)))
"""
    assert run_python(FIT + script) == "True\n"


def test_a_forked_child_extends_its_parents_threaded_run():
    script = """
import multiprocessing
posterior = mc.sample(model, threads=2, rng=1)
def extended():
    posterior.extend(10)
    return posterior.draws
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(np.array_equal(pool.apply_async(extended).get(20), extended()))
"""
    assert run_python(FIT + script) == "True\n"


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_two_python_threads_fit_at_once():
    model = mc.GLM(*glm_data("poisson", 2000, 8), "poisson")

    def fit(seed):
        return mc.sample(model, threads=2, rng=seed).draws

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, [0, 1]))
        assert blas_threads() == {2}
    np.testing.assert_array_equal(together, [fit(0), fit(1)])


def test_a_python_callback_runs_on_one_thread_with_one_blas_thread():
    callers, seen = set(), []

    def logp(x):
        callers.add(threading.get_ident())
        if not seen:
            seen.append(blas_threads())
        return -0.5 * x @ x

    with threadpool_limits(2, "blas"):
        sample_quietly(mc.Target(logp, 1), draws=100, rng=0)
    assert (callers, seen) == ({threading.get_ident()}, [{1}])


@LINUX_ONLY
@pytest.mark.parametrize(
    ("prelude", "threads", "environment"),
    [
        ("", 1, {}),
        ("", None, {"OMP_NUM_THREADS": "1"}),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", None, {}),
    ],
    ids=["threads=1", "OMP_NUM_THREADS", "affinity"],
)
def test_a_limit_of_one_thread_starts_no_other(prelude, threads, environment):
    script = f"""
import os
{prelude}
before = len(os.listdir("/proc/self/task"))
fit({threads})
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert run_python(FIT + script, os.environ | environment) == "0\n"
