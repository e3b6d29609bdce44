"""What a network's transform gates do on a set of inputs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc.results.plots import pyplot


@dataclass(frozen=True, eq=False)
class Gates:
    """The transform gates T of the highway layers: 0 carries a unit's input through, and 1 replaces it.

    Layers narrower than the widest are padded with NaN.

    Attributes
    ----------
    layers : array of shape (layers,)
        The number of each highway layer among the hidden layers, counting from 0.
    bias : array of shape (layers, units)
    values : array of shape (rows, layers, units)
        T for each input.
    """

    layers: np.ndarray
    bias: FloatArray = field(repr=False)
    values: FloatArray = field(repr=False)

    @property
    def mean(self) -> FloatArray:
        """The mean of T over the inputs, by layer and unit."""
        return self.values.mean(axis=0)

    @property
    def sd(self) -> FloatArray:
        """The sd of T over the inputs, by layer and unit."""
        return self.values.std(axis=0)

    def plot(self, row: int = 0) -> Any:
        """Maps of the bias, the mean and sd of T, and T for one row of the inputs. Returns the figure.

        Parameters
        ----------
        row : int
        """
        row = check_count("row", row, minimum=0, maximum=len(self.values) - 1)
        panels = {"gate bias": self.bias, "mean T": self.mean, "sd of T": self.sd, f"T, row {row}": self.values[row]}
        figure, all_axes = pyplot().subplots(1, 4, figsize=(11, 4.5), sharey=True, layout="constrained")
        for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
            figure.colorbar(axes.imshow(values, aspect="auto", interpolation="nearest"), ax=axes)
            axes.set(title=title, xlabel="unit")
        ticks = np.arange(0, len(self.layers), -(-len(self.layers) // 10))
        all_axes[0].set(ylabel="layer", yticks=ticks, yticklabels=self.layers[ticks])
        return figure
