"""Fitted objects in saved files: their attributes as JSON and arrays, with no code."""

import math
import os
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from fastmc._common.transport import STORABLE, own_state
from fastmc._common.variables import Variable
from fastmc.results import archive
from fastmc.results.base import Arrays, Header


class Stored:
    """Saves as a tree of plain values and `storable` objects."""

    kind: ClassVar[str]  # the subpackage that defines its classes, which loading imports

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to exactly this path, replacing any file there. Read it with ``fastmc.load``.

        Parameters
        ----------
        path : str or path
        """
        writer = _Writer()
        root = writer.encode(self)
        archive.write_archive(path, self.kind, {"root": root, "objects": writer.objects}, writer.arrays)

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        """Read what `save` wrote."""
        objects: list[Any] = []
        for name, state in header["objects"]:
            objects.append(restore(STORABLE[name], {k: _decode(v, objects, arrays) for k, v in state.items()}))
        for thing in objects:
            if check := getattr(type(thing), "_check_loaded", None):
                check(thing)
        if not isinstance(root := _decode(header["root"], objects, arrays), cls):
            raise TypeError(f"A {type(root).__name__} is never saved by itself")
        return root


def restore(cls: Any, state: dict[str, Any]) -> Any:
    """An object with these attributes, without running its constructor."""
    if issubclass(cls, tuple):
        return cls(**state)
    vars(thing := object.__new__(cls)).update(state)
    return thing


class _Writer:
    """Objects are listed after those that they hold, and once however often they are held."""

    def __init__(self) -> None:
        self.objects: list[tuple[str, dict[str, Any]]] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._places: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if STORABLE.get(name := type(value).__name__) is type(value):
            if id(value) not in self._places:
                state = value._asdict() if hasattr(value, "_asdict") else own_state(value)
                self.objects.append((name, {key: self.encode(part) for key, part in state.items()}))
                self._places[id(value)] = len(self.objects) - 1
            return {"object": self._places[id(value)]}
        match value:
            case Variable():
                return {"variable": archive.encode_variables([value])}
            case np.ndarray() if value.dtype == object:
                return {"labels": [archive.plain_label(label) for label in value]}
            case np.ndarray() | np.generic():
                self.arrays[key := str(len(self.arrays))] = np.asarray(value)
                return {"array" if isinstance(value, np.ndarray) else "scalar": key}
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | int() | float() | str():
                return value
            case list():
                return list(map(self.encode, value))
            case tuple() | range():
                return {"tuple": list(map(self.encode, value))}
            case dict():
                return {"items": [list(map(self.encode, pair)) for pair in value.items()]}
            case bytes():
                return {"bytes": value.hex()}
            case _ if getattr(value, "format", None) == "csr":
                return {"csr": self.encode([(value.data, value.indices, value.indptr), value.shape])}
        raise TypeError(f"This cannot be saved, as it holds a {name}, and a file holds only fastmc's own classes.")


def _decode(saved: Any, objects: list[Any], arrays: Arrays) -> Any:
    match saved:
        case {"object": place}:
            return objects[place]
        case {"variable": entries}:
            return archive.decode_variables(entries)[0]
        case {"labels": labels}:
            return np.array(labels, object)
        case {"array": key}:
            return arrays[key]
        case {"scalar": key}:
            return arrays[key][()]
        case {"float": text}:
            return float(text)
        case list():
            return [_decode(part, objects, arrays) for part in saved]
        case {"tuple": parts}:
            return tuple(_decode(parts, objects, arrays))
        case {"items": pairs}:
            return dict(_decode(pairs, objects, arrays))
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"csr": parts}:
            matrix = scipy.sparse.csr_array(*_decode(parts, objects, arrays))
            matrix.check_format()  # or a wrong index would be read past an array's end
            return matrix
    return saved
