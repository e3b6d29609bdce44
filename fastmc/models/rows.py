"""Models whose likelihood is a product over rows."""

from abc import abstractmethod

from fastmc._core.models.density import RowDensity
from fastmc.models.base import ContinuousModel


class RowModel(ContinuousModel):
    """A prior times one likelihood for each of `n_rows` rows, which methods may read in batches."""

    n_rows: int

    @property
    @abstractmethod
    def row_density(self) -> RowDensity:
        """The same function as `density`, on the same space, split into the prior and the rows."""
