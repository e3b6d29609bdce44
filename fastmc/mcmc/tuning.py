"""The warm-up schedule of a Hamiltonian sampler."""

from dataclasses import dataclass

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.mcmc.metric import DENSE_LIMIT, MAX_RANK, Metric, learn_metric

_SHORT_WINDOW = 10
_MIN_WARMUP = 40  # below this only the step size is tuned


@dataclass(frozen=True)
class Tuning:
    """What a Hamiltonian kernel needs to know about its warm-up."""

    dim: int
    warmup: int
    step_size: float | None  # None: learn it
    target_accept: float
    metric: Metric  # the one to start with
    form: str  # "auto", "diagonal", "dense" or "fixed"
    is_whitened: bool  # the starting metric already fits

    @property
    def may_be_dense(self) -> bool:
        return self.dim <= DENSE_LIMIT or isinstance(self.metric, np.ndarray)

    @property
    def max_rank(self) -> int:
        return min(self.dim, DENSE_LIMIT if self.dim <= DENSE_LIMIT else MAX_RANK)

    @property
    def window_capacity(self) -> int:
        """Points kept from a window, which is thinned to fit: memory does not grow with the warm-up."""
        if self.form == "fixed":
            return 0
        return 600 if self.dim <= DENSE_LIMIT else int(np.clip(1_000_000 // self.dim, 32, 200))

    @property
    def window_edges(self) -> np.ndarray:
        """The metric is learnt at each edge from the draws since the one before."""
        if self.form == "fixed" or self.warmup < _MIN_WARMUP:
            return np.zeros(1, np.int64)
        last = self.warmup - max(self.warmup // 6, min(self.warmup // 2, 100))  # then the step size settles
        if self.is_whitened:
            edges = [min(_SHORT_WINDOW, last // 4)]
            length = 200
        else:  # short windows first, since a rough metric saves most of the gradients
            edges = list(range(0, min(6 * _SHORT_WINDOW, last // 2) + 1, _SHORT_WINDOW))
            length = 3 * _SHORT_WINDOW
        while edges[-1] + 2.5 * length <= last:
            edges.append(edges[-1] + length)
            length = length * 3 // 2
        return np.array([*edges, last], np.int64)

    def learn_metric(self, points: FloatArray, gradients: FloatArray, current: Metric) -> Metric | None:
        return learn_metric(points, gradients, current, self.form)
