"""`sample`: check the arguments, choose a method, and run it."""

from concurrent.futures import Executor

from numpy.typing import ArrayLike

from fastmc._common.checks import check_count, check_positive
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import Seed
from fastmc.chains import Request, Sampler
from fastmc.chains.driver import Run, check_draws_fit, make_streams
from fastmc.chains.remote import RemoteRun, check_executor
from fastmc.mcmc import NUTS, AdaptiveMetropolis
from fastmc.models.base import Model
from fastmc.results import Posterior
from fastmc.results.problems import warn_of
from fastmc.tall.subsampling import SubsamplingOrNUTS, may_subsample

MAX_CHAINS = 100_000


def sample(
    model: Model,
    method: Sampler | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    thin: int | None = None,
    init: ArrayLike | None = None,
    min_ess: float | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Posterior:
    """Draw from a model with Markov chains.

    Parameters
    ----------
    model : Model
        Such as a `Target` or a `GLM`.
    method : Sampler, optional
        By default the fastest method that is exact for this model. An approximate one is never chosen.
        For a `GLM` that is `tall.Subsampling`, `multilevel.Sweeps` or NUTS; the result's ``method`` says which.
    chains, draws : int
        The result has `draws` draws from each of `chains` chains.
    warmup : int, optional
        Iterations spent on tuning, and discarded. The default depends on the method and the model.
    thin : int, optional
        Keep one iteration in this many. With no `method` and no `min_ess`, chains that mix slowly run up to 64 times
        as long, and are thinned to `draws`. Otherwise the default is 1.
    init : array of shape (dim,) or (chains, dim), optional
        Where the chains start, on the user's scale. By default they start apart.
    min_ess : float, optional
        Double the draws, up to 64 times `draws`, until every bulk and tail effective sample size is this large.
    threads : int, optional
        By default every available core, or one if the model calls Python. It never changes the draws.
    executor : concurrent.futures.Executor, optional
        Runs the chains, one task each, with the draws of a local run. For Dask pass ``client.get_executor()``.
    progress : bool, optional
        By default a bar appears after a second, on a terminal or in a notebook.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    Posterior
        Its ``problems`` are also issued as `ConvergenceWarning`. After Ctrl-C it holds the draws so far.
    """
    if not isinstance(model, Model):
        hint = " Wrap a log density as fastmc.Target(logp, dim)." if callable(model) else ""
        raise TypeError(f"model must be a fastmc model, not a {type(model).__name__}.{hint}")
    if not (method is None or isinstance(method, Sampler)):
        raise TypeError(f"method must be a sampler object, such as fastmc.mcmc.NUTS(), not {method!r}.")
    chains, draws = check_count("chains", chains, maximum=MAX_CHAINS), check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, minimum=0)
    may_lengthen = thin is None and method is None and min_ess is None
    thin = 1 if thin is None else check_count("thin", thin)
    min_ess = None if min_ess is None else check_positive("min_ess", min_ess)
    threads = resolve_threads(threads, calls_python=model.calls_python or bool(method and method.calls_python))
    # A lower bound, before any set-up; the driver knows the rest.
    check_draws_fit(chains, draws, model.dim if model.source is None else 8 * len(model.names))
    if executor is not None:
        check_executor(executor, model)

    setup_rng, streams = make_streams(rng, chains)
    with single_threaded_blas():
        plan = (method or default_method(model)).checked_plan(model, Request(chains, warmup, init, threads, setup_rng))
        warn_of(plan.problems)  # now, because they may make the run very slow
        if executor is None:
            run = Run(plan, streams, thin, threads, progress)
        else:
            run = RemoteRun(plan, streams, thin, executor, progress)
        posterior = run.sample_until_mixed(draws) if may_lengthen else run.sample(draws, min_ess)
    warn_of(problem for problem in posterior.problems if problem not in plan.problems)
    return posterior


def default_method(model: Model) -> Sampler:
    if model.offers("sets"):
        from fastmc.subsets.spectral import default_sampler  # on use, since scipy.sparse is slow to import

        return default_sampler(model)
    if model.offers("multilevel"):
        from fastmc.multilevel.sampler import SweepsOrNUTS

        return SweepsOrNUTS()
    if may_subsample(model):
        return SubsamplingOrNUTS()
    return NUTS() if model.offers("gradient") else AdaptiveMetropolis()
