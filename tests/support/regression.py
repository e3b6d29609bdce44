"""Simulated regressions, and their likelihoods from SciPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr

import fastmc as mc

FAMILIES = ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"]


def response_law(family, eta, extra=None, trials=1):
    match family:
        case "logistic" | "probit":
            return stats.binom(trials, expit(eta) if family == "logistic" else ndtr(eta))
        case "poisson":
            return stats.poisson(np.exp(eta))
        case "negative_binomial":
            return stats.nbinom(extra, extra / (extra + np.exp(eta)))
        case "gamma":
            return stats.gamma(extra, scale=np.exp(eta) / extra)
    return stats.norm(eta, extra)


def log_likelihood(family, y, eta, extra=None, trials=1):
    law = response_law(family, eta, extra, trials)
    return law.logpdf(y) if family in ("gamma", "gaussian") else law.logpmf(y)


def grouped_data(family, sizes, n_rows, sds=None, extra=2.0, nested=False, trials=1):
    """X, y and groups. Every level occurs."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 2))
    codes = [rng.permutation(n_rows) % size for size in sizes]
    if nested:
        codes[0] = codes[1] % sizes[0]
    eta = 0.3 + X @ [0.5, -0.3]
    for size, sd, code in zip(sizes, sds or [0.7] * len(sizes), codes, strict=True):
        eta += sd * rng.standard_normal(size)[code]
    y = response_law(family, eta, extra, trials).rvs(random_state=rng)
    return X, y, {f"g{k}": code for k, code in enumerate(codes)}


def policies(n_rows=120):
    """A small table with a column of each common kind."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 70, n_rows),
            "years": rng.integers(1, 9, n_rows) / 2,
            "zone": rng.choice(["city", "farm", "town"], n_rows),
            "young": rng.random(n_rows) < 0.4,
            "agent": rng.choice(list("abcde"), n_rows),
        }
    )
    table["claims"] = rng.poisson(table["years"] * np.exp(0.01 * table["age"] + 0.3 * (table["zone"] == "city")))
    return table


def regress_briefly(formula, table, family="poisson", **options):
    """A run too short to converge, for tests of everything around the sampler."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mc.ConvergenceWarning)
        return mc.regression.regress(
            formula, table, family, **{"chains": 1, "draws": 40, "warmup": 30, "rng": 0} | options
        )


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]
