"""Whole multilevel fits against point estimates, nutpie and fastmc's own NUTS."""

import shutil
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd

import fastmc as mc
from bench.harness import have, interleave, record, report
from bench.peers.multilevel import MODELS, SMALL, gpboost_seconds, lme4_seconds, pymc_model, table


def least_ess(columns):
    return np.fmin(columns["ess_bulk"], columns["ess_tail"]).min()


def timed_fit(formula, rows, family, seed, **options):
    """The whole call, with its diagnostics: CPU seconds, the least ESS, and the fit."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        fit = mc.regress(formula, rows, family, threads=1, rng=seed, **options)
    return time.process_time() - start, least_ess(fit.posterior.summary()), fit


def against_point_estimates(name, target, rounds=3, peer_rounds=1, **options):
    rows, (_, formula, family) = table(name), MODELS[name]

    def ours(seed):
        seconds, ess, _ = timed_fit(formula, rows, family, seed, **options)
        print(f"    {seconds:.2f} s for a least ESS of {ess:.0f}")
        return seconds

    peers = {"GPBoost": gpboost_seconds} if have("gpboost") else {}
    if not peers and shutil.which("Rscript"):  # lme4 is the slower on each of these, by minutes in all
        peers = {"lme4": lme4_seconds}
    costs = {"fastmc": [np.median([ours(seed) for seed in range(rounds)])] * peer_rounds}
    costs |= interleave({key: lambda _, peer=peer: peer(name, rows) for key, peer in peers.items()}, peer_rounds)
    report(name, costs, "s", targets=dict.fromkeys(peers, target))


def against_nutpie(name, rounds=3):
    """nutpie's time leaves out the table, compilation and diagnostics."""
    import nutpie

    rows, (_, formula, family) = table(name), MODELS[name]
    priors = timed_fit(formula, rows, family, 0)[2].priors

    def theirs(compiled, seed):
        start = time.process_time()
        trace = nutpie.sample(compiled, chains=4, cores=1, seed=seed, progress_bar=False, save_warmup=False)
        return (time.process_time() - start) / least_ess(
            mc.diagnostics.describe_chains(trace.posterior["theta"].values)
        )

    contenders = {"fastmc": lambda seed: np.divide(*timed_fit(formula, rows, family, seed)[:2])}
    for form in ("centred", "non-centred"):
        compiled = nutpie.compile_pymc_model(pymc_model(name, rows, priors, centred=form == "centred"))
        contenders[f"nutpie, {form}"] = lambda seed, compiled=compiled: theirs(compiled, seed)
    targets = dict.fromkeys(list(contenders)[1:], 20)
    report(f"{name}: least ESS", interleave(contenders, rounds), "a second", lambda cost: 1 / cost, targets)


def simulated(n_rows, sizes, sds, family, intercept=0.0, movers=None):
    """Crossed groupings. With `movers`, all but that share of rows have the second level fixed by the first."""
    rng = np.random.default_rng(0)
    codes = [rng.permutation(n_rows) % size for size in sizes]
    if movers is not None:
        codes[1] = np.where(rng.random(n_rows) < movers, codes[1], codes[0] % sizes[1])
    x = rng.standard_normal(n_rows)
    eta = intercept + 0.5 * x + sum(sd * rng.standard_normal(m)[c] for m, sd, c in zip(sizes, sds, codes, strict=True))
    y = eta + (rng.standard_normal(n_rows) if family == "gaussian" else rng.logistic(size=n_rows))
    rows = pd.DataFrame({"y": y if family == "gaussian" else y > 0, "x": x} | {f"g{k}": c for k, c in enumerate(codes)})
    return "y ~ x + " + " + ".join(f"(1 | g{k})" for k in range(len(sizes))), rows, family


def against_nuts(rounds=3):
    cases = {name: (MODELS[name][1], table(name), MODELS[name][2]) for name in SMALL} | {
        "rare events, sd 0": simulated(4000, [200], [0], "logistic", intercept=-4),
        "binary pairs, sd 3": simulated(1000, [500], [3], "logistic"),
        "Gaussian pairs, sd 3": simulated(1000, [500], [3], "gaussian"),
        "three groups": simulated(300, [3], [1], "logistic"),
        "a tenth of workers change firm": simulated(5000, [1000, 100], [1, 1], "gaussian", movers=0.1),
        "the same, binary": simulated(3000, [300, 60], [1, 1], "logistic", movers=0.1),
    }
    for name, case in cases.items():
        chosen = timed_fit(*case, 0, draws=4)[2].posterior.method
        methods = {"fastmc": None, "NUTS": mc.mcmc.NUTS()}
        fits = {k: lambda seed, m=m, c=case: np.divide(*timed_fit(*c, seed, method=m)[:2]) for k, m in methods.items()}
        report(f"{name}, by {chosen}: least ESS", interleave(fits, rounds), "a second", lambda c: 1 / c, {"NUTS": 0.8})


def scaling():
    for family in ("gaussian", "logistic"):
        costs = []
        for n in (30_000, 300_000):
            case = simulated(n, [n // 25, n // 100], [0.4, 0.4], family)
            seconds, ess, fit = timed_fit(*case, 0, draws=250)
            tracemalloc.start()
            timed_fit(*case, 0, draws=4, warmup=0)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
            print(f"  {family}, {n:,} rows, {fit.posterior.method}: {seconds:.2f} s for a least ESS of {ess:.0f}")
        for what, growth in zip(("time", "memory"), np.divide(costs[1], costs[0]), strict=True):
            record(f"{family}, ten times the size: growth in {what}", growth, target=15, at_most=True)


def main():
    against_point_estimates("InstEval", 1)
    against_point_estimates("InstEval, rating > 3", 1, draws=250, min_ess=400)
    against_point_estimates("flights", 10, draws=250, min_ess=400)
    if have("nutpie"):
        against_nutpie("sleepstudy")
        against_nutpie("Contraception")
    against_nuts()
    scaling()
