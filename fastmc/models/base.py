"""What a model offers. Methods ask for these things, and never for its class."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.labels import align_to_names, labels_on
from fastmc._common.source import Source
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, flat_names
from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.subsample import Subsample
from fastmc.geometry.normal import Distribution, MultiNormal
from fastmc.models.space import OwnMaps, Space


class Model(Rebuilt):
    """Anything that ``sample`` accepts.

    Models pickle. Keep compiled objects in cached properties, which are left out and rebuilt on use.
    """

    dim: int
    variables: tuple[Variable, ...]
    calls_python = False
    angles: Mapping[int, tuple[float, float]] = MappingProxyType({})  # columns of a draw whose two limits meet
    source: Source | None = None  # what a PyMC model's results carry beside their draws

    @property
    def names(self) -> list[str]:
        """One name for each value of a draw."""
        return flat_names(self.variables)

    @property
    def problems(self) -> Sequence[str]:
        """What is wrong with the model itself. Every method reports these beside its own."""
        return ()

    @property
    def space(self) -> Space:
        """The maps between the points that methods move and the user's scale."""
        return Space()

    def offers(self, need: str) -> bool:
        """Whether it has one of the things in `needs.NEEDS`."""
        return False

    def match_names(self, thetas: Any) -> Any:
        """Labelled points in the order of this model's names. A PyMC model takes its free values alone, too."""
        if (labels := labels_on(thetas, -1)) is None:
            return thetas
        return align_to_names("The point", thetas, self.names[: max(len(labels), self.dim)], "the model")

    def check_data(self) -> None:
        """Raise ValueError if an array that the model reads in place has changed since it was built."""

    def check_sendable(self) -> None:
        """Raise ValueError, with the reason, if the model cannot work in another process."""

    def check_draws(self, points: FloatArray) -> None:
        """Raise if the model, where a method has ended up, is not the one that the user wrote."""

    def witness(self, draw: np.ndarray) -> float:
        """A number that changes if hidden data do, such as the value of a user's function at `draw`."""
        return 0.0


@dataclass(frozen=True, eq=False)
class Guess(MultiNormal):
    """Roughly the posterior, as a model can tell without sampling."""

    is_close: bool  # there are data enough for the curvature at the mode to be a good guide


_OWN_MAPS: Any = property(lambda model: model._own_maps)


class ContinuousModel(Model, ABC):
    """A model with real parameters. Methods see it as `density`, on an unconstrained space.

    A subclass writes `density` and `log_density`. For bounds it adds a `space`, or `constrain` and `unconstrain`.
    """

    is_users_code = True  # so a NaN, a kink or an unnormalised prior may be a mistake
    is_smooth = True  # false where the gradient is known to jump
    has_one_mode = True  # false where a search for one mode to expand around is known to be futile
    has_priors_from_data = False  # which spoils its evidence for comparing models

    @property
    @abstractmethod
    def density(self) -> Density:
        """The log density of the unconstrained parameters, Jacobian included."""

    @abstractmethod
    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        """The log density on the user's scale, and its gradient if the model has one."""

    @cached_property
    def space(self) -> Space:
        return Space()

    def __init_subclass__(cls) -> None:
        # A class that writes its own maps gets them as its space, so that no method can bypass them.
        if "constrain" in vars(cls) and cls.space is not _OWN_MAPS:
            cls._inherited_space, cls.space = cls.space, _OWN_MAPS  # type: ignore[method-assign]

    @cached_property
    def _own_maps(self) -> Space:
        return OwnMaps(self)

    @property
    def _inherited_space(self) -> Space:
        return self.space

    def constrain(self, points: FloatArray) -> FloatArray:
        """Map points (..., dim) from the space that methods work in to the user's scale."""
        return self._inherited_space.constrain(points)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        """The inverse of `constrain`. Raises ValueError for a point outside the bounds."""
        return self._inherited_space.unconstrain(thetas)

    @property
    def prior(self) -> Distribution | None:
        """The prior of the unconstrained parameters, if it can be drawn from."""
        return None

    @property
    def tempering_start(self) -> Distribution | None:
        """A distribution that covers the posterior, if the prior is a poor one to move from in these coordinates."""
        return None

    @property
    def rows(self) -> RowDensity | None:
        """The same function as `density`, split into a prior and rows that can be read in batches."""
        return None

    def count_rows(self) -> int:
        """How many `rows` it has, if any. A model that must compile those says so without doing that."""
        return self.rows.n_rows if self.rows else 0

    def subsample(self, chosen: np.ndarray) -> Density:
        """The posterior given only some of its `rows`, for a caller that will evaluate it many times."""
        assert self.rows is not None
        return Subsample(self.rows, chosen)

    @property
    def linear(self) -> Any:
        """The model as a `fastmc.linear.Linear`, if each row sees the coefficients through one linear predictor."""
        return None

    @property
    def terms(self) -> Any:
        """The graph of its rows' log likelihoods, as a `fastmc.models.traced.Terms`, if they were traced."""
        return None

    @property
    def for_subsampling(self) -> "ContinuousModel":
        """The same posterior, in the coordinates in which its rows are nearest to quadratics."""
        return self.linear or self

    def offers(self, need: str) -> bool:
        if need == "gradient":
            return self.density.has_gradient
        is_optional = need in ("prior", "rows", "linear", "terms")
        return getattr(self, need) is not None if is_optional else need in ("real", "density", "mode")

    def prepare(self, threads: int, *, for_chains: bool = False) -> "ContinuousModel":
        """Finish any set-up, and give the same posterior in the best coordinates that the model knows of.

        Coordinates `for_chains` need suit only a sampler that accepts or rejects its moves by the density's value.
        """
        return self

    def guess(self, threads: int) -> Guess | None:
        """A normal near the posterior in these coordinates, if the model has a quick way to one."""
        return None

    def initial_point(self, rng: np.random.Generator) -> FloatArray | None:
        """A random unconstrained point to start from, if the model knows better than a box around the origin."""
        return None

    @property
    def units(self) -> FloatArray:
        """The size of an ordinary change in each unconstrained parameter."""
        return np.ones(self.dim)

    @property
    def n_free(self) -> int:
        """The values on the user's scale that fix a point. Tied ones, as in a simplex, outnumber the dimensions."""
        return self.dim

    def draws_of(self, result: Any) -> FloatArray:
        """A result's equally weighted draws of the parameters, by chain, if it is of this model."""
        if list(getattr(result, "names", ()))[: self.n_free] != self.names[: self.n_free]:
            raise ValueError(
                f"This {type(result).__name__} is not a result for this {type(self).__name__}'s parameters."
            )
        return result.even_draws()[..., : self.n_free]

    @property
    def gradient_cost(self) -> float:
        """Roughly the cost of a value with its gradient, in values. Most models compute both whatever is asked."""
        return 1.0

    def principal(self, point: FloatArray) -> FloatArray:
        """Of the unconstrained points that stand for the same values as this one, that at which a chain may start."""
        return point

    def objection(self, point: FloatArray) -> str:
        """Why this unconstrained point has no density, or no derived values, if the model can say."""
        return ""

    def check_gradient(self, points: FloatArray) -> list[str]:
        """Problems with a gradient that the user wrote, found at these unconstrained points."""
        return []
