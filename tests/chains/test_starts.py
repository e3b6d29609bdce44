import numpy as np
import pandas as pd
import pytest
from scipy import special

import fastmc as mc
from fastmc.chains.search import find_peaks
from fastmc.geometry.peaks import climb_from
from fastmc.mcmc import HMC
from tests.support.checks import assert_moments, ignoring_problems, sample_quietly
from tests.support.targets import glm_data, standard_normal


def first_draws(model, **options):
    return sample_quietly(model, HMC(1e-9, n_steps=1), warmup=0, draws=1, rng=0, **options).draws[:, 0]


@pytest.mark.parametrize("kind", ["bounded", "gamma", "gaussian"])
def test_init_is_on_the_users_scale(kind):
    if kind == "bounded":
        model = standard_normal(4, bounds=[(0, 1), (None, 5), (-2, None), None])
    else:
        X, y = glm_data(kind, 40, 2)
        model = mc.GLM(3 + 2 * X, y, kind)
    init = np.random.default_rng(0).uniform(0.1, 0.9, (4, 4))
    np.testing.assert_allclose(first_draws(model, init=init), init, atol=1e-6)
    np.testing.assert_allclose(first_draws(model, init=list(init[0])), init[[0] * 4], atol=1e-6)


def test_a_glms_chains_start_dispersed_around_its_mode():
    model = mc.GLM(*glm_data("logistic", 500, 3), "logistic")
    summary, starts = mc.sample(model, rng=0).summary(), first_draws(model, chains=400)
    assert (np.abs(starts.mean(axis=0) - summary["mean"]) < 0.5 * summary["sd"]).all()
    assert (starts.std(axis=0) > 1.2 * summary["sd"]).all()


def test_a_bad_gradient_at_the_start_names_the_coordinate():
    def cusp(x):
        with np.errstate(all="ignore"):
            return -np.sqrt(np.abs(x)).sum(), -np.sign(x) / (2 * np.sqrt(np.abs(x)))

    with pytest.raises(ValueError, match="the gradient in 'b' is nan at b = 0"):
        mc.sample(mc.Target(cusp, 2, grad=True, names=["a", "b"]), init=[1, 0])


def test_retries_are_bounded():
    calls = []
    with pytest.raises(ValueError, match=r"No starting point.*-inf at x\[0\] = .*init="):
        mc.sample(mc.Target(lambda x: calls.append(x) or -np.inf, 2))
    assert len(calls) < 3000


def test_a_support_away_from_the_origin_is_found():
    target = mc.Target(lambda x: -x.sum() if (x > 5).all() else -np.inf, 12)
    assert sample_quietly(target, draws=5, warmup=5, rng=0).draws.min() > 5


@pytest.mark.parametrize(
    ("low", "high"),
    [([10], [20]), ([-300], [-273]), ([0.01] * 4, [0.012] * 4), ([50, 0, -9], [90, 1, 9]), ([-20, -3], [-10, 3])],
)
def test_an_undeclared_box_is_found(low, high):
    target = mc.Target(lambda x: 0.0 if ((low < x) & (x < high)).all() else -np.inf, len(low))
    for seed in range(10):
        assert np.isfinite(target.log_density(find_peaks(target, np.random.default_rng(seed), False, 1)[0].point)[0])


@pytest.mark.parametrize("end", [-np.pi, np.pi])
@pytest.mark.parametrize(
    "model",
    [
        mc.Target(lambda x: -20 * np.cos(x[0] - 0.1), 1, grad="auto", bounds=[(-np.pi, np.pi)], periodic=[0]),
        mc.Program(lambda m: m.param("angle", mc.dist.VonMises(0.1 - np.pi, 20))),
    ],
    ids=["target", "program"],
)
def test_an_angle_may_start_where_its_ends_meet(model, end):
    np.testing.assert_allclose(np.cos(first_draws(model, init=[end])), -1)
    assert mc.sample(model, init=[end], rng=0).problems == []
    assert mc.optimize.find_mode(model, init=[end]).x[0] == pytest.approx(0.1 - np.pi, abs=0.01)
    assert mc.variational.laplace(model, init=[end], rng=0).problems == []
    with pytest.raises(ValueError, match="In init"):
        mc.sample(model, init=[1.1 * end])


@pytest.mark.parametrize(
    ("init", "message"),
    [([0.5], r"init has shape \(1,\)"), ([0.5, np.nan], "init is nan"), ([0.0, 1], r"In init, 'x\[0\]' is 0")],
)
def test_a_bad_init_is_refused(init, message):
    with pytest.raises(ValueError, match=message):
        mc.sample(standard_normal(2, bounds=[(0, 1), None]), init=init)


@pytest.mark.parametrize("kind", ["target", "glm"])
def test_a_labelled_point_is_matched_by_name(kind):
    if kind == "target":
        model = standard_normal(3, names=["a", "b", "c"])
    else:
        model = mc.GLM(*glm_data("logistic", 40, 2), "logistic")
    point = np.array([0.1, 0.2, 0.3])
    shuffled = pd.Series(point, model.names).iloc[[2, 0, 1]]
    np.testing.assert_array_equal(np.hstack(model.log_density(shuffled)), np.hstack(model.log_density(point)))
    for init in (shuffled, pd.DataFrame([shuffled] * 4), pd.Series(point), pd.Series(point, ["p", "q", "r"])):
        np.testing.assert_allclose(first_draws(model, init=init), [point] * 4, atol=1e-6)
    if kind == "glm":
        with ignoring_problems():
            ends = [mc.optimize.minimize(model, x0, max_evaluations=5, rng=0).x for x0 in (shuffled, point)]
        np.testing.assert_array_equal(*ends)


def two_modes(x):
    return np.logaddexp(-0.5 * x @ x, -0.5 * (x - 12) @ (x - 12))


@pytest.mark.parametrize("grad", ["auto", None])
@pytest.mark.parametrize(("chains", "dim"), [(1, 1), (4, 1), (4, 2)])
def test_a_second_mode_that_holds_mass_is_never_hidden(grad, chains, dim):
    for seed in range(5):
        posterior = sample_quietly(mc.Target(two_modes, dim, grad=grad), chains=chains, draws=200, rng=seed)
        has_crossed = (np.ptp(posterior.draws, axis=1) > 10).all()
        assert has_crossed or any("importance.smc" in problem for problem in posterior.problems)


@pytest.mark.parametrize("grad", ["auto", pytest.param(None, marks=pytest.mark.slow)])
def test_a_narrow_mode_beside_a_wide_one_is_found(grad):
    """Climbs alone find it on a fifth of seeds. At 95%, this fails for 1 set of seeds in 3,000."""
    model = mc.Target(lambda x: np.logaddexp(-x @ x / 2, 2.4 - (x - 4) @ (x - 4) / 0.18), 2, grad=grad)
    searches = (find_peaks(model, np.random.default_rng(seed), bool(grad), 8) for seed in range(20))
    assert sum(any(np.abs(peak.point - 4).max() < 1 for peak in peaks) for peaks in searches) >= 15


def test_a_mode_that_holds_no_mass_gets_no_chain_though_it_is_the_highest():
    model = mc.Target(lambda x: np.logaddexp(-0.5 * (x @ x) / 4, 5 - 50 * (x - 1.5) @ (x - 1.5) * 100), 8, grad="auto")
    assert_moments(mc.sample(model, rng=0), 0, 2)


def test_a_peak_that_is_only_rounding_error_gets_no_chain():
    """A beta-binomial, whose log gammas cancel to noise at a concentration of 1e15. Most seeds climb up there."""
    hits = np.array([18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7])

    def logp(x):
        a, b = np.exp(x[1]) * special.expit(x[0]), np.exp(x[1]) * special.expit(-x[0])
        return (
            x[1] - 2.5 * np.logaddexp(0, x[1]) + np.sum(special.betaln(a + hits, b + 45 - hits) - special.betaln(a, b))
        )

    model = mc.Target(logp, 2, grad="auto")
    for seed in range(10):
        assert all(peak.point[1] < 25 for peak in find_peaks(model, np.random.default_rng(seed), True, 8))


def test_a_peak_that_is_only_a_few_digits_wide_is_not_taken_for_rounding():
    density = mc.Target(lambda x: -0.5 * (x[0] - 1e15) ** 2, 1, grad="auto").density
    (peak,) = climb_from(density, [np.array([1e15 + 3])], np.ones(1))
    assert peak.point[0] == pytest.approx(1e15, rel=0, abs=10)


def test_an_improper_plateau_is_found():
    with pytest.raises(ValueError, match="improper"):
        mc.sample(mc.Target(lambda x: np.log(np.exp(-(x[0] ** 2) / 2) + 1e-6), 1), rng=0)


def test_mass_within_rounding_of_a_bound_is_reported():
    posterior = sample_quietly(mc.Target(lambda x: -0.95 * np.log1p(-x[0]), 1, bounds=[(0, 1)]), rng=0)
    assert "within rounding of a bound" in posterior.problems[-1]


@pytest.mark.parametrize("unit", [1e29, 1e-29])
def test_units_do_not_matter(unit):
    """False alarms: 1 seed in 5,000."""
    model = mc.Target(lambda x: -0.5 * (x[0] / unit - 20) ** 2 - 0.5 * x[1] ** 2, 2, grad="auto")
    assert_moments(mc.sample(model, rng=0), [20 * unit, 0], [unit, 1])
    np.testing.assert_allclose(mc.variational.laplace(model, rng=0).mean / [unit, 1], [20, 0], atol=0.1)


def test_counts_near_ten_trillion():
    """False alarms: 1 seed in 10,000."""
    y = np.random.default_rng(0).poisson(1e13, 200)
    model = mc.Program(lambda m: m.observe("y", mc.dist.Poisson(np.exp(m.param("a", mc.dist.Normal(0, 50)))), y))
    assert_moments(mc.sample(model, rng=0), np.log(y.mean()), y.sum() ** -0.5)


def test_modes_of_tall_data_are_sought_on_a_subsample():
    rng, sizes = np.random.default_rng(0), []
    t = rng.uniform(0, 5, 100_000)

    def loglik(theta, t, y):
        sizes.append(len(t))
        residuals = y - np.sin(theta[0] * t)
        return -0.5 * residuals**2, (residuals * t * np.cos(theta[0] * t))[:, None]

    data = t, np.sin(3 * t) + rng.normal(size=len(t))
    model = mc.DataTarget(loglik, data, 1, logprior=lambda theta: (-theta @ theta / 50, -theta / 25))
    assert sample_quietly(model, mc.sgmcmc.SGHMC(), draws=100, rng=0).draws.mean() == pytest.approx(3, abs=0.02)
    assert sum(sizes) < 300 * len(t)


def test_chains_that_start_on_a_cliff_arrive():
    """Where the moving average is explosive, the log density falls to -1e80."""
    y = mc.graph.recurrence(0.9, 0.2 * np.random.default_rng(0).standard_normal(200))

    def arma(x):
        errors = mc.graph.recurrence(-x[1], y[1:] - x[0] * y[:-1])
        return -0.5 * errors @ errors * np.exp(-2 * x[2]) - len(errors) * x[2]

    model = mc.Target(arma, 3, grad="auto")
    assert [mc.sample(model, rng=seed).problems for seed in range(5)] == [[]] * 5


def test_a_subsample_does_not_choose_between_modes_that_only_all_the_rows_tell_apart():
    """The signs fit alike but for 40 rows, of which a subsample has few, and each of those favours either."""
    rng = np.random.default_rng(0)
    y = 3 + rng.normal(size=60_000)
    votes = np.r_[np.ones(24), -np.ones(16), np.zeros(len(y) - 40)]

    def loglik(theta, y, votes):
        return -0.5 * (y - theta[0] ** 2) ** 2 + 4 * votes * theta[0]

    model = mc.DataTarget(loglik, (y, votes), 1, logprior=lambda theta: -theta @ theta / 8, grad="auto")
    for seed in range(8):
        assert sample_quietly(model, mc.mcmc.NUTS(), draws=4, warmup=4, rng=seed).draws.min() > 0
        assert mc.variational.laplace(model, rng=seed).mean[0] > 0
