"""A PyMC result's data in a saved file."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.source import Source
from fastmc._common.warn import warn_caller
from fastmc.results.archive import decode_variables, encode_variables


def encode_source(source: Source) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    coords = {dim: labels for dim, labels in source.coords.items() if labels.dtype != object}
    objects = {}
    for dim, labels in source.coords.items():
        try:
            if dim not in coords:
                objects[dim] = [_encode_label(label) for label in labels]
        except TypeError as error:
            warn_caller(
                f"The labels of {dim!r} are saved as text, since {error}. PyMC will take the loaded ones for new "
                "labels, and redraw from the prior whatever has that dimension. Give the model text labels."
            )
    header = {
        "groups": {name: encode_variables(variable for variable, _ in group) for name, group in source.groups.items()},
        "coords": list(coords),
        "labels": objects,
        "dtypes": source.dtypes,
        "derived": source.derived,
        "withheld": source.withheld,
    }
    arrays = {f"{name}/{variable.name}": data for name, group in source.groups.items() for variable, data in group}
    return header, arrays | {f"coords/{dim}": labels for dim, labels in coords.items()}


def decode_source(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Source:
    groups = {
        name: tuple((variable, arrays[f"{name}/{variable.name}"]) for variable in decode_variables(entries))
        for name, entries in header["groups"].items()
    }
    coords = {dim: arrays[f"coords/{dim}"] for dim in header["coords"]}
    coords |= {dim: np.fromiter(map(_decode_label, labels), object) for dim, labels in header["labels"].items()}
    return Source(groups, coords, header["dtypes"], tuple(header["derived"]), tuple(header.get("withheld", ())))


def _encode_label(label: Any) -> Any:
    """A JSON value, or a list of the label's type and its parts."""
    pandas = import_extra("pandas", "pymc")
    match label:
        case datetime.datetime() | np.datetime64():
            return ["timestamp", pandas.Timestamp(label).isoformat()]
        case datetime.timedelta() | np.timedelta64():
            return ["timedelta", pandas.Timedelta(label).value]
        case datetime.date():
            return ["date", label.isoformat()]
        case datetime.time():
            return ["time", label.isoformat()]
        case pandas.Period():
            return ["period", label.ordinal, label.freqstr]
        case pandas.Interval():
            return ["interval", _encode_label(label.left), _encode_label(label.right), label.closed]
        case tuple():
            return ["tuple", *map(_encode_label, label)]
        case bytes():
            return ["bytes", label.hex()]
        case np.number() | np.bool_():
            return label.item()
        case None | str() | int() | float():
            return label
    raise TypeError(f"a file cannot hold a {type(label).__name__}")


def _decode_label(entry: Any) -> Any:
    pandas = import_extra("pandas", "pymc")
    match entry:
        case ["timestamp", text]:
            return pandas.Timestamp(text)
        case ["timedelta", nanoseconds]:
            return pandas.Timedelta(nanoseconds)
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["time", text]:
            return datetime.time.fromisoformat(text)
        case ["period", ordinal, frequency]:
            return pandas.Period(ordinal=ordinal, freq=frequency)
        case ["interval", left, right, closed]:
            return pandas.Interval(_decode_label(left), _decode_label(right), closed)
        case ["tuple", *parts]:
            return tuple(map(_decode_label, parts))
        case ["bytes", text]:
            return bytes.fromhex(text)
    return entry
