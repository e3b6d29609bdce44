"""Training to predict well: the line search, stopped before held-out rows get worse."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.types import FloatArray
from fastmc.nn.network import HighwayNetwork
from fastmc.optimize.descent import descend

_HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.2, 10, 4096
_SHORTEST_STAGE = 15  # evaluations


def train(
    network: HighwayNetwork,
    batch_size: int,
    budget: int,
    early_stopping: bool,
    progress: bool | None,
    rng: np.random.Generator,
) -> tuple[FloatArray, int]:
    """Fitted parameters, and the number of evaluations that led to them."""
    theta, used = network.initial_point(rng), 0
    n_held_out = min(int(_HELD_OUT_SHARE * network.n_rows), _MOST_HELD_OUT)
    with progress_bar(budget, "Training", progress) as bar:
        if early_stopping and n_held_out >= _LEAST_HELD_OUT and budget >= 4 * _SHORTEST_STAGE:
            theta, used, budget = _rehearse(network, theta, n_held_out, batch_size, budget, rng, bar)
        bar.total = bar.n + budget - used
        return descend(network, theta, 1.0, batch_size, budget - used, rng, bar).x, budget


def _rehearse(
    network: HighwayNetwork,
    theta: FloatArray,
    n_held_out: int,
    batch_size: int,
    budget: int,
    rng: np.random.Generator,
    bar: Any,
) -> tuple[FloatArray, int, int]:
    """Train without some rows in stages that double, up to half the budget, and choose the last stage worth running.

    Returns the parameters that it starts from, and the evaluations made by its start and by its end.
    """
    order = rng.permutation(network.n_rows)
    held_out, rest = network.subset(order[:n_held_out]), network.subset(order[n_held_out:])
    ends = [0, *(budget >> shift for shift in range((budget // _SHORTEST_STAGE).bit_length() - 1, -1, -1))]
    thetas, losses = [theta], []
    for start, end in pairwise(ends[:-1]):
        thetas.append(descend(rest, thetas[-1], 1.0, batch_size, end - start, rng, bar).x)
        losses.append(held_out.row_losses(thetas[-1]))
    # The latest within a standard error of the best, so that neither noise nor a plateau stops the training.
    excess = np.array(losses) - min(losses, key=np.mean)
    stage = int(np.flatnonzero(excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(n_held_out))[-1])
    stage += stage == len(losses) - 1  # with no sign of overfitting, spend the rest
    return thetas[stage], ends[stage], ends[stage + 1]
