"""Latent Dirichlet allocation by stochastic-gradient MCMC."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_each, check_finite
from fastmc._common.checks import check_choice, check_count, check_memory, check_positive, check_rng
from fastmc._common.labels import column_names
from fastmc._common.progress import progress_bar
from fastmc._common.transport import check_shapes, storable
from fastmc._common.types import FloatArray, Seed
from fastmc._core.sgmcmc.diffusion import DivergenceError
from fastmc._core.sgmcmc.topics import cir_step, langevin_step, momentum_step
from fastmc.results.problems import warn_of
from fastmc.results.stored import Stored
from fastmc.sgmcmc.corpus import compile_corpus, match_words, read_corpus, split_tokens
from fastmc.sgmcmc.topic_start import first_topics

MAX_TOPICS = 100_000
SCORING_SWEEPS = 100
_MIN_STEPS, _PASSES = 200, 10
_FIRST_RATE = 0.5
_FLOOR = 1e-100
_PRIOR_RANGE = (1e-12, 1e12)


@storable
class LDA(Stored):
    """Topics of a corpus, sampled from batches of documents. Approximate: noise in the batches widens the draws.

    Each step samples the topic labels of a batch's words by Gibbs sweeps, and then moves the topics. The first
    half of the steps is warm-up. One chain runs, on one thread, and stays near one of many modes.

    Parameters
    ----------
    n_topics : int
    alpha, beta : float
        The Dirichlet priors on a document's topics and on a topic's words, between 1e-12 and 1e12.
    method : {"sgrhmc", "sgrld", "cir"}
        How the topics move. The first two predict new documents best; "cir" takes exact Cox-Ingersoll-Ross
        transitions, and is stable at any step size.
    step_size : float, optional
        About the share of the topics that one step renews, below 2 unless the method is "cir". By default half
        the square root of the batch's share of the corpus.
    batch_size : int
        Documents in each step.
    steps : int, optional
        By default enough to read the corpus 10 times, and at least 200.
    sweeps : int
        Gibbs sweeps over each document of a batch. The later half are counted.
    draws : int
        How many draws of the topics to keep.

    Attributes
    ----------
    topics : array of shape (n_topics, words)
        The posterior mean, from the average counts of the labels. Each row sums to one.
    topic_draws : array of shape (draws, n_topics, words)
        Each is a Dirichlet draw, given the labels of one pass over the corpus.
    words : list of str or None
        The column names, if fitted to a DataFrame. Later DataFrames are matched to them by name.
    problems : list of str

    References
    ----------
    Patterson and Teh (2013); Ma, Chen and Fox (2015); Baker, Fearnhead, Fox and Nemeth (2018).
    """

    exact, kind = False, "sgmcmc"
    topics: FloatArray
    topic_draws: FloatArray
    words: list[str] | None = None

    def __init__(
        self,
        n_topics: int,
        *,
        alpha: float = 0.1,
        beta: float = 0.05,
        method: str = "sgrhmc",
        step_size: float | None = None,
        batch_size: int = 128,
        steps: int | None = None,
        sweeps: int = 6,
        draws: int = 10,
    ) -> None:
        self.n_topics = check_count("n_topics", n_topics, maximum=MAX_TOPICS)
        self.alpha, self.beta = _check_prior("alpha", alpha), _check_prior("beta", beta)
        self.method = check_choice("method", method, ["sgrhmc", "sgrld", "cir"])
        limit = math.inf if method == "cir" else 2
        self.step_size = None if step_size is None else check_positive("step_size", step_size, limit)
        self.batch_size, self.sweeps = check_count("batch_size", batch_size), check_count("sweeps", sweeps)
        self.steps = None if steps is None else check_count("steps", steps, minimum=2)
        self.draws = check_count("draws", draws)
        self.problems: list[str] = []

    def _check_loaded(self) -> None:
        LDA(self.n_topics, alpha=self.alpha, beta=self.beta, method=self.method)
        if hasattr(self, "topics"):
            check_shapes(self, topics=(self.n_topics, self.topics.shape[-1]))

    def __repr__(self) -> str:
        words = f"{self.topics.shape[1]:,} words" if hasattr(self, "topics") else "not fitted"
        return f"<LDA: {self.n_topics} topics, {words}, {self.method} (approximate)>"

    def fit(self, X: Any, *, progress: bool | None = None, rng: Seed = None) -> Self:
        """Sample the topics, and return this object.

        Parameters
        ----------
        X : array, DataFrame or scipy.sparse matrix of shape (documents, words)
            Counts.
        progress : bool, optional
            By default a bar appears after a second, on a terminal or in a notebook.
        rng : int or numpy.random.Generator, optional
        """
        corpus = read_corpus(X)
        if corpus.nnz == 0:
            raise ValueError("X holds no words.")
        n_documents, n_words = corpus.shape
        steps = self.steps or max(_MIN_STEPS, math.ceil(_PASSES * n_documents / self.batch_size))
        warmup = steps // 2
        n_draws = min(self.draws, steps - warmup)
        check_memory(8.0 * (n_draws + 8) * n_words * self.n_topics, "The topics", "Use fewer words, topics or draws.")
        # The chain's own topics bounce at zero, which inflates rare words. Given the labels the topics are Dirichlet,
        # so the draws come from the counts of one pass each, and the mean from those of all the steps.
        length = min(-(-n_documents // self.batch_size), steps - warmup)
        firsts = np.linspace(steps - 1, warmup, n_draws, endpoint=False).astype(int)[::-1] // length * length
        firsts, generator = np.clip(firsts, warmup, steps - length), check_rng(rng)
        total, draws = np.zeros((n_words, self.n_topics)), np.zeros((n_draws, self.n_topics, n_words))
        chain = self._chain(corpus, warmup // 2, generator)
        with progress_bar(steps, "LDA", progress) as bar:
            for step, (_, counts) in zip(range(steps), chain, strict=False):
                if step >= warmup:
                    draws[firsts == step] = total.T
                    total += counts
                    for k in np.flatnonzero(firsts + length - 1 == step):
                        gammas = generator.standard_gamma(self.beta + (total.T - draws[k]) / length) + _FLOOR
                        draws[k] = gammas / gammas.sum(axis=1, keepdims=True)
                bar.update()
        mean = self.beta + total / (steps - warmup)
        self.topics, self.topic_draws = np.ascontiguousarray((mean / mean.sum(axis=0)).T), draws
        self.words, self.problems = column_names(X), []
        if (steps - warmup) * self.batch_size < n_documents:
            self.problems.append(
                f"The {steps - warmup:,} steps after warm-up read only part of the corpus, so the topics miss "
                "rare words. Take more steps."
            )
        warn_of(self.problems)
        return self

    def _chain(self, corpus: Any, settling: int, rng: np.random.Generator) -> Iterator[tuple[FloatArray, FloatArray]]:
        """The unnormalised topics, and the estimated counts that moved them, as (word, topic), after each step."""
        (n_documents, n_words), beta = corpus.shape, self.beta
        documents, size = compile_corpus(corpus, self.n_topics, self.alpha), min(self.batch_size, n_documents)
        rate = self.step_size or 0.5 * math.sqrt(size / n_documents)
        weights = first_topics(corpus, self.n_topics, self.alpha, beta, rng)
        counts, momenta = np.zeros_like(weights), np.zeros_like(weights)
        totals = weights.sum(axis=0)
        for step, batch in enumerate(_batches(n_documents, size, rng)):
            counts[:], scale = 0, n_documents / len(batch)
            tokens = scale * documents.sample(batch, weights, totals, self.sweeps, rng, counts, scale).sum(axis=0)
            if step < settling:  # without noise, which would trap words at zero before the topics have formed
                weights += _FIRST_RATE * min(rate / _FIRST_RATE, 1) ** (step / settling) * (beta + counts - weights)
            elif self.method == "cir":
                cir_step(weights, counts, beta, rate, rng)
            else:
                if step == settling:  # for these methods a topic's total follows its prior
                    weights *= n_words * beta / totals
                    totals, curvature = weights.sum(axis=0), 1 + tokens.max() / (n_words * beta)
                if self.method == "sgrld":
                    langevin_step(weights, counts, tokens / totals, beta, rate / curvature, rng)
                else:
                    frequency = math.sqrt(curvature)
                    momentum_step(weights, momenta, counts, tokens / totals, beta, rate / frequency, frequency, rng)
            totals = weights.sum(axis=0)
            if not (totals < 1e100).all():
                raise DivergenceError(f"The topics stopped being finite at step {step + 1:,}. Use a smaller step_size.")
            yield weights, counts

    def _fitted_topics(self) -> FloatArray:
        if not hasattr(self, "topics"):
            raise ValueError("This LDA has no topics yet. Call fit() first.")
        return self.topics

    def _read_new(self, X: Any) -> Any:
        return match_words(read_corpus(X, self._fitted_topics().shape[1]), column_names(X), self.words)

    def top_words(self, n: int = 10, words: Any = None) -> list[list[Any]]:
        """Each topic's most probable words, in descending order.

        Parameters
        ----------
        n : int
            How many for each topic.
        words : sequence, optional
            One for each column, such as a vectorizer's ``get_feature_names_out()``. By default the fitted
            DataFrame's column names, or else the columns' numbers.
        """
        topics = self._fitted_topics()
        labels = np.asarray((self.words or range(topics.shape[1])) if words is None else words, object)
        if labels.shape != topics.shape[1:]:
            raise ValueError(f"words must list the {topics.shape[1]:,} columns in order, but has shape {labels.shape}.")
        return labels[np.argsort(-topics, axis=1, kind="stable")[:, : check_count("n", n)]].tolist()

    def transform(self, X: Any, *, rng: Seed = None) -> FloatArray:
        """Each document's expected share of each topic, as an array of shape (documents, n_topics).

        Parameters
        ----------
        X : array, DataFrame or scipy.sparse matrix of shape (documents, words)
            Counts of the words that were fitted.
        rng : int or numpy.random.Generator, optional
        """
        corpus = self._read_new(X)
        return _shares(self.topics, corpus, self.alpha, check_rng(rng))

    def perplexity(self, X: Any, *, rng: Seed = None) -> float:
        """The `held_out_perplexity` of new documents under the mean topics. Lower is better.

        Parameters
        ----------
        X : array, DataFrame or scipy.sparse matrix of shape (documents, words)
            Counts of the words that were fitted.
        rng : int or numpy.random.Generator, optional
        """
        corpus = self._read_new(X)
        return held_out_perplexity(self.topics, corpus, self.alpha, rng=rng)


def _check_prior(name: str, value: float) -> float:
    least, greatest = _PRIOR_RANGE
    if (value := check_positive(name, value, greatest)) < least:
        raise ValueError(f"{name} must be at least {least:g}, not {value:g}.")
    return value


def _batches(n_documents: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Shuffled passes. Most words occur in few documents, and independent batches would often miss them for long."""
    while True:
        yield from np.array_split(rng.permutation(n_documents), -(-n_documents // size))


def _shares(topics: FloatArray, corpus: Any, alpha: float, rng: np.random.Generator) -> FloatArray:
    documents, weights = compile_corpus(corpus, len(topics), alpha), np.ascontiguousarray(topics.T + _FLOOR)
    counts = alpha + documents.sample(np.arange(corpus.shape[0]), weights, weights.sum(axis=0), SCORING_SWEEPS, rng)
    return counts / counts.sum(axis=1, keepdims=True)


def held_out_perplexity(topics: ArrayLike, X: Any, alpha: float, *, rng: Seed = None) -> float:
    """Score any topics by document completion: fit shares to half of a document's tokens, and predict the rest.

    Parameters
    ----------
    topics : array of shape (n_topics, words) or (draws, n_topics, words)
        Each topic is scaled to sum to one. Probabilities are averaged over draws before the log is taken.
    X : matrix of shape (documents, words)
        Counts for documents that the topics were not fitted to.
    alpha : float
        The Dirichlet prior on a document's topics.
    rng : int or numpy.random.Generator, optional
        One seed gives one split, whatever the topics.

    Returns
    -------
    float
        The perplexity of the predicted tokens; lower is better.

    References
    ----------
    Wallach, Murray, Salakhutdinov and Mimno (2009), Evaluation methods for topic models, ICML.
    """
    stack, alpha = check_finite("topics", as_floats("topics", topics)), _check_prior("alpha", alpha)
    if stack.ndim not in (2, 3) or stack.size == 0:
        raise ValueError(f"topics must have shape (n_topics, words) or (draws, n_topics, words), not {stack.shape}.")
    check_each("topics", stack, (stack >= 0) & stack.any(axis=-1, keepdims=True), "a topic needs positive weights")
    stack, generator = stack.reshape(-1, *stack.shape[-2:]), check_rng(rng)
    seen, hidden = split_tokens(read_corpus(X, stack.shape[2]), generator)
    hidden.eliminate_zeros()
    if hidden.nnz == 0:
        raise ValueError("X has too few words to hold any out.")
    hidden = hidden.tocoo()
    probabilities = np.zeros(hidden.nnz)
    for draw in stack:
        draw = draw / draw.max(axis=1, keepdims=True)  # so that the sum cannot overflow
        draw /= draw.sum(axis=1, keepdims=True)
        for share, topic in zip(_shares(draw, seen, alpha, generator).T, draw, strict=True):
            probabilities += share[hidden.row] * topic[hidden.col]
    with np.errstate(divide="ignore"):
        return float(np.exp(-np.average(np.log(probabilities / len(stack)), weights=hidden.data)))
