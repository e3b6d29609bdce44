"""Formula and DataFrame in; named coefficients, predictions and cross-validation out."""

from fastmc._common.extras import import_extra

import_extra("formulaic", "formula")  # first, so that the error names the extra

from fastmc.crossvalidation import Loo, compare  # noqa: E402
from fastmc.regression.fit import Fit, load  # noqa: E402
from fastmc.regression.fitting import MissingDataWarning, regress  # noqa: E402

__all__ = ["Fit", "Loo", "MissingDataWarning", "compare", "load", "regress"]
