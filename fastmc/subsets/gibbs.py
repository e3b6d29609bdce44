"""The Markov chain for any set function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._core.chains.kernel import Kernel
from fastmc._core.subsets.gibbs import GibbsKernel
from fastmc.chains import Plan, Request, Sampler
from fastmc.models.base import Model
from fastmc.models.needs import require
from fastmc.results.subsets import SetPosterior
from fastmc.subsets.base import SetModel, nan_problems
from fastmc.subsets.starts import dispersed_starts, given_starts, is_isolated

DEFAULT_WARMUP = 600
_TRAPPED = (
    "A chain cannot leave its start, because f rules out every set that differs from it in one item. Use "
    "with_size for a fixed size, make one item of any that must change together, or use fastmc.subsets.smc."
)


class Gibbs(Sampler):
    """Pick an item at random, and draw whether it is in, given the rest. Exact, for any set function.

    At a fixed size, a step instead proposes to swap a member for an outsider. One chain starts empty, one at
    a maximal set with finite F and the rest at random, so that modes which flips cannot join show as a
    problem. `smc` can cross between such modes.

    Parameters
    ----------
    steps_per_draw : int, optional
        Single-item updates between draws. By default each chain starts with twice the number of items, and
        takes more if warm-up shows that its draws are strongly correlated.

    References
    ----------
    Gotovos, Hassani and Krause (2015), "Sampling from probabilistic submodular models".
    """

    def __init__(self, steps_per_draw: int | None = None) -> None:
        self.steps_per_draw = None if steps_per_draw is None else check_count("steps_per_draw", steps_per_draw)

    def plan(self, model: Model, request: Request) -> Plan:
        model = require(model, "Gibbs", "sets")
        if request.init is None:
            starts = dispersed_starts(model, request.chains, request.rng)
        else:
            starts = given_starts(model, request.init, request.chains)
        warmup = DEFAULT_WARMUP if request.warmup is None else request.warmup
        return GibbsPlan(model, starts, warmup, self.steps_per_draw)


class GibbsPlan(Plan):
    model: SetModel

    def __init__(self, model: SetModel, starts: list[np.ndarray], warmup: int, steps_per_draw: int | None) -> None:
        super().__init__(model, "Gibbs", warmup)
        self.starts, self.steps_per_draw = starts, steps_per_draw
        # Chains that are all trapped at one set agree, so no diagnostic of the draws would show it.
        self.is_trapped = model.calls_python and model.size is None and any(is_isolated(model, s) for s in starts)

    def kernel(self, chain: int) -> Kernel:
        state = self.model.state()
        if state.assign(self.starts[chain]) == -np.inf:
            raise ValueError(f"F was finite at the start of chain {chain}, and now is not. It must not be random.")
        steps = self.steps_per_draw or 2 * self.model.dim
        return GibbsKernel(state, self.model.size is not None, self.warmup, steps, self.steps_per_draw is None)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Any]) -> SetPosterior:
        # Swaps have no conditional probabilities, and a short run may not have visited every item.
        conditional = np.array([kernel.inclusion() for kernel in kernels])
        inclusion = np.where(np.isnan(conditional), draws.mean(axis=1), conditional).mean(axis=0)
        return SetPosterior(
            draws,
            self.model.variables,
            self.method,
            inclusion=inclusion,
            independent=False,
            stats=stats,
            problems=nan_problems(sum(kernel.state.n_nan for kernel in kernels)) + [_TRAPPED] * self.is_trapped,
        )
