"""The model that `from_stan` returns."""

import itertools
import json
import os
import re
import zlib
from collections.abc import Mapping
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
_GENERATED = r"(?s)\bgenerated\s+quantities\s*\{(?!.*\bgenerated\s+quantities\s*\{).*"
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
        # stanli runs the generated quantities whatever is asked of it, so the rest of a draw needs a program without.
        self.head, self.folder = re.sub(_GENERATED, "", code), Path(program).parent if is_file else None
        try:
            self.mir = stanli.stan_to_mir(code, self.folder)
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
        return StanDensity(self._bridge)

    @cached_property
    def _ungenerated(self) -> StanDensity:
        return StanDensity(stanli.bridgestan_model(None, self.head, None, self.data, None, self.folder, seed=_SEED))

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        points, values = np.ascontiguousarray(points), np.full((len(points), len(self.columns)), np.nan)
        if is_whole:  # seeded by the point, so that a draw does not depend on how the run was divided
            _fill(self.density, points, self.draws_numbers, values)
        if (rejected := np.isnan(values[:, 0])).any():  # where Stan's own sampler too leaves NaN in what is generated
            kept = np.full((rejected.sum(), self._bridge.param_num(include_tp=True)), np.nan)
            _fill(self._ungenerated, points[rejected], False, kept)
            values[rejected, : kept.shape[1]] = kept
        return values[:, self.columns[: None if is_whole else self.n_free]]

    def objection(self, point: FloatArray) -> str:
        try:
            self._bridge.log_density(point)
            self._bridge.param_constrain(point, include_tp=True, include_gq=True, rng=self._bridge.new_rng(_SEED))
        except RuntimeError as error:
            return f"Stan says: {error}"
        return ""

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


def _fill(density: StanDensity, points: FloatArray, is_seeded: bool, values: FloatArray) -> None:
    """A row of values for each point, left as NaN where Stan rejects it."""
    row = 0
    while row < len(points):
        block = points[row : row + _ROWS_PER_BLOCK]
        seeds = np.array([*map(zlib.crc32, block)], np.uint32) if is_seeded else None
        n_done = density.constrain(block, seeds, values[row : row + len(block)])
        row += n_done + (n_done < len(block))


def _as_json(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        data = json.loads(data if str(data).lstrip().startswith("{") else Path(data).read_text("utf-8-sig"))  # type: ignore[arg-type]
    if not (data is None or isinstance(data, Mapping)):
        raise TypeError(f"data must be a dict, or the Path of a JSON file, not a {type(data).__name__}.")
    return json.dumps(
        {name: plain for name, value in (data or {}).items() if (plain := _plain(name, value)) is not None}
    )


def _plain(name: str, value: Any) -> Any:
    """As Stan reads it. None for what is not numbers, which Stan then reports as missing if it wants it."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name!r} has masked entries. Drop or fill them.")
    try:
        numbers = np.asarray(value, float)
    except (TypeError, ValueError):
        return None
    if np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**31)):  # an integer serves for a real too
        return numbers.astype(int).tolist()
    if value is None or np.isfinite(numbers).all():
        return value if value is None else numbers.tolist()
    words = np.where(np.isnan(numbers), "NaN", np.where(numbers > 0, "Inf", "-Inf"))
    return np.where(np.isfinite(numbers), numbers.astype(object), words.astype(object)).tolist()


def _layout(names: list[str]) -> tuple[tuple[Variable, ...], np.ndarray]:
    """Variables labelled from 1, and where each of their values is among Stan's, whose first index runs fastest."""
    variables, columns = [], list[int]()
    for name, group in itertools.groupby(enumerate(names), lambda column: column[1].split(".")[0]):
        places = {tuple(map(int, text.split(".")[1:])): place for place, text in group}
        shape = max(places)
        coords = {f"{name}_dim_{axis}": range(1, n + 1) for axis, n in enumerate(shape)}
        variables.append(Variable(name, shape, tuple(coords), {dim: list(labels) for dim, labels in coords.items()}))
        columns += [places[index] for index in sorted(places)]
    return tuple(variables), np.array(columns, int)
