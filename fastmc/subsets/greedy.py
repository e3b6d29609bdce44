"""The best set, by greedy steps."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.progress import progress_bar
from fastmc._common.types import FloatArray
from fastmc._core.subsets.greedy import greedy
from fastmc.models.needs import require
from fastmc.results.problems import warn_of
from fastmc.subsets.base import nan_problems
from fastmc.subsets.functions import FacilityLocation


@dataclass(frozen=True, eq=False)
class Maximum:
    """The set that `maximize` found. It is approximate: a better set may exist.

    Attributes
    ----------
    items : array of int
        In the order chosen, so the first j are the answer for ``k=j``.
    gains : array
        How much each raised F.
    value : float
        F of the set.
    problems : list of str
    """

    exact: ClassVar[bool] = False

    items: np.ndarray
    gains: FloatArray
    value: float
    problems: list[str]


def maximize(F: Any, k: int | None = None, *, progress: bool | None = None) -> Maximum:
    """Build a set by adding, each time, the item that raises F most. Ties go to the lowest index.

    If F is submodular and never decreases, this gains at least 1 - 1/e as much as the best set of its size.
    Where F is known to be submodular, most gains are never recomputed; otherwise each step tries every item.

    Parameters
    ----------
    F : SetModel, or an array or scipy.sparse matrix of shape (n, columns)
        A matrix of similarities stands for its `FacilityLocation`.
    k : int, optional
        How many items to choose, even if the last ones lower F. By default F's fixed size if it has one, and
        otherwise as many as raise F.
    progress : bool, optional
        By default a bar appears after a second, on a terminal or in a notebook.

    Returns
    -------
    Maximum

    References
    ----------
    Nemhauser, Wolsey and Fisher (1978); Minoux (1978).
    """
    model = FacilityLocation(F) if np.ndim(F) == 2 else require(F, "maximize", "sets")
    size = model.size if k is None else check_count("k", k, minimum=0, maximum=model.dim)
    if model.size not in (None, size):
        raise ValueError(f"k is {size}, but F has the fixed size {model.size}.")
    state = model.state(only_grows=True)
    if (empty := state.assign(np.arange(0))) == -np.inf:
        raise ValueError("maximize starts from the empty set, but F is -inf or NaN there. For a fixed size, pass k.")
    most, floor = (model.max_size, 0.0) if size is None else (size, -np.inf)
    is_submodular = all(scale * term.curvature < 0 for scale, term in model.terms)
    with progress_bar(size or 0, "Choosing items", progress) as bar:
        items, gains = greedy(state, np.diff(model.by_size), most, floor, is_submodular, bar.update)
    if size is not None and len(items) < size:
        raise ValueError(f"After {len(items)} items, F is -inf whichever is added. Choose a k of at most that.")
    warn_of(problems := nan_problems(state.n_nan))
    return Maximum(items, gains, float(empty + gains.sum()), problems)
