"""Chains that run elsewhere give the draws of a local run."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fastmc as mc
from fastmc.chains import blocks, remote
from fastmc.sgmcmc import SGHMC, SGLD, SGNHT, SGRHMC, SGRLD, Decay, Recipe
from tests.support.checks import ignoring_problems, sample_quietly
from tests.support.executors import PicklingThreads, assert_same
from tests.support.row_models import robust_data, robust_regression
from tests.support.targets import glm_data

LOGISTIC = mc.GLM(*glm_data("logistic", 3000, 3), "logistic")
ROBUST = robust_regression(*robust_data(4000, 2))
CASES = {
    "SGHMC": (LOGISTIC, SGHMC()),
    "SGLD": (ROBUST, SGLD(0.1, 20, steps_per_draw=2)),
    "SGNHT": (LOGISTIC, SGNHT(1e-3, 9, False, schedule=Decay())),
    "SGRLD": (LOGISTIC, SGRLD(1e-6, inverse_metric=2)),
    "SGRHMC": (LOGISTIC, SGRHMC(0.1, 20, True, inverse_metric=np.cosh)),
    "Recipe": (LOGISTIC, Recipe(1, B=2, step_size=1e-5, schedule=Decay())),
    "SGNHT's recipe": (LOGISTIC, SGNHT(0.1).recipe(4)),
}
OPTIONS = {"chains": 2, "warmup": 5, "draws": 45, "thin": 2, "rng": 0}


def assert_matches_a_local_run(case, executor):
    posterior = sample_quietly(*CASES[case], executor=executor, **OPTIONS)
    with ignoring_problems():
        posterior.extend(10)
    assert_same(posterior, sample_quietly(*CASES[case], **OPTIONS | {"draws": 55}))


@pytest.mark.parametrize(
    "case", [name if name == "SGNHT" else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_a_chain_may_move_between_any_two_steps(case, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1e-4)
    for name, value in [("FIRST_PIECE_SECONDS", 0), ("_PIECE_BYTES", 1000)]:
        monkeypatch.setattr(remote, name, value)
    with PicklingThreads(1) as pool:
        assert_matches_a_local_run(case, pool)


@pytest.mark.slow
def test_other_processes_give_the_draws_of_a_local_run():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        for case in CASES:
            assert_matches_a_local_run(case, pool)
