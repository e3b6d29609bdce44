"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[Any]  # float64; NumPy's stubs lose track of that through most operations
Seed: TypeAlias = "int | np.random.Generator | np.random.SeedSequence | None"
