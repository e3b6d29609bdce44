import numpy as np
import pytest

from fastmc.importance.ceiling import has_heavy_top
from fastmc.importance.tempering import temper


class NormalPopulation:
    """From N(0, I) to exp(-|x|^2 / 2 - precision |x|^2 / 2), by autoregressive moves with a known law."""

    def __init__(self, n, rng, memory=0.0, precision=99.0, dim=4):
        self.rng, self.memory, self.precision = rng, memory, precision
        self.x = rng.standard_normal((n, dim))
        self.log_evidence = -dim / 2 * np.log1p(precision)

    @property
    def log_ratio(self):
        return -self.precision / 2 * (self.x**2).sum(axis=1)

    def adapt(self, weights, beta):
        assert weights.sum() == pytest.approx(1)

    def select(self, ancestors):
        self.x = self.x[ancestors]

    def move(self, beta):
        sd = np.sqrt((1 - self.memory**2) / (1 + beta * self.precision))
        self.x = self.memory * self.x + sd * self.rng.standard_normal(self.x.shape)


@pytest.mark.parametrize(
    ("memory", "options"),
    [(0.7, {}), pytest.param(0.3, {"ess_fraction": 0.9, "final_move": False}, marks=pytest.mark.slow)],
)
def test_the_standard_error_is_the_spread_of_the_evidence(memory, options):
    """The z-scores of 100 runs are t with 19 degrees of freedom. False alarms: under 1 seed in 1,000."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(100):
        population = NormalPopulation(410, rng, memory)
        run = temper(population, rng, **options)
        scores.append((run.log_evidence - population.log_evidence) / run.log_evidence_se)
    assert abs(np.mean(scores)) < 0.55
    assert 0.75 < np.std(scores) < 1.45


def test_a_narrow_start_gives_no_bias():
    """By the ESS alone, the mean score is below -1. False alarms: under 1 seed in 1,000."""
    rng, scores = np.random.default_rng(2), []
    for _ in range(40):
        population = NormalPopulation(1000, rng, precision=-0.99, dim=2)
        run = temper(population, rng)
        scores.append((run.log_evidence - population.log_evidence) / run.log_evidence_se)
    assert abs(np.mean(scores)) < 0.8


def test_a_start_wider_by_fifty_orders_is_crossed():
    """Five standard errors, beside the bias of a logarithm. False alarms: under 1 seed in 10,000."""
    rng = np.random.default_rng(1)
    population = NormalPopulation(1000, rng, precision=1e100, dim=1)
    run = temper(population, rng)
    assert run.betas[1] < 1e-98
    assert run.betas[-1] == 1
    assert abs(run.log_evidence - population.log_evidence) < 5 * run.log_evidence_se < 2.5


@pytest.mark.parametrize("n", [40, 2000])
def test_only_a_top_heavier_than_an_exponentials_calls_for_a_ceiling(n):
    """A needless one can cost thousands of stages. False alarms: about 1 seed in 1,000."""
    rng = np.random.default_rng(3)
    assert not any(has_heavy_top(rng.standard_normal(n)) for _ in range(200))
    assert sum(has_heavy_top(rng.exponential(size=n)) for _ in range(200)) <= 2
    assert has_heavy_top(np.append(rng.standard_normal(n - n // 40), 200 + rng.exponential(size=n // 40)))
