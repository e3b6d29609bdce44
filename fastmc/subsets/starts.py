"""Where chains of sets start. A start lists its members in an order in which F was found finite."""

from typing import Any

import numpy as np

from fastmc._core.subsets.state import SetState
from fastmc.subsets.base import SetModel
from fastmc.subsets.inputs import read_masks

_TRIES = 200
_NO_START = "F was -inf or NaN at every set that was tried. Pass init= a mask at which it is finite."


def given_starts(model: SetModel, init: Any, chains: int) -> list[np.ndarray]:
    masks = read_masks("init", init, model)
    if masks.shape not in ((model.dim,), (chains, model.dim)):
        raise ValueError(f"init has shape {masks.shape}, not ({model.dim},) or ({chains}, {model.dim}).")
    starts, state = [np.flatnonzero(mask) for mask in np.broadcast_to(masks, (chains, model.dim))], model.state()
    for chain, items in enumerate(starts):
        if model.size not in (None, len(items)):
            raise ValueError(f"Chain {chain} cannot start: init has {len(items)} items, not {model.size}.")
        if state.assign(items) == -np.inf:
            raise ValueError(f"Chain {chain} cannot start: F is -inf or NaN there. Pass another init=.")
    return starts


def dispersed_starts(model: SetModel, chains: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The empty or a minimal set, a maximal one, and random ones between. At a fixed size, all are random."""
    state, n = model.state(), model.dim
    if model.size is not None:
        return [_start_of_size(state, model.size, rng) for _ in range(chains)]
    largest = min((term.largest_start for _, term in model.terms), default=n)
    starts: list[np.ndarray] = []
    for chain in range(chains):
        sizes = [0, 1, n, *rng.integers(n + 1, size=_TRIES)]
        if model.calls_python and chain > 0:
            # A user's constraints may leave sets that flips cannot reach from the empty one.
            sizes = sorted(sizes, reverse=True) if chain == 1 else sizes[::-1]
        _find_finite(state, sizes, rng)
        if chain == 0:
            while state.flip_allowed(rng.permutation(state.members), n):
                pass
        elif chain == 1:
            while state.flip_allowed(_outsiders(state, rng), largest - len(state.members)):
                pass
        else:
            room = max(len(starts[1]) - len(state.members), 0)
            state.flip_allowed(_outsiders(state, rng), int(rng.integers(room + 1)))
        starts.append(state.members)
    return starts


def is_isolated(model: SetModel, items: np.ndarray) -> bool:
    """Whether F is -inf at every set that is one flip from this one."""
    state = model.state()
    state.assign(items)
    return state.flip_allowed(np.arange(model.dim), 1) == 0


def _outsiders(state: SetState, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.delete(np.arange(state.n), state.members))


def _find_finite(state: SetState, sizes: list[int], rng: np.random.Generator) -> None:
    for size in sizes:
        if state.assign(rng.permutation(state.n)[:size]) > -np.inf:
            return
    raise ValueError(f"No start was found: {_NO_START}")


def _start_of_size(state: SetState, size: int, rng: np.random.Generator) -> np.ndarray:
    for _ in range(_TRIES):
        items = rng.permutation(state.n)
        if state.assign(items[:size]) > -np.inf:
            return items[:size]
        if state.assign(items[:0]) > -np.inf and state.flip_allowed(items, size) == size:
            return state.members
    raise ValueError(f"No start with {size} items was found: {_NO_START}")
