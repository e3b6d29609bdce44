"""A PyMC result's data in a saved file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmc._common.source import Source
from fastmc.results.archive import decode_variables, encode_variables


def encode_source(source: Source) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    header = {
        "groups": {name: encode_variables(variable for variable, _ in group) for name, group in source.groups.items()},
        "coords": list(source.coords),
        "dtypes": source.dtypes,
        "derived": source.derived,
    }
    arrays = {f"{name}/{variable.name}": data for name, group in source.groups.items() for variable, data in group}
    return header, arrays | {f"coords/{dim}": labels for dim, labels in source.coords.items()}


def decode_source(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Source:
    groups = {
        name: tuple((variable, arrays[f"{name}/{variable.name}"]) for variable in decode_variables(entries))
        for name, entries in header["groups"].items()
    }
    coords = {dim: arrays[f"coords/{dim}"] for dim in header["coords"]}
    return Source(groups, coords, header["dtypes"], tuple(header["derived"]))
