"""A GLM whose family has no bound that was derived by hand, as a traced model."""

from functools import cached_property

from numpy.typing import ArrayLike

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density, RowDensity
from fastmc.graph.array import Traced
from fastmc.graph.compiled import compile_rows
from fastmc.graph.trace import Trace
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel, Guess
from fastmc.models.space import Space
from fastmc.models.traced import Terms


class TracedGLM(ContinuousModel):
    """The GLM's own kernel still makes the full passes."""

    def __init__(self, base: Linear) -> None:
        self.base, self.dim, self.variables = base, base.dim, base.variables

    @property
    def density(self) -> Density:
        return self.base.density

    @cached_property
    def rows(self) -> RowDensity | None:
        return compile_rows(self.density, self.base.prior_density, self.terms.node)

    def count_rows(self) -> int:
        return self.base.n_rows

    @property
    def space(self) -> Space:
        return self.base.space

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        return self.base.log_density(theta)

    def guess(self, threads: int) -> Guess:
        return self.base.guess(threads)

    @cached_property
    def terms(self) -> Terms:
        design, response, term, g = self.base.design, self.base.response, self.base.family.traced_term, Trace()
        assert term is not None
        point, p = Traced(g, g.input(0, self.dim), (self.dim,)), design.n_coefficients
        eta = design.standardised(slice(None)) @ point[:p]
        values = term(eta if response.offset is None else eta + response.offset, point[-1], response.y)
        weighted = values if response.weights is None else response.weights * values
        return Terms(weighted.node, len(self.base.likelihood.merged[0].X), 0)
