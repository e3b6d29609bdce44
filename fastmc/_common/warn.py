"""Warnings that point at the user's own line."""

import sys
import warnings
from types import FrameType


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    level = 1
    caller: FrameType | None = sys._getframe()
    while caller is not None and caller.f_globals.get("__name__", "").partition(".")[0] == "fastmc":
        level, caller = level + 1, caller.f_back
    warnings.warn(message, category, stacklevel=level)
