"""The migration of a PyMC model that version 0.2 pickled."""

from typing import Any

import cloudpickle
import pytensor.tensor as pt

from fastmc.interop.pymc.graphs import Graphs
from fastmc.interop.pymc.model import PyMCModel
from fastmc.loading.pickles import become


class _Graphs(Graphs):
    def __setstate__(self, state: bytes) -> None:
        """It held the log density as one sum, which now stands as a potential. So it offers no prior and no rows."""
        old = cloudpickle.loads(state)
        logp, users_logp, n_free = old.pop("logp"), old.pop("users_logp"), len(old["shapes"])
        parts = {"terms": [*[pt.constant(0.0)] * n_free, logp], "jacobians": [logp - users_logp], "observed": {}}
        become(self, Graphs, old | parts | {"families": [None] * n_free, "arguments": [], "priors": []})


class _Model(PyMCModel):
    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = {name: state[name] for name in ("graphs", "variables", "source", "dim")}
        become(self, PyMCModel, kept | {"n_parameters": len(state["_free_shapes"])})
        self._lower("numba")


# Its compiled functions are not opened: the graphs give them again.
CHANGED = {"Graphs": _Graphs, "PyMCModel": _Model, "_recompile": lambda *_: None}
