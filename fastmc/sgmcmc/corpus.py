"""Document-term matrices, checked and laid out for the sampler."""

from typing import Any

import numpy as np
from scipy import sparse

from fastmc._common.arrays import as_floats
from fastmc._common.labels import label_places
from fastmc._core.sgmcmc.topics import Documents

MAX_DOCUMENT_TOKENS = 10**8


def read_corpus(X: Any, n_words: int | None = None) -> Any:
    """A canonical CSR copy of the counts, as int64."""
    if hasattr(X, "sparse") and hasattr(X.sparse, "to_coo"):  # a sparse DataFrame
        X = X.sparse.to_coo()
    X = X if sparse.issparse(X) else as_floats("X", X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (documents, words), with at least one of each, not {X.shape}.")
    if n_words is not None and X.shape[1] != n_words:
        raise ValueError(f"X has {X.shape[1]:,} columns, but the topics cover {n_words:,} words.")
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold counts, not {X.dtype}.")
    counts = sparse.csr_array(X.astype(np.float64))
    counts.check_format(full_check=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    valid = (counts.data >= 0) & (counts.data == np.floor(counts.data)) & np.isfinite(counts.data)
    if not valid.all():
        entry = np.argmin(valid)
        row = np.searchsorted(counts.indptr, entry, side="right") - 1
        raise ValueError(
            f"X is {counts.data[entry]:g} at row {row}, column {counts.indices[entry]}, but must hold counts of "
            "words: whole numbers, 0 or more, not tf-idf weights."
        )
    with np.errstate(over="ignore"):
        lengths = counts.sum(axis=1)
    if lengths.max() > MAX_DOCUMENT_TOKENS:
        raise ValueError(
            f"Row {lengths.argmax()} of X has {lengths.max():.3g} tokens, and the most is {MAX_DOCUMENT_TOKENS:,}."
        )
    return counts.astype(np.int64)


def match_words(counts: Any, names: list[str] | None, words: list[str] | None) -> Any:
    """The columns, called `names`, in the order of `words`. Without both lists they go by position."""
    places = label_places("X", names, words, "the corpus that was fitted", trusts_counts=True)
    return counts if places is None else counts[:, places].sorted_indices()


def compile_corpus(counts: Any, n_topics: int, alpha: float) -> Documents:
    starts, words = counts.indptr.astype(np.int64), counts.indices.astype(np.int64)
    return Documents(starts, words, counts.data, counts.sum(axis=1).max(), n_topics, alpha)


def split_tokens(counts: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Send each token to one of two corpora by the toss of a coin."""
    first, second = counts.copy(), counts.copy()
    first.data = rng.binomial(counts.data, 0.5)
    second.data -= first.data
    return first, second
