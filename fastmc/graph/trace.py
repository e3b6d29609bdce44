"""What one tracing of a function has built and decided so far."""

import traceback
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from fastmc.graph.errors import TraceError, trace_error
from fastmc.graph.in_place import MatrixInPlace, is_worth_borrowing
from fastmc.graph.matrices import Matrix
from fastmc.graph.nodes import Builder, Node

MAX_OPERATIONS = 200_000
MAX_DECISIONS = 200
MAX_ELEMENTS = 2**31 - 1
_FEW_PIECES = 8
BRANCH_REMEDY = "Write np.where(condition, a, b), np.maximum or np.minimum, and give any limits as bounds."


class Trace(Builder):
    """Every element of a node can be named by one number, its reference. Reference 0 is a zero.

    Indexing, views and assignment are then NumPy's own, on arrays of references.
    """

    def __init__(self, data: Iterable[Any] = ()) -> None:
        """A large matrix among the `data` is not copied, so the caller must notice changes with `Replay.check_data`."""
        super().__init__()
        self._data = [values for values in data if isinstance(values, np.ndarray)]
        self.decisions: dict[Node, bool] = {}  # on the present path through the function, in the order met
        self.last_decision: list[traceback.FrameSummary] = []
        self.made_objects: list[traceback.FrameSummary] = []  # the first place that hid parameters from NumPy
        self.refusal: TraceError | None = None
        self._firsts: dict[Node, int] = {}
        self._starts: list[int] = []
        self._owners: list[Node] = []
        self._matrices: list[tuple[np.ndarray, Matrix]] = []
        self.first_reference(self.number(0))

    def refuse(self, what: str, *remedy: str) -> NoReturn:
        """The first refusal is kept, in case the function or NumPy swallows it."""
        self.refusal = self.refusal or trace_error(traceback.extract_stack(), what, *remedy)
        raise self.refusal

    def note_objects(self) -> None:
        self.made_objects = self.made_objects or traceback.extract_stack(limit=10)

    def check_size(self, elements: int = 0) -> None:
        if len(self.nodes) > MAX_OPERATIONS:
            self.refuse(
                f"it takes over {MAX_OPERATIONS:,} operations",
                "Work on whole arrays, not in a loop over rows.",
            )
        if elements > MAX_ELEMENTS:
            self.refuse(f"it makes an array of {elements:,} values", "Check that it does not broadcast by mistake.")

    def decide(self, condition: Node) -> bool:
        """Which way an `if` goes on this path."""
        if condition.op == "constant":
            return bool(condition.data)
        if condition not in self.decisions:
            if len(self.decisions) == MAX_DECISIONS:
                self.refuse(f"it takes over {MAX_DECISIONS} decisions that depend on the parameters", BRANCH_REMEDY)
            self.last_decision = traceback.extract_stack(limit=10)
        return self.decisions.setdefault(condition, True)

    def first_reference(self, node: Node) -> int:
        if node not in self._firsts:
            self._firsts[node] = start = self._starts[-1] + self._owners[-1].size if self._starts else 0
            self._starts.append(start)
            self._owners.append(node)
        return self._firsts[node]

    def element(self, reference: int) -> Node:
        place = bisect_right(self._starts, reference) - 1
        return self.slice(self._owners[place], reference - self._starts[place], 1)

    def resolve(self, references: np.ndarray) -> Node:
        """The node with these elements."""
        low, high = (bisect_right(self._starts, end) for end in (references.min(), references.max()))
        if low == high:
            return self.gather(self._owners[low - 1], references - self._starts[low - 1])
        if len(references) <= _FEW_PIECES:
            return self.concat([self.element(reference) for reference in references.tolist()])
        starts = np.array(self._starts[low - 1 : high])
        places = np.searchsorted(starts, references, side="right") - 1
        if len(breaks := np.flatnonzero(np.diff(places)) + 1) < _FEW_PIECES:
            return self.concat([self.resolve(piece) for piece in np.split(references, breaks)])
        distinct, firsts, inverse = np.unique(places, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        owners = [self._owners[low - 1 + place] for place in distinct[order]]
        for k, place in enumerate(distinct[order]):
            if owners[k].op == "input":  # so that the graph shows which parameters are read
                read = references[places == place]
                owners[k] = self.slice(owners[k], int(read.min() - starts[place]), int(np.ptp(read)) + 1)
                starts[place] = read.min()
        edges = np.cumsum([0, *(owner.size for owner in owners)])[np.argsort(order)]
        return self.gather(self.concat(owners), references - starts[places] + edges[inverse])

    def matrix(self, values: Any) -> Matrix:
        """At most one copy, however often these values are used."""
        for known, matrix in self._matrices[-16:]:
            if known.__array_interface__ == values.__array_interface__:
                return matrix
        is_borrowed = is_worth_borrowing(values) and any(np.may_share_memory(values, data) for data in self._data)
        self._matrices.append((values, matrix := (MatrixInPlace if is_borrowed else Matrix)(values)))
        return matrix
