"""The result of Bayesian quadrature."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtrit

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.checks import check_positive
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.quadrature.plots import plot_nodes
from fastmc.results.stored import Stored

MOST_FAILED = 0.25  # as a share of the nodes; any more, and the fault is in f or in the measure
_LARGEST = 1e290


@storable
@dataclass(eq=False, repr=False)
class Integral(Stored):
    """An approximate integral and its error bar. `refine` adds nodes to it. A saved one holds its measure.

    Attributes
    ----------
    value, sd : float or array
        The estimate and its standard error, each shaped like one value of f. Where an error is likelier on one side,
        `sd` is that side's.
    monte_carlo_sd : float or array
        The part of `sd` that more nodes cannot remove, as the measure is a finite set of draws. Otherwise zero.
    degrees_of_freedom : float or array
        Of the Student t distribution that `interval` uses.
    nodes : array of shape (n, dim)
    values, weights : array of shape (n, ...)
        f at the nodes, and the weights fitted to each output.
    failed_nodes : array of shape (failures, dim)
        Where f raised or was not finite. They are not among `nodes`.
    lengthscale : array of shape (..., dim)
        For each output, in the measure's units.
    names : list of str, or None
        Of the measure's axes.
    problems : list of str
        Reasons not to trust the result. Empty means that none was detected.
    """

    exact: ClassVar[bool] = False
    kind = "quadrature"

    value: Any
    sd: Any
    monte_carlo_sd: Any
    degrees_of_freedom: Any
    nodes: FloatArray
    values: FloatArray
    weights: FloatArray
    lengthscale: FloatArray
    names: Sequence[str] | None
    problems: list[str]
    failed_nodes: Any = None
    _source: Any = None  # the NodeSet, the kernel, whether its length scale is fitted, and f's values
    _is_doubtful: bool = False  # whether a problem says that more nodes are needed
    _sides: Any = (1.0, 1.0)  # the standard errors below and above the value, as shares of `sd`

    def __repr__(self) -> str:
        return f"<Integral: {self._title()}; {len(self.problems)} problems>"

    def _title(self) -> str:
        value, sd = (np.array2string(np.array(x), formatter={"all": spec.format}) for x, spec in self._formats())
        return f"{value} with sd {sd}, from {len(self.nodes)} nodes"

    def _formats(self) -> list[tuple[Any, str]]:
        with np.errstate(all="ignore"):
            digits = np.nan_to_num(np.log10(np.abs(self.value) / self.sd)).max() + 3
        return [(self.value, f"{{:.{int(np.clip(digits, 3, 16))}g}}"), (self.sd, "{:.2g}")]

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of a central interval that holds the integral with some probability.

        It reaches further on the side of any rare extreme values of f, since nodes tend to miss those.

        Parameters
        ----------
        level : float
            The probability. The error bar was calibrated at 0.95.
        """
        reach = self._reach(check_positive("level", level, below=1))
        return self.value - self._sides[0] * reach, self.value + self._sides[1] * reach

    def _reach(self, level: float = 0.95) -> Any:
        """From the value to the further end of the interval."""
        return self.sd * stdtrit(self.degrees_of_freedom, (1 + level) / 2)

    def plot(self, axes: tuple[int, int] = (0, 1)) -> Any:
        """Draw the nodes and weights (of the first output) and return the Matplotlib figure.

        Parameters
        ----------
        axes : pair of int
            Which of the measure's axes to show.
        """
        title = self._title() if np.ndim(self.value) == 0 else f"The first output, from {len(self.nodes)} nodes"
        return plot_nodes(self.nodes, self.weights.reshape(len(self.nodes), -1)[:, 0], self.names, axes, title)


def evaluate(
    f: Callable[[FloatArray], Any], nodes: FloatArray, known: Any = None
) -> tuple[FloatArray, Exception | None]:
    """f at all the nodes at once. If that raises, at each alone, with NaN where it raises again; and that error.

    Too many failures raise, unless a `known` value of f shows that it can work, and that there is work to lose.
    """
    try:
        result = f(nodes.copy())
    except Exception as error:
        first = error
    else:
        return as_values(result, nodes), None
    rows = {}
    for index, node in enumerate(nodes[:, None]):
        with contextlib.suppress(Exception):
            rows[index] = as_values(f(node.copy()), node)[0]
        if known is None and index + 1 - len(rows) > MOST_FAILED * len(nodes):
            raise first
    lost = np.full_like(next(iter(rows.values()), known), np.nan)
    return np.array([rows.get(index, lost) for index in range(len(nodes))]), first


def as_values(result: Any, nodes: FloatArray) -> FloatArray:
    """What f returned, as an array of shape (n, ...) that nobody else holds."""
    values = np.array(as_floats("The result of f", result))
    if values.ndim == 0 or len(values) != len(nodes) or values.size == 0:
        raise ValueError(
            f"f must give one value or row for each node, shape ({len(nodes)},) or ({len(nodes)}, k), not "
            f"{values.shape}. It takes all nodes at once, as rows: write x[:, 0] for the first coordinate."
        )
    fits = ~np.isfinite(values) | (np.abs(values) < _LARGEST)
    check_each("f", values, fits, "must be below 1e290 to leave room for an error bar: rescale it")
    # On one axis, a function such as np.sin returns a column, and means one output.
    return values[:, 0] if values.shape == nodes.shape == (len(nodes), 1) else values
