"""Which rows stand for a table."""

import numpy as np


def scattered_rows(n_rows: int, count: int) -> np.ndarray:
    """Ascending row numbers that follow no pattern in the data, and are the same on every call."""
    return np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False, shuffle=False))
