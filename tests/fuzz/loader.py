"""Fuzz saved files: `python -m tests.fuzz.loader -max_total_time=600`, with any of libFuzzer's options.

A file with any header and arrays must be refused with a ValueError, or open. Using what opens may raise, since its
checksums show that it was edited on purpose. But that must not crash, hang or exhaust memory.
"""

import copy
import functools
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.fuzz.engine import Choices, fuzz
from tests.support.stored import answers, newer_things

RELEASED = Path(__file__).parent.parent / "results" / "format_1"
VALUES = [
    None,
    True,
    0,
    -1,
    1,
    3,
    10**9,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "x" * 999,
    [],
    [[]],
    [10**9],
    {},
    {"x": 1},
]
EDITS = [
    *(lambda a: a[:0], lambda a: a[1:], lambda a: a[..., 1:], lambda a: a[None], np.ravel, np.transpose, np.negative),
    *(lambda a: a.ravel()[0], lambda a: np.concatenate([a, a]), lambda a: a * np.nan, lambda a: a + 10**9),
    *(lambda a, dtype=dtype: a.astype(dtype) for dtype in (bool, np.int8, np.float32, complex, str, ">f8")),
]


@functools.cache
def folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def originals():
    """The header and the arrays of a file of each kind."""
    import fastmc as mc

    files, path = [], Path(folder().name, "saved")
    released = sorted([*RELEASED.glob("*.npz"), *RELEASED.glob("*.pickle")])
    for thing in [*(mc.load(file, allow_pickle=True) for file in released), *newer_things()]:
        with suppress(TypeError, AttributeError):  # not everything that was pickled has a file form
            thing.save(path, **{"data": True} if hasattr(thing, "lesions") else {})
            arrays = dict(np.load(path))
            files.append((json.loads(arrays.pop("fastmc.json").tobytes()), arrays))
    return files


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def check(data):
    choose = Choices(data)
    header, arrays = copy.deepcopy(choose(originals()))
    for _ in range(choose([1, 1, 2, 3])):
        parent, key = choose(everywhere := list(places(header)))
        match choose(["value", "value", "swap", "delete", "array"]):
            case "value":
                parent[key] = copy.deepcopy(choose(VALUES))
            case "swap":
                other, other_key = choose(everywhere)
                parent[key] = copy.deepcopy(other[other_key])
            case "delete":
                del parent[key]
            case "array":
                with suppress(Exception):
                    arrays[name] = choose(EDITS)(arrays[name := choose(list(arrays))])
    open_and_use(header, arrays)


def check_every_size():
    """Make each whole number of each file huge, and each array shorter, one at a time."""
    for header, arrays in originals():
        for parent, key in list(places(header)):
            if type(number := parent[key]) is int:
                parent[key] = 10**9
                open_and_use(header, arrays)
                parent[key] = number
        for name, array in arrays.items():
            open_and_use(header, arrays | {name: array[1:] if array.ndim else np.int64(10**9)})


def open_and_use(header, arrays):
    import fastmc as mc

    path = Path(folder().name, "edited.npz")
    np.savez(path, **arrays, **{"fastmc.json": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    try:
        loaded = mc.load(path)
    except ValueError:
        return
    try:
        answers(loaded)
    except MemoryError:
        raise
    except Exception:
        return


if __name__ == "__main__":
    fuzz(check, "fastmc.results", "fastmc.loading", "fastmc.regression", "fastmc._common")
