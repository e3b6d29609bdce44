"""Black-box variational inference, by score-function gradients."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from fastmc._common.checks import check_count, check_memory, check_positive, check_rng
from fastmc._common.progress import progress_bar
from fastmc._common.threads import single_threaded_blas
from fastmc._common.transport import check_agreement, storable
from fastmc._common.types import FloatArray, Seed
from fastmc.chains.starts import central_point
from fastmc.diagnostics.chains import QUANTILES
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import working_on
from fastmc.importance.misfit import block_sizes
from fastmc.importance.proposals import check_points_fit
from fastmc.models.base import ContinuousModel, Model
from fastmc.variational.approximation import (
    CHECK_DRAWS,
    MAX_DENSE_DIM,
    Approximation,
    GaussianApproximation,
    read_check_draws,
)
from fastmc.variational.factors import Factor, FactorGraph, Parameters
from fastmc.variational.latents import Normal

METHOD = "black-box VI"
_FIRST_STAGE, _RARE = 100, 0.01
_SNAPSHOTS = 100  # of the parameters, averaged over the second half of a stage


@storable
class FactorisedApproximation(Approximation):
    """An `Approximation` in which every element of every variable is independent.

    Attributes
    ----------
    parameters : dict
        For each variable's name, its fitted parameters under the names that its constructor uses, such as
        ``parameters["z"]["probabilities"]``.
    """

    def __init__(
        self, fitted: Parameters, log_weights: FloatArray, problems: Sequence[str], stats: Mapping[str, Any]
    ) -> None:
        self._fitted = fitted
        self.parameters = {
            latent.name: {
                name: a.reshape(latent.shape + a.shape[1:]).copy() for name, a in latent.describe(own).items()
            }
            for latent, own in fitted.items()
        }
        super().__init__([latent.variable for latent in fitted], METHOD, log_weights, problems, stats)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        shapes = [(latent.variable.size, getattr(latent, "n_categories", 2)) for latent in self._fitted]
        check_agreement(self, shapes == [own.shape for own in self._fitted.values()])
        check_agreement(self, sum(size for size, _ in shapes) == len(self.names))

    @cached_property
    def _columns(self) -> dict[str, FloatArray]:
        parts = [
            [*latent.moments(own), *(latent.quantile(own, level) for level in QUANTILES.values())]
            for latent, own in self._fitted.items()
        ]
        return dict(zip(["mean", "sd", *QUANTILES], np.hstack(parts), strict=True))

    @property
    def cov(self) -> FloatArray:
        if len(self.names) > MAX_DENSE_DIM:
            raise ValueError(f"cov is given for at most {MAX_DENSE_DIM:,} parameters. It is diagonal: use sd.")
        return np.diag(self.sd**2)

    def sample(self, n: int, *, rng: Seed = None) -> FloatArray:
        n, generator = check_count("n", n), check_rng(rng)
        check_points_fit(n, sum(own.size for own in self._fitted.values()))
        return np.hstack([latent.draw(own, n, generator)[0] for latent, own in self._fitted.items()], dtype=float)


def black_box(
    model: Factor | Iterable[Factor] | ContinuousModel,
    *,
    draws: int = 32,
    batch_size: int | None = None,
    learning_rate: float = 0.5,
    tolerance: float = 0.2,
    max_steps: int = 20_000,
    init: Any = None,
    check_draws: int = CHECK_DRAWS,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Approximation:
    """Approximate a posterior by independent distributions, from values of the log density alone.

    It serves discrete variables and densities without a gradient; where there is one, `fit` is far quicker.
    Each element's gradient uses only the terms in its Markov blanket, and a control variate. AdaGrad runs in
    stages of doubling length, and stops when the averages of two successive stages agree.

    Parameters
    ----------
    model : list of Factor, or a model with real parameters
        The factors sum to the log density, priors included. A model counts as one factor, and gets a normal
        for each unconstrained parameter.
    draws : int
        Draws from the approximation at each step.
    batch_size : int, optional
        The most terms of any one factor that a step reads. By default all.
    learning_rate : float
        AdaGrad's largest step, in sds for a location.
    tolerance : float
        The root mean square change between stages, in sds and in every variable, at which to stop.
    max_steps : int
        Reaching this limit is reported as a problem.
    init : array of shape (dim,), optional
        Where a model's fit starts, on the user's scale. Variables carry their own starting values.
    check_draws : int
        Draws for the closing check, each a pass over all terms.
    threads : int, optional
        For a compiled model. It never changes the result.
    progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    FactorisedApproximation, or GaussianApproximation for a model
        With the number of "steps" in ``stats``.

    References
    ----------
    Ranganath, Gerrish and Blei (2014), Black box variational inference, AISTATS.
    """
    check_draws, generator = read_check_draws(check_draws) or CHECK_DRAWS, check_rng(rng)
    ascent = _AdaGrad(draws, batch_size, learning_rate, tolerance, max_steps, generator)
    model = [model] if isinstance(model, Factor) else model
    if isinstance(model, Model) or not isinstance(model, Iterable):
        return _fit_model(model, ascent, init, check_draws, threads, progress)
    if init is not None:
        raise ValueError("init applies to a model. Give variables their starting values, as in Normal('mu', mean=3).")
    graph = FactorGraph(model)
    with single_threaded_blas(), progress_bar(0, f"{METHOD}, evaluations", progress) as bar:
        fitted, steps, problems = ascent.run(graph, bar.update)
        fitted, log_weights = _fade_rare_labels(graph, fitted, generator), np.empty(0)
        for size in block_sizes(check_draws, graph.width):
            log_weights = np.append(log_weights, graph.log_weights(fitted, size, generator))
            bar.update(size)
    return FactorisedApproximation(fitted, log_weights, problems, {"steps": steps})


def _fade_rare_labels(graph: FactorGraph, fitted: Parameters, rng: np.random.Generator) -> Parameters:
    """A label is corrected only when it is drawn, so rare ones stay too likely, and over many rows that adds up.

    Here they are drawn more often, and each falls to the odds that its terms' mean gives it.
    """
    chances = {latent: softmax(fitted[latent], axis=1) for latent in graph.held if latent.is_discrete}
    raised = fitted | {latent: np.log(own + _RARE) for latent, own in chances.items()}
    sums = {latent: np.zeros((2, *own.shape)) for latent, own in chances.items()}
    for size in block_sizes(round(5 / _RARE) * bool(chances), 4 * graph.width):
        blankets = graph.blankets(raised, size, graph.most_terms, rng)
        for latent, (counts, totals) in sums.items():
            drawn, blanket = blankets[latent]
            is_drawn = drawn.values[..., None] == np.arange(counts.shape[1])
            counts += is_drawn.sum(axis=0)
            totals += np.einsum("dek,de->ek", is_drawn, blanket + drawn.log_density)
    faded = dict(fitted)
    for latent, (counts, totals) in sums.items():
        means, best = totals / np.maximum(counts, 1), chances[latent].argmax(axis=1)[:, None]
        logits = means + np.take_along_axis(fitted[latent] - means, best, 1)
        faded[latent] = np.where(
            (chances[latent] < _RARE) & (counts > 0), np.minimum(logits, fitted[latent]), fitted[latent]
        )
    return faded


def _fit_model(
    model: Any, ascent: "_AdaGrad", init: Any, check_draws: int, threads: int | None, progress: bool | None
) -> Approximation:
    with working_on(model, METHOD, threads, progress) as job:
        if ascent.batch_size < math.inf:
            raise ValueError("batch_size applies to factors. For minibatches of a model's rows, use fit().")

        def log_density(points: FloatArray) -> FloatArray:
            values = job.evaluate(points[:, 0])
            if not np.isfinite(values).all():
                theta = job.model.space.constrain(points[np.argmin(values), 0])
                raise ValueError(f"The log density is not finite at {theta}. Declare its support with bounds=.")
            return values[:, None]

        point = central_point(job.model, init, job.threads, ascent.rng)
        x = Normal("x", model.dim, mean=point)
        fitted, steps, problems = ascent.run(FactorGraph([Factor(log_density, x)]), lambda _: None)  # the job counts
        gaussian = MultiNormal(*x.moments(fitted[x]))
        return GaussianApproximation(job, gaussian, METHOD, check_draws, ascent.rng, problems, steps=steps)


class _AdaGrad:
    """Stages of AdaGrad, each begun afresh in units that suit the approximation so far."""

    def __init__(
        self,
        draws: int,
        batch_size: int | None,
        learning_rate: float,
        tolerance: float,
        max_steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.draws, self.max_steps = check_count("draws", draws, minimum=4), check_count("max_steps", max_steps)
        self.batch_size = math.inf if batch_size is None else check_count("batch_size", batch_size)
        self.rate, self.tolerance = (
            check_positive("learning_rate", learning_rate),
            check_positive("tolerance", tolerance),
        )
        self.rng = rng

    def run(self, graph: FactorGraph, count: Callable[[int], object]) -> tuple[Parameters, int, list[str]]:
        """The fitted parameters, the steps taken, and any problems. `count` is told of each step's draws."""
        check_memory(
            64.0 * max(self.draws * min(self.batch_size / graph.most_terms, 1), 5) * graph.width,
            "A step",
            "Use batch_size=, or fewer draws.",
        )
        current = {latent: latent.initial for latent in graph.latents}
        graph.check_separable(current, self.rng)
        units = {latent: latent.units(own) for latent, own in current.items()}
        # A local variable moves only when a batch touches it, so a stage spans several passes over the data.
        passes = graph.most_terms / self.batch_size if graph.n_readers else 0
        length, steps = max(_FIRST_STAGE, math.ceil(10 * passes)), 0
        while steps < self.max_steps:
            n_steps = min(length, self.max_steps - steps)
            previous, current = current, self._stage(graph, current, units, n_steps, count)
            change = max(latent.distance(previous[latent], own).mean() for latent, own in current.items())
            if steps > 0 and n_steps == length and change < self.tolerance**2:
                return current, steps + n_steps, []
            steps, length = steps + n_steps, 2 * length
            for latent, own in current.items():
                units[latent] = latent.units(own)
                if isinstance(latent, Normal):  # a mean with far to go takes longer strides
                    units[latent][:, 0] = np.maximum(units[latent][:, 0], np.abs(own - previous[latent])[:, 0] / 5)
        problem = f"The fit had not converged after {steps:,} steps. Raise max_steps=, draws= or batch_size=."
        return current, steps, [problem]

    def _stage(
        self, graph: FactorGraph, start: Parameters, units: Parameters, n_steps: int, count: Callable[[int], object]
    ) -> Parameters:
        current = {latent: own.copy() for latent, own in start.items()}
        # Starting from 1 keeps a faint gradient from taking a full step. A label's gradient fades as it grows sure.
        squares = {latent: np.full_like(own, 0.01 if latent.is_discrete else 1.0) for latent, own in start.items()}
        totals = {latent: np.zeros_like(own) for latent, own in start.items()}
        snapshots = set(np.linspace(n_steps // 2, n_steps - 1, _SNAPSHOTS).astype(int).tolist())
        batch_size = int(min(self.batch_size, graph.most_terms))
        for step in range(n_steps):
            for latent, own, slopes in graph.gradients(current, self.draws, batch_size, self.rng):
                unit = units[latent][own]
                gradient = unit * slopes
                squares[latent][own] += gradient**2
                current[latent][own] += self.rate * unit * gradient / np.sqrt(squares[latent][own])
                if not (np.abs(current[latent][own, -1]) < 100).all() and not latent.is_discrete:
                    raise ValueError(f"The spread of {latent.name!r} ran off without limit. Is the posterior improper?")
            count(self.draws)
            if step in snapshots:
                for latent, own_parameters in current.items():
                    totals[latent] += own_parameters
        return {latent: total / len(snapshots) for latent, total in totals.items()}
