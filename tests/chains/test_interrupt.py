import numpy as np
import pytest

import fastmc as mc
from fastmc.mcmc import NUTS
from tests.support.checks import ignoring_problems, interrupt_after, sample_quietly
from tests.support.targets import glm_data

MODEL = mc.GLM(*glm_data("logistic", 5000, 10), "logistic")


@pytest.mark.parametrize("threads", [1, 2])
def test_the_draws_so_far_come_back_and_can_be_continued(threads):
    options = {"warmup": 20, "threads": threads, "rng": 0}
    with interrupt_after(0.5), pytest.warns(mc.ConvergenceWarning) as caught:
        posterior = mc.sample(MODEL, NUTS(), draws=100_000, **options)
    n_draws = posterior.draws.shape[1]
    assert 0 < n_draws < 100_000
    assert "interrupted" in posterior.problems[0] == str(caught[0].message)
    with ignoring_problems():
        posterior.extend(5)
    assert not any("interrupted" in problem for problem in posterior.problems)
    np.testing.assert_array_equal(posterior.draws, sample_quietly(MODEL, NUTS(), draws=n_draws + 5, **options).draws)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("sampler", "warmup"), [(NUTS(), 10**9), (NUTS(1e-9, max_depth=40), 0)], ids=["warm-up", "one long trajectory"]
)
def test_with_no_draws_the_interrupt_is_raised(sampler, warmup, threads):
    with pytest.raises(KeyboardInterrupt), interrupt_after(0.1):
        mc.sample(MODEL, sampler, warmup=warmup, threads=threads, rng=0)


def test_an_interrupt_inside_a_callback_leaves_the_chains_whole():
    def target(interrupt_at):
        calls = iter(range(10**9))

        def logp(x):
            if next(calls) == interrupt_at:
                raise KeyboardInterrupt
            return -0.5 * x @ x, -x

        return mc.Target(logp, 2, grad=True)

    options = {"chains": 1, "warmup": 50, "draws": 500, "rng": 0}
    posterior = sample_quietly(target(1501), **options)
    assert "interrupted" in posterior.problems[0]
    with ignoring_problems():
        posterior.extend(500 - posterior.draws.shape[1])
    np.testing.assert_array_equal(posterior.draws, sample_quietly(target(None), **options).draws)
