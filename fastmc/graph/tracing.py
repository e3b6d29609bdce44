"""Running a function on traced arrays, down every path that its `if` statements can take."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastmc.graph import linalg, reductions, shapes, ufuncs  # noqa: F401  (they fill the table of functions)
from fastmc.graph.array import Traced, lift
from fastmc.graph.errors import ModelError, TraceError, is_users, trace_error
from fastmc.graph.nodes import Node
from fastmc.graph.trace import BRANCH_REMEDY, MAX_DECISIONS, Trace

MAX_PATHS = 16  # that end in a value other than -inf

Outputs = dict[str, Any]


class _Paths:
    def __init__(self, function: Callable[[Trace], Mapping[str, Any]], data: Iterable[Any]) -> None:
        self.function, self.g, self.n_live, self.n_runs = function, Trace(data), 0, 0
        self.raised: Exception | None = None

    def _run(self) -> Outputs | None:
        """None for a path on which the function raises an error of its own, as after a failed assert."""
        g = self.g
        try:
            outputs = {name: lift(g, value) for name, value in self.function(g).items()}
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            is_meant = is_users(last) and isinstance(error, AssertionError | ValueError) and g.decisions
            if g.refusal or not is_meant:
                raise g.refusal or error from None
            self.raised = error
            return None
        if g.refusal:
            raise g.refusal
        return outputs

    def explore(self, decisions: dict[Node, bool]) -> Outputs | None:
        """The outputs of all the paths that begin with these decisions, merged."""
        self.g.decisions = dict(decisions)
        outputs, taken = self._run(), list(self.g.decisions.items())
        self.n_runs += 1
        self.n_live += outputs is not None and not any(map(_is_rejection, outputs.values()))
        if self.n_live > MAX_PATHS or self.n_runs > 3 * MAX_DECISIONS:
            raise trace_error(self.g.last_decision, f"it has over {MAX_PATHS} paths", BRANCH_REMEDY)
        for depth in reversed(range(len(decisions), len(taken))):
            condition = taken[depth][0]
            other = self.explore(dict(taken[:depth]) | {condition: False})
            outputs = self._merged(Traced(self.g, condition, (), True), outputs, other)
        return outputs

    def _merged(self, condition: Traced, first: Outputs | None, second: Outputs | None) -> Outputs | None:
        if (either := first or second) is None:
            return None
        first, second = (outputs or dict.fromkeys(either, np.nan) for outputs in (first, second))
        if list(first) != list(second):
            raise trace_error(self.g.last_decision, "its statements depend on a parameter", BRANCH_REMEDY)
        return {name: np.where(condition, first[name], second[name]) for name in first}


def _is_rejection(value: Any) -> bool:
    node = value.node if isinstance(value, Traced) and value.size == 1 else None
    while node is not None and node.op == "add" and not node.args[1].is_number(-np.inf):  # as in lp + likelihood
        node = node.args[0]
    return node is not None and (node.args[1] if node.op == "add" else node).is_number(-np.inf)


def trace(
    function: Callable[[Trace], Mapping[str, Any]], plainly: Callable[[], object], data: Iterable[Any] = ()
) -> Outputs:
    """Trace a function that makes its own inputs, and gives named arrays.

    If it fails, `plainly` runs it on numbers, to tell a fault of its own from something that cannot be traced.
    `data` is as for `Trace`.
    """
    paths = _Paths(function, data)
    try:
        return _explored(paths, plainly)
    except TraceError as error:
        if frames := [frame for frame in paths.g.made_objects if is_users(frame)]:
            error.args = (
                f"{error} Line {frames[-1].lineno} made an array of objects from parameters, which NumPy takes one by "
                "one if at all: leave out np.asarray there, or write np.stack for np.array.",
            )
        raise


def _explored(paths: _Paths, plainly: Callable[[], object]) -> Outputs:
    try:
        with np.errstate(all="ignore"):
            if (outputs := paths.explore({})) is not None:
                return outputs
    except (TraceError, ModelError, MemoryError):
        raise
    except Exception as error:
        failure = error
    else:
        raise paths.raised or AssertionError
    with np.errstate(all="ignore"):
        plainly()
    raise trace_error(traceback.extract_tb(failure.__traceback__), f"{type(failure).__name__}: {failure}") from failure
