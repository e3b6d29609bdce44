"""Consensus Monte Carlo."""

import math
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from fastmc._common.checks import check_count, check_rng
from fastmc._common.progress import progress_bar
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray, Seed
from fastmc._core.importance.evaluation import slopes_at
from fastmc.chains import Request
from fastmc.chains.driver import Run, check_draws_fit, make_streams
from fastmc.chains.remote import check_executor
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.design import take_rows
from fastmc.linear.gaussian import make_likelihood
from fastmc.linear.model import Linear
from fastmc.models.base import Model
from fastmc.models.needs import require
from fastmc.results import Posterior
from fastmc.results.problems import warn_of
from fastmc.tall.subsampling import SubsamplingOrNUTS

MAX_SHARDS = 10_000
_MAX_CORRECTIONS, _TOLERANCE = 12, 0.1  # in sds
_DRAWS_PER_PARAMETER = 10  # with fewer, a shard's covariance is mostly noise


def consensus(
    model: Model,
    shards: int,
    *,
    chains: int = 4,
    draws: int = 1000,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> Posterior:
    """Sample random shards of the rows separately, and average their draws. Approximate.

    Each shard has the whole model's prior to the power ``1 / shards``, and is sampled exactly. Draws are averaged
    with the shards' precisions as weights, which is right only if every shard's posterior is Gaussian. So the
    whole model's gradient is read at some draws, and if that shows their means or sds to be off, as for a rare level,
    they are shifted and stretched to match. Their shape stays approximate.

    Parameters
    ----------
    model : GLM
        Of any family, without groups.
    shards : int
        At most 10,000. One shard's rows are copied at a time, or all shards' for an executor.
    executor : concurrent.futures.Executor, optional
        Runs the shards, one task each and by default on one thread, with the draws of a local run.
    chains, draws, threads, progress, rng
        As for `fastmc.sample`.

    Returns
    -------
    Posterior
        Its ``exact`` is False, and "rows_read" sums over the shards. It cannot be extended.

    References
    ----------
    Scott, Blocker, Bonassi, Chipman, George and McCulloch (2016), "Bayes and big data: the consensus Monte Carlo
    algorithm".
    """
    given = require(model, "consensus", "linear", "density")
    given.check_data()
    threads = resolve_threads(1 if executor and threads is None else threads)
    model = given.prepare(threads).linear
    rows = np.arange(model.n_rows) if model.response.weights is None else np.flatnonzero(model.response.weights)
    shards = check_count("shards", shards, maximum=min(MAX_SHARDS, len(rows)))
    chains, draws = check_count("chains", chains), check_count("draws", draws)
    if executor is not None:
        check_executor(executor, model)
    if chains * draws < _DRAWS_PER_PARAMETER * model.dim:
        raise ValueError(f"consensus needs {_DRAWS_PER_PARAMETER * model.dim:,} draws in all to weigh the shards.")
    check_draws_fit(chains, draws, 8 * model.dim)

    # Flattening the family's own prior leaves a power of its parameter whole in every shard. That is taken out last.
    scales = tuple(scale.flattened(shards) for scale in model.priors.scales)
    priors = replace(model.priors, sd=model.priors.sd * math.sqrt(shards), scales=scales)
    parent = check_rng(rng)
    parent.shuffle(rows)
    precision, weighted = np.zeros((model.dim, model.dim)), np.zeros((chains, draws, model.dim))
    rows_read, troubled = np.zeros((chains, draws), np.int64), []
    with single_threaded_blas(), progress_bar(shards, "Shards", progress) as bar:
        copies = (take_rows(model.design, model.response, np.sort(part)) for part in np.array_split(rows, shards))
        parts = (model.with_(make_likelihood(*copy), priors) for copy in copies)
        streams = (make_streams(parent, chains) for _ in range(shards))
        task = partial(_sample_shard, draws, threads)
        results = executor.map(task, list(parts), list(streams)) if executor else map(task, parts, streams)
        for points, own_rows_read, problems in results:
            own = _precision(points.reshape(-1, model.dim))
            precision, weighted = precision + own, weighted + points @ own
            rows_read += own_rows_read
            troubled += problems[:1]
            bar.update()
        weighted[..., model.design.n_coefficients :] -= (shards - 1) * np.array([scale.power for scale in scales])
        points, is_settled = _correct(model, weighted @ np.linalg.inv(precision))
        combined = model.constrain(points)
        result = Posterior(combined, model.variables, "Consensus", exact=False, stats={"rows_read": rows_read})
        result.problems += [*model.problems, *result.mixing_problems()]
    if not is_settled:
        result.problems.append("The draws could not be matched to the whole posterior. Use fewer shards, or sample().")
    if troubled:
        result.problems.append(f"{len(troubled)} of {shards} shards had problems. The first: {troubled[0]}")
    warn_of(result.problems)
    return result


def _sample_shard(
    draws: int, threads: int, shard: Linear, streams: tuple[np.random.Generator, list[np.random.Generator]]
) -> tuple[FloatArray, np.ndarray, list[str]]:
    """Its unconstrained draws, the rows read for each, and its problems."""
    setup_rng, chain_rngs = deepcopy(streams)  # a retry must find them unchanged
    threads = resolve_threads(threads)  # again, since this may be a forked worker
    with single_threaded_blas():
        plan = SubsamplingOrNUTS().plan(shard, Request(len(chain_rngs), None, None, threads, setup_rng))
        run = Run(plan, chain_rngs, 1, threads, False)
        posterior = run.sample(draws)
    if run.interrupted:
        raise KeyboardInterrupt  # some shards are no answer
    return shard.unconstrain(posterior.draws), posterior.stats["rows_read"], posterior.problems


def _correct(model: Linear, draws: FloatArray) -> tuple[FloatArray, bool]:
    """Map the draws linearly until they meet Stein's identities under the whole posterior, and say if they do.

    The identities say that the regression of the gradient on the draws is that of a normal with their moments.
    """
    flat = draws.reshape(-1, model.dim)
    normal = MultiNormal(flat.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(flat.T))))
    z = normal.whiten(flat - normal.mean)
    read = z[:: max(len(z) // (100 + 4 * model.dim), 1)]
    predictors = np.column_stack([np.ones(len(read)), read])
    for share in [1] + [0.5] * _MAX_CORRECTIONS:  # whole steps swing to and fro about a skewed posterior
        values, gradients = slopes_at(model.density, normal.place(read))
        if not np.isfinite(values + gradients.sum(axis=1)).all():
            break
        fit = np.linalg.lstsq(predictors, gradients @ normal.factor)[0]
        curvatures, axes = np.linalg.eigh(-(fit[1:] + fit[1:].T) / 2)
        curvatures = np.maximum(curvatures, 0.25)  # no direction more than doubles at once
        shift, root = share * axes / curvatures @ axes.T @ fit[0], axes * curvatures ** (-share / 2) @ axes.T
        better = MultiNormal(normal.place(shift), normal.factor @ root)
        changes = (better.mean - normal.mean) / better.sd, 2 * np.log(better.sd / normal.sd)
        if np.abs(changes).max() < share * _TOLERANCE:
            return normal.place(z).reshape(draws.shape), True
        normal = better
    return draws, False


def _precision(points: FloatArray) -> FloatArray:
    try:
        return np.linalg.inv(np.atleast_2d(np.cov(points.T)))
    except np.linalg.LinAlgError:
        raise ValueError(
            "A shard's chains are stuck, so it cannot be weighed. Look for extreme values, or use fewer shards."
        ) from None
