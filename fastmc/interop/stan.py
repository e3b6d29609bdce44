"""The model that `from_stan` returns."""

import itertools
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import stanli

from fastmc._common.source import Source
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.stan import StanDensity
from fastmc.models.declared import DeclaredModel

_ROWS_PER_BLOCK = 256  # Ctrl-C takes effect between blocks
_SEED = 1  # for random numbers in transformed data
_SLOPE_STEP, _VOLUME_STEP = 1e-5, 1e-3


class StanModel(DeclaredModel):
    """A Stan program with its data. A draw has its parameters, transformed parameters and generated quantities."""

    def __init__(self, program: str | os.PathLike[str], data: Any) -> None:
        if not isinstance(program, str | os.PathLike):
            raise TypeError(f"program must be a Stan program's text, or the Path of its file, not {program!r}.")
        is_file = not isinstance(program, str) or ("{" not in program and program.endswith(".stan"))
        code = Path(program).read_text("utf-8-sig") if is_file else str(program)
        self.data, self.draws_numbers = _as_json(data), "_rng" in code or "#include" in code
        try:
            self.mir = stanli.stan_to_mir(code, Path(program).parent if is_file else None, fast_math=True)
            self.dim = self._bridge.param_unc_num()
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        if self.dim == 0:
            raise ValueError("The Stan program has no parameters, so there is nothing to sample.")
        self.variables, self.columns = _layout(self._bridge.param_names(include_tp=True, include_gq=True))
        self.n_parameters = len(_layout(self._bridge.param_names())[0])
        self.source = Source({}, {}, {}, tuple(variable.name for variable in self.variables))

    def __repr__(self) -> str:
        return f"<StanModel: {self.dim} parameters, {len(self.columns) - self.n_free} other values>"

    @cached_property
    def _bridge(self) -> Any:
        return stanli.bridgestan_model(mir=self.mir, data=self.data, seed=_SEED)

    @cached_property
    def density(self) -> StanDensity:
        def build() -> tuple[Any, Any]:
            model = stanli.Model(mir=mir, data=data, seed=_SEED, fast_math=True)
            return model, model._m

        mir, data = self.mir, self.data
        return StanDensity(self._bridge, build, stanli._lib.stanli_grad)

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        points, columns = np.ascontiguousarray(points), self.columns[: None if is_whole else self.n_free]
        values, row = np.empty((len(points), len(columns))), 0
        while row < len(points):
            block = points[row : row + _ROWS_PER_BLOCK]
            # Seeded by the point, so that a draw does not depend on how the run was divided.
            seeds = np.array([*map(zlib.crc32, block)], np.uint32) if is_whole and self.draws_numbers else None
            row += (n_done := self.density.constrain(block, seeds, is_whole, values[row : row + len(block)]))
            if n_done < len(block):  # Stan rejects it, and its own sampler then leaves NaN in all but the parameters
                values[row] = np.nan
                with suppress(RuntimeError):
                    values[row, : self.n_free] = self._bridge.param_constrain(points[row])
                row += 1
        return values[:, columns]

    def _points(self, thetas: FloatArray) -> FloatArray:
        points = np.full((len(thetas), self.dim), np.nan)
        for point, theta in zip(points, thetas[:, np.argsort(self.columns[: self.n_free])], strict=True):
            try:
                point[:] = self._bridge.param_unconstrain(np.ascontiguousarray(theta))
            except RuntimeError:
                continue
        return points

    def _slopes(self, point: FloatArray) -> FloatArray:
        """Of the parameters in each coordinate, by differences, as Stan does not give its Jacobian apart."""
        steps = np.diag(sizes := _SLOPE_STEP * (1 + np.abs(point)))
        ahead, behind = (self._values(point + side * steps, is_whole=False) for side in (1, -1))
        return (ahead - behind) / (2 * sizes[:, None])

    def _log_jacobians(self, points: FloatArray) -> FloatArray:
        roots = (np.linalg.qr(self._slopes(point).T, "r") for point in points)
        with np.errstate(divide="ignore"):
            return np.array([np.log(np.abs(np.diag(root))).sum() for root in roots])

    def _on_users_scale(self, theta: FloatArray) -> tuple[float, FloatArray | None]:
        point = self._points(theta[None])[0]
        (value, gradient), steps = self.density.evaluate(point), _VOLUME_STEP * np.eye(self.dim)
        gradient -= (self._log_jacobians(point + steps) - self._log_jacobians(point - steps)) / (2 * _VOLUME_STEP)
        return value - self._log_jacobians(point[None])[0], np.linalg.lstsq(self._slopes(point), gradient)[0]


def _as_json(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return Path(data).read_text("utf-8-sig")
    if not (data is None or isinstance(data, Mapping)):
        raise TypeError(f"data must be a dict, or the Path of a JSON file, not a {type(data).__name__}.")

    def plain(value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"Stan's data must be numbers, but these are of type {array.dtype}: {value!r}")
        return (array.astype(int) if array.dtype == bool else array).tolist()

    return json.dumps(dict(data or {}), default=plain)


def _layout(names: list[str]) -> tuple[tuple[Variable, ...], np.ndarray]:
    """Variables labelled from 1, and where each of their values is among Stan's, whose first index runs fastest."""
    variables, columns = [], list[int]()
    for name, group in itertools.groupby(enumerate(names), lambda column: _split(column[1])[0]):
        places = {_split(text)[1]: place for place, text in group}
        shape = max(places)
        coords = {f"{name}_dim_{axis}": range(1, n + 1) for axis, n in enumerate(shape)}
        variables.append(Variable(name, shape, tuple(coords), {dim: list(labels) for dim, labels in coords.items()}))
        columns += [places[index] for index in sorted(places)]
    return tuple(variables), np.array(columns, int)


def _split(column: str) -> tuple[str, tuple[int, ...]]:
    """A name and its indices. The parts of a tuple, as in a.1:2, and of a complex number are variables of their own."""
    name, *parts = column.replace(":", ".:").split(".")
    return ".".join([name, *(p.lstrip(":") for p in parts if not p.isdigit())]), tuple(
        int(p) for p in parts if p.isdigit()
    )
