"""What a sampler gives the driver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._core.chains.kernel import Kernel
from fastmc.models.base import Model
from fastmc.results import Posterior

_VALUES_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class Request:
    """What a sampler's set-up may depend on. `threads` may change its speed, but never its result."""

    chains: int
    warmup: int | None
    init: Any  # as the user gave it
    threads: int
    rng: np.random.Generator  # for set-up; each chain has a stream of its own


class Plan(ABC):
    """A sampler set up for one model. It holds plain arrays, and builds a compiled kernel for each chain.

    Parameters
    ----------
    model : Model
    method : str
        The name that the result shows.
    warmup : int
        Iterations to discard.
    problems : list of str
        Those found during set-up.
    """

    exact = True

    def __init__(self, model: Model, method: str, warmup: int, problems: Sequence[str] = ()) -> None:
        self.model, self.method, self.warmup = model, method, warmup
        self.problems = [*model.problems, *problems]

    @abstractmethod
    def kernel(self, chain: int) -> Kernel:
        """A new kernel at this chain's start."""

    def serve(self, kernels: Mapping[int, Kernel], threads: int) -> None:
        """Let at least one of these kernels, by chain, go on. Called when every unfinished chain has paused."""
        raise NotImplementedError(f"A kernel of {self.method} paused, and its plan cannot serve it.")

    def constrain(self, draws: np.ndarray) -> np.ndarray:
        """The kernels' draws on the user's scale."""
        return self.model.space.constrain(draws)

    def users_draws(self, draws: np.ndarray) -> np.ndarray:
        """`constrain` into a new array, by blocks, so that its temporaries take little memory."""
        result = np.empty((*draws.shape[:2], len(self.model.names)), draws.dtype)
        block = max(_VALUES_PER_BLOCK // result[:, 0].size, 1)
        for first in range(0, draws.shape[1], block):
            result[:, first : first + block] = self.constrain(draws[:, first : first + block].copy())
        return result

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        """Wrap the kernels' draws so far. Extend this to report the method's own problems."""
        posterior = Posterior(
            self.users_draws(draws),
            self.model.variables,
            self.method,
            exact=self.exact,
            stats=stats,
            problems=self.problems,
        )
        posterior.source, posterior.angles = self.model.source, dict(self.model.angles)
        if "n_nan" in stats and (n_nan := stats["n_nan"].sum()):
            posterior.problems.append(
                f"The log density or its gradient was NaN at {n_nan:,} proposals, which were rejected. "
                "If those lie outside the support, give bounds= or return -inf there."
            )
        return posterior

    def wants_more(self, ess_share: float) -> bool:
        """Whether a default run that passes the usual checks should go on, given its least ESS over its draws."""
        return False

    def unvisited(self, draws: np.ndarray) -> list[str]:
        """Problems with mass that the kernels' draws have not reached, and that a longer run may."""
        return []

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
        """Checks of the kernels' draws that take long enough to be skipped after Ctrl-C."""
        return []


class Sampler(ABC):
    """Settings for a method of sampling. It keeps nothing from a run, so it can be used again."""

    @property
    def calls_python(self) -> bool:
        """Whether its kernels call a user's Python function, so that chains default to one thread."""
        return False

    @abstractmethod
    def plan(self, model: Model, request: Request) -> Plan:
        """Check that the method suits the model, and do the work that all chains share."""

    def checked_plan(self, model: Model, request: Request) -> Plan:
        """The `plan`, for a model whose data have not changed since it was built."""
        model.check_data()
        return self.plan(model, request)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
