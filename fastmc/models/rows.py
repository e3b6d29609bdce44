"""Models whose likelihood is a product over rows."""

from abc import abstractmethod

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import RowDensity
from fastmc.models.base import ContinuousModel


class RowModel(ContinuousModel):
    """A prior times one likelihood for each of `n_rows` rows, which methods may read in batches."""

    n_rows: int
    has_mode = True  # false where a search for one mode to expand around is known to be futile

    @property
    @abstractmethod
    def row_density(self) -> RowDensity:
        """The same function as `density`, on the same space, split into the prior and the rows."""

    def initial_point(self, rng: np.random.Generator) -> FloatArray | None:
        """A random unconstrained point to start from, if the model knows better than a box around the origin."""
        return None
