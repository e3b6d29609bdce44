"""What every result with draws has in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from fastmc._common.variables import Variable, flat_names
from fastmc.results import archive
from fastmc.results.summary import Summary

Header = Mapping[str, Any]
Arrays = Mapping[str, np.ndarray]


class Result(ABC):
    """Named values from one method, with its statistics and problems. It prints, and saves to a file."""

    kind: ClassVar[str]  # names the class in a saved file
    angles: Mapping[int, Sequence[float]] = MappingProxyType({})

    def __init__(
        self, variables: Sequence[Variable], method: str, exact: bool, stats: Arrays, problems: Sequence[str]
    ) -> None:
        self.variables, self.names = tuple(variables), flat_names(variables)
        self.method, self.exact, self.stats, self.problems = method, exact, dict(stats), list(problems)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._title()}; {len(self.problems)} problems>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @abstractmethod
    def _size(self) -> str:
        """Such as "100 weighted points"."""

    def _title(self) -> str:
        method = self.method if self.exact else f"{self.method} (approximate)"
        return f"{method}, {self._size()} of {len(self.names)} parameters"

    @abstractmethod
    def summary(self) -> Summary:
        """Estimates and diagnostics, with the problems beneath."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to exactly this path, replacing any file there. Read it with ``fastmc.load``."""
        archive.write_archive(path, self.kind, *self.to_archive())

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON header and the arrays of a saved file."""
        header = {
            "variables": archive.encode_variables(self.variables),
            "method": self.method,
            "exact": self.exact,
            "problems": self.problems,
            "stats": list(self.stats),
            "angles": list(self.angles.items()),
        }
        return header, {f"stats/{name}": values for name, values in self.stats.items()}

    @classmethod
    @abstractmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        """The inverse of `to_archive`."""


def shared_fields(header: Header, arrays: Arrays) -> dict[str, Any]:
    """What `Result.to_archive` wrote, as keyword arguments for a subclass."""
    return {
        "variables": archive.decode_variables(header["variables"]),
        "method": header["method"],
        "exact": header["exact"],
        "stats": {name: arrays[f"stats/{name}"] for name in header["stats"]},
        "problems": header["problems"],
    }
