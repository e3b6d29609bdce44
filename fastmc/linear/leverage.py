"""How far each row's linear predictor can move under the posterior."""

import numpy as np

from fastmc._common.threads import for_blocks
from fastmc._common.types import FloatArray
from fastmc._core.tall.survey import survey_block
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.design import Design
from fastmc.linear.response import Response


def leverages(
    design: Design, response: Response, normal: MultiNormal, threads: int = 1
) -> tuple[FloatArray, FloatArray]:
    """Each row's linear predictor at the mean of a normal with an upper triangular factor, and its sd.

    The predictor includes any offset. The sd is the length of ``normal.factor.T @ x`` for the standardised
    row x; the row's weight is not in it. One pass reads X in place.
    """
    p, rows = design.n_coefficients, design.rows(response)
    point, lower = normal.mean[:p].copy(), np.ascontiguousarray(normal.factor[:p, :p].T)
    eta, norms = np.empty(rows.n_rows), np.empty(rows.n_rows)

    def fill(start: int, stop: int) -> None:
        eta[start:stop], norms[start:stop] = survey_block(rows, start, stop, point, lower, with_derivatives=False)[:2]

    for_blocks(fill, rows.n_rows, design.block_rows, threads)
    return eta, norms
