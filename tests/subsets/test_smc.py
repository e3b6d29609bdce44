"""Sequential Monte Carlo on sets."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, gammaln, logsumexp

import fastmc as mc
from bench.baseline import subsets as baseline
from bench.subsets import housing, housing_model, reference_log_z
from fastmc import subsets
from fastmc._core.subsets.conditionals import Conditionals
from fastmc._core.subsets.sweeps import sweep
from fastmc.subsets.proposal import ConditionalsFitter
from tests.support.checks import sample_quietly
from tests.support.subsets import (
    CASES,
    N,
    all_masks,
    assert_evidence,
    assert_shares,
    case,
    curie_weiss,
    pairs_of,
    probabilities,
)


def curie_weiss_log_z(n, coupling):
    k = np.arange(n + 1)
    return logsumexp(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) - coupling * k * (n - k))


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("name", CASES)
def test_marginals_pairs_and_evidence_match_enumeration(name, size):
    """Shares get 6 standard errors of a quarter as many draws. False alarms: 1 seed in 50,000 for each case."""
    F, values = case(name, size)
    particles = 1000 if F.calls_python else 8000
    result = subsets.smc(F, particles=particles, threads=1, rng=0)
    exact = (probabilities(values) @ pairs_of(all_masks(N))).clip(0, 1)
    errors = np.abs(result.weights @ pairs_of(result.points) - exact)
    assert (errors <= 12 * np.sqrt(exact * (1 - exact) / particles) + 1e-9).all()
    assert_evidence(result, logsumexp(values))
    assert result.log_evidence_se < 5 / np.sqrt(particles)


def test_curie_weiss():
    """The marginals' standard error is about 0.008. False alarms: 1 seed in 50,000."""
    result = subsets.smc(curie_weiss(20, 0.5), rng=0)
    np.testing.assert_allclose(result.mean(), 0.5, atol=0.04)
    assert_evidence(result, curie_weiss_log_z(20, 0.5))
    assert result.log_evidence_se < 0.05
    assert result.stats["acceptance_rate"].min() > 0.5


def dpp(n):
    points = np.random.default_rng(0).random((n, 2))
    L = np.exp(-np.sum((points[:, None] - points) ** 2, axis=2) / 0.05) + 0.01 * np.eye(n)
    return subsets.LogDet(L), np.linalg.slogdet(L + np.eye(n))[1]


def test_gibbs_steps_alone_are_right(monkeypatch):
    """As with more than 2,000 items. False alarms: 1 seed in 50,000."""
    monkeypatch.setattr(subsets.particles, "MAX_FITTED_ITEMS", 0)
    for F, log_z in dpp(30), (case("g-prior")[0], logsumexp(case("g-prior")[1])):
        result = subsets.smc(F, particles=4000, rng=0)
        assert len(result.stats["acceptance_rate"]) == 0
        assert_evidence(result, log_z)


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("name", ["facility", "g-prior", "collinear"])
def test_a_sweep_leaves_a_tempered_distribution_invariant(name, size):
    """Exact draws stay exact and independent. False alarms: 1 seed in 100,000 for each case."""
    (F, values), rng, beta, count = case(name, size), np.random.default_rng(0), 0.4, 20_000
    log_start, every = -0.3 * (np.arange(N + 1.0) - 3) ** 2, all_masks(N)
    exact = probabilities(beta * values + (1 - beta) * log_start[every.sum(axis=1)])
    before = rng.choice(2**N, count, p=exact)
    masks, found, sizes = every[before], values[before], every[before].sum(axis=1)
    sweep(F.state(), masks.view(np.uint8), found, sizes, log_start, beta, size is not None, rng)
    after = masks @ (1 << np.arange(N))
    assert (after != before).mean() > 0.8
    assert_shares(pairs_of(masks).mean(axis=0), exact @ pairs_of(every), count)
    np.testing.assert_allclose(found, values[after], atol=1e-8)
    np.testing.assert_array_equal(sizes, masks.sum(axis=1))


def hard_gram_function(name):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(60, 9)) + 3
    X = np.column_stack([base, *(base[:, i:] * base[:, [i]] for i in range(9))])  # 54 nearly dependent columns
    y = X[:, :12] @ rng.normal(size=12) + rng.normal(size=60)
    grid = np.linspace(0, 1, 37)
    return {
        "products": lambda: subsets.VariableSelection(X, y, prior="normal", scale=30) + subsets.Modular(y[:54] / 50),
        "repeats": lambda: subsets.VariableSelection(np.column_stack([X[:, :20], X[:, :5], np.ones(60)]), y),
        "near repeats": lambda: subsets.VariableSelection(
            np.column_stack([base + 10.0**-k * rng.normal(size=base.shape) for k in (1, 2, 3, 4, 5)]), y
        ),
        "few rows": lambda: subsets.VariableSelection(X[:9], y[:9], g=1e4),
        "perfect fit": lambda: subsets.VariableSelection(X, X[:, 3] - X[:, 7], g=1e9),
        "smooth kernel": lambda: 0.8 * subsets.LogDet(1e6 * np.exp(-((grid[:, None] - grid) ** 2) / 0.02)),
        "one item": lambda: subsets.LogDet([[2.0]]),
    }[name]()


@pytest.mark.vector
@pytest.mark.parametrize(
    "name", ["products", "repeats", "near repeats", "few rows", "perfect fit", "smooth kernel", "one item"]
)
def test_a_sweep_by_elimination_decides_as_the_cholesky_factor_does(name):
    """A sum of two terms has no shortcut. The same random numbers must take both to the same sets."""
    F, count = hard_gram_function(name), 200
    masks = np.zeros((count, F.dim), np.uint8)
    for seed, beta in enumerate([0.1, 0.3, 0.9, 0.02]):
        ends = []
        for model in F, F / 2 + F / 2:
            moved, values, sizes = masks.copy(), F(masks > 0), masks.sum(axis=1, dtype=np.int64)
            log_start = -0.01 * np.arange(F.dim + 1.0) ** 2
            sweep(model.state(), moved, values, sizes, log_start, beta, False, np.random.default_rng(seed))
            ends.append(moved)
        np.testing.assert_array_equal(*ends)
        assert (ends[0] != masks).any()
        masks = ends[0]


def test_the_bar_counts_the_evaluations(capsys):
    counts = subsets.smc(case("cut")[0], particles=200, sweep_below=1, progress=True, rng=0).stats
    moves, stages = len(counts["acceptance_rate"]), len(counts["beta"]) - 2
    assert counts["n_evaluations"] == 200 * (1 + moves + stages)
    assert f"SMC, evaluations: {counts['n_evaluations']}" in capsys.readouterr().err


def test_values_too_large_to_tell_apart_are_reported():
    with pytest.warns(mc.ConvergenceWarning, match="rounding hides"):
        subsets.smc(subsets.Modular([1e30, 1, -1]), particles=1000, rng=0)


def test_a_constraint_that_rules_out_almost_every_set():
    """False alarms: 1 seed in 100,000."""
    F = subsets.SetFunction(lambda S: 0.0 if S.sum() <= 2 else -np.inf, 40)
    assert_evidence(subsets.smc(F, particles=3000, rng=0), np.log(1 + 40 + 780))
    with pytest.raises(ValueError, match="-inf or NaN at all 40"):
        subsets.smc(subsets.SetFunction(lambda S: -np.inf, 3), particles=40)


@pytest.mark.parametrize("size", [0, N])
def test_the_only_set_of_its_size(size):
    F, values = case("facility", size)
    assert subsets.smc(F, particles=41, rng=0).log_evidence == pytest.approx(values.max())


@pytest.mark.vector
def test_the_proposal_draws_as_it_scores():
    """False alarms: 1 seed in 100,000."""
    rng, masks = np.random.default_rng(0), all_masks(5)
    used = np.column_stack([np.tri(5, k=-1), np.ones((5, 2))]) > 0
    coefficients = 0.7 * rng.normal(size=used.shape) * used
    proposal = Conditionals(np.append(0, np.cumsum(used.sum(axis=1))), used.nonzero()[1].copy(), coefficients[used])
    counts = np.cumsum(masks, axis=1) - masks
    chances = expit(masks @ coefficients[:, :5].T + counts * coefficients[:, 5] + coefficients[:, 6])
    log_q = proposal.log_probabilities(masks.view(np.uint8))
    np.testing.assert_allclose(np.exp(log_q), np.where(masks, chances, 1 - chances).prod(axis=1), atol=2e-5)
    assert logsumexp(log_q) == pytest.approx(0, abs=1e-12)

    drawn, sizes, drawn_log_q = proposal.draw(100_001, rng)
    codes = drawn @ (1 << np.arange(5))
    assert_shares(np.bincount(codes, minlength=32) / len(codes), np.exp(log_q), len(codes))
    np.testing.assert_array_equal(sizes, drawn.sum(axis=1))
    np.testing.assert_allclose(drawn_log_q, log_q[codes], rtol=1e-14)


@pytest.mark.vector
def test_the_fit_learns_dependence_and_survives_separation():
    rng = np.random.default_rng(0)
    masks = rng.random((4096, 4)) < [0.5, 0, 0.2, 0]
    masks[:, 1], masks[:, 2] = masks[:, 0], masks[:, 2] ^ masks[:, 0]
    log_q = ConditionalsFitter(4).fit(masks.view(np.uint8), 1).log_probabilities(masks.view(np.uint8))
    assert -log_q.mean() == pytest.approx(
        np.log(2) + stats.bernoulli(masks[:, 2][masks[:, 0]].mean()).entropy(), abs=0.03
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"particles": 10}, "at least 40"), ({"particles": 10**13}, "GB"), ({"ess_fraction": 1}, "below 1")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        subsets.smc(case("cut")[0], **settings)


@pytest.mark.slow
def test_the_evidence_is_unbiased_and_its_interval_covers():
    """False alarms: 1 seed in 2,000."""
    F, log_z = dpp(60)
    results = [subsets.smc(F, particles=2000, rng=seed) for seed in range(60)]
    errors, reported = np.array([(r.log_evidence - log_z, r.log_evidence_se) for r in results]).T
    assert stats.ttest_1samp(np.exp(errors), 1).pvalue > 2e-4
    assert np.sum(np.abs(errors) < 2.09 * reported) >= 50


@pytest.mark.slow
def test_the_regression_with_104_columns():
    """The marginals' standard errors are at most 0.015, and that of log Z about 0.08. False alarms: 1 in 200."""
    X, y, prior = housing()
    F, plain = housing_model(X, y, prior), baseline.NormalSelection(X.to_numpy(), y, **prior)
    known = {"rm:rad": 1, "crim:nox": 1, "lstat": 0.975, "rm": 0.92, "nox:dis": 0.89, "chas": 0.67, "ptratio": 0.5}
    items = [F.names.index(name) for name in known]
    result, posterior = subsets.smc(F, rng=0), sample_quietly(F, draws=3000, rng=0)
    for inclusion in result.mean(), posterior.inclusion:
        np.testing.assert_allclose(inclusion[items], list(known.values()), atol=0.05)

    found = posterior.draws[0]
    values = plain(found) - plain(np.zeros((1, 104), bool)) - 104 * np.log(2)
    np.testing.assert_allclose(F(found), values, atol=1e-6)
    assert result.log_evidence == pytest.approx(reference_log_z(plain, posterior.draws), abs=0.3)


@pytest.mark.slow
def test_the_baselines_sample_the_same_distributions():
    """Each limit is at least five standard errors. False alarms: 1 seed in 100,000."""
    rng = np.random.default_rng(0)
    W = rng.random((N, 5))
    exact = probabilities((subsets.FacilityLocation(W) + subsets.Modular(-np.ones(N)))(all_masks(N))) @ all_masks(N)
    assert_shares(baseline.facility_gibbs_lockstep(W, 1, 300, 5000, rng).mean(axis=0), exact, 5000)
    assert_shares(np.mean([baseline.facility_gibbs(W, 1, 150, rng) for _ in range(1000)], axis=0), exact, 1000)

    X = rng.normal(size=(30, N)) + rng.normal(size=(30, 1))
    plain = baseline.NormalSelection(X, X[:, 0] + rng.normal(size=30), 1.0, 4, 1.0)
    marginals, log_mean, _ = baseline.binary_smc(plain, N, 20_000, rng)
    np.testing.assert_allclose(marginals, probabilities(plain(all_masks(N))) @ all_masks(N), atol=0.03)
    assert log_mean == pytest.approx(logsumexp(plain(all_masks(N))) - N * np.log(2), abs=0.05)
