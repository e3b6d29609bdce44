import mpmath
import numpy as np
import pytest
from scipy import signal, stats

from fastmc.diagnostics.stein import kernel_stein_discrepancy, kernel_stein_test, stein_identities
from tests.support.checks import z_limit


def test_the_discrepancy_matches_numerical_derivatives_of_the_kernel():
    def kernel(a, b, c, d):
        return (1 + (a - c) ** 2 + (b - d) ** 2) ** -0.5

    def stein(x, s, y, t):
        def derivative(orders):
            return float(mpmath.diff(kernel, (*x, *y), tuple(orders)))

        unit = np.eye(4, dtype=int).tolist()
        return (s @ t) * kernel(*x, *y) + sum(
            t[j] * derivative(unit[j])
            + s[j] * derivative(unit[2 + j])
            + derivative(np.add(unit[j], unit[2 + j]).tolist())
            for j in range(2)
        )

    x, s = np.random.default_rng(0).standard_normal((2, 4, 2))
    w = np.array([0.1, 0.2, 0.3, 0.4])
    gram = np.array([[stein(x[i], s[i], x[j], s[j]) for j in range(4)] for i in range(4)])
    assert kernel_stein_discrepancy(x + 1e6, s, 7 * w) == pytest.approx(np.sqrt(w @ gram @ w))


def test_the_discrepancy_of_exact_draws_falls_and_of_shifted_ones_does_not():
    """Its square has mean 2 / n, with a tail like a chi-square's. False alarms: under 1 seed in 10,000."""
    x = np.random.default_rng(0).standard_normal(2000)
    assert kernel_stein_discrepancy(x, -x) ** 2 < 25 / 2000 < kernel_stein_discrepancy(x + 0.5, -x - 0.5) ** 2 / 5


def test_the_kernel_test_keeps_its_level_on_correlated_draws_with_noisy_scores():
    """False alarms: 1 seed in 10,000."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(40):
        x = signal.lfilter([np.sqrt(0.91)], [1, -0.3], rng.standard_normal((400, 3)), axis=0)
        p_values.append(kernel_stein_test(x, rng.standard_normal(x.shape) - x, blocks=20, rng=rng))
    assert stats.kstest(p_values, "uniform").pvalue > 1e-4


def test_the_kernel_test_sees_a_wrong_shape_that_the_identities_miss():
    """False alarms: under 1 seed in 1,000."""
    x = np.random.default_rng(0).choice([-1.0, 1.0], 600)
    assert stein_identities(x, -x)["mean_spread"] == pytest.approx(1, abs=0.03)
    assert kernel_stein_test(x, -x, rng=0) < 3e-4


def test_the_identities_measure_shift_and_spread():
    """False alarms: 1 seed in 5,000."""
    x = np.random.default_rng(0).normal([0.3, 0], [1, 1.2], (10_000, 2))
    table = stein_identities(1e-8 * x, -1e8 * x)
    for name, expected in {"shift": [0.3, 0], "spread": [1, 1.44], "mean_spread": 1.22}.items():
        assert (np.abs(table[name] - expected) < z_limit(5) * table[f"{name}_se"]).all()
    assert table["shift_se"][0] == pytest.approx(0.01, rel=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((3, 2)), np.ones((2, 3))), "share a shape"),
        (([1, np.nan], [1, 2]), "points is nan at row 1"),
        (([1, 1e200], [1, 2]), "sizes must be below"),
        (([1, 2], [1, 2], [1, -1]), "negative"),
        (([1, 2], [1, 2], [0, 0]), "zero"),
        ((np.ones(100_001), np.ones(100_001)), "too many"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel_stein_discrepancy(*arguments)
