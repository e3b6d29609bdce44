"""SMC where one parameter sets the spread of others."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, stats

import fastmc as mc
from fastmc.importance import smc
from fastmc.importance.funnel import Funnel, find_funnels
from tests.support.evidence import quietly

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def neal(x):
    """Neal's funnel, normalised: the first coordinate is N(0, 3^2), and is the log variance of the others."""
    v, dim = x.T[0], x.shape[-1]
    squares = (x.T[1:] ** 2).sum(axis=0) * np.exp(-v)
    return -(v**2) / 18 - ((dim - 1) * v + squares + dim * np.log(2 * np.pi)) / 2 - np.log(3)


def neal_draws(n, dim, rng):
    v = 3 * rng.standard_normal((n, 1))
    return np.hstack([v, np.exp(v / 2) * rng.standard_normal((n, dim - 1))])


def schools(x):
    """Centred eight schools (Rubin 1981) in mu ~ N(0, 5^2), log tau with tau half-Cauchy(5), and the effects."""
    mu, log_tau, effects = x[0], x[1], x[2:]
    squares = (
        mu**2 / 25 + ((effects - mu) ** 2).sum() * np.exp(-2 * log_tau) + (((EFFECTS - effects) / ERRORS) ** 2).sum()
    )
    constant = np.log(2 / (25 * np.pi)) - 8.5 * np.log(2 * np.pi) - np.log(ERRORS).sum()
    return constant - squares / 2 - 7 * log_tau - np.log1p(np.exp(2 * log_tau) / 25)


def schools_log_evidence():
    def marginal(tau):
        likelihood = stats.multivariate_normal.pdf(EFFECTS, None, np.diag(ERRORS**2 + tau**2) + 25)
        return stats.halfcauchy.pdf(tau, scale=5) * likelihood

    return np.log(integrate.quad(marginal, 0, np.inf, epsabs=0)[0])


def compiled(function, dim):
    import numba
    from numba import types

    inner, pointer = numba.njit(function, error_model="numpy"), types.CPointer(types.float64)

    @numba.cfunc(types.intc(types.intp, pointer, pointer, pointer, types.voidptr))
    def logp(dim, x, value, gradient, _):
        value[0] = inner(numba.carray(x, dim))
        return 1

    return mc.Target(logp, dim)


def test_each_funnel_is_found_and_nothing_else():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((2000, 4)) @ rng.standard_normal((4, 4))
    side = rng.integers(2, size=(2000, 1))
    unequal_modes = 40 * side * np.eye(1, 4) + (1 + 3 * side) * rng.standard_normal((2000, 4))
    assert find_funnels(normal) == find_funnels(unequal_modes) == []
    points = np.hstack([normal, neal_draws(2000, 3, rng), neal_draws(2000, 4, rng)[:, ::-1] * [1, 1, 1, -1]])
    assert sorted(find_funnels(points)) == [4, 10]


def test_a_slide_leaves_the_target_invariant_however_wrong_its_fit():
    """From exact draws to exact draws. False alarms: 1 seed in 5,000."""
    rng = np.random.default_rng(1)
    funnel = Funnel.fit(neal_draws(500, 3, rng), 0)
    np.testing.assert_allclose(funnel.power, 0.5, atol=0.1)
    funnel = replace(funnel, power=np.array([0.3, 0.6]), drift=0.1 * funnel.sd, sd=1.5 * funnel.sd)
    points = start = neal_draws(5000, 3, rng)
    for _ in range(20):
        moved, log_factors = funnel.slide(points, 2 * rng.standard_normal(5000), rng.uniform(0, 1.5, 5000), rng)
        accepted = neal(points) - neal(moved) - log_factors < rng.standard_exponential(5000)
        points = np.where(accepted[:, None], moved, points)
    assert (points != start).all(axis=1).mean() > 0.8
    assert stats.kstest(points[:, 0], stats.norm(0, 3).cdf).pvalue > 1e-4
    assert stats.kstest(points[:, 1] * np.exp(-points[:, 0] / 2), stats.norm.cdf).pvalue > 1e-4


@pytest.mark.parametrize(("step", "angle"), [(0.8, 0.3), (-1.5, 1.0), (0.1, np.pi / 2)])
def test_a_slides_factor_is_the_ratio_of_its_proposal_densities(step, angle):
    """Given the step, a slide is linear in its normal draws, so feeding it unit vectors reveals its density."""
    rng = np.random.default_rng(2)
    points = neal_draws(500, 4, rng)
    points[:, 1:] = points[:, 1:] @ rng.standard_normal((3, 3)) + 0.3 * points[:, :1]
    funnel = replace(Funnel.fit(points, 0), power=np.array([0.3, 0.6, -0.2]), drift=np.array([0.01, -0.02, 0.03]))

    def slide(point, step, normals):
        n, given = len(normals), SimpleNamespace(standard_normal=lambda _: normals)
        return funnel.slide(np.tile(point, (n, 1)), np.full(n, step), np.full(n, angle), given)

    def log_proposal(point, step, end):
        centre, *ends = slide(point, step, np.eye(4, 3, -1))[0][:, 1:]
        root = np.array(ends) - centre
        return stats.multivariate_normal.logpdf(end[1:], centre, root.T @ root)

    here = np.array([0.5, 1.0, -0.7, 0.2])
    (there,), (log_factor,) = slide(here, step, rng.standard_normal((1, 3)))
    assert there[0] == here[0] + step
    assert log_factor == pytest.approx(log_proposal(there, -step, here) - log_proposal(here, step, there), abs=1e-6)


def test_smc_reaches_the_neck_of_neals_funnel():
    """Without slides the log variance has a mean and an sd near 1.3. False alarms: about 1 seed in 1,000."""
    result = smc(mc.Target(neal, 6), start=stats.norm(0, 3), particles=400, rng=0)
    assert abs(result.log_evidence) < 5 * result.log_evidence_se < 0.75
    assert (result.mean()[0], result.cov()[0, 0] ** 0.5) == pytest.approx((0, 3), abs=0.65)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["neal", "schools"])
def test_the_interval_for_the_evidence_covers_in_a_funnel(name):
    """False alarms: 1 seed in 2,000 at a true rate of 90%, and 1 in 500 at a true mean error of -0.02."""
    if name == "neal":
        model, start, truth = compiled(neal, 10), stats.norm(0, 3), 0
    else:
        start = stats.multivariate_normal([0, 1] + [0] * 8, [25, 4] + [100] * 8)
        model, truth = compiled(schools, 10), schools_log_evidence()
    runs = [quietly(smc, model, start=start, threads=1, rng=seed) for seed in range(20)]
    errors = np.array([run.log_evidence - truth for run in runs])
    covered = np.sum(np.abs(errors) < 1.96 * np.array([run.log_evidence_se for run in runs]))
    print(f"{name}: covered {covered} of 20, mean error {errors.mean():.3f}, sd {errors.std():.3f}")
    assert covered >= 13
    assert abs(errors.mean()) < 0.05
    assert not any(run.problems for run in runs)
