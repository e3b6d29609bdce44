"""Saying which line of a user's function could not be traced, and what to write instead."""

import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from traceback import FrameSummary

_LIBRARIES = (str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<frozen")
_REMEDIES = {
    "scipy/stats": "Use the distributions of fastmc.dist in place of scipy.stats.",
    "scipy/special/_logsumexp": "Write np.logaddexp.reduce(x, axis) for logsumexp, and exp of x less that for softmax.",
    "scipy/signal": "For a linear filter, use fastmc.graph.recurrence.",
    "scipy/linalg": "Use np.linalg's cholesky, solve, inv and slogdet, which notice a triangular matrix.",
    "dist/continuous": "This distribution can be truncated or censored only if it and its limits are constants.",
    "polars": "Take arrays out of polars first, with .to_numpy().",
    "pandas": "Take arrays out of pandas first, with .to_numpy().",
}
_GENERAL = "Write it with the functions that docs/programs.md lists."


class TraceError(TypeError):
    """A function does something with its parameters that cannot be traced. The message has its line and a remedy."""


class ModelError(ValueError):
    """A model's statements or data are wrong, whatever its parameters."""


def is_users(frame: FrameSummary) -> bool:
    return not frame.filename.startswith(_LIBRARIES)


def trace_error(frames: Iterable[FrameSummary], what: str, remedy: str = _GENERAL) -> TraceError:
    """At the innermost of the user's frames. A library that it called may have a better remedy."""
    place, better = "this function", None
    for frame in frames:
        if is_users(frame):
            place, better = f'line {frame.lineno} of "{frame.filename}"' + f" ({frame.line})" * bool(frame.line), None
        else:
            better = better or next((text for part, text in _REMEDIES.items() if f"/{part}" in frame.filename), None)
    what = re.sub(r"\S+\(\) got an unexpected keyword argument", "tracing lacks the keyword", what)
    return TraceError(f"Cannot trace {place}: {what.rstrip('.')}. {better or remedy}")
