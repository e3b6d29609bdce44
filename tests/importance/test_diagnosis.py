import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from tests.support.evidence import two_modes


def shifted(shift, n, rng):
    """Log weights of N(shift, 1) over N(0, 1), whose KL divergence is shift^2 / 2."""
    return shift * rng.standard_normal(n) - shift**2 / 2


def test_figures_of_a_normal_shift():
    """Each tolerance is over five standard errors. False alarms: under 1 seed in 10,000."""
    n = 400_000
    found = mc.importance.diagnose(shifted(1, n, np.random.default_rng(0)) - 1000)
    assert found.ess / n == pytest.approx(np.exp(-1), rel=0.06)
    assert found.kl == pytest.approx(0.5, abs=0.02)
    assert found.required_size == pytest.approx(np.exp(found.kl))
    assert found.log_mean_se == pytest.approx(np.sqrt((np.e - 1) / n), rel=0.05)
    assert abs(found.log_mean + 1000) < 5 * found.log_mean_se
    assert found.problems == []


def test_exact_figures_of_a_small_sample():
    found = mc.importance.diagnose([np.log(3), 0, -np.inf, -np.inf])
    assert (found.ess, found.q_n, found.log_mean) == pytest.approx((1.6, 0.75, 0))
    assert found.kl == pytest.approx(0.75 * np.log(3))
    assert "cannot be checked" in found.problems[0]


def test_error_bounds_match_the_closed_form_and_hold():
    """The bounds have several times the room they need. False alarms: under 1 seed in 10,000."""
    rng = np.random.default_rng(1)
    found = mc.importance.diagnose(shifted(1, 400_000, rng))
    t = np.log(100) - 0.5  # under the target, the log ratio is N(1/2, 1)
    assert found.error_bounds(100).mean_error == pytest.approx(
        np.exp(-t / 4) + 2 * stats.norm.sf(t / 2) ** 0.5, rel=0.05
    )
    errors = np.exp(shifted(1, (1000, 100), rng)).mean(axis=1) - 1
    assert np.abs(errors).mean() < found.error_bounds(100).mean_error
    bounds = found.error_bounds()
    root = bounds.mean_error**0.5
    assert bounds[1:3] == pytest.approx((2 * root / (1 - root), 2 * root))

    far = mc.importance.diagnose(shifted(2.5, 2_000_000, rng)).error_bounds(1)
    assert far.mean_error == np.inf
    assert (np.exp(shifted(2.5, 10_000, rng)) > 0.5).mean() < far.chance_of_half < 1


def test_a_distant_proposal_is_reported():
    """k is about 1.4 with sd 0.15. False alarms: under 1 seed in 10,000."""
    problems = mc.importance.diagnose(shifted(4, 10_000, np.random.default_rng(2))).problems
    assert "Pareto k" in problems[0]
    assert "One draw holds" in problems[1]


def test_a_missed_mode_passes_every_check_and_is_not_called_converged():
    """The weights are bounded, and the error is 0.002. False alarms: under 1 seed in 10,000."""
    result = mc.importance.sample(two_modes(), stats.norm(0, 1.2), 10_000, rng=0)
    found = mc.importance.diagnose(result.stats["log_weights"])
    assert found.ess > 9000
    assert found.problems == []
    assert np.exp(result.log_evidence) == pytest.approx(0.5, abs=0.01)
    assert "converge" not in (repr(found) + repr(result.summary())).lower()
    assert "cannot show a region" in repr(found)


def test_equal_weights_are_accepted_and_bad_ones_refused():
    found = mc.importance.diagnose(np.full((500, 1), -1000, np.float32))
    assert (found.ess, found.kl, found.log_mean_se, found.problems) == (500, 0, 0, [])
    for bad, message in [([-np.inf] * 9, "Every"), ([0, np.nan], "row 1"), (np.zeros((9, 2)), "shape"), ([], "one")]:
        with pytest.raises(ValueError, match=message):
            mc.importance.diagnose(bad)
