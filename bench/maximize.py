"""Greedy facility location against apricot, from the similarities to the chosen items."""

import functools

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bench.harness import have, report, time_calls
from fastmc.subsets import FacilityLocation, maximize


def clustered(n, dim):
    rng = np.random.default_rng(0)
    return 2 * rng.standard_normal((30, dim))[rng.integers(30, size=n)] + rng.standard_normal((n, dim))


def dense(n):
    points = clustered(n, 10)
    return np.exp(-cdist(points, points, "sqeuclidean") / 20)


def neighbours(n, count=20):
    points = clustered(n, 3)
    distances, columns = KDTree(points).query(points, count)
    starts = np.arange(0, n * count + 1, count)
    return sparse.csr_matrix((np.exp(-distances.ravel()), columns.ravel(), starts), (n, n)).sorted_indices()


def compare(title, W, k):
    from apricot import FacilityLocationSelection

    F = FacilityLocation(W)
    methods = {"fastmc": lambda: maximize(FacilityLocation(W), k).items}
    for optimizer in ("lazy", "two-stage"):
        selector = FacilityLocationSelection(k, metric="precomputed", optimizer=optimizer, n_jobs=1)
        methods[f"apricot, {optimizer}"] = lambda selector=selector: selector.fit(W).ranking
    costs = time_calls(methods | {"fastmc, F already built": lambda: maximize(F, k)}, 5)
    built, targets = costs.pop("fastmc, F already built"), dict.fromkeys(list(methods)[1:], 10)
    report(f"{title}, k = {k}, from the matrix", costs, "s", targets=targets)
    report("The same, once FacilityLocation has checked and copied it", costs | {"fastmc": built}, "s", targets=targets)
    print("    F: " + "; ".join(f"{name} {F(set(method().tolist())):.6f}" for name, method in methods.items()))


def main():
    if not have("apricot", "apricot-select"):
        return
    from apricot.functions import facilityLocation as peer

    W = dense(3000)
    shipped = peer.FacilityLocationSelection(100, metric="precomputed", optimizer="lazy", n_jobs=1)
    methods = {"fastmc": lambda: maximize(FacilityLocation(W), 100), "apricot": lambda: shipped.fit(W)}
    report("3,000 items, dense, k = 100, apricot as installed", time_calls(methods, 3), "s", targets={"apricot": 10})
    # apricot compiles its loops again in every fit, which takes seconds. Here it does so once, untimed.
    for name in ("calculate_gains", "calculate_gains_sparse", "calculate_gains_sieve"):
        setattr(peer, name, functools.cache(getattr(peer, name)))
    compare("3,000 items, dense", W, 100)
    compare("200,000 items, 20 neighbours each", neighbours(200_000), 1000)
