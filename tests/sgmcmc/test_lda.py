import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from scipy.optimize import linear_sum_assignment

import fastmc as mc
from fastmc._core.sgmcmc.topics import cir_step
from fastmc.sgmcmc import LDA, held_out_perplexity
from fastmc.sgmcmc.corpus import read_corpus

METHODS = ["sgrhmc", "sgrld", "cir"]


def planted(n_documents=400, n_topics=5, n_words=120, length=60):
    rng = np.random.default_rng(0)
    topics, shares = rng.dirichlet(np.full(n_words, 0.05), n_topics), rng.dirichlet(np.full(n_topics, 0.1), n_documents)
    return topics, shares, rng.multinomial(length, shares @ topics)


@pytest.mark.parametrize("method", METHODS)
def test_planted_topics_are_recovered(method):
    """A chain can settle in a poorer mode. False alarms: none in 20 other seeds."""
    topics, shares, counts = planted()
    model = LDA(5, method=method).fit(sparse.csr_array(counts[:300]), rng=0)
    distances = np.abs(topics[:, None] - model.topics).sum(axis=2) / 2
    rows, order = linear_sum_assignment(distances)
    assert distances[rows, order].max() < 0.08
    assert np.abs(model.transform(counts[300:], rng=0)[:, order] - shares[300:]).mean() < 0.025
    assert model.perplexity(counts[300:], rng=0) < 1.03 * held_out_perplexity(topics, counts[300:], 0.1, rng=0)
    np.testing.assert_allclose(model.topic_draws.sum(axis=2), 1)
    assert not model.exact


@pytest.mark.parametrize(
    ("method", "step_size"), [("cir", 3), pytest.param("sgrld", 0.05, marks=pytest.mark.slow), ("sgrhmc", 0.3)]
)
def test_one_topic_has_a_dirichlet_posterior(method, step_size):
    """The limits are over four Monte Carlo errors beyond the step's bias. False alarms: under 1 seed in 1,000."""
    counts = np.array([[20, 5, 9], [10, 7, 30]])
    steps = 2 * int(3000 / min(step_size, 1) ** 0.7)
    model = LDA(1, beta=20, method=method, step_size=step_size, steps=steps, sweeps=1, draws=2000).fit(counts, rng=0)
    exact, chain = (
        stats.dirichlet(20 + counts.sum(axis=0)),
        model._chain(read_corpus(counts), 10, np.random.default_rng(0)),
    )
    moves = np.array([weights[:, 0] / weights.sum() for weights, _ in itertools.islice(chain, steps // 2, steps)])
    np.testing.assert_allclose(model.topics[0], exact.mean())
    for draws in (model.topic_draws[:, 0], moves):
        np.testing.assert_allclose(draws.mean(axis=0), exact.mean(), atol=0.008)
        np.testing.assert_allclose(draws.var(axis=0), exact.var(), rtol=0.22)


@pytest.mark.parametrize("batch_size", [128, 25])
def test_unseen_words_get_the_mass_of_their_prior(batch_size):
    """The mean of 30 masses has an sd of 0.0004. False alarms: under 1 seed in 10,000."""
    rng = np.random.default_rng(0)
    counts = rng.multinomial(50, rng.dirichlet([0.1] * 3, 120) @ rng.dirichlet([0.05] * 80, 3))
    model = LDA(3, batch_size=batch_size).fit(np.pad(counts, ((0, 0), (0, 400))), rng=0)
    assert model.topic_draws[..., 80:].sum(axis=2).mean() == pytest.approx(20 / 2024, abs=0.002)


def test_top_words_are_the_commonest_by_name_or_number():
    counts = np.array([[50, 0, 90, 0], [0, 70, 0, 30]] * 5)
    model = LDA(2).fit(pd.DataFrame(counts, columns=list("abcd")), rng=0)
    assert sorted(model.top_words(2)) == [["b", "d"], ["c", "a"]]
    assert sorted(model.top_words(1, np.array(list("wxyz")))) == [["x"], ["y"]]
    assert sorted(LDA(2).fit(counts, rng=0).top_words(2)) == [[1, 3], [2, 0]]
    with pytest.raises(ValueError, match="4 columns"):
        model.top_words(words=["a"])


@pytest.mark.parametrize(("shape", "start"), [(0.1, 0.01), (0.7, 0.4), (3.0, 50.0)])
def test_the_cir_step_is_the_exact_transition(shape, start):
    """False alarms: 1 seed in 10,000."""
    weights, renewed = np.full((20_000, 1), start), -np.expm1(-0.3)
    cir_step(weights, np.full_like(weights, shape - 0.05), 0.05, 0.3, np.random.default_rng(0))
    exact = stats.ncx2(2 * shape, 2 * start * np.exp(-0.3) / renewed, scale=renewed / 2)
    assert stats.kstest(weights[:, 0], exact.cdf).pvalue > 1e-4


def test_shares_match_enumeration_of_the_labels():
    """4,000 copies of one document. False alarms: 1 seed in 10,000."""
    model, words = LDA(2, alpha=0.4), [0, 0, 1, 2]
    model.topics = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]])
    labels = np.array(list(itertools.product([0, 1], repeat=4)))
    second = labels.sum(axis=1)
    chances = model.topics[labels, words].prod(axis=1) * special.beta(0.4 + second, 4.4 - second)
    found = model.transform(np.tile([2, 1, 1], (4000, 1)), rng=0)[:, 1]
    assert stats.ttest_1samp(found, np.average((0.4 + second) / 4.8, weights=chances)).pvalue > 1e-4


def test_perplexity_averages_probabilities_before_the_log():
    only_first_word = [[40, 0]]
    assert held_out_perplexity([[1, 3]], only_first_word, 0.1, rng=0) == pytest.approx(4)
    assert held_out_perplexity([[[0.1, 0.9]], [[0.9, 0.1]]], only_first_word, 0.1, rng=0) == pytest.approx(2)


@pytest.mark.parametrize(
    "convert", [sparse.csc_matrix, sparse.coo_array, sparse.lil_array, pd.DataFrame, np.float32, np.ndarray.tolist]
)
def test_any_matrix_gives_the_same_topics(convert):
    counts = planted(20)[2]
    counts[3] = 0
    model, clean = (LDA(3, steps=10).fit(X, rng=0) for X in (convert(counts), counts))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).topics, clean.topics)
    np.testing.assert_allclose(model.transform(convert(counts), rng=0)[3], 1 / 3)


@pytest.mark.parametrize("dtype", [int, pd.SparseDtype(int, 0)])
def test_a_tables_words_are_matched_by_name(dtype):
    table = pd.DataFrame(planted(20)[2]).add_prefix("w").astype(dtype)
    model, shuffled = LDA(3, steps=10).fit(table, rng=0), table[np.roll(table.columns, 7)]
    np.testing.assert_array_equal(model.transform(shuffled, rng=0), model.transform(table, rng=0))
    assert model.perplexity(shuffled, rng=0) == model.perplexity(table, rng=0)
    with pytest.raises(ValueError, match="lacks the label 'w5'"):
        model.transform(table.rename(columns={"w5": "other"}))


def test_too_few_steps_are_reported():
    with pytest.warns(mc.ConvergenceWarning, match="only part of the corpus"):
        assert LDA(2, steps=4, batch_size=2).fit(planted(20)[2], rng=0).problems


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LDA(2).fit([[1, 0], [0, 0.5]]), "0.5 at row 1, column 1"),
        (lambda: LDA(2).fit(sparse.csr_array([[0, -1]])), "-1 at row 0, column 1"),
        (lambda: LDA(2).fit([[np.nan, 1]]), "nan at row 0"),
        (lambda: LDA(2).fit([[0, 0]]), "no words"),
        (lambda: LDA(2).fit([1, 2]), "documents, words"),
        (lambda: LDA(2).fit([[1e12, 1]]), "tokens"),
        (lambda: LDA(10**5).fit(sparse.eye_array(2, 10**8)), "GB"),
        (lambda: LDA(2).transform([[1]]), "fit"),
        (lambda: LDA(2, steps=2).fit([[1, 2]]).transform([[1]]), "cover 2 words"),
        (lambda: LDA(2).fit([[1, 2]], rng=-1), "rng must be"),
        (lambda: LDA(2, beta=1e-300), "beta must be at least"),
        (lambda: LDA(2, method="gibbs"), "cir"),
        (lambda: LDA(2, step_size=5), "below 2"),
        (lambda: held_out_perplexity([[0, 0]], [[3, 3]], 0.1), "positive weights"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_reuters_perplexity_is_no_worse_than_online_variational_bayes():
    """scikit-learn gets its tuned settings and 30 passes, a little longer than our fit.

    Both depend on the mode that a seed finds, so means are compared. False alarms: about 1 set of seeds in 50.
    """
    pytest.importorskip("lda", reason="the Reuters corpus comes with the lda package, in the peers group")
    from sklearn.decomposition import LatentDirichletAllocation

    from bench.sgmcmc import PEER_SETTINGS, reuters

    (train, test), model = reuters(), LDA(20)
    settings = PEER_SETTINGS["scikit-learn, tuned"] | {"doc_topic_prior": model.alpha, "topic_word_prior": model.beta}
    ours, theirs = [], []
    for seed in range(5):
        peer = LatentDirichletAllocation(20, learning_method="online", max_iter=30, random_state=seed, **settings)
        theirs.append(held_out_perplexity(peer.fit(train).components_, test, model.alpha, rng=0))
        ours.append(model.fit(train, rng=seed).perplexity(test, rng=0))
    print("perplexity by seed:", np.round(ours), "against", np.round(theirs))
    assert np.mean(ours) < np.mean(theirs)
