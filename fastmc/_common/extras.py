"""Optional dependencies, imported on use."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which comes with fastmc's {extra!r} extra. "
            f"Run `pip install '.[{extra}]'` in fastmc's source folder."
        ) from error
