"""Gaussian variational inference by reparameterised gradients."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.checks import check_choice, check_count, check_memory, check_positive, check_rng
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray, Seed
from fastmc._core.geometry.climb import climb
from fastmc._core.importance.evaluation import slopes_at
from fastmc._core.variational.gaussian import Ascent, FullRank, MeanField
from fastmc.chains.starts import central_point, expand_near_mode
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.geometry.normal import MultiNormal, lower_factor
from fastmc.importance.evaluation import Job, working_on
from fastmc.linear.leverage import leverages
from fastmc.models.base import ContinuousModel
from fastmc.models.needs import require_batches
from fastmc.variational.approximation import MAX_DENSE_DIM, GaussianApproximation, read_check_draws
from fastmc.variational.newton import settle

FAMILIES = {"full_rank": "full-rank VI", "mean_field": "mean-field VI"}
DEFAULT_BATCH = 256
BATCH_FROM_ROWS, BATCH_FROM_GLM_ROWS = 10_000, 200_000  # a GLM reads rows in order far faster than at random
_MAX_CLIPPED = 0.02  # the share of a stage's steps; clipping biases them
_SCALING_STEPS = 20
_TIE = 2.0  # in the ELBO, as a few draws estimate it
_LEANING_PAIRS, _FARTHEST_LEAN = 8, 5  # and sds, beyond which a step is no small correction
_MAX_SHORTFALL = 1.25
_ROWS_PER_BLOCK = 1 << 16


def fit(
    model: ContinuousModel,
    *,
    family: str = "full_rank",
    init: ArrayLike | None = None,
    batch_size: int | None = None,
    tolerance: float = 0.05,
    max_steps: int = 1_000_000,
    check_draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> GaussianApproximation:
    """Approximate a posterior by the normal, in the unconstrained parameters, that has the highest ELBO.

    A full-rank fit that reads all rows first tries Newton's method, which settles a roughly normal
    posterior in a few rounds. Otherwise stochastic ascent runs in stages, each twice as long as the last at a lower
    rate, and averages each one's second half. It stops when two successive averages agree.

    Parameters
    ----------
    model : Target, GLM or another model with a gradient
    family : {"full_rank", "mean_field"}
        A full covariance, for up to 2,000 parameters; or a diagonal one, which understates the spread of
        correlated parameters.
    init : array of shape (dim,), optional
        Where the search for a mode to start from begins, on the user's scale. A GLM without groups ignores it.
    batch_size : int, optional
        Rows read at each step of the first stage, for a model with rows; it doubles at each stage. By default
        256 beyond 10,000 rows, or 200,000 distinct rows of a GLM, and otherwise all of them.
    tolerance : float
        The root mean square change between stages at which to stop, in sds. No one mean or sd may change by
        three times as much.
    max_steps : int
        A step takes two gradients. Reaching this limit is reported as a problem.
    check_draws : int, optional
        Draws for the closing check, each a pass over the data. By default 500, or 4,000 if those leave doubt.
    threads : int, optional
        For all but the ascent. It never changes the result.
    progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    GaussianApproximation
        With the number of "steps" and the last "batch_size", or None, in ``stats``.

    References
    ----------
    Kucukelbir, Tran, Ranganath, Gelman and Blei (2017), Automatic differentiation variational inference, JMLR 18.
    Roeder, Wu and Duvenaud (2017), Sticking the landing, NeurIPS.
    Genz and Monahan (1998), Stochastic integration rules for infinite regions, SIAM J. Sci. Comput. 19.
    """
    full_rank = check_choice("family", family, FAMILIES) == "full_rank"
    tolerance, max_steps = check_positive("tolerance", tolerance), check_count("max_steps", max_steps, minimum=2)
    check_draws, generator = read_check_draws(check_draws), check_rng(rng)
    if batch_size is not None:
        require_batches(model, FAMILIES[family])
    with working_on(model, FAMILIES[family], threads, progress, "gradient") as job:
        model = job.model
        if full_rank and model.dim > MAX_DENSE_DIM:
            raise ValueError(
                f"A full-rank fit takes at most {MAX_DENSE_DIM:,} parameters, not {model.dim:,}. "
                'Use family="mean_field".'
            )
        batch_size = _first_batch_size(model, batch_size)
        point, by_newton = central_point(model, init, job.threads, generator), full_rank and not batch_size
        fitted, expansion, steps, settled, last_batch = None, None, 0, True, None
        if by_newton and model.linear is None:  # a hierarchy's mode is slow to find, and of no use
            guess = _best(job, _plain_guesses(job, point, True, generator), True, generator)[1]
            fitted, steps = settle(job, guess, tolerance, max_steps, generator)
        if fitted is None:
            guesses = _plain_guesses(job, point, full_rank, generator)
            with suppress(ModeNotFoundError):
                expansion = expand_near_mode(model, point, job.threads, spacing=1.0)
                factor = lower_factor(expansion.factor) if full_rank else 1 / np.linalg.norm(expansion.root, axis=0)
                guesses = [MultiNormal(expansion.mode, factor), *guesses * (model.linear is None)]
            index, guess = _best(job, guesses, full_rank, generator)
            expansion = expansion if index == 0 else None  # the mode may be a funnel's neck
            if by_newton and expansion is not None:
                fitted, more = settle(job, guess, tolerance, max_steps - steps, generator)
                steps += more
        shape = None if full_rank or expansion is None else np.ascontiguousarray(expansion.factor / guess.sd[:, None])
        problems = model.check_gradient((fitted or guess).place(np.ones((1, model.dim))))
        if fitted is None:
            batches = _Batches(model, batch_size, expansion, job.threads) if batch_size else None
            fitted, more, settled, last_batch = _ascend(
                job, guess, shape, batches, tolerance, max_steps - steps, generator
            )
            steps += more

        if shape is not None and (shortfall := np.linalg.norm(shape, axis=1)).max() > _MAX_SHORTFALL:
            problems.append(
                f"Mean-field ignores correlations, and the curvature at the mode shows that it understates the sd of "
                f'{model.names[np.argmax(shortfall)]!r} about {shortfall.max():.2g} times. Use family="full_rank".'
            )
        if not settled:
            problems.append(
                f"The fit had not converged after {steps:,} steps. Raise max_steps=, or check that the posterior "
                "is proper and its density finite everywhere within the bounds."
            )
        return GaussianApproximation(
            job, fitted, FAMILIES[family], check_draws, generator, problems, steps=steps, batch_size=last_batch
        )


class _Climb(NamedTuple):
    gaussian: MultiNormal
    steps: int
    settled: bool
    batch_size: int | None  # of the last stage


def _ascend(
    job: Job,
    current: MultiNormal,
    shape: FloatArray | None,
    batches: "_Batches | None",
    tolerance: float,
    max_steps: int,
    rng: np.random.Generator,
) -> _Climb:
    model, full_rank = job.model, current.factor.ndim == 2
    rate = min(0.05, 0.5 / model.dim) if full_rank else 0.05
    length, steps, settled = 2 * math.ceil(max(2 / rate, 1000 / model.dim, 100)), 0, False
    while not settled and max_steps - steps >= 2:
        if batches is not None and not batches.grow():
            batches = None
        density = model.density if batches is None else batches.density
        kernel: Ascent = (
            FullRank(density, current.mean, current.factor.T)
            if full_rank
            else MeanField(density, current.mean, current.factor, shape)
        )
        n_steps = min(length, (max_steps - steps) // 2 * 2)
        kernel.begin_stage(n_steps, rate)
        if batches is not None:
            batches.lend(kernel, current.mean)
        job.run_once([kernel], [rng])
        previous, current = current, _average(kernel, model, full_rank)
        orderly = steps > 0 and n_steps == length and kernel.n_clipped <= _MAX_CLIPPED * n_steps / 2
        settled, steps = orderly and current.distance(previous) < tolerance, steps + n_steps
        if 4 * kernel.n_undefined > n_steps:
            break
        rate, length = rate / math.sqrt(2), 2 * length
    return _Climb(current, steps, settled, None if batches is None else batches.size)


def _average(kernel: Ascent, model: ContinuousModel, full_rank: bool) -> MultiNormal:
    mean, scale = kernel.average()
    gaussian = MultiNormal(mean, np.ascontiguousarray(scale.reshape(model.dim, -1).T) if full_rank else scale)
    with np.errstate(all="ignore"):
        sane = (np.abs(mean) < 1e100) & (gaussian.sd < 1e100) & (gaussian.sd > 1e-150)
    if not sane.all():
        raise ValueError(
            f"The fit ran off without limit in {model.names[np.argmin(sane)]!r}. Is the posterior improper?"
        )
    return gaussian


def _plain_guesses(job: Job, point: FloatArray, full_rank: bool, rng: np.random.Generator) -> list[MultiNormal]:
    own, ones = job.model.guess(job.threads), np.ones(job.model.dim)
    guesses = [] if own is None else [own.lower() if full_rank else MultiNormal(own.mean, own.sd)]
    guesses.append(MultiNormal(point, ones))
    if job.model.linear is None:  # whose mode is always used
        local = MultiNormal(point, climb(job.model.density, point, ones, _SCALING_STEPS, moves=False).scale)
        guesses += [_leaning(job, local, rng), MultiNormal(point, local.sd / 100), MultiNormal(point, ones / 10)]
    return guesses


def _leaning(job: Job, normal: MultiNormal, rng: np.random.Generator) -> MultiNormal:
    """Moved from the peak towards the mean. A noise's sd is too low at the peak, and this spares a round."""
    offsets = normal.sd * np.sign(rng.random((_LEANING_PAIRS, len(normal.sd))) - 0.5)
    with np.errstate(all="ignore"):
        slopes = slopes_at(job.model.density, normal.mean + np.vstack([0 * normal.sd, offsets, -offsets]))[1]
        shift = normal.sd * (slopes[1:].mean(axis=0) - slopes[0])
    return MultiNormal(normal.mean + normal.sd * shift, normal.sd) if np.abs(shift).max() < _FARTHEST_LEAN else normal


def _best(job: Job, guesses: list[MultiNormal], full_rank: bool, rng: np.random.Generator) -> tuple[int, MultiNormal]:
    """The one with the highest ELBO, and its index. The first wins a near tie."""
    index = 0
    if len(guesses) > 1:
        z = rng.standard_normal((16, job.model.dim))
        elbos = [job.evaluate(guess.place(z)).mean() - guess.log_peak for guess in guesses]
        index = int(np.argmax([elbos[0] + _TIE, *elbos[1:]]))
    return index, MultiNormal(guesses[index].mean, guesses[index].matrix) if full_rank else guesses[index]


def _first_batch_size(model: ContinuousModel, batch_size: int | None) -> int:
    """Zero for no minibatches."""
    if batch_size is None:
        fewest = BATCH_FROM_ROWS if model.linear is None else BATCH_FROM_GLM_ROWS
        return DEFAULT_BATCH if model.density.n_rows > fewest and model.offers("rows") else 0
    return check_count("batch_size", batch_size)


class _Batches:
    """Draws of rows, and the full gradient at an anchor, which serves as a control variate."""

    def __init__(self, model: ContinuousModel, first_size: int, expansion: Expansion | None, threads: int) -> None:
        assert model.rows is not None
        self.size, self.first_size = 0, first_size
        self.density, self.threads, n = model.rows, threads, model.rows.n_rows
        self.limit = (model.density.n_rows or n) / 2  # beyond this, reading all rows is cheaper
        check_memory(64.0 * n, f"Minibatches of {n:,} rows", "Pass batch_size= as large as the data.")
        counts = np.ones(n, np.int64)
        if (linear := model.linear) is not None and expansion is not None:
            # Rows of high leverage, such as those of a rare level, are drawn more often and weighted down.
            influence = leverages(linear.design, linear.response, expansion.whitening, threads)[1] ** 2
            influence *= 1 if linear.response.weights is None else linear.response.weights
            counts = np.maximum(np.ceil(influence / (influence.mean() or 1)).astype(np.int64), 1)
        self.pool = np.repeat(np.arange(n), counts)
        self.scales = len(self.pool) / counts[self.pool]

    def grow(self) -> bool:
        """Move on to the next stage's size, and say whether batches still pay."""
        self.size = 2 * self.size or self.first_size
        return self.size < self.limit

    def lend(self, kernel: Ascent, anchor: FloatArray) -> None:
        def block_gradient(start: int, stop: int) -> FloatArray:
            return self.density.evaluate_batch(anchor, np.arange(start, stop))[1]

        gradient = np.sum(list(map_blocks(block_gradient, self.density.n_rows, _ROWS_PER_BLOCK, self.threads)), axis=0)
        kernel.use_batches(self.size, self.pool, self.scales, anchor, gradient)
