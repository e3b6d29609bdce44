"""The confidence sampler, delayed acceptance with a user's surrogate, and consensus."""

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from bench.datasets.tall import simulate, with_levels
from tests.support.checks import assert_moments, ignoring_problems, sample_quietly
from tests.support.tall_grid import LIMIT, assert_agree, long_run, moment_errors, small_problem
from tests.support.targets import FAMILIES, glm_data, standard_normal


def errors_in_sds(posterior, reference):
    """The worst error of a mean, in sds, and of an sd, relatively."""
    found, true = posterior.summary(), reference.summary()
    return np.abs((found["mean"] - true["mean"]) / true["sd"]).max(), np.abs(found["sd"] / true["sd"] - 1).max()


@pytest.mark.parametrize("refresh", [None, 3])
@pytest.mark.parametrize("family", ["logistic", "gamma"])
def test_confidence_matches_quadrature_where_it_must_often_read_all_rows(family, refresh):
    """Its bias at this delta is far below the Monte Carlo error. False alarms: 1 seed in 10,000."""
    model, moments = small_problem(family, family == "gamma")
    posterior = long_run(model, mc.tall.Confidence(0.01, refresh=refresh), draws=2500)
    assert moment_errors(posterior, moments).max() < LIMIT


@pytest.mark.parametrize("refresh", [None, 50])
@pytest.mark.parametrize("family", ["logistic", "gamma"])
def test_confidence_subsamples_tall_data(family, refresh):
    """The limits are six Monte Carlo errors. False alarms: under 1 seed in 10,000."""
    model = mc.GLM(*simulate(20_000, 1, family, draw=lambda rng, shape: rng.uniform(-1, 1, shape)), family)
    posterior = mc.sample(model, mc.tall.Confidence(refresh=refresh), draws=500, warmup=20, rng=0)
    assert not posterior.exact
    assert max(errors_in_sds(posterior, mc.sample(model, draws=5000, rng=1))) < 0.17
    per_step = {name: values.sum() / posterior.stats["n_steps"].sum() for name, values in posterior.stats.items()}
    assert per_step["rows_read"] < 0.2 * model.n_rows
    assert per_step["full_passes"] >= (1 / refresh if refresh else 0)


def test_confidence_decides_as_full_data_metropolis_does():
    """One step from each of many starts. The first normal and exponential variates decide it, whatever is read."""
    model, n_chains, delta = mc.GLM(*simulate(8000, 1, intercept=-2), "logistic"), 1000, 0.1
    init = mc.sample(model, draws=n_chains, rng=0).draws[0]
    early, full = (
        sample_quietly(
            model, mc.tall.Confidence(level, steps_per_draw=1), chains=n_chains, draws=1, warmup=0, init=init, rng=1
        )
        for level in (delta, 1e-300)
    )
    # Each chain's first pass builds its proxy.
    assert (early.stats["full_passes"] == 1).mean() > 0.5
    assert (full.stats["full_passes"] == 2).mean() > 0.9
    assert (early.draws != full.draws).any(axis=2).mean() < delta / 10


def student(x):
    return -3 * np.log1p(x[0] ** 2 / 5)


def test_the_safeguard_frees_a_chain_from_a_light_tailed_surrogate():
    model, surrogate = mc.Target(student, 1), mc.Target(lambda x: -0.5 * x[0] ** 2, 1)
    moved = {}
    for safeguard in (0.5, 1e-300):
        method = mc.tall.DelayedAcceptance(surrogate, safeguard=safeguard)
        moved[safeguard] = sample_quietly(model, method, init=[300.0], warmup=0, draws=50, rng=0).stats[
            "acceptance_rate"
        ]
    assert moved[0.5].mean() > 0.25
    assert moved[1e-300].mean() < 0.02


def test_delayed_acceptance_is_exact_with_a_wrong_surrogate_and_bounds():
    """False alarms: 1 seed in 10,000."""
    bounds = [(0, None), (None, None)]
    model = mc.Target(lambda x: 2 * np.log(x[0]) - x[0] - 0.5 * (x[1] - 100) ** 2, 2, bounds=bounds)
    surrogate = mc.Target(lambda x: -x[0] / 2 - 0.3 * (x[1] - 100.5) ** 2 if x[0] < 6 else -np.inf, 2, bounds=bounds)
    posterior = mc.sample(model, mc.tall.DelayedAcceptance(surrogate), draws=2000, rng=0)
    assert_moments(posterior, [3, 100], [3**0.5, 1])


def test_a_glm_on_fewer_rows_is_a_surrogate_despite_its_other_standardisation():
    """False alarms: 1 seed in 10,000."""
    model, (mean, sd, _) = small_problem("poisson")
    X, y = model.design.X[:100], model.response.y[:100]
    surrogate = mc.GLM(np.vstack([X, [[40.0]]]), np.append(y, 0), "poisson", weights=[1] * 100 + [1e-30])
    posterior = mc.sample(model, mc.tall.DelayedAcceptance(surrogate), rng=0)
    assert_moments(posterior, mean, sd)
    assert posterior.stats["full_passes"].sum() < 0.4 * posterior.stats["n_steps"].sum()


@pytest.mark.parametrize("family", ["negative_binomial", "gaussian"])
def test_delayed_acceptance_takes_any_family(family):
    """On the log scale, since a negative binomial's shape has no mean. False alarms: 1 seed in 10,000."""
    model = mc.GLM(*glm_data(family, 100, 1), family)
    runs = mc.sample(model, mc.tall.DelayedAcceptance(), rng=0), mc.sample(model, rng=1)
    assert_agree(*(mc.diagnostics.describe_chains(model.unconstrain(run.draws)) for run in runs))


def test_a_surrogates_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        mc.sample(standard_normal(1), mc.tall.DelayedAcceptance(mc.Target(lambda x: 1 / 0, 1)))


@pytest.mark.parametrize("family", FAMILIES)
def test_consensus_is_close_when_shards_are_nearly_gaussian(family):
    """A strong prior, which would show if every shard had all of it. The limit is over five Monte Carlo errors."""
    model = mc.GLM(*glm_data(family, 3000, 1), family, prior_scale=0.03)
    with pytest.warns(mc.ConvergenceWarning, match="conflicts with the data"):
        posterior, whole = mc.tall.consensus(model, 3, rng=0), mc.sample(model, rng=1)
    assert len(posterior.problems) == 1
    assert (posterior.method, posterior.exact, posterior.names) == ("Consensus", False, model.names)
    mean_error, sd_error = errors_in_sds(posterior, whole)
    assert mean_error < 0.3
    assert sd_error < 0.1
    assert posterior.stats["rows_read"].shape == (4, 1000)


def test_consensus_splits_the_prior_of_sigma_too():
    """Forty whole Jacobians of log sigma would move it by 0.6 sd. Shards' skewness gives about 0.2."""
    y = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    model = mc.GLM(np.empty((2000, 0)), y, "gaussian")
    posterior, exact = mc.tall.consensus(model, 40, rng=0), mc.sample(model, rng=1)
    assert errors_in_sds(posterior, exact)[0] < 0.4


def test_consensus_is_corrected_for_a_rare_level():
    """Uncorrected, an sd is over 15% off. False alarms: 1 seed in 500."""
    model = mc.GLM(*with_levels(10_000, 2, 1, 12), "logistic")
    assert errors_in_sds(mc.tall.consensus(model, 8, threads=1, rng=0), mc.sample(model, rng=1))[1] < 0.15


@pytest.mark.slow
def test_consensus_of_more_shards_than_a_level_has_rows():
    """Uncorrected, the mean is 2 sds off. The limits are five Monte Carlo errors. False alarms: 1 seed in 500."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(20_000), np.arange(20_000) < 30])
    model = mc.GLM(X, X @ [1, -2] + rng.logistic(size=20_000) > 0, "logistic")
    with ignoring_problems():  # one of so many shards may have an R-hat just over its limit
        result = mc.tall.consensus(model, 32, threads=1, rng=1)
    assert not any("could not be matched" in problem for problem in result.problems)
    mean_error, sd_error = errors_in_sds(result, mc.sample(model, rng=0))
    assert mean_error < 0.25
    assert sd_error < 0.15


def test_consensus_settles_on_a_level_with_one_event():
    """Whole corrections swing ever wider here. The limits are five Monte Carlo errors. False alarms: 1 seed in 500."""
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.standard_normal(4000), rng.random(4000) < 0.004])
    model = mc.GLM(X, rng.poisson(np.exp(X @ [0.3, -2] - 1)), "poisson")
    with pytest.warns(mc.ConvergenceWarning):  # of the shards, most of which have no event
        result = mc.tall.consensus(model, 10, draws=400, threads=1, rng=0)
    assert not any("could not be matched" in problem for problem in result.problems)
    assert max(errors_in_sds(result, mc.sample(model, threads=1, rng=0))) < 0.3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: mc.tall.Confidence(1), ValueError, "delta must be positive and below 1"),
        (lambda m: mc.tall.Confidence(refresh=0), ValueError, "refresh"),
        (lambda m: mc.tall.Firefly(2), ValueError, "flip_rate"),
        (lambda m: mc.tall.Firefly(steps_per_draw="3"), TypeError, "steps_per_draw"),
        (lambda m: mc.tall.DelayedAcceptance(safeguard=2), ValueError, "at most 1"),
        (lambda m: mc.tall.DelayedAcceptance(student), TypeError, r"fastmc\.Target"),
        (lambda m: mc.sample(m, mc.tall.Firefly()), ValueError, "that is logistic"),
        (lambda m: mc.sample(standard_normal(1), mc.tall.DelayedAcceptance()), ValueError, "Pass surrogate="),
        (lambda m: mc.sample(m, mc.tall.DelayedAcceptance(standard_normal(3))), ValueError, "has 3 parameters"),
        (
            lambda m: mc.sample(m, mc.tall.DelayedAcceptance(standard_normal(2, bounds=[(-9, None)] * 2))),
            ValueError,
            "the model's bounds",
        ),
        (lambda m: mc.tall.consensus(m, 51), ValueError, "shards can be at most 50"),
        (lambda m: mc.tall.consensus(m, 2, draws=2), ValueError, "needs 20 draws"),
        (lambda m: mc.tall.consensus(standard_normal(1), 2), TypeError, "takes a GLM"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(mc.GLM(*glm_data("poisson", 50, 1), "poisson"))


@pytest.mark.parametrize("name", ["Subsampling", "Confidence", "Firefly", "DelayedAcceptance", "consensus"])
def test_groups_are_refused(name):
    model, method = mc.GLM(*simulate(50, 1), "logistic", groups=np.arange(50) % 3), getattr(mc.tall, name)
    with pytest.raises(ValueError, match=f"{name} needs .* without groups"):
        method(model, 2) if name == "consensus" else mc.sample(model, method())
