"""The result of Bayesian quadrature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtrit

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.checks import check_positive
from fastmc._common.types import FloatArray
from fastmc.quadrature.plots import plot_nodes

_LARGEST = 1e290


@dataclass(eq=False, repr=False)
class Integral:
    """An approximate integral and its error bar.

    Attributes
    ----------
    value, sd : float or array
        The estimate and its standard error, each shaped like one value of f.
    monte_carlo_sd : float or array
        The part of `sd` that more nodes cannot remove, as the measure is a finite set of draws. Otherwise zero.
    degrees_of_freedom : float or array
        Of the Student t distribution that `interval` uses.
    nodes : array of shape (n, dim)
    values, weights : array of shape (n, ...)
        f at the nodes, and the weights fitted to each output.
    lengthscale : array of shape (..., dim)
        For each output, in the measure's units.
    names : list of str, or None
        Of the measure's axes.
    problems : list of str
        Reasons not to trust the result. Empty means that none was detected.
    """

    exact: ClassVar[bool] = False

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

        Parameters
        ----------
        level : float
            The probability. The error bar was calibrated at 0.95.
        """
        half_width = self.sd * stdtrit(self.degrees_of_freedom, (1 + check_positive("level", level, below=1)) / 2)
        return self.value - half_width, self.value + half_width

    def plot(self, axes: tuple[int, int] = (0, 1)) -> Any:
        """Draw the nodes and weights (of the first output) and return the Matplotlib figure.

        Parameters
        ----------
        axes : pair of int
            Which of the measure's axes to show.
        """
        title = self._title() if np.ndim(self.value) == 0 else f"The first output, from {len(self.nodes)} nodes"
        return plot_nodes(self.nodes, self.weights.reshape(len(self.nodes), -1)[:, 0], self.names, axes, title)


def as_values(result: Any, nodes: FloatArray) -> FloatArray:
    """What f returned, as a finite array of shape (n, ...) that nobody else holds."""
    values = np.array(as_floats("The result of f", result))
    if values.ndim == 0 or len(values) != len(nodes) or values.size == 0:
        raise ValueError(
            f"f must give one value or row for each node, shape ({len(nodes)},) or ({len(nodes)}, k), not "
            f"{values.shape}. It takes all nodes at once, as rows: write x[:, 0] for the first coordinate."
        )
    if not (finite := np.isfinite(values)).all():
        place = tuple(np.argwhere(~finite)[0])
        raise ValueError(
            f"f is {values[place]} at node {place[0]}, x = {nodes[place[0]].tolist()}. "
            "It must be finite wherever the measure has mass."
        )
    check_each("f", values, np.abs(values) < _LARGEST, "must be below 1e290 to leave room for an error bar: rescale it")
    # On one axis, a function such as np.sin returns a column, and means one output.
    return values[:, 0] if values.shape == nodes.shape == (len(nodes), 1) else values
