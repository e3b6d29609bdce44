import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import proclimits
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fastmc as mc
from fastmc._common.threads import resolve_threads
from tests.support.checks import ignoring_problems, run_python, sample_quietly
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


@LINUX_ONLY
def test_a_child_that_imports_after_the_fork_finishes():
    script = """
import multiprocessing, os
os.environ["NUMBA_THREADING_LAYER"] = "omp"
import numba, numpy
numba.njit(parallel=True)(lambda x: x.sum())(numpy.ones(1000))
def job():
    exec(FIT, names := {})
    return names["fit"](None).shape
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(job).get(30))
"""
    assert run_python(f"FIT = {FIT!r}" + script) == "(4, 1000, 4)\n"


def test_overlapping_fits_leave_the_blas_limits_as_they_were():
    """The fit that began first ends first, so another thread must lift its limit."""
    script = """
import threading, warnings
import fastmc as mc
from threadpoolctl import threadpool_info, threadpool_limits
warnings.simplefilter("ignore")
def show():
    print({library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"})
def fit(signal, wait):
    mc.sample(mc.Target(lambda x: (signal.set(), wait.wait(30), -x @ x)[2], 1), chains=1, warmup=5, draws=5)
first_in, second_in, first_out = (threading.Event() for _ in range(3))
threadpool_limits(2, "blas")
other = threading.Thread(target=lambda: (first_in.wait(30), fit(second_in, first_out)))
other.start()
fit(first_in, second_in)
first_out.set()
other.join()
show()
with threadpool_limits(1, "blas"):
    show()
"""
    assert run_python(script) == "{2}\n{1}\n"


def test_a_result_is_extended_by_one_thread_at_a_time():
    inside, release, armed = threading.Event(), threading.Event(), []

    def logp(x):
        if armed:
            inside.set()
            release.wait(30)
        return -0.5 * x @ x

    posterior = sample_quietly(mc.Target(logp, 1), draws=20, rng=0)
    armed.append(True)
    with ignoring_problems(), ThreadPoolExecutor(1) as pool:
        first = pool.submit(posterior.extend, 10)
        inside.wait(30)
        with pytest.raises(ValueError, match="being extended already"):
            posterior.extend(10)
        release.set()
        first.result()
    np.testing.assert_array_equal(posterior.draws, sample_quietly(mc.Target(logp, 1), draws=30, rng=0).draws)


def test_a_containers_limits_are_respected(monkeypatch):
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 1.0)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=1e9))
    assert resolve_threads(None) == 1
    with pytest.raises(ValueError, match=r"there is room for 1\.0 GB"):
        mc.sample(mc.Target(lambda x: -x @ x, 100), draws=200_000)


@LINUX_ONLY
def test_a_ulimit_refuses_a_run_before_it_starts_or_lets_it_finish():
    script = """
import resource, warnings
warnings.simplefilter("ignore")
fit(1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, resource.RLIM_INFINITY))
wide = mc.GLM(rng.normal(size=(300, 100)), rng.normal(size=300), "gaussian")
for draws in (8_000, 16_000):
    try:
        print(mc.sample(wide, draws=draws, threads=1, rng=0).summary()["mean"].shape)
    except ValueError as error:
        print("may allocate" in str(error))
"""
    assert run_python(FIT + script) == "(102,)\nTrue\n"
