"""Chains that share their passes over a GLM's rows draw exactly what they would draw alone."""

import threading
from contextlib import suppress

import numpy as np
import pytest

import fastmc as mc
from fastmc._core.importance.evaluation import points_in_a_step
from fastmc._core.models import sharing
from fastmc.chains import blocks, remote
from fastmc.importance.evaluation import evaluate
from fastmc.mcmc import HMC, NUTS, hamiltonian
from tests.support.checks import ignoring_problems, interrupt_after, sample_quietly
from tests.support.executors import PicklingThreads, assert_same
from tests.support.targets import glm_data

ROWS = 20_011  # two blocks of rows, and a padded last tile
OPTIONS = {"warmup": 20, "draws": 8, "rng": 0}


@pytest.fixture
def served(monkeypatch):
    """How many chains each shared pass served."""
    counts = []

    def counting(tickets, threads):
        counts.append(len(tickets))
        sharing.answer_together(tickets, threads)

    monkeypatch.setattr(hamiltonian, "answer_together", counting)
    return counts


@pytest.mark.parametrize(
    ("family", "sampler", "chains", "threads"),
    [("logistic", NUTS(), 4, 1), ("logistic", HMC(), 1, 2), ("negative_binomial", NUTS(), 11, 3)],
)
def test_sharing_changes_no_draw(family, sampler, chains, threads, served, monkeypatch):
    model = mc.GLM(*glm_data(family, ROWS, 4), family)
    alone = sample_quietly(model, sampler, chains=chains, threads=1, **OPTIONS)
    assert not served
    monkeypatch.setattr(sharing, "LEAST_SHARED_BYTES", 0)
    together = sample_quietly(model, sampler, chains=chains, threads=threads, **OPTIONS | {"draws": 5})
    with ignoring_problems():
        together.extend(3)
    assert_same(together, alone)
    assert max(served) == chains


def test_a_chain_may_move_while_it_waits_for_a_pass(served, monkeypatch):
    model = mc.GLM(*glm_data("poisson", 300, 2), "poisson")
    alone = sample_quietly(model, NUTS(), chains=2, **OPTIONS)
    monkeypatch.setattr(sharing, "LEAST_SHARED_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1e-4)
    monkeypatch.setattr(remote, "FIRST_PIECE_SECONDS", 1e-4)
    with PicklingThreads(1) as pool:
        assert_same(sample_quietly(model, NUTS(), chains=2, executor=pool, **OPTIONS), alone)
    assert served


def test_chains_too_many_for_one_block_all_come_to_be_served(served, monkeypatch):
    model = mc.GLM(*glm_data("poisson", 300, 2), "poisson")
    monkeypatch.setattr(sharing, "LEAST_SHARED_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 5e-6)
    monkeypatch.setattr(blocks, "_BRIEF_SECONDS", 5e-6)
    with suppress(KeyboardInterrupt), interrupt_after(5):  # in place of a hang
        sample_quietly(model, HMC(0.1, n_steps=1), chains=500, warmup=0, draws=2, threads=1, rng=0)
    assert served == [500, 500]


def test_openmp_is_not_entered_between_passes(served, monkeypatch):
    """Each entry would cost many passes' time on a busy machine."""
    teams, advance = [], blocks.advance
    monkeypatch.setattr(blocks, "advance", lambda *args: teams.append(args[-2]) or advance(*args))
    monkeypatch.setattr(sharing, "LEAST_SHARED_BYTES", 0)
    sample_quietly(mc.GLM(*glm_data("poisson", 300, 2), "poisson"), NUTS(), threads=2, **OPTIONS)
    assert teams.count(2) < len(served) / 2


def test_an_interrupted_pass_changes_no_draw(monkeypatch):
    model = mc.GLM(*glm_data("logistic", ROWS, 4), "logistic")
    monkeypatch.setattr(sharing, "LEAST_SHARED_BYTES", 0)
    together = sample_quietly(model, NUTS(), chains=2, threads=3, **OPTIONS)
    with ignoring_problems():
        with interrupt_after(0.2):
            together.extend(10_000)
        together.extend(2)
    monkeypatch.undo()
    assert_same(together, sample_quietly(model, NUTS(), chains=2, **OPTIONS | {"draws": together.draws.shape[1]}))


def test_a_large_table_is_shared_by_default(served):
    model = mc.GLM(*glm_data("negative_binomial", 40_000, 30), "negative_binomial")
    posterior = sample_quietly(model, NUTS(), warmup=2, draws=2, rng=0)
    assert sum(served) >= posterior.stats["n_steps"].sum() > 0


@pytest.mark.vector
@pytest.mark.parametrize("family", ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"])
@pytest.mark.parametrize("extras", [False, True])
def test_several_points_have_the_bits_of_one_at_a_time(family, extras):
    rng = np.random.default_rng(0)
    options = {"weights": rng.random(ROWS), "offset": rng.random(ROWS), "intercept": False} if extras else {}
    density = mc.GLM(*glm_data(family, ROWS, 4), family, **options).density
    points = rng.normal(0, 0.3, (11, density.dim))
    values, gradients = zip(*map(density.evaluate, points), strict=True)
    together = np.zeros(points.shape)
    assert points_in_a_step(density) == (1 if family == "gaussian" else 8)  # that one reads no rows
    np.testing.assert_equal((evaluate(density, points, together), together), (np.array(values), np.array(gradients)))
    np.testing.assert_equal(evaluate(density, points), np.array(values))


@pytest.mark.vector
def test_a_long_block_of_even_odds_does_not_overflow():
    model = mc.GLM(*glm_data("logistic", 70_000, 1), "logistic", intercept=False)
    likelihood = model.density.evaluate([0.0])[0] - model.prior.log_density(np.zeros((1, 1)))[0]
    assert likelihood == pytest.approx(-70_000 * np.log(2), rel=1e-13)


def test_without_openmp_chains_run_on_pythons_threads(monkeypatch):
    model, seen, advance = mc.GLM(*glm_data("poisson", 300, 2), "poisson"), set(), blocks.advance
    expected = sample_quietly(model, NUTS(), threads=1, **OPTIONS)
    monkeypatch.setattr(blocks.platform, "OPENMP", False)
    monkeypatch.setattr(blocks, "advance", lambda *args: seen.add((threading.get_ident(), args[-2])) or advance(*args))
    assert_same(sample_quietly(model, NUTS(), threads=2, **OPTIONS), expected)
    assert {team for _, team in seen} == {1}
    assert {thread for thread, _ in seen} - {threading.get_ident()}
