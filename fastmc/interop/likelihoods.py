"""Likelihoods that the other libraries compute by detours, which are slow and which no bound can see through.

The replay checks them against the library's own density, as it does the rest of a model.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc import dist
from fastmc.dist.discrete import pick


def _by_chances(y: Any, chances: Any) -> Any:
    """With no check that each row's add up to 1, which no interval could prove."""
    return np.log(np.maximum(pick(chances, y), 0) * np.isin(y, range(chances.shape[-1])))


LIKELIHOODS: dict[str, Callable[..., Any]] = {
    "as given": lambda terms: terms,  # for any other, which the library itself computes
    "logit": lambda y, logits: y * logits - np.logaddexp(logits, 0.0),
    "beta": lambda y, a, b: dist.Beta(a, b).logpdf(y),
    "counts": lambda y, mean, shape: dist.NegativeBinomial(mean, shape).logpdf(y),
    "chances": _by_chances,
    "softmax": lambda y, logits: dist.Categorical(logits=logits).logpdf(y),
    "ordinal": lambda y, predictor, cutpoints: dist.OrderedLogistic(predictor, cutpoints).logpdf(y),
}
