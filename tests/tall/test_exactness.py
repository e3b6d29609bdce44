"""Every exact sampler against quadrature, at sizes where the posterior is far from Gaussian."""

from dataclasses import replace

import numpy as np
import pytest

import fastmc as mc
from fastmc.chains import Sampler
from fastmc.tall.subsampling import Rules, make_plan
from tests.support.tall_grid import LIMIT, Forced, long_run, moment_errors, quick_only, small_problem

FAMILIES = ["logistic", "probit", "poisson", "gamma"]


@pytest.mark.parametrize("dressed", quick_only([False, True], True))
@pytest.mark.parametrize("family", FAMILIES)
def test_subsampling_is_exact_through_every_branch(family, dressed):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family, dressed)
    sampler = Forced(lambda correction: replace(correction, most_draws=40 * correction.cumulative[-1]))
    posterior = long_run(model, sampler, thin=2)
    assert moment_errors(posterior, moments).max() < LIMIT

    surrogate, correction, stats = sampler.made.surrogate, sampler.made.correction, posterior.stats
    z = np.linalg.solve(
        surrogate.whitening.factor, (model.unconstrain(posterior.draws[0]) - surrogate.whitening.mean).T
    )
    assert 0 < surrogate.tilt.n_rows < model.n_rows / 2
    assert (np.linalg.norm(z[:2], axis=0) > correction.radius).mean() > 0.3
    assert 0.01 < stats["full_passes"].sum() / stats["n_steps"].sum() < 0.5
    assert stats["rows_drawn"].sum() > 0.1 * stats["n_steps"].sum()


@pytest.mark.slow
@pytest.mark.parametrize("most_draws", [1e6, -1], ids=["never a full pass", "only full passes"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_form_of_the_correction_is_exact_alone(family, most_draws):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family, True)
    posterior = long_run(model, Forced(lambda correction: replace(correction, most_draws=most_draws)), draws=25_000)
    assert moment_errors(posterior, moments).max() < LIMIT


@pytest.mark.parametrize("family", quick_only(FAMILIES, "poisson"))
def test_skipping_the_correction_is_caught(family):
    model, moments = small_problem(family)
    assert moment_errors(long_run(model, Forced(lambda correction: None), thin=2), moments).max() > 1.5 * LIMIT


class NoExactRows(Sampler):
    def plan(self, model, request):
        plan = make_plan(model, request, Rules((np.inf,), 0, np.inf), must_beat_nuts=False)
        assert plan.surrogate.tilt is None
        return plan


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_independent_proposals_are_exact(family):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family)
    assert moment_errors(long_run(model, NoExactRows(), thin=5), moments).max() < LIMIT


@pytest.mark.vector
@pytest.mark.parametrize("family", FAMILIES)
def test_subsampling_is_exact_with_its_own_rules(family):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family, True)
    posterior = long_run(model, mc.tall.Subsampling(), draws=2500)
    assert posterior.exact
    assert moment_errors(posterior, moments).max() < LIMIT


def test_a_broken_bound_is_an_error():
    model, _ = small_problem("poisson")
    with pytest.raises(RuntimeError, match="beyond its bound"):
        long_run(model, Forced(lambda correction: replace(correction, cumulative=correction.cumulative / 4)))
    with pytest.raises(RuntimeError, match="beyond its bound"):
        long_run(model, Forced(lambda correction: replace(correction, growth=0), margin=-1.4))


@pytest.mark.parametrize("dressed", quick_only([False, True], True))
def test_firefly_is_exact(dressed):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem("logistic", dressed)
    posterior = long_run(model, mc.tall.Firefly(), draws=5000)
    assert posterior.exact
    assert moment_errors(posterior, moments).max() < LIMIT
    assert 0.2 < posterior.stats["bright_rows"].mean() < 10


@pytest.mark.parametrize("safeguard", [0.02, 0.7])
@pytest.mark.parametrize("family", quick_only(FAMILIES, "gamma"))
def test_delayed_acceptance_is_exact(family, safeguard):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family, True)
    posterior = long_run(model, mc.tall.DelayedAcceptance(safeguard=safeguard), draws=2500)
    assert moment_errors(posterior, moments).max() < LIMIT
    assert (posterior.stats["rows_read"] == model.n_rows * posterior.stats["full_passes"]).all()
    assert posterior.stats["full_passes"].sum() < (0.4 if safeguard < 0.1 else 0.9) * posterior.stats["n_steps"].sum()
