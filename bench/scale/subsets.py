"""The subset samplers at their benchmarks' sizes, and at ten times those."""

import numpy as np
from scipy.spatial.distance import cdist

import fastmc as mc
from bench.subsets import gibbs_steps, housing, housing_model


def points(n):
    return np.random.default_rng(0).standard_normal((n, 64)) * 0.85 ** np.arange(64)


def facility_location(factor):
    items = points(1000 * factor)
    W = np.exp(-cdist(items, items[:1000], "sqeuclidean") / 3)
    return lambda: gibbs_steps(mc.subsets.FacilityLocation(W) + mc.subsets.Modular(np.full(len(W), -4.0)), 10**6, 0)


def exact_dpp(factor):
    features = np.random.default_rng(0).standard_normal((1000 * factor, 100))
    return lambda: mc.sample(mc.subsets.LogDet.from_features(features).with_size(50), chains=1, threads=1, rng=0)


def dpp_gibbs(factor):
    features = np.random.default_rng(0).standard_normal((1000 * factor, 100)) / (1000 * factor) ** 0.5
    return lambda: gibbs_steps(mc.subsets.LogDet.from_features(features), 300_000, 0)


def selection(factor):
    F = housing_model(*housing())
    return lambda: mc.subsets.smc(F, particles=5000 * factor, threads=1, rng=0)


CASES = {
    "Facility location, 1e6 steps on 1,000 and 10,000 items": facility_location,
    "1,000 exact DPP draws of 50 from 1,000 and 10,000 items, with 100 features": exact_dpp,
    "DPP Gibbs, 300,000 steps on the same numbers of items": dpp_gibbs,
    "Variable-selection SMC, 5,000 and 50,000 particles": selection,
}
