import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from fastmc import diagnostics


def autoregressive(shape, correlation, seed=0):
    return lfilter([1], [1, -correlation], np.random.default_rng(seed).standard_normal(shape), axis=1)


CASES = {
    "independent": autoregressive((4, 1000), 0),
    "antithetic": autoregressive((4, 500), -0.6),
    "slow enough for the FFT": autoregressive((4, 3000), 0.998),
    "odd length": autoregressive((3, 201), 0.5),
    "short": autoregressive((2, 7), 0.2),
    "separated chains": autoregressive((4, 600), 0.3) + np.arange(4)[:, None],
    "unequal spreads": autoregressive((4, 400), 0.3) * np.arange(1, 5)[:, None],
    "ties": autoregressive((4, 400), 0.7).round(),
    "heavy tails": np.random.default_rng(1).standard_cauchy((4, 500)),
}


@pytest.mark.vector
@pytest.mark.parametrize("case", CASES)
def test_diagnostics_agree_with_arviz_stats(case):
    draws = CASES[case]
    squares = (draws - draws.mean()) ** 2
    expected = {
        "mean": draws.mean(),
        "sd": draws.std(ddof=1),
        "q2.5": np.quantile(draws, 0.025),
        "q50": np.median(draws),
        "r_hat": array_stats.rhat(draws),
        "ess_bulk": array_stats.ess(draws, method="bulk"),
        "ess_tail": array_stats.ess(draws, method="tail", prob=0.05),
        "mcse": array_stats.mcse(draws, method="mean"),
        # The error of an sd depends on the effective size of the squares, not of the draws.
        "mcse_sd": np.sqrt(squares.var() / array_stats.ess(draws, method="sd") / (4 * squares.mean())),
    }
    if case == "heavy tails":
        expected |= dict.fromkeys(["mean", "sd", "mcse", "mcse_sd"], np.nan)
    table = diagnostics.describe_chains(draws)
    for name, value in expected.items():
        np.testing.assert_allclose(table[name], value, rtol=1e-9, err_msg=name)


def test_parameters_keep_their_shape_across_batches():
    draws = autoregressive((2, 400, 30, 3), 0.4)
    np.testing.assert_allclose(diagnostics.ess_bulk(draws), array_stats.ess(draws, chain_axis=0, draw_axis=1))


@pytest.mark.parametrize("scale", [1e-17, 1e-200, 1e200])
def test_diagnostics_do_not_depend_on_scale(scale):
    draws = CASES["odd length"]
    for check in (diagnostics.r_hat, diagnostics.ess_bulk, diagnostics.ess_tail):
        assert check(draws * scale) == pytest.approx(check(draws), rel=1e-4)
    assert diagnostics.mcse(draws * scale) / scale == pytest.approx(diagnostics.mcse(draws))


def test_one_chain_is_split_in_two():
    steady = CASES["independent"][0]
    assert diagnostics.r_hat(steady) < 1.01 < 1.2 < diagnostics.r_hat(steady + np.linspace(0, 4, 1000))


@pytest.mark.parametrize("fault", ["constant", "one chain stuck", "nan", "inf", "three draws"])
def test_unusable_draws_give_nan(fault):
    draws = CASES["independent"].copy()
    if fault == "three draws":
        draws = draws[:2, :3]
    else:
        place = {"constant": np.s_[:], "one chain stuck": 2}.get(fault, (1, 5))
        draws[place] = {"nan": np.nan, "inf": np.inf}.get(fault, 0.1)
    table = diagnostics.describe_chains(draws)
    assert np.isnan([table[name] for name in ("r_hat", "ess_bulk", "ess_tail", "mcse")]).all()


def test_the_draws_are_not_changed():
    draws = 1e3 * CASES["independent"][:, :, None]
    before = draws.copy()
    diagnostics.describe_chains(draws)
    np.testing.assert_array_equal(draws, before)


def test_empty_draws_are_refused():
    with pytest.raises(ValueError, match="chain, draw"):
        diagnostics.r_hat(np.empty((4, 0)))


@pytest.mark.parametrize("name", ["describe_chains", "r_hat", "ess_bulk", "ess_tail", "mcse"])
def test_a_table_of_draws_by_parameters_is_not_read_as_chains_in_silence(name):
    with pytest.warns(UserWarning, match="1,000 chains of 4 draws") as caught:
        getattr(diagnostics, name)(CASES["independent"].T)
    assert caught[0].filename == __file__
