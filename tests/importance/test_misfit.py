"""The check by far draws, and what the samplers and the fits make of it."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from fastmc.geometry.normal import MultiNormal
from fastmc.importance import misfit as probing
from fastmc.importance.evaluation import working_on
from tests.support.evidence import Regression, grouped_glm, log_gamma, quietly


def contaminated():
    """0.99 N(0, 1) + 0.01 N(0, 10^2), of variance 2."""

    def logp(x):
        narrow, wide = np.log(0.99) - x[0] ** 2 / 2, np.log(0.001) - x[0] ** 2 / 200
        total = np.logaddexp(narrow, wide)
        return total, -x * (np.exp(narrow - total) + np.exp(wide - total) / 100)

    return mc.Target(logp, 1, grad=True)


@pytest.mark.parametrize("factor", [np.array([2.0, 0.5]), np.array([[2.0, 0], [-0.4, 0.3]])])
def test_the_misfit_of_a_normal_is_measured(factor, monkeypatch):
    """Over several blocks. The tolerances are over five sds. False alarms: under 1 seed in 10,000."""
    monkeypatch.setattr(probing, "_CACHED_VALUES", 2000)
    fitted = MultiNormal(np.array([10.0, -3.0]), factor)
    true = MultiNormal(fitted.mean + np.array([0.6, 0]), 1.2 * factor)
    model = mc.Target(lambda x: 500 + true.log_density(x), 2)
    with working_on(model, "probe", 1, False) as job:
        probe = probing.Probe(job, fitted, np.random.default_rng(0)).draw(10_000)
    misfit = probe.misfit
    assert len(probe.log_weights) == 10_000
    assert misfit.mean == pytest.approx(0.3, abs=0.08)
    assert misfit.log_sd == pytest.approx(np.log(1.2), abs=0.05)


def test_a_wide_component_behind_nearly_equal_weights_is_reported():
    """The sd is 1.4 times too small. False alarms: 1 seed in 20, when a plain draw cuts the ESS."""
    with pytest.warns(mc.ConvergenceWarning, match="approximation is poor"):
        mc.variational.laplace(contaminated(), rng=0)
    with pytest.warns(mc.ConvergenceWarning, match="Pareto k"):
        result = mc.importance.sample(contaminated(), stats.norm(), rng=0)
    assert result.ess > probing.NEARLY_EQUAL * 4000


def test_a_faint_skew_is_excused_only_where_the_model_can_be_asked():
    """The sds err by under 1%, and the limit is five standard errors. False alarms: under 1 seed in 10,000."""
    model = log_gamma(1000, 1)[0]
    fitted = mc.variational.laplace(model, skew=True, rng=0)
    result = mc.importance.sample(model, fitted, rng=1)
    assert min(fitted.pareto_k, result.stats["pareto_k"]) > 1
    assert fitted.problems == result.problems == []
    assert "Pareto k" in mc.importance.diagnose(result.stats["log_weights"]).problems[0]


def test_sds_a_fifth_too_small_are_reported():
    """By NUTS, the group effects' sds are 1.23 times the fit's. False alarms: about 1 seed in 100."""
    model = grouped_glm()
    centred = mc.Target(model.density.evaluate, model.dim, grad=True)
    assert "approximation is poor" in quietly(mc.variational.fit, centred, rng=0).problems[0]


@pytest.mark.parametrize(("dim", "share", "width"), [(50, 0.3, 3), (5, 0.01, 30), (200, 0.3, 2)])
def test_a_component_that_is_wider_in_every_direction_is_reported(dim, share, width):
    """No plain draw comes near it. False alarms: under 1 seed in 1,000."""

    def logp(x):
        return np.logaddexp(np.log1p(-share) - x @ x / 2, np.log(share) - dim * np.log(width) - x @ x / 2 / width**2)

    with pytest.warns(mc.ConvergenceWarning, match="approximation is poor"):
        mc.variational.fit(mc.Target(logp, dim, grad="auto"), rng=0)


@pytest.mark.parametrize("wide", [0, 57, 119])
def test_one_heavy_tail_among_120_parameters_is_reported(wide):
    """Its sd is 1.4 times too small, and few plain draws show it. False alarms: about 1 seed in 20."""
    alone = contaminated()

    def logp(x):
        value, slope = alone.density.evaluate(x[[wide]])
        return value - (x @ x - x[wide] ** 2) / 2, np.where(np.arange(120) == wide, slope, -x)

    assert "is poor" in quietly(mc.variational.laplace, mc.Target(logp, 120, grad=True), rng=wide).problems[0]


@pytest.mark.parametrize(
    ("dim", "share", "width"), [(2, 1e-4, 100), (20, 1e-3, 40), (120, 5e-3, 15), (120, 1e-6, 1000)]
)
def test_a_heavy_tail_with_very_little_of_the_mass_is_reported(dim, share, width):
    """One sd is at least 1.4 times too small. False alarms: under 1 seed in 100."""

    def logp(x):
        return np.logaddexp(-(x[0] ** 2) / 2, np.log(share / width) - (x[0] / width) ** 2 / 2) - x[1:] @ x[1:] / 2

    model = mc.Target(logp, dim, grad="auto")
    for seed in range(3):
        with pytest.warns(mc.ConvergenceWarning, match="approximation is poor"):
            mc.variational.laplace(model, init=np.zeros(dim), rng=seed)


def test_a_function_that_fails_very_far_out_is_still_checked():
    def logp(x):
        if abs(x[0]) > 50:
            raise OverflowError
        return -4.5 * np.log1p(x[0] ** 2 / 8)

    with pytest.warns(mc.ConvergenceWarning, match="approximation is poor"):
        mc.variational.laplace(mc.Target(logp, 1), init=[0.1], rng=0)


def test_a_close_fit_is_checked_with_few_draws_and_a_doubtful_one_with_many():
    """The second's weights have an ESS near 70%. False alarms: under 1 seed in 1,000."""
    for shape, least, most in [(None, 0, 1000), (5, 5000, 7000)]:
        calls, inner = [], Regression().model() if shape is None else log_gamma(shape, 10)[0]
        model = mc.Target(lambda x, f=inner.density.evaluate, c=calls: c.append(0) or f(x), inner.dim, grad=True)
        quietly(mc.variational.laplace, model, check_draws=100, rng=0)
        n_before_check = len(calls) - (100 + 13 + min(24 * inner.dim, 500))  # plain, wide and tail draws
        calls.clear()
        quietly(mc.variational.laplace, model, rng=0)
        assert least < len(calls) - n_before_check < most
