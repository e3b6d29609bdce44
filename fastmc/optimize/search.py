"""One probabilistic line search, for users' own training loops."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc._core.optimize.search import WOLFE_THRESHOLD, LineSearch
from fastmc._core.optimize.spline import Surrogate
from fastmc.optimize.objectives import Evaluation, NoisyFunction, check_start, compile_function, read_point
from fastmc.results.plots import pyplot


@dataclass(frozen=True, eq=False)
class Step:
    """The outcome of `line_search`. Pass it to the next search as `previous`.

    Attributes
    ----------
    x : array
        The accepted point.
    evaluation : Evaluation
        The objective's ``f, g, var_f, var_g`` there.
    learning_rate : float
        The accepted multiple of the direction; 0 if the search stayed where it was.
    next_learning_rate : float
        What the next search will try first.
    wolfe_probability : float
        The surrogate's belief that the step meets the Wolfe conditions. It is a score, and not calibrated.
    nfev, n_discarded : int
        Evaluations made, and trials among them that were not finite or far above the start.
    """

    x: FloatArray
    evaluation: Evaluation = field(repr=False)
    learning_rate: float
    next_learning_rate: float
    wolfe_probability: float
    nfev: int
    n_discarded: int
    _average_rate: float = field(repr=False)
    _evaluated_at: FloatArray = field(repr=False)  # the user may change x in place
    _observations: tuple[Any, ...] = field(repr=False)  # in the spline's units
    _units: tuple[float, float, float] = field(repr=False)  # the rate at t = 1, and the start's loss and slope

    def plot(self) -> Any:
        """The spline with its 2 sd band and its observations, above the Wolfe probability. Returns the figure."""
        t, values, slopes, value_sd, _ = self._observations
        if len(t) == 0:
            raise ValueError("This search has no spline to plot, because its direction was flat.")
        unit_rate, origin, slope = self._units
        grid = np.linspace(0, 1.25 * (t.max() or 1), 301)[1:]
        mean, variance, probability, _ = Surrogate(*self._observations).table(grid)
        fall = -slope * unit_rate
        loss, band = origin + fall * mean, 2 * fall * np.sqrt(variance)

        figure, (above, below) = pyplot().subplots(2, sharex=True, height_ratios=[2, 1], layout="constrained")
        above.fill_between(unit_rate * grid, loss - band, loss + band, alpha=0.2, linewidth=0)
        above.plot(unit_rate * grid, loss, label="spline")
        above.errorbar(unit_rate * t, origin + fall * values, 2 * fall * value_sd, fmt="ko", label="evaluations")
        tangent = 0.04 * grid[-1] * np.array([[-1], [1]])
        above.plot(unit_rate * (t + tangent), origin + fall * (values + slopes * tangent), "k")
        below.plot(unit_rate * grid, probability)
        below.axhline(WOLFE_THRESHOLD, color="grey", linestyle=":")
        for axes in (above, below):
            axes.axvline(self.learning_rate, color="C1", label="accepted")
        above.set(ylabel="loss")
        below.set(xlabel="learning rate", ylabel="Wolfe probability", ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
        above.legend()
        return figure


def line_search(
    objective: NoisyFunction,
    x: ArrayLike,
    *,
    previous: Step | None = None,
    direction: ArrayLike | None = None,
    learning_rate: float | None = None,
    rng: Seed = None,
) -> Step:
    """Choose one step along a line from noisy values and gradients, in at most eight evaluations after the start.

    The step depends on the state, so it has no place inside a Markov chain or an entropy bound.

    Parameters
    ----------
    objective : callable
        ``objective(x, rng)`` draws a fresh batch and returns ``(f, g, var_f, var_g)``; see `batch_moments`.
    x : array of shape (dim,)
    previous : Step, optional
        The search before this one. Its learning rate carries over, and so does its evaluation if it ended at `x`.
    direction : array of shape (dim,), optional
        By default minus the gradient. It must not point up the gradient that the search starts from.
    learning_rate : float, optional
        The multiple of the direction to try first: by default what `previous` proposes, or else 1.
    rng : int or numpy.random.Generator, optional
        Handed to the objective. In a loop pass one Generator, since a seed would repeat the batches.

    Returns
    -------
    Step

    References
    ----------
    Mahsereci and Hennig (2017). Probabilistic line searches for stochastic optimization. JMLR 18.
    """
    if not callable(objective):
        raise TypeError(f"objective must be a function of (x, rng), not {objective!r}. minimize takes models.")
    if previous is not None and not isinstance(previous, Step):
        raise TypeError(f"previous must be the Step that line_search returned, not {previous!r}.")
    point = read_point("x", x)
    if learning_rate is None:
        learning_rate = previous.next_learning_rate if previous else 1.0
    search = LineSearch(
        compile_function(objective, len(point), check_rng(rng)),
        point,
        check_positive("learning_rate", learning_rate, below=1e100),
        previous._average_rate if previous else 0.0,
        previous.evaluation if previous and np.array_equal(previous._evaluated_at, point) else None,
    )
    start = Evaluation(*search.evaluation)
    check_start(start, "x")
    heading = -start.g if direction is None else as_vector("direction", direction, len(point))
    if direction is not None and (slope := heading @ start.g) > 0:
        raise ValueError(
            f"direction points uphill: its product with the gradient is {slope:g}. "
            "Check it against previous.evaluation.g, and fall back on direction=None."
        )
    search.search(heading)
    return Step(
        search.position,
        Evaluation(*search.evaluation),
        search.accepted_rate,
        search.rate,
        search.probability,
        search.n_evaluations,
        search.n_discarded,
        search.average_rate,
        search.position,
        search.observations,
        (search.unit_rate, start.f, -search.unit_slope),
    )
