"""Adaptive tempered sequential Monte Carlo for real parameters."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastmc._common.checks import check_count, check_memory, check_positive, check_rng
from fastmc._common.types import Seed
from fastmc._common.warn import warn_caller
from fastmc.importance.evaluation import nan_problems, working_on
from fastmc.importance.mixing import MEMORY_TOLERATED
from fastmc.importance.particles import Particles
from fastmc.importance.proposals import read_proposal, uncovered
from fastmc.importance.settling import settle
from fastmc.importance.tempering import MIN_PARTICLES, temper
from fastmc.models.base import ContinuousModel
from fastmc.results.problems import warn_of
from fastmc.results.weighted import PRIORS_FROM_DATA, WeightedSample

MAX_DIM = 1000


def smc(
    model: ContinuousModel,
    *,
    start: Any = None,
    particles: int | None = None,
    moves: int | None = None,
    ess_fraction: float = 0.5,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Carry particles from a start to the model by tempering, and estimate the evidence on the way.

    Parameters
    ----------
    model : Target, GLM or another model with real parameters
        At most 1,000 parameters. The moves use its gradient if it has one.
    start : object with ``rvs`` and ``logpdf``, or a list of them, optional
        On the user's scale, such as a ``scipy.stats`` distribution, one for each parameter, or an `Approximation`.
        It is not multiplied into the model, and only modes that it covers can be found. By default the prior or, for
        a GLM with groups, a wide normal in its good coordinates. A model with no prior to draw from needs one.
    particles : int, optional
        By default 200 for each parameter, within 1,000 to 2,000; or 40 for each if that is more.
    moves : int, optional
        Metropolis steps for each particle at each temperature. By default as many as it takes them to forget
        where they were, up to 200.
    ess_fraction : float
        The least share of the effective sample size that each rise in temperature keeps.
    executor : concurrent.futures.Executor, optional
        Evaluates the model, in up to 64 tasks a sweep, with the result of a local run. For a costly Python function.
    threads, progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    WeightedSample
        Usually of several times as many points as particles.
        ``log_evidence`` is the log of the integral of exp(log density). ``stats`` has the temperatures "beta",
        the total of "evaluations", and for each stage "moves", "acceptance", "angle" and "gradient_share".
        Its "priors_from_data" is true, with a warning, if default priors make the evidence unfit for comparing models.

    References
    ----------
    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers, JRSS B 68.
    Fearnhead and Taylor (2013), An adaptive sequential Monte Carlo sampler, Bayesian Analysis 8.
    Skilling (2006), Nested sampling for general Bayesian computation, Bayesian Analysis 1.
    Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity, Statistica Sinica 6.
    """
    moves = None if moves is None else check_count("moves", moves)
    ess_fraction = check_positive("ess_fraction", ess_fraction, below=1)
    generator = check_rng(rng)
    # The moves reach far enough for the user's function to overflow.
    with working_on(model, "SMC", threads, progress, executor=executor) as job, np.errstate(all="ignore"):
        model = job.model
        if model.dim > MAX_DIM:
            raise ValueError(f"smc takes at most {MAX_DIM:,} parameters, and this model has {model.dim:,}.")
        n = max(1000, min(200 * model.dim, 2000), 40 * model.dim) if particles is None else particles
        n = check_count("particles", n, minimum=max(MIN_PARTICLES, 4 * model.dim))
        check_memory(8.0 * n * (40 * model.dim + 300), f"{n:,} particles", "Use fewer.")
        first = (start is None and model.tempering_start) or read_proposal(model, start, "start")
        population = Particles.drawn(job, first, n, moves, generator)
        run = temper(population, generator, ess_fraction=ess_fraction, lift=population.lift)
        stats: dict[str, Any] = {name: list(values) for name, values in population.stats.items()}
        points, run = settle(population, run)

        problems = [*job.given.problems, *nan_problems(model, population.n_nan)]
        # The bridge, which gives more points, rests on the last moves alone.
        memory = max(population.memories[-1:] if len(points) > n else population.memories)
        if memory > MEMORY_TOLERATED:
            problems.append(
                f"The moves mixed poorly: at one stage the particles kept a correlation of {min(memory, 1):.2f} "
                "with where they began it, so the results may be far off. Raise moves=, or reparameterise the model."
            )
        if (population.states.start == -np.inf).any():
            problems.append(uncovered("start"))
        problems += model.check_gradient(population.states.points[:1]) if model.density.has_gradient else []
        stats |= {"evaluations": job.evaluations, "priors_from_data": job.given.has_priors_from_data}
        result = run.result(model.space.constrain(points), model.variables, "SMC", stats, problems)
    result.angles = dict(job.given.angles)
    warn_of(result.problems)
    if job.given.has_priors_from_data:  # not one of its problems, since the posterior is sound
        warn_caller(PRIORS_FROM_DATA)
    return result
