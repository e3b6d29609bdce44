"""Which parts of an object travel to other processes, and which classes a saved file may hold."""

from functools import cached_property
from typing import Any, TypeVar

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
    """Let files hold this class's `own_state`. Its name and its attributes' names become part of the file format."""
    assert cls.__name__ not in STORABLE
    STORABLE[cls.__name__] = cls
    return cls
