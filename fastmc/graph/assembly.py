"""From a schedule to the instructions of _core/graph/instructions.pxd, with a place in memory for every node."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._core.graph.instructions import Base, Op, Size
from fastmc._core.graph.routine import Routine
from fastmc.graph.in_place import MatrixInPlace
from fastmc.graph.nodes import ROWS, Node
from fastmc.graph.schedule import REDUCES, Step, schedule

_BLOCK, _TILE, _CHUNK = int(Size.BLOCK), int(Size.TILE), int(Size.CHUNK)
_CODES = {op.name.lower(): int(op) for op in Op}
_SLACK = 16  # doubles behind every vector, which whole vectors may overwrite
_LEAST_RUN = 8  # the mean length of the runs of indices for which they are worth finding
_MAX_WORK = 2**31 - 1

Operand = tuple[int, int]  # a Base, and an offset in bytes


def _run_table(indices: np.ndarray) -> np.ndarray | None:
    """The runs of equal indices or else of consecutive ones, as blocks.pxi reads them, if they are long."""
    steps = np.diff(indices, prepend=indices[:1])
    step = int(np.count_nonzero(steps == 1) > np.count_nonzero(steps == 0))
    begins = steps != step
    begins[::_BLOCK] = True
    if _LEAST_RUN * np.count_nonzero(begins) > len(indices):
        return None
    starts = np.flatnonzero(begins)
    runs = np.column_stack([np.diff(starts, append=len(indices)), indices[starts], np.full(len(starts), step)])
    heads = np.searchsorted(starts, np.arange(0, len(indices), _BLOCK))
    return np.concatenate([len(heads) + 3 * heads, runs.ravel()]).astype(np.int32)


class Assembly:
    """`routine` gives the first output. Any others stay in the scratch, at their `places`."""

    def __init__(self, outputs: Sequence[Node], dim: int) -> None:
        runs = schedule(outputs)
        steps = [step for run in runs for step in run]
        numbers = [step.node for step in steps if step.op == "constant" and step.node.size == 1]
        self.one, self.zero, self.end = dim, dim + 1, dim + 2 + len(numbers)
        self.places = {node: dim + 2 + k for k, node in enumerate(numbers)}  # in the scratch
        self.addresses: dict[Node, int] = {}  # of constant vectors
        self.tables: list[Any] = []
        self.instructions: list[list[int]] = []
        self.scalars: list[tuple[int, ...]] = []
        self.run_tables: dict[int, np.ndarray | None] = {}
        self.loaded: dict[MatrixInPlace, Operand] = {}  # where the present loop keeps the tiles of its block
        self.outlives = set(outputs)  # the vectors that are read outside their loops
        for run in runs:
            own = {step.node for step in run} if run[0].length else set()
            self.outlives.update(read for step in run for read in step.reads if read not in own)
        for step in steps:
            if step.op == "concat":
                self._place_parts(step.node)
        for run in runs:
            if run[0].length:
                self._loop(run)
            else:
                for step in run:
                    self._single(step)
        if outputs[0] in self.addresses:
            self._emit("copy", [(Base.WORK, 8 * self._place(outputs[0])), self._whole(outputs[0])], outputs[0].size)
        self._emit("scalars", [], 0, 0)  # so that no table is empty
        if self.end > _MAX_WORK:
            raise ValueError(f"This function keeps over {_MAX_WORK:,} values at once, which is the most that can be.")
        check_memory(8.0 * self.end, "The values that this function keeps", "Use smaller arrays.")
        self.routine = Routine(
            np.array(self.instructions, np.int64),
            np.array([*self.scalars, (0,) * 5], np.int32),
            np.array([1.0, -0.0, *(node.data for node in numbers)]),
            self.tables,
            dim,
            self.end + _TILE + _SLACK,
            self.places[outputs[0]],
            outputs[0].size,
        )

    def _reserve(self, size: int) -> int:
        if size > 1:
            self.end += -self.end % 8
            size = _CHUNK if size == ROWS else size
            size += -size % _TILE + _SLACK
        self.end += size
        return self.end - size

    def _place(self, node: Node) -> int:
        if node not in self.places:
            self.places[node] = self._reserve(node.size)
        return self.places[node]

    def _place_parts(self, concat: Node) -> None:
        """Scalars are computed where the vector wants them. Vectors cannot be, as they overwrite what follows."""
        place = self._place(concat)
        for part in concat.args:
            if part.size == 1 and part.op not in ("input", "slice"):
                self.places.setdefault(part, place)
            place += part.size

    def _whole(self, node: Node) -> Operand:
        return (Base.ZERO, self.addresses[node]) if node in self.addresses else (Base.WORK, 8 * self.places[node])

    def _table(self, array: np.ndarray) -> Operand:
        self.tables.append(array)
        return Base.ZERO, array.ctypes.data

    def _emit(self, op: str, operands: list[Operand], *sizes: int) -> None:
        # An operand that is not used must still be readable.
        bases, offsets = zip(*(operands + (operands[-1:] or [(Base.WORK, 0)]) * 4)[:4], strict=True)
        self.instructions.append([_CODES[op], *offsets, *bases, *(*sizes, 0, 0, 0)[:3]])

    def _scalar(self, op: str, result: int, *operands: int) -> None:
        if not self.instructions or self.instructions[-1][0] != _CODES["scalars"]:
            self._emit("scalars", [], len(self.scalars), 0)
        self.instructions[-1][10] += 1
        self.scalars.append((_CODES[op], result, *operands, 0, 0)[:5])

    def _as_fma(self, op: str, operands: list[Any], one: Any, zero: Any) -> tuple[str, list[Any]]:
        if op == "add":
            return "fma", [one, *operands]
        return ("fma", [*operands, zero]) if op == "mul" else (op, operands)

    def _single(self, step: Step) -> None:
        node, op, reads, _ = step
        if op == "input":
            self.places[node] = node.data
        elif op == "constant":
            if node.size > 1:
                self.addresses[node] = self._table(node.data)[1]
        elif op == "slice":
            self.places[node] = self.places[reads[0]] + node.data
        elif op == "concat":
            starts = itertools.accumulate([part.size for part in reads], initial=self.places[node])
            for part, place in zip(reads, starts, strict=False):
                if part.size > 1:
                    self._emit("copy", [(Base.WORK, 8 * place), self._whole(part)], part.size)
                elif self.places[part] != place:
                    self._scalar("fma", place, self.one, self.places[part], self.zero)
        elif isinstance(node.data, tuple):
            n, m = (*node.data, 0)[:2]
            scratch = self._reserve((n + 2) * (m + 1) if op == "hmm" else n * n if op in ("solve", "log_det") else 1)
            operands = [(Base.WORK, 8 * self._place(node)), self._whole(reads[0]), self._whole(reads[-1])]
            self._emit(op, [*operands, (Base.WORK, 8 * scratch)], *node.data)
        elif op != "scales":
            op, places = self._as_fma(op, [self.places[read] for read in reads], self.one, self.zero)
            self._scalar(op, self._place(node), *places)

    def _loop(self, run: list[Step]) -> None:
        head, length = len(self.instructions), run[0].length
        self._emit("loop", [], 0 if length == ROWS else length)
        last_reads = {read: step for step in run for read in step.reads}
        blocks: dict[Node, int] = {}  # the places of the values that last for one block
        filled: dict[int, Operand] = {}
        self.loaded.clear()

        def new_block() -> int:
            return self._reserve(min(length, _BLOCK))

        def as_vector(scalar: int) -> Operand:
            if scalar not in filled:
                filled[scalar] = Base.WORK, 8 * new_block()
                self._emit("broadcast", [filled[scalar], (Base.WORK, 8 * scalar)])
            return filled[scalar]

        def in_block(node: Node) -> Operand:
            if node.size == 1:
                return as_vector(self.places[node])
            if node.op == "scales":
                return Base.SCALES_AT_BLOCK, 0
            if node in blocks:
                return Base.WORK, 8 * blocks[node]
            base, offset = self._whole(node)
            return Base.WORK_AT_BLOCK if base == Base.WORK else Base.ZERO_AT_BLOCK, offset

        spare: list[int] = []
        for step in run:
            node, op, reads, _ = step
            if node.op in REDUCES:
                result: Operand = Base.WORK, 8 * self._place(node)
            elif node in self.outlives:
                result = Base.WORK_AT_BLOCK, 8 * self._place(node)
            else:
                blocks[node] = spare.pop() if spare and op != "broadcast" else new_block()
                result = in_block(node)
            if op in ("add", "mul", "fma"):
                sized = [
                    ((Base.WORK, 8 * self.places[r]), True) if r.size == 1 else (in_block(r), False) for r in reads
                ]
                if op == "add" and sized[0][1]:
                    sized.reverse()
                a, b, c = self._as_fma(op, sized, *(((Base.WORK, 8 * k), True) for k in (self.one, self.zero)))[1]
                a, b = (b, a) if b[1] else (a, b)
                form = ("fma", "fma_vvs", "fma_svv", "fma_svs")[2 * a[1] + c[1]]
                self._emit(form, [result, a[0], b[0], c[0]])
            elif op == "broadcast":
                self._emit(op, [result, self._whole(reads[0])])
            elif node.data is None:
                self._emit(op, [result, *map(in_block, reads)])
            else:
                source = result if op == "take" else in_block(reads[0]) if op in REDUCES else self._whole(reads[0])
                self._with_table(node, length, result, source)
            done = [read for read in dict.fromkeys(reads) if read in blocks and last_reads[read] is step]
            spare += [blocks[read] for read in done if read.op != "broadcast"]
        self.instructions[head][10] = len(self.instructions) - head - 1

    def _with_table(self, node: Node, length: int, result: Operand, source: Operand) -> None:
        op, table = node.op, node.data
        if isinstance(table, MatrixInPlace):
            if table not in self.loaded:
                self.loaded[table] = Base.WORK, 8 * self._reserve(_BLOCK * table.shape[1])
                steps = [stride // 8 for stride in table.values.strides]
                self._emit("load", [self.loaded[table], self._table(table.values)], table.shape[1], *steps)
            return self._emit(op, [result, source, self.loaded[table]], table.shape[1], True)
        if op in ("matvec", "rmatvec"):
            return self._emit(op, [result, source, self._table(table.tiles)], table.shape[1])
        if op != "take" and length != ROWS:
            if id(table) not in self.run_tables:
                self.run_tables[id(table)] = _run_table(table)
            if (runs := self.run_tables[id(table)]) is not None:
                op, table = f"{op}_runs", runs
        return self._emit(op, [result, source, self._table(table)], node.size if op.startswith("scatter") else 0)
