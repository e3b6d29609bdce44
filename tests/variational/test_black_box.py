import itertools
import pickle

import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from fastmc._core.variational.control import controlled_gradient
from fastmc.variational import Bernoulli, Categorical, Factor, Gamma, Normal, black_box
from fastmc.variational.factors import FactorGraph
from tests.support.checks import z_limit
from tests.support.evidence import quietly


def log_normal(x, mean):
    return -0.5 * ((x - mean) ** 2 + np.log(2 * np.pi))


def test_each_device_cuts_the_variance_of_the_gradient():
    """mu ~ N(0, 1), z ~ N(mu, 1), y ~ N(z, 1), and q all N(0, 1). The gradient in the mean of z[0] is 2.

    The variances a draw are exact: 13 with the best control variate, 13 + (4 + log(2 pi) / 2)^2 = 37.2 without,
    and about 9e4 with no blanket. Tolerances are five standard errors. False alarms: under 1 seed in 10,000.
    """
    mu, z, rng = Normal("mu"), Normal("z", 100), np.random.default_rng(0)
    y = 2 * np.cos(np.arange(100))
    graph = FactorGraph(
        [Factor(lambda m: log_normal(m, 0), mu), Factor(log_normal, z[:], mu), Factor(log_normal, y, z[:])]
    )
    start = {latent: latent.initial for latent in graph.latents}
    scores, blankets = [], []
    for _ in range(100):
        drawn, blanket = graph.blankets(start, 1000, 100, rng)[z]
        scores.append(drawn.scores[0, :, 0])
        blankets.append(blanket[:, 0])
    scores, blankets = np.ravel(scores), np.ravel(blankets)
    assert (scores * blankets).var() == pytest.approx(37.2, rel=0.08)
    controlled = controlled_gradient(scores.reshape(1, 50, -1), blankets.reshape(50, -1))
    best = np.average(blankets, weights=scores**2)
    assert (scores * (blankets - best)).var() == pytest.approx(13, rel=0.12)
    assert 13 * 0.8 < 50 * controlled.var() < 13 * 1.5  # estimating a from 49 draws adds a fifth
    assert controlled.mean() == pytest.approx(2, abs=0.06)
    assert (scores[:5000] * graph.log_weights(start, 5000, rng)).var() == pytest.approx(9e4, rel=0.2)
    # Few draws show the bias of a control variate that includes its own draw: it would give 1.2.
    assert controlled_gradient(scores.reshape(1, 8, -1), blankets.reshape(8, -1)).mean() == pytest.approx(2, abs=0.08)


@pytest.mark.parametrize(
    ("latent", "log_density"),
    [
        (Normal("x", mean=1, sd=2), lambda x, p: stats.norm.logpdf(x, p[0], np.exp(p[1]))),
        (
            Gamma("x", concentration=0.3, rate=2),
            lambda x, p: stats.gamma.logpdf(x, np.exp(p[1]), 0, np.exp(p[0] - p[1])),
        ),
        (Categorical("x", 3, probabilities=[0.2, 0.1, 0.7]), lambda x, p: special.log_softmax(p)[x]),
        (Bernoulli("x", probability=0.2), lambda x, p: stats.bernoulli.logpmf(x, special.expit(p[1] - p[0]))),
    ],
)
def test_draws_densities_and_scores(latent, log_density):
    """Scores have mean zero only under the right law. False alarms: 1 seed in 10,000."""
    values, densities, scores = latent.draw(latent.initial, 20_000, np.random.default_rng(1))
    values, parameters = values[:, 0], latent.initial[0]
    np.testing.assert_allclose(densities[:, 0], log_density(values, parameters), atol=1e-9)
    for score, step in zip(scores[:, :, 0], 1e-6 * np.eye(len(parameters)), strict=True):
        slope = (log_density(values, parameters + step) - log_density(values, parameters - step)) / 2e-6
        np.testing.assert_allclose(score, slope, atol=1e-5)
        assert abs(score.mean()) < z_limit(3) * stats.sem(score)
    assert (values.mean(), values.std()) == pytest.approx(np.ravel(latent.moments(latent.initial)), rel=0.1)


def test_gamma_draws_of_tiny_concentration_stay_finite():
    latent = Gamma("x", concentration=1e-4)
    values, densities, scores = latent.draw(latent.initial, 100, np.random.default_rng(2))
    assert np.isfinite(np.log(values) + densities + scores).all()


@pytest.mark.parametrize("batch_size", [100, 2])
def test_the_gradient_is_unbiased_for_every_kind_of_argument(batch_size):
    """Against enumeration, with repeated, overlapping and label-driven reads. False alarms: 1 seed in 10,000."""
    rng = np.random.default_rng(3)
    s, z, t = Bernoulli("s", 4), Categorical("z", 2, 3), Bernoulli("t", 2)
    left, right, data = np.array([0, 1, 2, 2, 3]), np.array([1, 1, 3, 0, 3]), np.array([1.0, -2.0, 3.0])
    graph = FactorGraph(
        [
            Factor(lambda a, b: 2.0 * a * b - a, s[left], s[right]),
            Factor(lambda y, chosen, pair: y * chosen * pair.sum(axis=-1), data, t[z], s[[[0, 1], [2, 2], [3, 0]]]),
            Factor(lambda whole, one: 1.5 * whole[..., 0] * one, t, t[:]),
        ]
    )
    states = np.array(list(itertools.product([0, 1], repeat=9)))
    S, Z, T = states[:, :4], states[:, 4:7], states[:, 7:]
    logp = (2 * S[:, left] * S[:, right] - S[:, left]).sum(axis=1) + 1.5 * T[:, 0] * T.sum(axis=1)
    logp += (np.take_along_axis(T, Z, 1) * (S[:, [0, 2, 3]] + S[:, [1, 2, 0]])) @ data
    logits = rng.standard_normal(9)
    log_q = stats.bernoulli.logpmf(states, special.expit(logits)).sum(axis=1)
    expected = (np.exp(log_q) * (logp - log_q)) @ (states - special.expit(logits))

    places = {s: np.arange(4), z: np.arange(4, 7), t: np.arange(7, 9)}
    parameters = {latent: np.column_stack([0 * own, logits[own]]) for latent, own in places.items()}
    estimates = np.zeros((500, 9))
    for estimate in estimates:
        for latent, (drawn, blanket) in graph.blankets(parameters, 16, batch_size, rng).items():
            estimate[places[latent][drawn.elements]] = controlled_gradient(drawn.scores, blanket)[:, 1]
    assert (np.abs(estimates.mean(axis=0) - expected) < z_limit(9) * stats.sem(estimates)).all()
    assert stats.sem(estimates).max() < 0.04


@pytest.mark.parametrize("batch_size", [None, 40])
def test_a_mixture_with_discrete_labels_is_recovered(batch_size):
    """Against coordinate ascent. Tolerances are several times the stopping rule's; false alarms: 1 seed in 1,000."""
    rng = np.random.default_rng(4)
    labels = rng.integers(3, size=120)
    y = np.array([-4.0, 0.0, 5.0])[labels] + rng.standard_normal(120)
    means, variances = np.array([-3.0, 0.0, 3.0]), np.ones(3)
    mu, z = Normal("mu", 3, mean=means), Categorical("z", 3, 120)
    for _ in range(100):
        shares = special.softmax(y[:, None] * means - (means**2 + variances) / 2, axis=1)
        variances = 1 / (0.01 + shares.sum(axis=0))
        means = variances * (y @ shares)

    factors = [Factor(lambda m: -(m**2) / 200, mu[:]), Factor(log_normal, y, mu[z])]
    fitted = quietly(black_box, factors, batch_size=batch_size, rng=4)
    assert not any("converged" in problem for problem in fitted.problems)
    np.testing.assert_allclose(fitted.parameters["mu"]["mean"], means, atol=0.08)
    np.testing.assert_allclose(fitted.parameters["mu"]["sd"], np.sqrt(variances), rtol=0.3)
    np.testing.assert_allclose(fitted.parameters["z"]["probabilities"], shares, atol=0.15)
    assert (fitted.parameters["z"]["probabilities"].argmax(axis=1) == labels).mean() > 0.9


def test_a_posterior_in_the_family_is_matched_far_from_the_start():
    """At the optimum the gradient has no noise. False alarms: under 1 seed in 1,000."""
    rate, level, on = Gamma("rate"), Normal("level"), Bernoulli("on", (1, 2))
    counts = np.array([30, 41, 38, 35])
    fitted = quietly(
        black_box,
        [
            Factor(lambda y, r: y * np.log(r) - r, counts, rate),
            Factor(lambda x: -0.5 * ((x - 100) / 5) ** 2, level),
            Factor(lambda s: (s * [1.0, -2.0]).sum(axis=(2, 3)), on),
        ],
        tolerance=0.05,
        rng=5,
    )
    assert all("inconclusive" in problem for problem in fitted.problems)
    assert fitted.names == ["rate", "level", "on[0, 0]", "on[0, 1]"]
    exact = [stats.gamma(145, scale=0.25), stats.norm(100, 5), *map(stats.bernoulli, special.expit([1, -2]))]
    np.testing.assert_allclose(fitted.mean, [law.mean() for law in exact], rtol=0.01)
    np.testing.assert_allclose(np.diag(fitted.cov), [law.var() for law in exact], rtol=0.05)
    np.testing.assert_allclose(fitted.summary()["q97.5"], [law.ppf(0.975) for law in exact], rtol=0.01)
    log_evidence = special.gammaln(145) - 145 * np.log(4) + np.log(5 * (2 * np.pi) ** 0.5 * (1 + np.e) * (1 + np.e**-2))
    assert fitted.elbo == pytest.approx(log_evidence, abs=0.01)
    assert fitted.sample(7, rng=0).shape == (7, 4)


def test_nearly_equal_weights_do_not_excuse_a_wide_component():
    """The sd is 1.4 times too small, and k about 2. False alarms: 1 seed in 20, when a far draw cuts the ESS."""
    factor = Factor(lambda x: np.logaddexp(-(x**2) / 2, np.log(0.001) - x**2 / 200), Normal("x"))
    with pytest.warns(mc.ConvergenceWarning, match="inconclusive"):
        black_box(factor, rng=0)


def test_a_model_without_a_gradient():
    """The target is log-normal, so in the family. False alarms: under 1 seed in 1,000."""
    model = mc.Target(lambda x: -2 * (np.log(x[0]) - 3) ** 2 - np.log(x[0]), 1, bounds=[(0, None)])
    fitted = black_box(model, rng=6)
    assert fitted.mean[0] == pytest.approx(np.exp(3.125), rel=0.01)
    assert "not converged" in quietly(black_box, model, max_steps=20, rng=6).problems[0]


def test_a_fit_of_factors_pickles_without_them():
    fitted = quietly(black_box, Factor(lambda x: -(x**2), Normal("x", 2)[:]), max_steps=5, check_draws=100, rng=0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).sample(3, rng=0), fitted.sample(3, rng=0))


def test_a_function_may_overwrite_its_arguments():
    def spoil(y, x):
        values = -((y - x) ** 2)
        y[:], x[:] = 0, 0
        return values

    y, x = np.arange(3.0), Normal("x")
    runs = [quietly(black_box, [Factor(f, y, x)], max_steps=30, rng=7) for f in (spoil, lambda y, x: -((y - x) ** 2))]
    assert runs[0].elbo == runs[1].elbo
    assert y.sum() == 3


X = Normal("x", 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: black_box([]), TypeError, "Factor"),
        (lambda: black_box(lambda x: 0), TypeError, "Target"),
        (lambda: black_box([Factor(lambda x: -(x**2), X)]), ValueError, r"not \(draws, terms\)"),
        (lambda: black_box([Factor(lambda x: -(x.cumsum(axis=1) ** 2), X[:])]), ValueError, "mixes terms"),
        (lambda: black_box([Factor(lambda x: -((x - x.mean(axis=0)) ** 2), X[:])]), ValueError, "mixes terms or draws"),
        (lambda: black_box([Factor(lambda x: x - np.inf, X[:])]), ValueError, "Term 0 of the factor over 'x'"),
        (lambda: black_box([Factor(lambda x: -(x**2), X[:3])]), ValueError, r"No factor reads 'x\[3\]'"),
        (lambda: black_box([Factor(np.add, X[:], Normal("x"))]), ValueError, "Two variables"),
        (lambda: black_box([Factor(lambda x: 0 * x, X[:])], rng=0), ValueError, "improper"),
        (lambda: Factor(np.add, X[:], np.ones(3)), ValueError, "lengths"),
        (lambda: Factor(np.add, X[:], [1, 2, np.nan, 4]), ValueError, "row 2"),
        (lambda: X[[0, 4]], ValueError, "does not fit"),
        (lambda: X[0], TypeError, "first axis"),
        (lambda: X[Categorical("z", 3, 5)], ValueError, "4 categories"),
        (lambda: Normal("x", 3, sd=[1, 0, 1]), ValueError, "positive"),
        (lambda: Bernoulli("s", probability=1), ValueError, "below 1"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_steps_do_not_grow_with_the_rows():
    """Unpaired, the labels' noise keeps the centres from settling in 1,500. False alarms: 1 seed in 200."""
    y = np.repeat([-3.0, 3.0], 1500) + np.random.default_rng(0).standard_normal(3000)
    centres, labels = Normal("centres", 2, mean=[-1, 1]), Categorical("labels", 2, 3000)
    fitted = quietly(black_box, Factor(log_normal, y, centres[labels]), max_steps=1500, check_draws=500, rng=0)
    assert not any("converged" in problem for problem in fitted.problems)
    np.testing.assert_allclose(fitted.mean[:2], [y[:1500].mean(), y[1500:].mean()], atol=0.015)
    assert fitted.kl < 0.3  # 1, if wrong labels keep the chances at which they stopped being drawn
    np.testing.assert_allclose(fitted.sd[:2], 1500**-0.5, rtol=0.03)
