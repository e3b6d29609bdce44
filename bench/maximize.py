"""Greedy facility location against apricot, from the similarities to the chosen items."""

import functools

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bench.harness import have, record, report, time_calls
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


def compare(title, W, k, optimizers):
    from apricot import FacilityLocationSelection

    F, methods = FacilityLocation(W), {"fastmc": lambda: maximize(FacilityLocation(W), k).items}
    for optimizer in optimizers:
        selector = FacilityLocationSelection(k, metric="precomputed", optimizer=optimizer, n_jobs=1)
        methods[f"apricot, {optimizer}"] = lambda selector=selector: selector.fit(W).ranking
    costs = time_calls(methods, 7)
    report(f"Greedy facility location, {title}, k = {k}", costs, "s", targets=dict.fromkeys(list(methods)[1:], 10))
    ours, *theirs = (F(set(method().tolist())) for method in methods.values())
    record(f"F over apricot's, {title}", ours / max(theirs), target=1)


def main():
    if not have("apricot", "apricot-select"):
        return
    from apricot.functions import facilityLocation as peer

    W = dense(3000)
    shipped = peer.FacilityLocationSelection(100, metric="precomputed", optimizer="lazy", n_jobs=1)
    methods = {"fastmc": lambda: maximize(FacilityLocation(W), 100), "apricot": lambda: shipped.fit(W)}
    title = "Facility location, 3,000 items, with apricot compiling in each fit"
    report(title, time_calls(methods, 3), "s", targets={"apricot": 10})
    # apricot compiles its loops again in every fit, which takes seconds. Here it does so once, untimed.
    for name in ("calculate_gains", "calculate_gains_sparse", "calculate_gains_sieve"):
        setattr(peer, name, functools.cache(getattr(peer, name)))
    compare("3,000 items, dense", W, 100, ["lazy", "two-stage"])
    sparse_W = neighbours(200_000)
    compare("200,000 items, 20 neighbours each", sparse_W, 1000, ["lazy"])  # two-stage takes ten times as long
