"""The progress bar."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, description: str, progress: bool | None, initial: int = 0) -> Any:
    """By default it appears after a second, on a terminal or in a notebook."""
    if progress is not None and not isinstance(progress, bool):
        raise TypeError(f"progress must be True, False or None, not {progress!r}.")
    # To tqdm, disable=None means "unless this is a terminal".
    disable = None if progress is None and "ipykernel" not in sys.modules else progress is False
    return _Bar(total=total, initial=initial, desc=description, disable=disable, delay=0 if progress else 1)


class _Bar(tqdm):
    monitor_interval = 0  # no background thread, which would make a later fork unsafe
