"""The file format: a NumPy .npz with a JSON header, and nothing pickled. See docs/results.md."""

import json
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmc._common.variables import Variable

FORMAT_VERSION = 2
_HEADER = "fastmc.json"


def write_archive(
    path: str | os.PathLike[str], kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Replace the file at `path` in one step, so that a crash leaves the old one whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {path}: it is a folder, pipe or device, which saving would replace.")
    text = json.dumps({"format": FORMAT_VERSION, "kind": kind, **header, "arrays": list(arrays)}).encode()
    contents: dict[str, Any] = {_HEADER: np.frombuffer(text, np.uint8), **arrays}
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            np.savez(file, **contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, with its "kind", and the arrays."""
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            # NumPy reads only as much as an array's header asks for, and so may never reach its checksum.
            if (damaged := archive.zip.testzip()) is not None:  # type: ignore[union-attr]
                raise ValueError(f"{damaged} fails its checksum")
            header = json.loads(archive[_HEADER].tobytes())
            is_newer = header["format"] > FORMAT_VERSION
            arrays = {name: archive[name] for name in header.get("arrays", set(archive.files) - {_HEADER})}
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise a dozen types between them
            raise ValueError(f"{path} is truncated, damaged or not a fastmc file ({error}).") from error
    if is_newer:
        raise ValueError(
            f"{path} has format {header['format']}, newer than the {FORMAT_VERSION} that this version reads. "
            "Upgrade fastmc."
        )
    return header, arrays


def encode_variables(variables: Iterable[Variable]) -> list[dict[str, Any]]:
    return [
        {
            "name": variable.name,
            "shape": variable.shape,
            "dims": variable.dims,
            "coords": {dim: [plain_label(label) for label in labels] for dim, labels in variable.coords.items()},
        }
        for variable in variables
    ]


def decode_variables(entries: Iterable[Mapping[str, Any]]) -> tuple[Variable, ...]:
    return tuple(Variable(e["name"], tuple(e["shape"]), tuple(e["dims"]), e["coords"]) for e in entries)


def plain_label(label: Any) -> Any:
    """Numbers and text keep their type; other labels, such as dates, are saved as their text."""
    if isinstance(label, np.number | np.bool_):
        return label.item()
    return label if isinstance(label, str | int | float) else str(label)


def rebuild(cls: Any, path: object, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    """The object of this class that a file holds."""
    try:
        return cls.from_archive(header, arrays)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r} while reading it.") from error
