"""For property tests in which an input may be refused."""

import re
from contextlib import contextmanager

import numpy as np
from hypothesis import strategies as st

ODD_OPTIONS = st.sampled_from([-1, 0, 1, 3, 0.5, 2.0, 2.5, np.int8(2), np.nan, np.inf, 1e300, "2", [2], True])


@contextmanager
def refusing(*names, errors=ValueError):
    """Let the block end in an error, if its message has one of these names as a word, or with an s."""
    try:
        yield
    except errors as error:
        if not re.search(rf"\b({'|'.join(names)})s?\b", str(error)):
            raise
