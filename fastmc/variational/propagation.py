"""Expectation propagation for generalised linear models."""

import numpy as np
from scipy.special import roots_hermitenorm

from fastmc._common.checks import check_rng
from fastmc._common.linalg import invert_upper
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray, Seed
from fastmc._core.variational.sites import Sites
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import Job, working_on
from fastmc.linear.leverage import leverages
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel
from fastmc.variational.approximation import GaussianApproximation, read_check_draws
from fastmc.variational.expansions import mean_gradient

MAX_SWEEPS = 200
_METHOD = "expectation propagation"
_TOLERANCE = 1e-3  # on the change of any mean, in sds, or of any log sd
_NODES_UP_TO_SD = {0.5: 10, 2.0: 32, np.inf: 128}
_BLOCK_ROWS = 4096


def expectation_propagation(
    model: ContinuousModel,
    *,
    check_draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> GaussianApproximation:
    """Approximate a GLM's posterior by a normal, matching moments with one row's likelihood at a time.

    All rows are updated in parallel, starting from the Laplace approximation. The log of a family's own
    parameter, such as sigma, gets an independent normal, and the coefficients are conditioned on its mean.

    Parameters
    ----------
    model : GLM without groups
    check_draws : int, optional
        Draws for the closing check, each a pass over the data. By default 500, or 4,000 if those leave doubt.
    threads, progress, rng
        As for `fastmc.sample`.
        Only the check is random.

    Returns
    -------
    GaussianApproximation
        With the number of "sweeps" in ``stats``.

    References
    ----------
    Minka (2001), Expectation propagation for approximate Bayesian inference, UAI.
    """
    check_draws, generator = read_check_draws(check_draws), check_rng(rng)
    with working_on(model, _METHOD, threads, progress, "linear") as job:
        state = _Propagation(job.model.linear, job)
        damping, last_change, sweeps = 1.0, np.inf, 0
        while last_change > _TOLERANCE and sweeps < MAX_SWEEPS:
            before = state.gaussian()
            state.sweep(damping)
            after = state.gaussian()
            moves = np.abs([(after.mean - before.mean) / after.sd, np.log(after.sd / before.sd)])
            change = moves.max() / damping
            # Rows that pull on the same coefficient overshoot together.
            damping = max(damping / 2, 0.05) if change > last_change else min(1.1 * damping, 1.0)
            last_change, sweeps = change, sweeps + 1
            job.bar.update()
        problems = []
        if last_change > _TOLERANCE:
            problems.append(f"Expectation propagation did not settle in {MAX_SWEEPS} sweeps. Use an exact sampler.")
        return GaussianApproximation(job, after, _METHOD, check_draws, generator, problems, sweeps=sweeps)


class _Propagation:
    """The sites, and the normal that they and the prior multiply to: centred on `point`, with precision root'root."""

    def __init__(self, model: Linear, job: Job) -> None:
        self.model, self.job = model, job
        self.design, self.response = model.likelihood.merged
        self.p, self.n_rows = self.design.n_coefficients, len(self.response.y)
        laplace = model.expand_at_mode(job.threads)
        self.point, self.root = laplace.point.copy(), laplace.root.copy()
        self.prior_root, self.prior_mean = model.priors.root(model.design)
        self.sites = Sites(self.response.kind, self.response.y, self.response.weights)
        self.slope, self.precision = np.empty(self.n_rows), np.empty(self.n_rows)
        self.eta, self.sd = leverages(self.design, self.response, self._normal(), job.threads)
        self.sites.taylor(self._log_extra, self.eta, self.slope, self.precision)

    @property
    def _log_extra(self) -> float:
        return float(self.point[self.p :].sum())

    def _normal(self) -> MultiNormal:
        return MultiNormal(self.point.copy(), invert_upper(self.root))

    def gaussian(self) -> MultiNormal:
        return self._normal().lower()

    def sweep(self, damping: float) -> None:
        p = self.p
        # Sums are taken in the present whitened coordinates, where the precision is near the identity.
        factor = np.ascontiguousarray(self._normal().factor[:p, :p])
        prior = self.prior_root @ factor
        precision, pull = prior.T @ prior, (self.prior_root @ (self.prior_mean - self.point[:p])) @ prior

        def update(start: int, stop: int) -> tuple[FloatArray, FloatArray]:
            rows = slice(start, stop)
            widest = self.sd[rows].max()
            nodes, weights = roots_hermitenorm(min(n for sd, n in _NODES_UP_TO_SD.items() if widest <= sd))
            arrays = self.eta, self.sd, self.slope, self.precision
            self.sites.match(start, stop, self._log_extra, *arrays, nodes, np.log(weights), damping)
            whitened = self.design.standardised(rows) @ factor
            own_pull = self.slope[rows] @ whitened
            whitened *= np.sqrt(self.precision[rows, None])
            return whitened.T @ whitened, own_pull

        block_rows = min(_BLOCK_ROWS, self.design.block_rows)
        for own_precision, own_pull in map_blocks(update, self.n_rows, block_rows, self.job.threads):
            precision += own_precision
            pull += own_pull
        self.point[:p] += factor @ np.linalg.solve(precision, pull)
        self.root[:p, :p] = np.linalg.cholesky(precision).T @ self.root[:p, :p]
        if self.model.dim > p:
            self._update_extra(damping)
        eta, self.sd = leverages(self.design, self.response, self._normal(), self.job.threads)
        self.slope -= self.precision * (eta - self.eta)  # the same sites, about the new means
        self.eta = eta

    def _update_extra(self, damping: float) -> None:
        """A Newton step that brings the mean slope in the family's own parameter to zero."""
        slope = mean_gradient(self.job, self.gaussian(), 1.0)[-1]
        nudge = np.eye(1, self.model.dim, self.p)[0] / self.root[-1, -1]
        below, above = (self.model.density.evaluate(self.point + sign * nudge)[1][-1] for sign in (-1, 1))
        curvature = max((below - above) / (2 * nudge[-1]), 0.25)
        self.point[-1] += damping * np.clip(slope / curvature, -1, 1)
        self.root[-1, -1] = np.sqrt(curvature)
