"""The Gibbs and swap chains, and their result."""

import numpy as np
import pytest
from scipy.special import expit

import fastmc as mc
from fastmc import subsets
from fastmc.subsets.starts import dispersed_starts
from tests.support.checks import ignoring_problems, sample_quietly
from tests.support.executors import PicklingThreads, assert_same
from tests.support.subsets import CASES, N, all_masks, assert_shares, case, curie_weiss, pairs_of, probabilities


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("name", CASES)
def test_marginals_and_pairs_match_enumeration(name, size):
    """Draws 100 steps apart are as good as independent here. False alarms: 1 seed in 100,000 for each case."""
    F, values = case(name, size)
    draws = 100 if F.calls_python else 2000
    posterior = sample_quietly(F, subsets.Gibbs(100), draws=draws, warmup=5, threads=1, rng=0)
    exact = probabilities(values)
    assert_shares(pairs_of(posterior.draws).mean(axis=(0, 1)), exact @ pairs_of(all_masks(N)), 4 * draws)
    # Six standard errors of the plain shares, which are the noisier estimate.
    np.testing.assert_allclose(posterior.inclusion, exact @ all_masks(N), atol=1.5 / np.sqrt(draws))
    np.testing.assert_allclose(posterior.stats["lp"], values[posterior.draws @ (1 << np.arange(N))], atol=1e-8)


def test_rao_blackwellised_inclusion_is_exact_for_independent_items():
    u = np.array([-800, -30, -1, 0, 2, 800])
    posterior = mc.sample(subsets.Modular(u), rng=0)
    np.testing.assert_allclose(posterior.inclusion, expit(u), rtol=1e-10)
    assert not posterior.draws[:, :, :2].any()
    assert posterior.problems == []


def test_rao_blackwellising_reduces_the_error():
    """The expected ratio of squared errors is above 10, over 160 of them. False alarms: under 1 in a million."""
    F, values = case("facility")
    runs = [sample_quietly(F, chains=1, draws=200, warmup=20, rng=seed) for seed in range(20)]
    exact = probabilities(values) @ all_masks(N)
    plain = np.array([run.draws.mean(axis=(0, 1)) for run in runs])
    assert np.mean((np.array([run.inclusion for run in runs]) - exact) ** 2) < np.mean((plain - exact) ** 2) / 3


@pytest.mark.parametrize("size", [0, N])
@pytest.mark.parametrize("name", ["facility", "log det"])
def test_the_only_set_of_its_size_is_no_problem(name, size):
    posterior = mc.sample(case(name, size)[0], min_ess=1000, rng=0)
    assert posterior.draws.shape == (4, 1000, N)
    assert (posterior.draws == bool(size)).all()
    np.testing.assert_allclose(posterior.inclusion, bool(size))


def test_many_rare_items_and_constant_values_are_no_problem():
    assert mc.sample(subsets.Modular(np.linspace(-12, 0, 400)), rng=0).problems == []
    assert mc.sample(subsets.Modular(np.full(30, 0.1)).with_size(7), rng=0).problems == []


def test_curie_weiss_is_reported_and_points_to_smc():
    with pytest.warns(mc.ConvergenceWarning) as caught:
        posterior = mc.sample(curie_weiss(20, 0.5), rng=0)
    assert "chains disagree" in posterior.problems[0]
    assert "fastmc.subsets.smc" in posterior.problems[0]
    assert [str(warning.message) for warning in caught] == posterior.problems


def test_warm_up_lengthens_the_draws_of_a_slow_chain():
    slow = curie_weiss(10, 0.3)
    assert mc.sample(slow, rng=0).stats["n_steps"].min() >= 60
    assert any("effective sample size" in p for p in sample_quietly(slow, subsets.Gibbs(5), rng=0).problems)
    assert (mc.sample(case("facility")[0], rng=0).stats["n_steps"] == 2 * N).all()


@pytest.mark.parametrize("name", ["facility", "singular", "collinear", "own"])
def test_chains_start_at_a_minimal_and_a_maximal_set(name):
    F, values = case(name)
    bits = 1 << np.arange(N)
    codes = [bits[items].sum() for items in dispersed_starts(F, 4, np.random.default_rng(0))]
    assert np.isfinite(values[codes]).all()
    assert codes[0] == 0 or np.isinf(values[codes[0] - bits[codes[0] & bits > 0]]).all()
    assert np.isinf(values[codes[1] + bits[codes[1] & bits == 0]]).all()


def test_items_that_change_only_together_are_reported():
    tied = subsets.SetFunction(lambda S: 0.0 if S[0] == S[1] else -np.inf, 4)
    assert "chains disagree" in sample_quietly(tied, draws=100, warmup=0, rng=0).problems[0]


def test_chains_that_are_all_trapped_at_one_set_are_reported():
    pairs = subsets.SetFunction(lambda S: 0.0 if (S[::2] == S[1::2]).all() else -np.inf, 6)
    assert "cannot leave its start" in sample_quietly(pairs, draws=100, warmup=0, init=set(), rng=0).problems[0]
    required = subsets.SetFunction(lambda S: 0.0 if S[0] and not S[1] else -np.inf, 4)
    assert mc.sample(required, warmup=0, rng=0).problems == []


def test_init():
    posterior = sample_quietly(curie_weiss(20, 0.5), chains=2, draws=10, warmup=0, init=set(range(20)), rng=0)
    assert posterior.stats["size"].min() > 17
    for F, init, message in [
        (case("own")[0], set(), "-inf"),
        (case("cut", 3)[0], {1}, "1 items, not 3"),
        (case("cut")[0], np.ones((3, N)), "shape"),
        (subsets.SetFunction(lambda S: -np.inf, 3), None, "No start"),
        (subsets.SetFunction(lambda S: -np.inf, 3).with_size(1), None, "No start with 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.sample(F, init=init)


@pytest.mark.parametrize(("name", "size"), [("sum", None), ("g-prior", 4), ("log det", 4)])
def test_an_executor_gives_the_same_draws(name, size):
    F = case(name, size)[0]
    here = sample_quietly(F, draws=300, rng=0)
    with PicklingThreads(2) as pool:
        there = sample_quietly(F, draws=100, executor=pool, rng=0)
        with ignoring_problems():
            there.extend(200)
    assert_same(here, there)
    np.testing.assert_array_equal(here.inclusion, there.inclusion)


def test_min_ess_draws_more():
    posterior = mc.sample(case("cut")[0], draws=100, min_ess=3000, rng=0)
    assert posterior.draws.shape[1] > 100
    assert posterior.summary()["ess_bulk"].min() >= 3000


def test_diagnostics_equal_the_general_ones():
    posterior = mc.sample(case("cut")[0], rng=0)
    general = mc.diagnostics.describe_chains(posterior.draws)
    for column in ("mean", "sd", "q2.5", "q97.5", "mcse", "ess_bulk", "r_hat"):
        np.testing.assert_allclose(posterior.summary()[column], general[column], rtol=1e-8)


@pytest.mark.parametrize("draws", [1, 5])
@pytest.mark.parametrize("warmup", [0, 1, 20])
def test_very_short_runs_report_a_problem(draws, warmup):
    posterior = sample_quietly(case("cut")[0], subsets.Gibbs(1), chains=1, draws=draws, warmup=warmup, rng=0)
    assert posterior.problems
    assert np.isfinite(posterior.inclusion).all()


def test_a_function_may_overwrite_its_mask_and_its_errors_arrive():
    def vandal(S):
        value = 0.5 * S.sum()
        S[:] = True
        return value

    np.testing.assert_allclose(sample_quietly(subsets.SetFunction(vandal, 3), draws=20).inclusion, expit(0.5))
    calls = iter(range(500, -1, -1))
    with pytest.raises(ZeroDivisionError) as caught:
        mc.sample(subsets.SetFunction(lambda S: 1 / next(calls), 5), threads=2, chains=1)
    assert "at the items" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match=r"\+inf"):
        mc.sample(subsets.SetFunction(lambda S: np.inf if S.all() else 0, 2))


def test_nan_rules_a_set_out_and_is_reported():
    F = subsets.SetFunction(lambda S: np.nan if S[0] else 0.0, 3)
    posterior = sample_quietly(F, draws=50, warmup=0, rng=0)
    assert not posterior.draws[:, :, 0].any()
    assert "NaN" in posterior.problems[0]


def test_extend_refuses_a_function_that_has_changed():
    shift = [0.0]
    posterior = sample_quietly(subsets.SetFunction(lambda S: shift[0], 2), draws=10, warmup=0, rng=0)
    shift[0] = 1.0
    with pytest.raises(ValueError, match="changed"):
        posterior.extend(10)


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("method", [subsets.Gibbs(), subsets.Spectral()], ids=repr)
def test_the_result_lists_plots_saves_and_exports(method, tmp_path):
    posterior = mc.sample(subsets.LogDet(np.diag([1, 3, 0.2]), names=["<b>", r"$\x$", "c"]), method, rng=0)
    assert [items.tolist() for items in posterior.sets()[1000:1020]] == [
        [i for i in range(3) if mask[i]] for mask in posterior.draws[1, :20]
    ]
    assert "<b>" not in posterior._repr_html_()
    assert posterior.to_arviz()["posterior"]["c"].dtype == bool
    figure = posterior.plot()
    figure.canvas.draw()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [r"$\x$", "<b>", "c"]
    assert len(posterior.plot("c", "trace").axes) == 2
    assert posterior.plot(kind="trace").axes[0].get_title("left") == "size"
    posterior.save(tmp_path / "sets")
    loaded = mc.load(tmp_path / "sets")
    np.testing.assert_array_equal(loaded.inclusion, posterior.inclusion)
    assert repr(loaded.summary()) == repr(posterior.summary())
