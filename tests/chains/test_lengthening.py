"""A default run goes on until its chains have mixed."""

import numpy as np
import pytest

import fastmc as mc
from tests.support.checks import assert_moments, sample_quietly
from tests.support.executors import PicklingThreads, assert_same


def two_modes(x, gap):
    return np.logaddexp(-0.5 * (x[0] - gap) ** 2, -0.5 * (x[0] + gap) ** 2)


def slow_to_cross(x):
    return two_modes(x, 2.5)


SLOW = mc.Target(slow_to_cross, 1, grad="auto")


def test_slow_chains_run_longer_and_give_the_draws_of_a_thinned_run():
    """False alarms: 1 seed in 10,000."""
    assert sample_quietly(SLOW, thin=1, rng=0).problems
    posterior = mc.sample(SLOW, rng=0)
    assert posterior.draws.shape == (4, 1000, 1)
    assert_moments(posterior, 0, np.hypot(1, 2.5))
    assert_same(posterior, mc.sample(SLOW, thin=posterior.thin, rng=0))
    with PicklingThreads(1) as pool:
        assert_same(mc.sample(SLOW, executor=pool, rng=0), posterior)


@pytest.mark.parametrize("options", [{"draws": 100}, {"method": mc.mcmc.NUTS()}, {"thin": 1}])
def test_a_short_run_a_named_method_and_a_given_thinning_run_as_told(options):
    assert sample_quietly(SLOW, rng=0, **options).thin == 1


def test_chains_that_will_never_meet_are_given_up_early():
    posterior = sample_quietly(mc.Target(lambda x: two_modes(x, 30), 1, grad="auto"), rng=0)
    assert posterior.thin <= 2
    assert any("several modes" in problem for problem in posterior.problems)


def test_ctrl_c_between_two_lengths_is_reported(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastmc.chains.driver.Run._gains_by_doubling", interrupt)
    with pytest.warns(mc.ConvergenceWarning, match="interrupted"):
        assert mc.sample(mc.Target(lambda x: -x @ x, 1, grad="auto"), rng=0).draws.shape == (4, 1000, 1)
