"""Which parts of an object travel to other processes, and which classes a saved file may hold."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np

_Class = TypeVar("_Class", bound=type)

STORABLE: dict[str, type] = {}


def own_state(thing: object) -> dict[str, Any]:
    """Its attributes, apart from cached properties."""
    cls = type(thing)
    return {k: v for k, v in vars(thing).items() if not isinstance(getattr(cls, k, None), cached_property)}


class Rebuilt:
    """Its cached properties, where compiled objects belong, are left out of pickles and copies and rebuilt on use."""

    def __getstate__(self) -> dict[str, Any]:
        return own_state(self)


def storable(cls: _Class) -> _Class:
    """Let files hold this class's `own_state`. Its name and its attributes' names become part of the file format.

    A file can be edited. A class whose sizes steer allocation or compiled code has a `_check_loaded` method, which
    raises ValueError unless those sizes are the ones of its arrays.
    """
    assert cls.__name__ not in STORABLE
    STORABLE[cls.__name__] = cls
    return cls


def check_shapes(thing: Any, may_be_empty: bool = False, /, **shapes: tuple[int, ...]) -> None:
    """Refuse an object from a file unless these attributes are finite floats of these shapes."""
    for name, shape in shapes.items():
        array = np.asarray(getattr(thing, name))
        is_sound = array.dtype == float and np.isfinite(array).all() and (array.size or may_be_empty)
        if array.shape != shape or not is_sound:
            raise ValueError(f"{type(thing).__name__}.{name} must be finite floats of shape {shape}")


def check_agreement(thing: object, *conditions: object) -> None:
    """Refuse an object from a file unless all of these hold."""
    if not all(conditions):
        raise ValueError(f"The parts of a {type(thing).__name__} do not fit each other")
