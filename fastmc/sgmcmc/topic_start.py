"""First topics for LDA. A chain rarely undoes two topics merged into one, so the start is chosen with care."""

from typing import Any

import numpy as np
from scipy import sparse

from fastmc._common.types import FloatArray
from fastmc.sgmcmc.corpus import compile_corpus

_TRIES, _STEPS, _SWEEPS = 4, 4, 4
_DOCUMENTS_PER_TOPIC, _MIN_DOCUMENTS = 10, 300
_CANDIDATES = 8
_SEEDED_SHARE = 0.5


def first_topics(corpus: Any, n_topics: int, alpha: float, beta: float, rng: np.random.Generator) -> FloatArray:
    """Unnormalised topics, as (word, topic): the likeliest of a few short fits to a sample of the documents."""
    filled = np.flatnonzero(np.diff(corpus.indptr))
    sample = corpus[rng.permutation(filled)[: max(_DOCUMENTS_PER_TOPIC * n_topics, _MIN_DOCUMENTS)]]
    documents, everything = compile_corpus(sample, n_topics, alpha), np.arange(sample.shape[0])
    entries = sample.tocoo()
    background = (1 - _SEEDED_SHARE) * (beta + corpus.sum(axis=0)[:, None] / n_topics)

    def mixed(counts: FloatArray) -> FloatArray:
        return background + _SEEDED_SHARE * corpus.sum() / counts.sum() * counts

    def short_fit() -> tuple[float, FloatArray]:
        counts = np.ascontiguousarray(sample[_unlike_documents(sample, n_topics, rng)].toarray().T, float)
        counts /= counts.sum(axis=0)
        for _ in range(_STEPS):
            weights, counts = mixed(counts), np.zeros_like(counts)
            shares = alpha + documents.sample(everything, weights, weights.sum(axis=0), _SWEEPS, rng, counts)
        shares /= shares.sum(axis=1, keepdims=True)
        topics = (beta + counts) / (beta + counts).sum(axis=0)
        chances = sum(shares[entries.row, k] * topics[entries.col, k] for k in range(n_topics))
        return (entries.data * np.log(chances)).sum(), mixed(counts)

    return max((short_fit() for _ in range(_TRIES)), key=lambda fit: fit[0])[1]


def _unlike_documents(sample: Any, count: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007) under the Hellinger distance."""
    roots = (sparse.diags_array(1 / sample.sum(axis=1)) @ sample).tocsr().sqrt()
    distances, chosen = np.ones(sample.shape[0]), []
    for _ in range(count):
        candidates = rng.choice(len(distances), _CANDIDATES, p=distances / distances.sum())
        options = np.clip(1 - (roots[candidates] @ roots.T).toarray(), 1e-9, distances)
        best = np.argmin(options.sum(axis=1))
        distances = options[best]
        chosen.append(candidates[best])
    return chosen
