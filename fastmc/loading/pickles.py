"""The migration of what version 0.2 offered to pickle: a variational fit, with its model."""

import importlib
import pickle
from dataclasses import replace
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from fastmc._common.extras import import_extra
from fastmc.embedding.origins import GridFactor
from fastmc.geometry.normal import MultiNormal
from fastmc.glm import GLM
from fastmc.glm.posteriors import Specification
from fastmc.linear.defaults import Wishes
from fastmc.linear.design import Columns
from fastmc.linear.families import FAMILIES
from fastmc.linear.gaussian import make_likelihood
from fastmc.linear.response import Response
from fastmc.models import DataTarget
from fastmc.variational.approximation import GaussianApproximation


def become(thing: object, cls: type, state: dict[str, Any]) -> None:
    """In place, since other objects in the pickle already refer to it."""
    vars(thing).update(state)
    object.__setattr__(thing, "__class__", cls)


class _Gaussian(MultiNormal):
    def __setstate__(self, state: dict[str, Any]) -> None:
        become(self, MultiNormal, {"mean": state["mean"], "factor": state["factor"]})


class _Fit(GaussianApproximation):
    def __setstate__(self, state: dict[str, Any]) -> None:
        if "gaussian" in state:
            model = state["model"]
            state |= {"normal": state.pop("gaussian"), "space": model.space, "n_free": model.n_free}
            state["_may_take_few_draws"] = False
        become(self, GaussianApproximation, state)


class _GLM(GLM):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """The same rows in the same coordinates, with the priors that were in force as if the user had given them."""
        design, old, groups = state["design"], state["priors"], state["groups"] or ()
        family = FAMILIES[state["family"]]
        response = Response(**vars(state["totals"]) | {"family": family})
        scales = [replace(family.own, scale=old.extra_scale)] if family.own else []
        scales += [grouping.sd(scale) for grouping, scale in zip(groups, old.group_scales, strict=True)]
        wishes = Wishes(old.mean, old.sd, old.centred, {scale.name: scale.scale for scale in scales})
        columns = Columns(design.scale, np.zeros(len(design.scale), bool), *np.zeros((2, len(design.scale))))
        self._adopt(Specification(make_likelihood(design, response), columns, groups, state["variables"], wishes))
        become(self, GLM, {})


class _DataTarget(DataTarget):
    def __setstate__(self, state: dict[str, Any]) -> None:
        become(self, DataTarget, {"grad": True, **state})


_MOVED = {"fastmc.models.design": "fastmc.linear.design", "fastmc.models.groups": "fastmc.linear.terms"}
_CHANGED: dict[tuple[str, str], Any] = {
    ("fastmc.embedding.origins", "Origin"): GridFactor,
    ("fastmc.importance.proposals", "Gaussian"): _Gaussian,
    ("fastmc.variational.approximation", "GaussianApproximation"): _Fit,
    ("fastmc.models.data_target", "DataTarget"): _DataTarget,
    ("fastmc.models.glm", "GLM"): _GLM,
    ("fastmc.models.families", "Response"): SimpleNamespace,
    ("fastmc.models.priors", "Priors"): SimpleNamespace,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("fastmc.models.pymc."):
            import_extra("pymc", "pymc")
            return importlib.import_module("fastmc.loading.pymc_pickles").CHANGED[name]
        module = _MOVED.get(module, module)
        return _CHANGED.get((module, name)) or super().find_class(module, name)


def unpickle(file: IO[bytes]) -> Any:
    return _Unpickler(file).load()
