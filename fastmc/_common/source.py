"""What a PyMC model's results carry beside their draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fastmc._common.variables import Variable

Group = tuple[tuple[Variable, np.ndarray], ...]


@dataclass(frozen=True, eq=False)
class Source:
    # "observed_data" and "constant_data". PyMC's posterior predictive compares the latter, and the coordinates,
    # with the model's, and redraws from the prior whatever depends on one that is missing or different.
    groups: Mapping[str, Group]
    coords: Mapping[str, np.ndarray]  # those that are not numbers or text, which a saved Variable holds as text
    dtypes: Mapping[str, str]  # of each variable, since draws hold integers and booleans as floats
    derived: tuple[str, ...]  # deterministics and transformed variables, in which an element may be constant
    withheld: tuple[str, ...] = ()  # the constant data that a saved file left out

    def without_data(self) -> "Source":
        constants = tuple(variable.name for variable, _ in self.groups.get("constant_data", ()))
        return replace(self, groups={}, withheld=self.withheld + constants)
