"""Gamma models whose prior conflicts with the data."""

import numpy as np
import pytest
from scipy import optimize, stats

import fastmc as mc
from fastmc.optimize import expand


def conflicted(n_rows, scale):
    """The data say that the slope is 1, and the prior that it is 0."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n_rows)
    y = rng.gamma(1e4, np.exp(x) / 1e4)
    return x, y, mc.GLM(x, y, "gamma", prior_scale={"Intercept": 1, "x0": scale, "shape": 10})


def peaks(n_rows, scale):
    """SciPy's climbs from the prior and from the data, in the intercept, the slope and the log shape."""
    x, y, _ = conflicted(n_rows, scale)

    def energy(theta):
        shape = np.exp(theta[2])
        rows = stats.gamma.logpdf(y, shape, scale=np.exp(theta[0] + theta[1] * x) / shape).sum()
        return -rows + theta[0] ** 2 / 2 + (theta[1] / scale) ** 2 / 2 + shape / 10 - theta[2]

    return [optimize.minimize(energy, start, method="Nelder-Mead") for start in ([0.1, 0.01, 0.1], [1e-3, 1, 6])]


@pytest.mark.parametrize(("n_rows", "scale", "winner"), [(2000, 0.009, 1), (2000, 0.006, 0), (20_000, 0.003, 1)])
def test_the_greater_of_two_modes_is_found(n_rows, scale, winner):
    both = peaks(n_rows, scale)
    assert both[1].x[1] - both[0].x[1] > 0.5
    assert both[winner].fun < both[1 - winner].fun - 50
    with pytest.warns(mc.ConvergenceWarning, match="conflicts with the data: x0"):
        posterior = mc.sample(conflicted(n_rows, scale)[2], rng=0)
    assert posterior.draws[..., 1].mean() == pytest.approx(both[winner].x[1], abs=0.01)


def test_two_modes_of_like_mass_are_reported():
    low, high = 0.006, 0.009
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if expand(conflicted(2000, middle)[2]).point[1] > 0.7 else (middle, high)
    assert "two modes" in conflicted(2000, middle)[2].problems[-1]
    assert "two modes" not in conflicted(2000, 0.009)[2].problems[-1]
