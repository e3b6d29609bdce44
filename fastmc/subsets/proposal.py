"""The logistic conditionals family: each item's log odds are linear in the items before it."""

import numpy as np
from scipy.special import logit

from fastmc._common.threads import for_blocks
from fastmc._core.subsets.conditionals import Conditionals, fit_items, spread_out

MAX_PARENTS = 32
_RARE = 0.02  # an item that is in or out less often than this is drawn on its own
_MIN_CORRELATION = 0.075
_ITEMS_PER_BLOCK = 16


class ConditionalsFitter:
    """Fits one regression for each item, starting from the last fit.

    An item's predictors are a constant, the number of earlier items that are in, and the earlier items that are
    most correlated with it. The count is what captures a prior on the size of the set.
    """

    def __init__(self, n: int) -> None:
        self.coefficients = np.zeros((n, n + 2))  # the columns are the items, the count and the constant

    def fit(self, masks: np.ndarray, threads: int) -> Conditionals:
        """masks holds sets of equal weight."""
        n_sets, n = masks.shape
        values = masks.astype(np.float32)
        products = (values.T @ values).astype(float) / n_sets
        mean = products.diagonal()
        is_common = (mean > _RARE) & (mean < 1 - _RARE)
        sd = np.sqrt(np.where(is_common, mean * (1 - mean), np.inf))
        strength = np.tril(np.abs(products - np.outer(mean, mean)) / np.outer(sd, sd), -1)
        chosen = strength > max(_MIN_CORRELATION, 3 / np.sqrt(n_sets))  # chance alone passes any lower bar
        if n > MAX_PARENTS:
            chosen &= strength > np.partition(strength, -MAX_PARENTS - 1, axis=1)[:, -MAX_PARENTS - 1, None]
        used = np.column_stack([chosen, is_common, np.ones(n, bool)])

        # A predictor that is dropped leaves its mean effect in the constant.
        dropped = np.where(used, 0, self.coefficients)
        self.coefficients -= dropped
        self.coefficients[:, -1] += dropped[:, :n] @ mean + dropped[:, n] * (np.cumsum(mean) - mean)
        self.coefficients[~is_common, -1] = logit((mean[~is_common] * n_sets + 0.5) / (n_sets + 1))

        starts, predictors = np.append(0, np.cumsum(used.sum(axis=1))), np.flatnonzero(used) % (n + 2)
        conditionals = Conditionals(starts, predictors, self.coefficients[used])
        tiles, items = spread_out(masks), np.flatnonzero(is_common)
        for_blocks(lambda a, b: fit_items(conditionals, tiles, items[a:b]), len(items), _ITEMS_PER_BLOCK, threads)
        self.coefficients[used] = conditionals.coefficients
        return conditionals
