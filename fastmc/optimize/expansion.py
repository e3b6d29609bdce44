"""The second-order expansion of a GLM's log posterior near its mode, by Newton's method."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.linalg import interruptibly, invert_upper
from fastmc._common.threads import map_blocks, resolve_threads
from fastmc._common.types import FloatArray
from fastmc.models import GLM
from fastmc.models.design import Design, scattered_rows, take_rows
from fastmc.models.families import Response
from fastmc.models.gaussian import triangular_root
from fastmc.models.priors import DEFAULT_SCALE
from fastmc.models.scan import SUBSAMPLE_SHARE
from fastmc.models.subset import with_data

_TOLERANCE = 0.1  # on g' H^-1 g: within a third of a posterior sd of the mode
_MAX_PASSES = 300
_MAX_EXTRA_STEP = 2.0
_NUDGE = 1e-4
_APART = 10.0  # in sds, between modes that no chain would cross
_NEGLIGIBLE_LOG_MASS = 7.0


class ModeNotFoundError(ValueError):
    """The log posterior has no usable mode."""


@dataclass(frozen=True)
class Expansion:
    """The log posterior at `point`, in the model's unconstrained coordinates, all from one pass.

    Attributes
    ----------
    point, gradient : arrays of shape (dim,)
    value : float
    root : array of shape (dim, dim)
        Upper triangular, and root' root is minus the Hessian. A GLM family's own parameter, if any, gets its own
        curvature but no cross terms, which vanish at the mode in expectation.
    """

    point: FloatArray
    value: float
    gradient: FloatArray
    root: FloatArray

    @property
    def factor(self) -> FloatArray:
        """W, such that point + W z is roughly the posterior for a standard normal z."""
        return invert_upper(self.root)

    @property
    def shift(self) -> FloatArray:
        """The z at which the quadratic peaks."""
        return solve_triangular(self.root, self.gradient, trans="T")

    @property
    def mode(self) -> FloatArray:
        """The point at which the quadratic peaks."""
        return self.point + solve_triangular(self.root, self.shift)


_Sums = tuple[float, FloatArray, FloatArray]


def _sum_rows(point: FloatArray, with_hessian: bool, threads: int, design: Design, response: Response) -> _Sums:
    """`Rows.sums` of all the rows."""
    p, rows = design.n_coefficients, design.rows(response)
    value, gradient, hessian = 0.0, np.zeros(len(point)), np.zeros((p * with_hessian, p))
    blocks = map_blocks(
        lambda start, stop: rows.sums(start, stop, point, with_hessian), rows.n_rows, design.block_rows, threads
    )
    with np.errstate(over="ignore", invalid="ignore"):
        for block_value, block_gradient, block_hessian in blocks:
            value += block_value
            gradient += block_gradient
            hessian += block_hessian
    return value, gradient, hessian


def _sum_chunk(point: FloatArray, with_hessian: bool, k: int, design: Design, response: Response) -> _Sums:
    return _sum_rows(point, with_hessian, 1, design, response)


class Passes:
    """The log posterior of a GLM and its derivatives, as sums over blocks of the given rows, or its Dask chunks."""

    def __init__(self, model: GLM, design: Design, response: Response, threads: int) -> None:
        self.model, self.design, self.response, self.threads = model, design, response, threads

    def evaluate(self, point: FloatArray, with_hessian: bool) -> _Sums:
        """The value, the gradient, and the lower triangle of the likelihood's negative Hessian."""
        if self.model.scan:
            value, gradient, hessian = self.model.scan.chunks.sum(partial(_sum_chunk, point, with_hessian))
        else:
            value, gradient, hessian = _sum_rows(point, with_hessian, self.threads, self.design, self.response)
        other_value, other_gradient = self._without_rows(point)
        with np.errstate(over="ignore", invalid="ignore"):
            return value + other_value, gradient + other_gradient, hessian

    def _without_rows(self, point: FloatArray) -> tuple[float, FloatArray]:
        p = self.design.n_coefficients
        value, gradient = self.model.prior_density.evaluate(point)
        constant, slope = self.model.dispersion.evaluate(point[p:])
        gradient[p:] += slope
        return value + constant, gradient

    def _nudged_slope(self, point: FloatArray, slope: float) -> float:
        """The slope in the family's own parameter, a little further along it."""
        nudged = np.append(point[:-1], point[-1] + _NUDGE)
        if self.model.family != "gamma":
            return self.evaluate(nudged, with_hessian=False)[1][-1]
        # The rows' part is proportional to the shape, which saves a pass.
        return self._without_rows(nudged)[1][-1] + np.exp(_NUDGE) * (slope - self._without_rows(point)[1][-1])

    def expand_at(self, point: FloatArray, at_least: float = -np.inf) -> Expansion | None:
        """None if the log posterior is below `at_least` or not finite."""
        value, gradient, hessian = self.evaluate(point, with_hessian=True)
        if not (value >= at_least and np.isfinite(value) and np.isfinite(hessian).all()):
            return None
        p = len(hessian)
        root = np.zeros((len(point), len(point)))
        root[:p, :p] = self._add_prior(hessian)
        if len(point) > p:
            curvature = (gradient[p] - self._nudged_slope(point, gradient[p])) / _NUDGE
            root[p, p] = np.sqrt(max(curvature, abs(gradient[p]) / _MAX_EXTRA_STEP, 0.25))
        return Expansion(point, value, gradient, root)

    def _add_prior(self, hessian: FloatArray) -> FloatArray:
        # A prior on an uncentred intercept can dwarf the rest, so it joins by QR, not through its square.
        _, sd, first_row = self.model.priors.standardised(self.design)
        coupled = first_row[1:].any() and hessian[0, 0] > 0
        precision = sd**-2
        precision[0] *= not coupled
        try:
            root = interruptibly(np.linalg.cholesky, hessian + np.diag(precision)).T
        except np.linalg.LinAlgError as error:
            raise ModeNotFoundError(
                "The columns of X are collinear, and the prior is too wide to tell them apart. "
                "Drop a column, or use a smaller prior_scale."
            ) from error
        return triangular_root(first_row / sd[0], root) if coupled else root


def newton(passes: Passes, start: FloatArray, guess: Expansion | None = None) -> Expansion:
    """Climb from `guess` if there is one, and otherwise from `start`, halving any step that fails to."""
    current, step_length = guess or passes.expand_at(start), 1.0
    if current is None:
        raise ModeNotFoundError("The log posterior is not finite at the start. Check the scale of y and offset.")
    for _ in range(_MAX_PASSES):
        if np.square(current.shift).sum() < _TOLERANCE:
            return current
        point = current.point + step_length * (current.mode - current.point)
        trial = passes.expand_at(point, at_least=current.value - 1e-13 * abs(current.value))
        current, step_length = (trial, min(4 * step_length, 1.0)) if trial else (current, step_length / 2)
    raise ModeNotFoundError(
        f"The posterior mode was not found in {_MAX_PASSES} Newton steps. Check the scale of y, offset and the priors."
    )


def null_point(model: GLM) -> FloatArray:
    """No effects, and the intercept that fits the mean response."""
    point = np.zeros(model.dim)
    if model.design.intercept:
        point[0] = model.totals.null_intercept()
    return point


def expand(model: GLM, threads: int | None = None, *, merged: bool = False) -> Expansion:
    """Expand a GLM's log posterior near its mode, by Newton's method.

    Parameters
    ----------
    model : GLM
        In memory, and without groups.
    threads : int, optional
        By default every available core. It never changes the result.
    merged : bool
        Read the rows with repeats merged, which is quicker if they are needed anyway. Otherwise X is read in place.

    Returns
    -------
    Expansion
    """
    if not isinstance(model, GLM):
        raise TypeError(f"expand needs a fastmc.GLM, not a {type(model).__name__}. Use find_mode.")
    threads = resolve_threads(threads)
    model.require_ungrouped("An expansion at the mode")
    if model.family == "gaussian":
        return _expand_gaussian(model)
    return expand_rows(model, *(model.merged if merged else (model.design, model.response)), threads)


def expand_rows(model: GLM, design: Design, response: Response, threads: int) -> Expansion:
    """`expand` for a family other than the Gaussian, from the model's rows or a merged form of them."""
    passes = Passes(model, design, response, threads)
    count, guess = max(len(design.X) // SUBSAMPLE_SHARE, _fewest_to_guess_from(model)), None
    if 8 * count <= len(design.X):
        subsample = take_rows(model.design, model.response, scattered_rows(model.n_rows, count))
        guess = _guess_from_subsample(passes, *subsample, SUBSAMPLE_SHARE)
    return _main_mode(passes, newton(passes, null_point(model), guess))


def expand_chunks(model: GLM, threads: int) -> Expansion:
    """`expand` for a model on Dask collections."""
    assert model.scan
    passes, (design, response) = Passes(model, model.design, model.totals, threads), model.scan.subsample
    guess = None
    if len(design.X) >= _fewest_to_guess_from(model):
        guess = _guess_from_subsample(passes, design, response, model.n_rows / len(design.X))
    return _main_mode(passes, newton(passes, null_point(model), guess))


def _main_mode(passes: Passes, found: Expansion) -> Expansion:
    """A gamma model whose prior conflicts with the data has two modes, and Newton's method may find the lesser.

    One fits the data closely, with a large shape. The other stays near the prior, and explains the misfit as noise.
    """
    model = passes.model
    if model.family != "gamma":
        return found
    root, mean = model.priors.root(model.design)
    # Where the other mode is the greater, this is over the rows' number divided by the log of the shapes' ratio.
    conflict = np.square(root @ (found.point[:-1] - mean)).sum()
    if conflict < min(model.dim + 25, model.totals.total_weight / 30):
        return found
    vague = copy.copy(model)
    vague.priors = replace(
        model.priors, sd=model.priors.sd * np.maximum(1, 10 / model.priors.standardised(model.design)[1])
    )
    modes = [found]
    with suppress(ModeNotFoundError):
        free = newton(Passes(vague, passes.design, passes.response, passes.threads), found.point)
        modes.append(newton(passes, free.point))
    with suppress(ModeNotFoundError):
        modes.append(newton(passes, np.append(mean, 0)))

    def log_mass(mode: Expansion) -> float:
        return mode.value - np.log(np.abs(np.diag(mode.root))).sum()

    def are_apart(a: Expansion, b: Expansion) -> bool:
        return all(np.linalg.norm(mode.root @ (a.point - b.point)) > _APART for mode in (a, b))

    best = max(modes, key=log_mass)
    if any(are_apart(best, mode) and log_mass(mode) > log_mass(best) - _NEGLIGIBLE_LOG_MASS for mode in modes):
        raise ModeNotFoundError(
            "The prior conflicts with the data, so that the posterior has two modes of like mass: one near the prior "
            "with a small shape, and one near the data with a large shape. Check prior_mean and prior_scale."
        )
    return best if are_apart(best, found) else found


def _fewest_to_guess_from(model: GLM) -> int:
    return max(50 * model.dim, 1000)


def _guess_from_subsample(passes: Passes, design: Design, response: Response, share: float) -> Expansion | None:
    """The expansion at the mode of one row in `share`, which saves most of Newton's passes. None if it is no help."""
    model = passes.model
    # A subsample may be separated where the whole is not, so its prior is no wider than the default.
    widest = DEFAULT_SCALE / np.concatenate([np.ones(int(model.design.intercept)), model.design.scale])
    widest[0] *= np.inf if model.design.intercept else 1
    priors = replace(model.priors, sd=np.minimum(model.priors.sd, widest))
    part = with_data(model, design, response, priors)
    guess = None
    if part.response.total_weight > 0:
        with suppress(ModeNotFoundError):
            guess = passes.expand_at(expand(part, passes.threads).mode)
    # Rows that the subsample missed can make its mode worse than no fit at all.
    is_near = guess and np.square(guess.shift).sum() < 10 * share * model.dim
    if guess and not is_near and guess.value < passes.evaluate(null_point(model), with_hessian=False)[0]:
        return None
    return guess


def _expand_gaussian(model: GLM) -> Expansion:
    # At sigma's marginal mode: with more columns than rows there is no joint one.
    mode, sd = model.decoupled.mode()
    point = model.decoupled.to_standardised(mode)
    root = np.diag(1 / sd)
    root[:-1, :-1] = triangular_root(model.statistics.root * np.exp(-point[-1]), model.priors.root(model.design)[0])
    value, gradient = model.density.evaluate(point)
    gradient[-1] = 0
    return Expansion(point, value, gradient, root)
