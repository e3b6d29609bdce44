"""Every public name is documented in full, and the same argument works the same way everywhere."""

import dataclasses
import importlib
import inspect
import pkgutil
import re

import pytest

import fastmc as mc

PACKAGES = ["fastmc"] + [f"fastmc.{m.name}" for m in pkgutil.iter_modules(mc.__path__) if m.ispkg and m.name[0] != "_"]
PUBLIC = {
    f"{thing.__module__}.{name}": thing
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
    if callable(thing := getattr(package, name))
}
FUNCTIONS = [name for name, thing in PUBLIC.items() if inspect.isfunction(thing)]
SHARED_ARGUMENTS = ("rng", "threads", "progress", "executor")


def members(cls):
    """The public methods and properties that a class defines itself."""
    return {name: member for name, member in vars(cls).items() if name[0] != "_" and hasattr(member, "__get__")}


def arguments(thing):
    if inspect.isclass(thing) and (issubclass(thing, Exception) or dataclasses.is_dataclass(thing)):
        return []
    return [p for p in inspect.signature(thing).parameters.values() if p.name[0] != "_"]


def listed_names(docstring):
    """The names that head an entry in any numpydoc section."""
    entries = re.findall(r"^([\w*]+(?:, [\w*]+)*)(?: :.*)?$", docstring.partition("\n---")[2], re.MULTILINE)
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_lists_every_argument(name):
    thing = PUBLIC[name]
    assert thing.__doc__
    docstring = inspect.cleandoc(thing.__doc__)
    is_built_by_fastmc = "Attributes\n---" in docstring and "Parameters\n---" not in docstring
    if not is_built_by_fastmc:
        assert [p.name for p in arguments(thing) if p.name not in listed_names(docstring)] == []


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if inspect.isclass(thing)])
def test_every_member_has_a_docstring_or_inherits_one(name):
    cls = PUBLIC[name]

    def is_documented(member):
        return any(getattr(base, member).__doc__ for base in cls.__mro__ if member in vars(base))

    assert [member for member in members(cls) if not is_documented(member)] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_says_what_is_returned(name):
    function = PUBLIC[name]
    assert ("Returns\n---" in inspect.cleandoc(function.__doc__)) == (function.__annotations__["return"] is not None)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_shared_arguments_default_to_none(name):
    assert [p.name for p in arguments(PUBLIC[name]) if p.name in SHARED_ARGUMENTS and p.default is not None] == []
