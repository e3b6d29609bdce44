"""Small GLMs whose posterior moments come from quadrature, where skipping a correction shows."""

import functools

import numpy as np
import pytest
from scipy import stats

import fastmc as mc
from bench.datasets.tall import respond
from fastmc.chains import Sampler
from fastmc.optimize import expand
from fastmc.tall.bounds import survey_rows
from fastmc.tall.subsampling import Rules, make_plan
from tests.support.checks import sample_quietly, z_limit
from tests.support.targets import extra_log_prior, own_scale, row_log_likelihood

PRIOR_MEAN, PRIOR_SD = np.array([0.2, -0.1]), np.array([2.0, 1.5])
N_BATCHES = 100


def small_data(family, dressed):
    """x, y and GLM's options. Dressed data have offsets, weights (some zero), and trials if the family takes them."""
    rng = np.random.default_rng(4)
    n_rows = 60 if dressed or family == "gamma" else 120
    x = 0.5 + rng.standard_normal(n_rows)
    offset = rng.normal(0, 0.4, n_rows) * dressed
    weights = rng.choice([0, 0.5, 1, 2], n_rows) if dressed else np.ones(n_rows)
    is_binomial = family in ("logistic", "probit")
    trials = rng.integers(1, 4, n_rows) if dressed and is_binomial else np.ones(n_rows, int)
    eta = offset + {"logistic": -1.8, "probit": -1.9}.get(family, -1.5) + 0.8 * x
    y = sum((k < trials) * respond(family, eta, rng) for k in range(3)).astype(float)
    if family == "gamma":
        y = rng.gamma(0.4, np.exp(eta) / 0.4)  # a small shape makes the coefficients' posterior skewed
    options = {"offset": offset, "weights": weights, "trials": trials if is_binomial else None} if dressed else {}
    return x, y, {name: values for name, values in options.items() if values is not None}


def small_model(family, x, y, options):
    return mc.GLM(x, y, family, prior_mean=PRIOR_MEAN, prior_scale=PRIOR_SD, **options)


@functools.cache
def small_problem(family, dressed=False):
    """A model, and its posterior's means, sds and standardised third moments."""
    x, y, options = small_data(family, dressed)
    model, ones = small_model(family, x, y, options), np.ones(len(x))
    offset, weights, trials = options.get("offset", 0 * ones), options.get("weights", ones), options.get("trials", ones)

    axes = [np.linspace(-8, 1.5, 121), np.linspace(-1.5, 5, 121)]
    if family == "gamma":
        axes = [np.linspace(-4, 2.5, 46), np.linspace(-1.5, 3, 41), np.linspace(0.05, 1.3, 36)]
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    shape = grid[2] if family == "gamma" else None
    logp = sum(stats.norm.logpdf(grid[j], PRIOR_MEAN[j], PRIOR_SD[j]) for j in range(2))
    if family == "gamma":
        logp = logp + extra_log_prior(family, shape, own_scale(model))
    for i in np.flatnonzero(weights):
        logp += weights[i] * row_log_likelihood(family, y[i], grid[0] + grid[1] * x[i] + offset[i], shape, trials[i])
    mass = np.exp(logp - logp.max())
    mass /= mass.sum()
    assert all(np.take(mass, [0, -1], axis).sum() < 1e-7 for axis in range(mass.ndim))
    mean = np.array([(mass * values).sum() for values in grid])
    sd = np.sqrt([(mass * (values - m) ** 2).sum() for values, m in zip(grid, mean, strict=True)])
    skew = np.array([(mass * ((values - m) / s) ** 3).sum() for values, m, s in zip(grid, mean, sd, strict=True)])
    return model, (mean, sd, skew)


class Forced(Sampler):
    """Subsampling with a few exact rows, a radius that chains often leave, and any change to its correction.

    For a model on Dask, `twin` is the same model in memory.
    """

    def __init__(self, change=lambda correction: correction, margin=-0.4, twin=None):
        self.change, self.margin, self.twin = change, margin, twin

    def plan(self, model, request):
        twin = self.twin or model
        bounds = survey_rows(twin.design, twin.response, expand(twin), 2**0.5 + self.margin, 1).bounds
        rules = Rules(
            max_rates=(1.5 * 2**1.5 * np.sort(bounds)[-4:-2].mean(),), min_kept=0, max_skew=np.inf, margin=self.margin
        )
        self.made = make_plan(model, request, rules, must_beat_nuts=False)
        self.made.correction = self.change(self.made.correction)
        return self.made


def moment_errors(posterior, moments):
    """The errors in the first three moments, in standard errors from batch means."""
    mean, sd, skew = moments
    z = (posterior.draws - mean) / sd
    batches = np.concatenate([z, z**2 - 1, z**3 - skew], axis=2).reshape(N_BATCHES, -1, 3 * len(mean)).mean(axis=1)
    assert stats.sem(batches)[: len(mean)].max() < 0.03  # a chain that mixed badly would hide any error
    return np.abs(batches.mean(axis=0)) / stats.sem(batches)


# Nine moments at most, so a right sampler exceeds this for 1 seed in 10,000.
LIMIT = stats.t.isf(1e-4 / 18, N_BATCHES - 1)


def long_run(model, method, draws=10_000, thin=1):
    return sample_quietly(model, method, draws=draws, thin=thin, threads=1, rng=0)


def assert_agree(first, second):
    """Every mean and sd, within both Monte Carlo errors. False alarms: 1 seed in 10,000."""
    z = [
        (first[name] - second[name]) / np.hypot(first[error], second[error])
        for name, error in (("mean", "mcse"), ("sd", "mcse_sd"))
    ]
    assert np.abs(z).max() < z_limit(np.size(z)), z


def quick_only(cases, *quick):
    """These cases of a test, all but the `quick` ones marked slow."""
    marks = ([] if case in quick else pytest.mark.slow for case in cases)
    return [pytest.param(*(c if isinstance(c, tuple) else (c,)), marks=m) for c, m in zip(cases, marks, strict=True)]
