"""A PyMC model's names, dimensions, coordinates and data, in fastmc's terms."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pymc.backends.arviz import find_constants, find_observations
from scipy.sparse import issparse

from fastmc._common.checks import suggest
from fastmc._common.source import Source
from fastmc._common.variables import Variable

_PLAIN = (str, int, float, np.number, np.bool_)  # labels that a saved Variable keeps as they are


def check_continuous(model: Any) -> None:
    if not model.free_RVs:
        raise ValueError("The PyMC model has no free variables, so there is nothing to sample.")
    if discrete := [repr(rv.name) for rv in model.free_RVs if np.dtype(rv.dtype).kind != "f"]:
        raise ValueError(
            f"fastmc samples only continuous PyMC variables, and cannot take the discrete {', '.join(discrete)}. "
            "Sum them out, for example with pm.Mixture, and drop missing values from discrete observations."
        )


def choose_deterministics(model: Any, wanted: Any) -> list[Any]:
    if isinstance(wanted, bool):
        return list(model.deterministics) if wanted else []
    if not isinstance(wanted, Iterable):
        raise TypeError(f"deterministics must be True, False or a list of names, not {wanted!r}.")
    names, known = [wanted] if isinstance(wanted, str) else list(wanted), [d.name for d in model.deterministics]
    for name in names:
        if name not in known:
            raise ValueError(f"The PyMC model has no deterministic {name!r}.{suggest(name, known)}")
    return [deterministic for deterministic in model.deterministics if deterministic.name in names]


def _labels(model: Any, dim: str) -> tuple[Any, ...]:
    """NumPy counts its durations as numbers, which they are not to a saved file."""
    return tuple(pd.Timedelta(label) if isinstance(label, np.timedelta64) else label for label in model.coords[dim])


def describe_variable(model: Any, name: str, shape: tuple[int, ...]) -> Variable:
    declared = dict(enumerate(model.named_vars_to_dims.get(name) or ()))
    dims = tuple(declared.get(axis) or f"{name}_dim_{axis}" for axis in range(len(shape)))
    coords = {dim: _labels(model, dim) for dim in dims if model.coords.get(dim) is not None}
    for dim, length in zip(dims, shape, strict=True):
        if dim in coords and len(coords[dim]) != length:
            raise ValueError(f"{name!r} has length {length} along {dim!r}, which has {len(coords[dim])} labels.")
    return Variable(name, shape, dims, coords)


def _dense(data: Any) -> np.ndarray:
    return data.toarray() if issparse(data) else np.array(data)


def describe_source(model: Any, reported: Sequence[Any]) -> Source:
    groups = {
        group: tuple((describe_variable(model, name, np.shape(data)), _dense(data)) for name, data in found.items())
        for group, found in [("observed_data", find_observations(model)), ("constant_data", find_constants(model))]
    }
    labels = {
        dim: pd.Index(values, tupleize_cols=False).to_numpy()
        for dim, values in model.coords.items()
        if values is not None and not all(isinstance(label, _PLAIN) for label in _labels(model, dim))
    }
    untransformed = {rv.name for rv in model.free_RVs if model.rvs_to_transforms[rv] is None}
    return Source(
        groups,
        labels,
        {variable.name: variable.dtype for variable in reported},
        tuple(variable.name for variable in reported if variable.name not in untransformed),
    )
