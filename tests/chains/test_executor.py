import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import fastmc as mc
from fastmc.chains import blocks, remote
from tests.support.checks import ignoring_problems, interrupt_after, sample_quietly
from tests.support.executors import PicklingThreads, assert_same
from tests.support.targets import glm_data

LOGISTIC = mc.GLM(*glm_data("logistic", 3000, 3), "logistic")
CASES = {
    "NUTS": lambda: (LOGISTIC, mc.mcmc.NUTS()),
    "HMC": lambda: (mc.GLM(*glm_data("gaussian", 50, 3), "gaussian"), mc.mcmc.HMC()),
    "AdaptiveMetropolis": lambda: (mc.Target(bowl, 2, bounds=[(0, None), None]), None),
    "groups": lambda: (mc.GLM(*glm_data("poisson", 60, 1), "poisson", groups=np.arange(60) % 6), None),
}
OPTIONS = {"chains": 2, "warmup": 60, "draws": 20, "thin": 2, "rng": 0}


def bowl(x):
    return -0.5 * x @ x


def fragile(x):
    if x[0] > 2.5:
        raise ZeroDivisionError("mine")
    return bowl(x)


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("case", CASES)
def test_other_processes_give_the_draws_of_a_local_run(case, processes):
    model, method = CASES[case]()
    posterior = sample_quietly(model, method, executor=processes, **OPTIONS)
    with ignoring_problems():
        posterior.extend(10)
    assert_same(posterior, sample_quietly(model, method, **OPTIONS | {"draws": 30}))


@pytest.mark.parametrize("case", CASES)
def test_a_chain_may_move_in_the_middle_of_an_iteration(case, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1e-4)
    for name, seconds in [("FIRST_PIECE_SECONDS", 0), ("_PIECE_BYTES", 100)]:
        monkeypatch.setattr(remote, name, seconds)
    model, method = CASES[case]()
    with PicklingThreads(1) as pool:
        posterior = sample_quietly(model, method, executor=pool, **OPTIONS)
    assert_same(posterior, sample_quietly(model, method, **OPTIONS))


def test_a_workers_exception_reaches_the_caller(processes):
    with pytest.raises(ZeroDivisionError, match="mine"):
        mc.sample(mc.Target(fragile, 1), executor=processes, rng=0)


def test_ctrl_c_keeps_the_pieces_that_have_come_back(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PIECE_SECONDS", 0)
    with ThreadPoolExecutor(1) as pool, interrupt_after(0.5):
        posterior = sample_quietly(LOGISTIC, mc.mcmc.NUTS(), executor=pool, **OPTIONS | {"draws": 10**5})
    assert "interrupted" in posterior.problems[0]
    local = sample_quietly(LOGISTIC, mc.mcmc.NUTS(), **OPTIONS | {"draws": posterior.draws.shape[1]})
    np.testing.assert_array_equal(posterior.draws, local.draws)


def test_a_c_pointer_is_refused_with_the_reason(processes):
    doubles = ctypes.POINTER(ctypes.c_double)
    pointer = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_ssize_t, doubles, doubles, doubles, ctypes.c_void_p)(max)
    with pytest.raises(ValueError, match="logp is a C function pointer"):
        mc.sample(mc.Target(pointer, 1), executor=processes)


def test_a_wrong_executor_is_refused():
    with pytest.raises(TypeError, match="executor must be"):
        mc.sample(LOGISTIC, executor=4)
