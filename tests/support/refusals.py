"""For property tests in which an input may be refused."""

import re
import sys
from contextlib import contextmanager

import numpy as np
from hypothesis import strategies as st

ODD_OPTIONS = st.sampled_from([-1, 0, 1, 3, 0.5, 2.0, 2.5, np.int8(2), np.nan, np.inf, 1e300, "2", [2], True])
SUCCESSES = {}  # for each line that uses `refusing` in the present test, how often its block ran to the end


@contextmanager
def refusing(*names, errors=ValueError):
    """Let the block end in an error, if its message has one of any names given as a word, or with an s.

    The test fails unless the block also runs to its end for some example.
    """
    line = sys._getframe(2).f_lineno
    SUCCESSES.setdefault(line, 0)
    try:
        yield
    except errors as error:
        if isinstance(error, np.linalg.LinAlgError) or not re.search(rf"\b({'|'.join(names)})s?\b", str(error)):
            raise
    else:
        SUCCESSES[line] += 1
