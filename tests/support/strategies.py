"""Hypothesis strategies for arrays as users have them."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

EXTREMES = [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e150, 1e-150, 5e-324, -0.0]


def quick(examples=30):
    """The settings of every property test: the same examples each run, and no clock."""
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


_FORMS = [
    np.copy,
    np.asfortranarray,
    _read_only,
    np.ndarray.tolist,
    lambda array: array[::-1].copy()[::-1],
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    lambda array: array.astype(array.dtype.newbyteorder()),
]


def forms_of(array):
    """The same values in another layout, or in any type that holds them exactly."""
    array = np.asarray(array)
    with np.errstate(all="ignore"):
        copies = [array.astype(dtype) for dtype in (np.float64, np.float32, np.int64, np.uint8, bool)]
    exact = [copy for copy in copies if np.array_equal(copy, array, equal_nan=True)]
    return st.builds(lambda form, copy: form(copy), st.sampled_from(_FORMS), st.sampled_from(exact))


def tame_arrays(shape, low=-4, high=4):
    """Multiples of a half, so ties and constant columns are common."""
    return arrays(np.float64, shape, elements=st.integers(2 * low, 2 * high).map(lambda k: k / 2))


def wild_arrays(shape):
    """Ordinary values mixed with huge, tiny and non-finite ones."""
    return arrays(np.float64, shape, elements=st.integers(-3, 3).map(float) | st.sampled_from(EXTREMES))
