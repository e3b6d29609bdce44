"""Unless a test says otherwise, estimates must lie within five of their own standard errors. With those taken
from 20 islands, a comparison raises a false alarm for 1 seed in 10,000.
"""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from bench.baseline import smc as baseline
from bench.problems import flights, logistic_data
from fastmc.geometry.normal import MultiNormal
from fastmc.importance import gradient_sample, sample, smc
from fastmc.importance.evaluation import working_on
from fastmc.importance.mixture import Mixture
from fastmc.importance.particles import Particles
from fastmc.importance.proposals import read_proposal
from fastmc.linear.families import FAMILIES
from tests.support.evidence import (
    Regression,
    bounded,
    by_quadrature,
    grouped_glm,
    quietly,
    small_glm,
    two_modes,
)

G = Regression()
NORMAL = mc.Target(lambda x: (-0.5 * x @ x, -x), 2, grad=True)


def assert_estimates(result, log_evidence, mean, sd):
    summary = result.summary()
    assert abs(result.log_evidence - log_evidence) < 5 * result.log_evidence_se < 0.75
    assert (np.abs(summary["mean"] - mean) < 5 * summary["mcse"]).all()
    assert (summary["mcse"] < 0.1 * sd).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.15)


@pytest.mark.vector
@pytest.mark.parametrize("grad", [True, None])
def test_smc_on_a_conjugate_regression(grad):
    """0.3 is over four sds. False alarms: about 1 seed in 1,000, over 11 comparisons."""
    result = smc(G.model(grad), start=G.prior, rng=0)
    assert_estimates(result, G.log_evidence, G.mean, G.sd)
    assert abs(result.log_evidence - G.log_evidence) < 0.3
    assert result.stats["gradient_share"].any() == bool(grad)


@pytest.mark.slow
def test_the_interval_for_the_evidence_covers():
    """A true rate of 94% falls below 88% of 200 for under 1 seed in 1,000."""
    model = G.compiled()
    runs = [smc(model, start=G.prior, threads=1, rng=seed) for seed in range(200)]
    signed = np.array([run.log_evidence - G.log_evidence for run in runs])
    errors = np.abs(signed)
    covered = np.mean(errors < 1.96 * np.array([run.log_evidence_se for run in runs]))
    print(f"covered {covered:.3f}, mean error {signed.mean():.3f}, largest {errors.max():.3f}")
    assert 0.88 <= covered < 0.995
    assert np.mean(errors < 0.3) > 0.99


@pytest.mark.parametrize("share", [0.5, 0.2])
@pytest.mark.parametrize("method", [smc, gradient_sample])
def test_both_modes_are_found_from_a_wide_start(method, share):
    """0.05 is four sds of the share. False alarms: about 1 seed in 5,000."""
    result = method(two_modes(share), start=stats.norm(0, 15), rng=1)
    assert result.weights @ (result.points[:, 0] < 6) == pytest.approx(share, abs=0.05)
    assert abs(result.log_evidence) < 5 * result.log_evidence_se


@pytest.mark.parametrize("family", FAMILIES)
def test_smc_from_the_prior_of_a_glm(family):
    """Against quadrature. False alarms: about 1 seed in 2,500."""
    model = small_glm(family)
    assert_estimates(smc(model, threads=1, rng=2), *by_quadrature(model))


def test_smc_reaches_the_neck_of_a_close_fit():
    """Without moves along the funnel, the log evidence is about 10 too low. False alarms: 1 seed in 1,000."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 2))
    model = mc.GLM(X, X @ [0.5, -0.3] + 0.01 * rng.standard_normal(40), "gaussian")
    assert_estimates(smc(model, threads=1, rng=0), *by_quadrature(model, nodes=7))


def test_a_proposal_that_is_zero_where_the_target_has_mass_is_reported():
    """Each misses over 8% of the mass, and the last under 1e-5. False alarms: under 1 seed in 10,000."""
    for proposal in (stats.expon(), stats.uniform(-2, 4)):
        with pytest.warns(mc.ConvergenceWarning, match="mass where the proposal has none"):
            sample(NORMAL, proposal, rng=0)
    assert sample(NORMAL, stats.uniform(-5, 10), rng=0).problems == []


def test_smc_agrees_with_the_numpy_baseline():
    """With an uncentred intercept prior. The baseline's sd is 0.03, and ours less. False alarms: 1 seed in 10,000."""
    X, y = logistic_data(100, 2)
    X += 2
    loglik = baseline.logistic_likelihood(np.column_stack([np.ones(100), X]), y)
    _, expected, _ = baseline.smc(loglik, 3, 2.5, 4000, 10, np.random.default_rng(3))
    result = smc(mc.GLM(X, y, "logistic", prior_scale=2.5), threads=1, rng=3)
    assert abs(result.log_evidence - expected) < 0.15


@pytest.mark.parametrize("method", ["sample", "smc", "gradient_sample"])
def test_bounds_and_a_proposal_that_spills_over_them(method):
    """False alarms: about 1 seed in 2,500."""
    model, mean, sd, log_evidence = bounded()
    wide = stats.multivariate_t(mean, np.diag(2 * sd**2), df=4)
    result = (
        sample(model, wide, rng=4)
        if method == "sample"
        else quietly(getattr(mc.importance, method), model, start=wide, rng=4)
    )
    assert_estimates(result, log_evidence, mean, sd)


def test_a_scipy_proposal_for_a_glm():
    """The Jacobians of the column scales and of sigma both enter. False alarms: 1 seed in 100,000."""
    model = small_glm("gaussian")
    log_evidence, mean, sd = by_quadrature(model)
    assert_estimates(sample(model, stats.t(5, mean, 1.5 * sd), 8000, rng=5), log_evidence, mean, sd)


def test_a_grouped_glm_is_a_general_model():
    """A copy of the model takes the route through the user's scale, and must give the same weights."""
    model = grouped_glm()
    fitted = quietly(mc.variational.fit, model, rng=6)
    direct, indirect = (quietly(sample, own, fitted, 300, rng=6) for own in (model, grouped_glm()))
    np.testing.assert_allclose(direct.stats["log_weights"], indirect.stats["log_weights"])
    expected = model.log_density(direct.points[0])[0] - fitted.logpdf(direct.points[0])
    assert direct.stats["log_weights"][0] == pytest.approx(expected)


@pytest.mark.parametrize("start", [None, G.prior])
def test_gradient_sampling_on_a_conjugate_regression(start):
    """False alarms: 1 seed in 100,000."""
    result = gradient_sample(G.model(), start=start, rounds=10, rng=7)
    assert_estimates(result, G.log_evidence, G.mean, G.sd)
    assert result.ess > 0.6 * len(result.points)  # a drift downhill, or none, gives under a third


def test_moves_learn_their_scale_and_use_the_gradient():
    """Where a normal fits the particles badly, short gradient moves must take over from long blind ones."""
    model = mc.Target(lambda x: np.sum(x - np.exp(x)), 30, grad="auto")
    result = smc(model, start=stats.norm(-0.5, 1.5), particles=400, threads=1, rng=8)
    assert result.stats["angle"][-1] < 1
    assert result.stats["gradient_share"][-1] > 0.7
    assert abs(result.log_evidence) < 5 * result.log_evidence_se


def test_scale_and_position_do_not_matter():
    """False alarms: about 1 seed in 3,000."""
    mean, sd = np.array([1.7e9, 0]), np.array([1e3, 1e-9])
    model = mc.Target(lambda x: -0.5 * (((x - mean) / sd) ** 2).sum(), 2)
    result = smc(model, start=stats.cauchy(mean, 30 * sd), particles=1000, rng=9)
    assert_estimates(result, np.log(2 * np.pi * sd.prod()), mean, sd)


def test_nan_counts_as_outside_the_support_and_is_reported():
    """False alarms: 1 seed in 5,000."""
    model = mc.Target(lambda x: -0.5 * x[0] ** 2 if x[0] > 0 else np.nan, 1)
    for method in (sample, smc):
        with pytest.warns(mc.ConvergenceWarning, match="NaN at"):
            result = method(model, **{"start" if method is smc else "proposal": stats.norm(-2, 3)}, rng=10)
    assert_estimates(result, 0.5 * np.log(np.pi / 2), np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi))


def test_problems_are_reported():
    with pytest.warns(mc.ConvergenceWarning, match="mass where the start has none"):
        smc(NORMAL, start=stats.uniform(-1, 2), particles=200, rng=0)
    with pytest.warns(mc.ConvergenceWarning, match="gradient disagrees"):
        smc(mc.Target(lambda x: (-0.5 * x @ x, x), 2, grad=True), start=stats.norm(0, 2), particles=200, rng=0)
    stuck = quietly(smc, G.model(), start=stats.norm(0, 100), particles=60, moves=1, rng=0)
    assert "mixed poorly" in stuck.problems[0]
    assert "standard error" in stuck.problems[1]
    with pytest.warns(mc.ConvergenceWarning, match="Pareto k|One draw"):
        sample(G.model(), G.prior, rng=0)


@pytest.mark.parametrize("method", [smc, gradient_sample])
def test_an_improper_target_ends_in_an_error_or_a_problem(method):
    model = mc.Target(lambda x: (-np.logaddexp(0, -x[0]), 0.5 - 0.5 * np.tanh(x / 2)), 1, grad=True)
    try:
        complaints = quietly(method, model, start=stats.norm(), particles=200 if method is smc else 100, rng=0).problems
    except ValueError as error:
        complaints = [message for message in [str(error)] if "improper" in message]
    assert complaints


def test_an_exception_in_a_move_reaches_the_caller():
    calls = iter(range(500))
    with pytest.raises(ZeroDivisionError):
        smc(mc.Target(lambda x: -x @ x + 0 / (next(calls) - 300), 2), start=stats.norm(), particles=200, threads=2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: smc(NORMAL), ValueError, "start="),
        (lambda: smc(lambda x: 0), TypeError, "Target"),
        (lambda: smc(NORMAL, start=np.zeros(2)), TypeError, "rvs and logpdf"),
        (lambda: smc(NORMAL, start=[stats.norm()]), ValueError, "lists 1 distributions, but the model has 2"),
        (lambda: smc(NORMAL, start=[stats.norm(), stats.poisson(3)]), TypeError, r"start\[1\] must be a continuous"),
        (lambda: smc(NORMAL, start=[G.prior, stats.norm()]), ValueError, r"start\[0\] must be .* a single number"),
        (lambda: smc(NORMAL, start=stats.norm(), executor=4), TypeError, "executor must be"),
        (lambda: smc(NORMAL, start=G.prior), ValueError, "shape"),
        (lambda: smc(NORMAL, start=stats.norm(), particles=10), ValueError, "at least 40"),
        (lambda: smc(NORMAL, start=stats.norm(), particles=10**12), ValueError, "GB"),
        (lambda: smc(NORMAL, start=stats.norm(), ess_fraction=1), ValueError, "below 1"),
        (lambda: smc(mc.Target(sum, 5000), start=stats.norm()), ValueError, "at most 1,000"),
        (lambda: smc(mc.Target(lambda x: -np.inf, 1), start=stats.norm()), ValueError, "zero at all"),
        (lambda: sample(mc.Target(lambda x: np.inf, 1), stats.norm()), ValueError, r"\+inf"),
        (lambda: sample(NORMAL, stats.norm(), 10**12), ValueError, "GB"),
        (lambda: gradient_sample(G.model(None)), ValueError, "needs a gradient"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.slow
def test_evidence_and_ep_on_flights():
    """The samplers' own errors are under 0.02 sd. False alarms: about 1 seed in 1,000."""
    model = mc.GLM(*flights(), "logistic")
    fitted = mc.variational.expectation_propagation(model, rng=0)
    weighted, tempered = sample(model, fitted, rng=1), smc(model, start=fitted, rng=2)
    assert max(weighted.log_evidence_se, tempered.log_evidence_se) < 0.1
    difference = weighted.log_evidence - tempered.log_evidence
    assert abs(difference) < 5 * np.hypot(weighted.log_evidence_se, tempered.log_evidence_se)
    exact = mc.sample(model, mc.mcmc.NUTS(), draws=2000, rng=3).summary()
    worst = np.abs((fitted.mean - exact["mean"]) / exact["sd"]).max()
    print(weighted.log_evidence, weighted.log_evidence_se, tempered.log_evidence_se, worst, weighted.problems)
    assert worst < 0.05


def test_a_gradient_is_computed_only_for_the_moves_that_use_it():
    """Blind moves serve a normal at half the cost. False alarms: 1 seed in 10,000."""
    calls = []
    model = mc.Target(lambda x: -0.5 * x @ x, 2, grad=lambda x: calls.append(0) or -x)
    result = smc(model, start=stats.norm(0, 5), particles=400, rng=12)
    assert 0 < len(calls) < 0.5 * result.stats["evaluations"]
    assert abs(result.log_evidence - np.log(2 * np.pi)) < 5 * result.log_evidence_se


@pytest.mark.parametrize("lazy", [True, False])
def test_the_moves_leave_a_tempered_target_invariant(lazy):
    """Halfway between two laws of log gammas lies a third, which is drawn exactly. False alarms: 1 seed in 3,000."""
    logp, grad = lambda x: (x - 3 * np.exp(x)).sum(), lambda x: 1 - 3 * np.exp(x)
    model = mc.Target(logp, 2, grad=grad) if lazy else mc.Target(logp, 2, grad="auto")
    n, start, halfway = 3000 if lazy else 40_000, stats.loggamma(2), stats.loggamma(1.5, loc=-np.log(2))
    exact, rng = halfway.rvs((n, 2), random_state=14), np.random.default_rng(15)
    factors = np.array([[[0.5, 0], [0.4, 0.3]], [[1.5, 0], [-1, 0.8]], [[0.4, 0], [0, 2]]])
    wrong = Mixture(np.array([0.6, 0.3, 0.1]), np.array([[0.5, 0], [-1, -2], [-2, 1]]), factors)
    with working_on(model, "moves", 1, False) as job:
        particles = Particles(job, read_proposal(model, start, "start"), exact.copy(), None, rng)
        particles.beta, particles.mixtures = 0.5, [wrong, wrong]
        places = particles.places(exact)
        for _ in range(15):
            particles.sweep(places, np.column_stack([rng.uniform(0.2, 1.57, n), rng.random((n, 2)) < 0.5]))
    points = particles.states.points
    assert (points != exact).mean() > 0.9
    assert stats.kstest(points.ravel(), halfway.cdf).pvalue > 1e-4
    assert stats.ttest_1samp(halfway.logpdf(points.ravel()), -halfway.entropy()).pvalue > 1e-4
    assert stats.pearsonr(*points.T).pvalue > 1e-4


def test_the_moves_leave_a_target_with_a_ceiling_invariant():
    """Exact draws come from the start by rejection, and half lie above the ceiling. False alarms: 1 seed in 10,000."""
    model, rng = mc.Target(lambda x: -2 * x @ x, 2, grad="auto"), np.random.default_rng(19)
    start, ceiling = MultiNormal(np.zeros(2), np.eye(2)), np.log(2 * np.pi) - 1
    draws = rng.standard_normal((60_000, 2))
    exact, other = np.array_split(draws[0.7 * (1.5 * (draws**2).sum(axis=1) - 1) < rng.exponential(size=60_000)], 2)
    with working_on(model, "moves", 1, False) as job:
        particles = Particles(job, start, exact.copy(), 8, rng)
        particles.beta, particles.ceiling = 0.7, ceiling
        particles.move(0.7)
    assert (particles.states.points != exact).mean() > 0.9
    assert stats.ks_2samp((particles.states.points**2).sum(axis=1), (other**2).sum(axis=1)).pvalue > 1e-4


def test_a_walk_on_the_users_scale_leaves_a_bounded_target_invariant():
    """False alarms: 1 seed in 10,000."""
    model = mc.Target(lambda x: np.sum(2 * np.log1p(-x)), 2, grad="auto", bounds=[(0, 1)] * 2)
    exact = model.space.unconstrain(stats.beta(1, 3).rvs((4000, 2), random_state=20))
    with working_on(model, "moves", 1, False) as job:
        particles = Particles(job, None, exact.copy(), None, np.random.default_rng(21))
        particles.beta, particles.walk_size = 1, 1
        for _ in range(15):
            particles._walk()
    assert (particles.states.points != exact).mean() > 0.9
    assert stats.kstest(model.space.constrain(particles.states.points).ravel(), stats.beta(1, 3).cdf).pvalue > 1e-4


def test_a_mixtures_density_is_that_of_its_t_components():
    rng = np.random.default_rng(16)
    mixture = Mixture(np.array([0.7, 0.3]), rng.normal(size=(2, 3)), np.tril(rng.uniform(0.5, 1, (2, 3, 3))))
    points, log_density = mixture.draw(50, rng)
    parts = zip(mixture.shares, mixture.means, mixture.factors, strict=True)
    expected = sum(share * stats.multivariate_t(mean, f @ f.T, mixture.df).pdf(points) for share, mean, f in parts)
    np.testing.assert_allclose(log_density, np.log(expected))


def test_a_list_gives_each_parameter_its_own_start():
    """False alarms: about 1 seed in 2,500."""
    model, mean, sd, log_evidence = bounded()
    start = [mc.dist.Gamma(2, 0.3), stats.uniform(1, 2), stats.norm(-5, 6)]
    assert_estimates(smc(model, start=start, rng=17), log_evidence, mean, sd)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, pytest.param(ProcessPoolExecutor, marks=pytest.mark.slow)])
def test_an_executor_does_the_evaluations_and_changes_nothing(pool):
    class Counting(pool):
        tasks = 0

        def submit(self, *args, **kwargs):
            self.tasks += 1
            return super().submit(*args, **kwargs)

    run = partial(quietly, smc, G.model(), start=G.prior, particles=60, moves=2, rng=18)
    with Counting(2) as executor:
        remote, local = run(executor=executor), run()
    assert executor.tasks >= local.stats["evaluations"] / 2
    np.testing.assert_array_equal(remote.points, local.points)
    assert remote.log_evidence == local.log_evidence


@pytest.mark.parametrize(
    ("family", "priors", "is_from_data"),
    [
        ("logistic", {}, True),
        ("logistic", {"prior_scale": {"x": 1}}, True),
        ("logistic", {"prior_scale": {"x": 1, "centred Intercept": 1}}, True),  # its mean is still that of y
        ("gaussian", {"prior_scale": 1}, True),
        ("logistic", {"prior_scale": 1}, False),
        ("gaussian", {"prior_scale": {"Intercept": 1, "x": 1, "sigma": 1}}, False),
    ],
)
def test_an_evidence_that_rests_on_priors_from_the_data_says_so(family, priors, is_from_data, recwarn):
    rng = np.random.default_rng(0)
    model = mc.GLM(rng.standard_normal(40), 1.0 * (rng.random(40) < 0.3), family, names=["x"], **priors)
    tempered = mc.importance.smc(model, particles=200, threads=1, rng=0)
    assert sum("cannot be compared" in str(warning.message) for warning in recwarn) == is_from_data
    assert not tempered.problems
    weighted = mc.importance.sample(model, stats.multivariate_t(tempered.mean(), tempered.cov()), 500, rng=0)
    for result in (tempered, weighted):
        assert ("cannot be compared" in str(result.summary())) == is_from_data
