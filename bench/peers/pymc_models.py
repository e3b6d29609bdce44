"""Hierarchical models, written as PyMC's users write them."""

import numpy as np
import pymc as pm

from bench.peers import pymc_model
from bench.posteriors import CASES
from bench.problems import logistic_data


def eight_schools():
    """The coaching effects of Rubin (1981), non-centred."""
    effects, errors = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("effect", theta, np.array(errors), observed=effects, dims="school")
    return model


def radon(n_homes=919, n_counties=85):
    """Varying intercepts and slopes with a county-level predictor, on generated data with very uneven counties."""
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1.1, n_counties)
    counties = rng.choice(n_counties, n_homes, p=shares / shares.sum())
    floors, uraniums = (rng.random(n_homes) < 0.17).astype(float), rng.normal(0, 0.4, n_counties)
    intercepts, slopes = rng.normal(1.5 + 0.7 * uraniums, 0.16), rng.normal(-0.65, 0.3, n_counties)
    log_radon = rng.normal(intercepts[counties] + slopes[counties] * floors, 0.72)

    with pm.Model(coords={"county": [f"county {j}" for j in range(n_counties)]}) as model:
        county, floor = pm.Data("county_of", counties, dims="home"), pm.Data("floor", floors, dims="home")
        uranium = pm.Data("uranium", uraniums, dims="county")
        gamma, mu_b = pm.Normal("gamma", 0, 10, shape=2), pm.Normal("mu_b", 0, 10)
        sd_a, sd_b, sigma = (pm.Exponential(name, 1) for name in ("sd_a", "sd_b", "sigma"))
        z_a, z_b = pm.Normal("z_a", dims="county"), pm.Normal("z_b", dims="county")
        a = pm.Deterministic("a", gamma[0] + gamma[1] * uranium + sd_a * z_a, dims="county")
        b = pm.Deterministic("b", mu_b + sd_b * z_b, dims="county")
        pm.Normal("log_radon", a[county] + b[county] * floor, sigma, observed=log_radon, dims="home")
    return model


def logistic():
    return pymc_model(*logistic_data(1000, 25))


def item_response():
    with pm.Model() as model:
        ability, a = pm.Normal("ability", shape=100), pm.LogNormal("a", 0, pm.LogNormal("sd_a", -1, 0.3), shape=20)
        b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sd_b", 2), shape=20)
        pm.Bernoulli("y", logit_p=a[:, None] * (ability - b[:, None]), observed=CASES["item_response"].data["y"])
    return model


MODELS = [eight_schools, radon, logistic, item_response]
