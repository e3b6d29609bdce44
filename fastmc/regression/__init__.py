"""Formula and DataFrame in; named coefficients, predictions and cross-validation out."""

from fastmc._common.extras import import_extra

for _module in ("pandas", "narwhals"):  # first, so that the error names the extra
    import_extra(_module, "formula")

from fastmc.crossvalidation import Loo, compare  # noqa: E402
from fastmc.regression.fit import Fit, load  # noqa: E402
from fastmc.regression.fitting import regress  # noqa: E402
from fastmc.regression.observations import MissingDataWarning  # noqa: E402

__all__ = ["Fit", "Loo", "MissingDataWarning", "compare", "load", "regress"]
