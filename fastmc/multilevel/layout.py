"""How a multilevel model's terms form blocks, and which groupings lie within which."""

from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmc._common.transport import Rebuilt
from fastmc._core.multilevel.rows import GroupedRows
from fastmc.linear.grouped.model import Grouped
from fastmc.linear.terms import Grouping, blocks_of

_MOST_ON_AXES = 32  # effects in a grouping that is drawn jointly with the coefficients
_NEARLY_NESTED = 0.7  # the share of rows that must lie in their level's commonest parent


class Block(NamedTuple):
    """`q` correlated terms with `m` levels. `place`, `sds` and `correlations` say where its parameters begin."""

    q: int
    m: int
    first_term: int
    place: int
    sds: int  # -1 if the sd is fixed
    correlations: int
    scales: list[float]  # of the sds' priors, or the fixed sd
    moves_levels: bool  # otherwise each of its effects is an axis of the joint draw

    @property
    def span(self) -> slice:
        return slice(self.place, self.place + self.q * self.m)


class Layout(Rebuilt):
    """`nests` has pairs of intercepts' blocks, with each child's parent. Other pairs that nest, or nearly, give
    `ridges`: directions that raise a parent and lower its children."""

    def __init__(self, model: Grouped) -> None:
        self.model, self.is_gaussian = model, model.family.is_least_squares
        groups, p = model.groups, model.design.n_coefficients
        self.prior_root, self.prior_mean = model.priors.root(model.design)
        space = model.space
        self.is_plain = not space.correlated and bool(
            (space.multipliers == 1).all()
        )  # users see the effects as they are
        self.term_of = np.full(model.dim, len(groups))
        for k, span in enumerate(model.spans):
            self.term_of[span] = k
        runs, self.blocks, angle = blocks_of(groups), list[Block](), model.space.positive.stop
        largest = max(len(run) * len(groups[run.start].levels) for run in runs)
        for run in runs:
            term, q, first = groups[run.start], len(run), model.n_own + run.start
            m, scales = len(term.levels), [scale.scale for scale in model.priors.scales[first : first + q]]
            sds, scales = (-1, [term.fixed_sd]) if term.fixed_sd else (p + first, scales)
            moves_levels = term.codes is not None and (q * m > _MOST_ON_AXES or q * m == largest)
            self.blocks.append(Block(q, m, run.start, model.spans[run.start].start, sds, angle, scales, moves_levels))
            angle += q * (q - 1) // 2
        self.nests, self.ridges = self._find_nesting()

    @cached_property
    def rows(self) -> GroupedRows:
        return GroupedRows(self.model)

    def _find_nesting(self) -> tuple[list[tuple[int, int, np.ndarray]], Any]:
        groups, spans, nests, ridges = self.model.groups, self.model.spans, [], []
        block_of = [b for b, block in enumerate(self.blocks) for _ in range(block.q)]
        for (k, parent), (c, child) in permutations(enumerate(groups), 2):
            outer, inner = self.blocks[block_of[k]], self.blocks[block_of[c]]
            if not (_share_a_column(parent, child) and (outer.m, k) < (inner.m, c)):
                continue
            parent_of, share = _commonest_parents(parent, child)
            if share == 1 and outer.q == inner.q == 1 and min(outer.sds, inner.sds) >= 0:
                nests.append((block_of[k], block_of[c], parent_of))
            elif share >= _NEARLY_NESTED and outer.moves_levels:
                rows = np.append(np.arange(outer.m), parent_of)
                entries = np.repeat([1.0, -1.0], [outer.m, inner.m]), (rows, np.r_[spans[k], spans[c]])
                ridges.append(sparse.csr_array(entries, (outer.m, self.model.dim)))
        return nests, sparse.vstack(ridges, format="csr") if ridges else None


def _share_a_column(first: Grouping, second: Grouping) -> bool:
    return first.codes is not None and second.codes is not None and np.array_equal(first.values, second.values)


def _commonest_parents(parent: Grouping, child: Grouping) -> tuple[np.ndarray, float]:
    """For each of the child's levels; and the share of rows that agree, or less if that is low."""
    parent_of = np.zeros(len(child.levels), np.int64)
    parent_of[child.codes] = parent.codes  # any one row's, which is enough to tell most pairs
    if _NEARLY_NESTED**2 / 2 < np.mean(parent_of[child.codes] == parent.codes) < 1:
        cells, counts = np.unique(child.codes * len(parent.levels) + parent.codes, return_counts=True)
        children, parents = np.divmod(cells, len(parent.levels))
        order = np.lexsort((-counts, children))
        commonest = order[np.diff(children[order], prepend=-1) > 0]
        parent_of[children[commonest]] = parents[commonest]
    return parent_of, float(np.mean(parent_of[child.codes] == parent.codes))
