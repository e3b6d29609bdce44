"""A model's mode, and the curvature there."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_positive
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc.chains.starts import expand_near_mode, read_init
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.models.base import ContinuousModel
from fastmc.models.charts import Circles
from fastmc.models.needs import require

_MOST_DIFFERENCED = 200  # parameters
_FUNNEL = (
    " A hierarchy with little data in each group has no mode, since its density grows without bound as the groups' "
    "sd shrinks. Use variational.laplace or sample, which re-centre it."
)


@dataclass(frozen=True)
class ModeExpansion(Expansion):
    """An `Expansion` whose `mode` is also given on the user's scale.

    Attributes
    ----------
    x : array
        The mode on the user's scale, as from `minimize`.
    names : list of str
        One for each value of `x`.
    """

    x: FloatArray
    names: list[str]

    def __repr__(self) -> str:
        return f"<ModeExpansion: x={np.array2string(self.x, precision=6, threshold=20)}>"


def _with_values(model: ContinuousModel, found: Expansion) -> ModeExpansion:
    x = model.space.constrain(found.mode[None])[0]
    return ModeExpansion(found.point, found.value, found.gradient, found.root, x, model.names)


@single_threaded_blas()
def find_mode(
    model: ContinuousModel,
    start: ArrayLike | None = None,
    threads: int | None = None,
    *,
    init: ArrayLike | None = None,
    spacing: float = 0.01,
) -> ModeExpansion:
    """Expand the log density at a local mode, or raise ModeNotFoundError with the reason.

    L-BFGS climbs, and the curvature then gives better coordinates to climb in, until it is the identity in those.
    A GLM goes to `expand`, which finds its main mode from any start.

    Parameters
    ----------
    model : ContinuousModel
        Of at most 2,000 parameters, or 200 if it has no gradient and differences must stand in.
    start : array of shape (dim,), optional
        An unconstrained point to search from, by default the origin or, for a hierarchy, the mode of its
        re-centred form.
    threads : int, optional
        For a GLM's passes over its rows.
    init : array of shape (dim,), optional
        In place of `start`, a point on the user's scale.
    spacing : float
        The curvature is measured over this many sds each way. The default gives the Hessian, and 1 a whitening
        that also suits kinks and flat tops.

    Returns
    -------
    ModeExpansion
        Its ``x`` is on the user's scale. The rest is in the unconstrained parameters, whose density is maximised.
        An angle counts as unconstrained, in radians from its lower limit.

    References
    ----------
    Liu and Nocedal (1989), On the limited memory BFGS method for large scale optimization.
    """
    require(model, "find_mode", "real", "density", "mode").check_data()
    threads, spacing = resolve_threads(threads), check_positive("spacing", spacing)
    if start is not None and init is not None:
        raise ValueError("Pass init= on your own scale or start= unconstrained, not both.")
    point = np.zeros(model.dim) if start is None else as_vector("start", start, model.dim).copy()
    point = point if init is None else read_init(model, init, 1)[0]
    # The answer is in the model's own coordinates, which preparing keeps only for a linear one.
    prepared, circles = model.prepare(threads), None
    if isinstance(prepared, Circles):
        circles, prepared = Circles(model, prepared.places, for_chains=True), prepared.base
    is_recentred = model.linear is None and prepared is not model
    if is_recentred and start is None and init is None:  # from equal effects, the climb runs down their funnel
        with suppress(ModeNotFoundError):
            near = expand_any(prepared, np.zeros(prepared.dim), threads, spacing).point
            point = model.space.unconstrain(prepared.space.constrain(near))
    try:
        if circles:  # a first climb may end on a turn that the window tilts
            near = expand_any(circles, circles.from_base(point[None])[0], threads, spacing).point
            model, point = circles, circles.principal(near)
        expansion = expand_any(model if model.linear is None else prepared, point, threads, spacing)
    except ModeNotFoundError as error:
        raise ModeNotFoundError(f"{error}{_FUNNEL * is_recentred}") from None
    model.check_draws(expansion.point[None])
    return _with_values(model, expansion)


def expand_any(model: ContinuousModel, point: FloatArray, threads: int, spacing: float) -> Expansion:
    """`expand_near_mode`, unless the differences that stand in for a gradient would take too long."""
    if model.dim > _MOST_DIFFERENCED and not model.offers("gradient"):
        raise ValueError(
            f"Without a gradient, a mode is sought in at most {_MOST_DIFFERENCED} parameters, not {model.dim:,}. "
            "Give the Target a grad=, such as grad='auto'."
        )
    return expand_near_mode(model, point, threads, spacing)


@single_threaded_blas()
def expand(model: ContinuousModel, threads: int | None = None) -> ModeExpansion:
    """Expand a GLM's log posterior near its mode, by Newton's method.

    Parameters
    ----------
    model : GLM
        Without groups.
    threads : int, optional
        By default every available core. It never changes the result.

    Returns
    -------
    ModeExpansion
    """
    threads = resolve_threads(threads)
    linear = require(model, "expand", "linear", instead="Use find_mode.").prepare(threads)
    return _with_values(model, linear.expand(threads))
