"""Simulation-based calibration of slopes and smooths, and real tables against nutpie."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from bench.peers.multilevel import MODELS, SMALL, pymc_model, table
from fastmc.regression.smooths import learn_smooth, smooth_basis
from tests.support.checks import z_limit
from tests.support.regression import regress_briefly, response_law

pytestmark = pytest.mark.slow
REPLICATES, KEPT, N, LEVELS = 200, 49, 150, 15


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
def test_true_parameters_have_uniform_ranks(family):
    """False alarms: 1 seed in 10,000 for each family."""
    rng, ranks, methods = np.random.default_rng(0), [], []
    x, z, g = rng.standard_normal(N), rng.uniform(size=N), np.arange(N) % LEVELS
    basis = smooth_basis(z, learn_smooth("s", z, 8))
    priors = dict.fromkeys(["Intercept", "z", "sd(g)", "sd(x|g)", "sd(s(z))"] + ["sigma"] * (family == "gaussian"), 0.5)
    for _ in range(REPLICATES):
        beta, sds = rng.normal(0, 0.5, 2), np.abs(rng.normal(0, 0.5, 3))
        own, rho = [rng.exponential(0.5)] * (family == "gaussian"), 2 * rng.beta(2, 2) - 1
        u, v = sds[:2, None] * rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], LEVELS).T
        curve = rng.normal(0, sds[2], 6)
        y = response_law(family, beta[0] + beta[1] * z + u[g] + v[g] * x + basis @ curve, *own).rvs(random_state=rng)
        rows, options = pd.DataFrame({"y": y, "x": x, "z": z, "g": g}), {"draws": KEPT, "thin": 8, "warmup": None}
        fit = regress_briefly("y ~ (x | g) + s(z, k=8)", rows, family, priors=priors, rng=rng, **options)
        ranks.append((fit.posterior.draws[0] < np.concatenate([beta, own, sds, [rho], u, v, curve])).sum(axis=0))
        methods.append(fit.posterior.method)
    assert methods.count("Sweeps") > REPLICATES / 2
    uniform = (np.array(ranks) + rng.random(np.shape(ranks))) / (KEPT + 1)
    p_values = stats.ks_1samp(np.hstack([uniform, np.abs(2 * uniform - 1)]), stats.uniform.cdf).pvalue
    assert p_values.min() > 1e-4 / len(p_values)


@pytest.mark.parametrize("name", SMALL)
def test_real_tables_match_nutpie(name):
    """With no problems under defaults. False alarms: 1 seed in 10,000 for each table."""
    nutpie = pytest.importorskip("nutpie")
    rows, (_, formula, family) = table(name), MODELS[name]
    fit = mc.regress(formula, rows, family, threads=1, rng=0)
    assert not fit.problems
    model = pymc_model(name, rows, fit.priors, fit.model.groups[0].values)
    trace = nutpie.sample(nutpie.compile_pymc_model(model), chains=4, cores=1, seed=0, progress_bar=False)
    ours, theirs = fit.posterior.summary(), mc.diagnostics.describe_chains(trace.posterior["theta"].values)
    z = [(ours[a] - theirs[a]) / np.hypot(ours[b], theirs[b]) for a, b in (("mean", "mcse"), ("sd", "mcse_sd"))]
    assert np.abs(z).max() < z_limit(np.size(z))
