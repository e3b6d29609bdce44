"""Opening whatever fastmc has saved."""

import importlib
import os
from pathlib import Path
from typing import Any

from fastmc.results import Posterior, SetPosterior, TimedPosterior, WeightedSample
from fastmc.results.archive import read_archive, rebuild
from fastmc.results.stored import Stored

__all__ = ["load"]

_RESULTS = {cls.kind: cls for cls in (Posterior, SetPosterior, TimedPosterior, WeightedSample)}
_PACKAGES = {
    "variational": ["variational", "linear.grouped.space"],
    "quadrature": ["quadrature"],
    "sgmcmc": ["sgmcmc"],
    "nn": ["nn"],
}
_PICKLE_MARK = b"\x80"


def load(path: str | os.PathLike[str], allow_pickle: bool = False) -> Any:
    """Read whatever a ``save`` method wrote. Nothing in such a file is unpickled or run.

    Parameters
    ----------
    path : str or path
    allow_pickle : bool
        Whether to open a pickle, such as one of a fit from version 0.2. A pickle can run any code, so allow only
        files that you trust.

    Returns
    -------
    object
        Of the class that was saved. Chains cannot be extended.
    """
    if not isinstance(allow_pickle, bool):
        raise TypeError(f"allow_pickle must be True or False, not {allow_pickle!r}.")
    with Path(path).expanduser().open("rb") as file:
        if allow_pickle and file.peek(2)[:2] != b"PK":
            return importlib.import_module("fastmc.loading.pickles").unpickle(file)
        if file.read(1) == _PICKLE_MARK:
            raise ValueError(f"{path} is a pickle, which can run any code. If you trust it, pass allow_pickle=True.")
    header, arrays = read_archive(path)
    return rebuild(_reader(path, str(header.get("kind"))), path, header, arrays)


def _reader(path: object, kind: str) -> Any:
    if kind in _RESULTS:
        return _RESULTS[kind]
    if kind == "regression":
        return importlib.import_module("fastmc.regression").Fit
    if kind not in _PACKAGES:
        raise ValueError(f"{path} holds a {kind!r}, which fastmc.load does not read.")
    for name in _PACKAGES[kind]:
        importlib.import_module(f"fastmc.{name}")
    return Stored
