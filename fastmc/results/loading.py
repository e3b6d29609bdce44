"""Opening any saved result."""

import os
from typing import Any

from fastmc.results.archive import read_archive
from fastmc.results.posterior import Posterior
from fastmc.results.subsets import SetPosterior
from fastmc.results.timed import TimedPosterior
from fastmc.results.weighted import WeightedSample

_KINDS: dict[str, Any] = {
    Posterior.kind: Posterior,
    SetPosterior.kind: SetPosterior,
    TimedPosterior.kind: TimedPosterior,
    WeightedSample.kind: WeightedSample,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result written by its ``save`` method. Nothing in the file is unpickled or run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Posterior or WeightedSample
        Of the class that was saved. Its chains cannot be extended.
    """
    header, arrays = read_archive(path)
    if header.get("kind") == "regression":
        raise ValueError(f"{path} holds a regression. Open it with fastmc.regression.load.")
    if header.get("kind") not in _KINDS:
        raise ValueError(f"{path} holds a {header.get('kind')!r}, which fastmc.load does not read.")
    try:
        return _KINDS[header["kind"]].from_archive(header, arrays)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r} while reading it.") from error
