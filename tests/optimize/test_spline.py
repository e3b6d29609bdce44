import numpy as np
import pytest
from scipy import integrate, stats
from scipy.interpolate import CubicHermiteSpline

from bench.baseline import line_search as baseline
from fastmc._core.optimize.spline import Surrogate

FIXTURE = ([0, 1], [0, -0.2], [-1, 0.7], 0.3, 0.2)


def random_observations(rng, n):
    t = np.append(0, rng.permutation(np.cumsum(rng.uniform(0.2, 1.5, n - 1))))
    return t, np.append(0, rng.normal(-0.3, 0.5, n - 1)), np.append(-1, rng.normal(0, 1, n - 1))


def test_the_worked_example():
    surrogate = Surrogate(*FIXTURE)
    np.testing.assert_allclose(surrogate.minima(), [0.607894], atol=1e-6)
    expected = [
        [-0.306699, 0.052069, 0.761681, 0.165691],
        [-0.183353, 0.061408, 0.578090, 0.098860],
        [0.450532, 0.444552, 0.094633, 0.060963],
    ]
    np.testing.assert_allclose(surrogate.table(np.array([0.607894, 1, 2])).T, expected, atol=1e-6)


@pytest.mark.parametrize("n", range(2, 9))
def test_without_noise_it_is_the_hermite_spline(n):
    t, values, slopes = random_observations(np.random.default_rng(n), n)
    surrogate, order = Surrogate(t, values, slopes, 0, 0), np.argsort(t)
    spline, grid = CubicHermiteSpline(t[order], values[order], slopes[order]), np.linspace(0, t.max(), 101)
    np.testing.assert_allclose(surrogate.table(grid)[0], spline(grid), atol=1e-6)
    roots = spline.derivative().roots(extrapolate=False)
    np.testing.assert_allclose(surrogate.minima(), roots[spline(roots, 2) > 0], atol=1e-6)


def test_it_agrees_with_dense_linear_algebra():
    rng = np.random.default_rng(0)
    for _ in range(100):
        observations = *random_observations(rng, rng.integers(2, 9)), *10 ** rng.uniform(-2, 1, 2)
        grid, process = rng.uniform(0.05, 8, 4), baseline.Process(*observations)
        surrogate = Surrogate(*observations)
        np.testing.assert_allclose(surrogate.table(grid).T, process.merits(grid), atol=1e-6)
        np.testing.assert_allclose(surrogate.minima(), [t for t in process.minima() if t is not None], atol=1e-6)


def test_the_prior_is_an_integrated_wiener_process():
    expected = [integrate.quad(lambda w, t=t: (t + 10 - w) ** 2, 0, t + 10)[0] for t in (0.5, 3)]
    variance = Surrogate([0], [0], [-1], 1e9, 1e9).table(np.array([0.5, 3]))[1]
    np.testing.assert_allclose(variance, expected, rtol=1e-9)


@pytest.mark.parametrize("t", [0.3, 1.0, 2.0])
def test_the_wolfe_probability_and_the_improvement_match_simulation(t):
    """False alarms: 1 seed in 10,000 over the three cases."""
    process, n = baseline.Process(*FIXTURE), 200_000
    mean, cov = process.moments(np.array([0, t]))
    f0, f, slope0, slope = np.random.default_rng(0).multivariate_normal(mean, cov, n).T
    rise, limit = slope - 0.5 * slope0, abs(mean[2]) + 2 * np.sqrt(cov[2, 2])
    wolfe = (f < f0 + 0.05 * t * slope0) & (rise > 0) & (rise < limit)
    improvement = np.maximum(process.mean[:2].min() - f, 0)
    for simulated, computed in zip([wolfe, improvement], Surrogate(*FIXTURE).table(np.array([t]))[2:, 0], strict=True):
        assert abs(simulated.mean() - computed) < stats.norm.isf(1e-4 / 12) * simulated.std() / np.sqrt(n)


def test_without_noise_the_wolfe_conditions_hold_or_fail():
    for value, slope, expected in [(-0.5, 0, 1), (-0.01, 0, 0), (-0.9, -0.8, 0)]:
        assert Surrogate([0, 1], [0, value], [-1, slope], 0, 0).table(np.ones(1))[2, 0] == expected
