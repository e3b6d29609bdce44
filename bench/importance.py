"""SMC's evaluations a second and its error bars, Pareto smoothing, and the evidence for the flights model."""

import time

import numpy as np
from scipy import stats

import fastmc as mc
from bench import harness
from bench.baseline import smc as baseline
from bench.baseline.evidence import NORMALISED
from bench.problems import PRIOR_SD, flights, logistic_data
from fastmc.diagnostics.pareto import pareto_smooth
from fastmc.importance.evaluation import evaluate


def smc_rate():
    X, y = logistic_data(1000, 25)
    model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD)
    loglik, evidence = baseline.logistic_likelihood(X, y), {"fastmc": [], "NumPy": []}
    totals, gradient_shares = [], []

    def ours(seed):
        start = time.perf_counter()
        result = mc.importance.smc(model, threads=1, rng=seed)
        evidence["fastmc"].append(result.log_evidence)
        totals.append(time.perf_counter() - start)
        gradient_shares.append(np.average(result.stats["gradient_share"], weights=result.stats["moves"]))
        return totals[-1] / result.stats["evaluations"]

    def numpy(seed):
        start = time.perf_counter()
        _, log_evidence, evaluations = baseline.smc(loglik, 25, PRIOR_SD, 2000, 5, np.random.default_rng(seed))
        evidence["NumPy"].append(log_evidence)
        return (time.perf_counter() - start) / evaluations

    costs = harness.interleave({"fastmc": ours, "NumPy": numpy}, 5)
    title = "SMC from the prior, logistic N = 1000, d = 25, 2,000 particles"
    harness.report(title, costs, "evaluations/s", lambda cost: 1 / cost, {"NumPy": 3})
    points = 0.1 * np.random.default_rng(0).standard_normal((2000, 25))
    alone = np.median([harness.seconds(lambda: evaluate(model.density, points)) for _ in range(9)]) / len(points)
    print(f"    fastmc: {np.median(totals):.2f} s a run, {np.mean(gradient_shares):.0%} of moves use the gradient")
    print(f"    fastmc: the density's value alone takes {1e6 * alone:.1f} us")
    exact = mc.importance.gradient_sample(model, threads=1, rng=0).log_evidence
    errors = {name: np.sqrt(np.mean((np.array(values) - exact) ** 2)) for name, values in evidence.items()}
    for name, error in errors.items():
        print(f"    {name}: RMS error of the log evidence {error:.3f}")


def coverage():
    covered = []
    for name, (logp, dim, sd) in NORMALISED.items():
        model = mc.Target(logp, dim, grad="auto")
        runs = [mc.importance.smc(model, start=stats.norm(0, sd), threads=1, rng=seed) for seed in range(1000, 1015)]
        errors, ses = np.array([(run.log_evidence, run.log_evidence_se) for run in runs]).T
        covered.append(np.mean(np.abs(errors) < 1.96 * ses))
        print(
            f"  {name}: RMS error {np.mean(errors**2) ** 0.5:.3f}, reported {ses.mean():.3f}, {covered[-1]:.0%} cover"
        )
    harness.record("SMC on seven other problems, share of 95% intervals that cover", np.mean(covered), target=0.93)


def smoothing():
    log_weights = np.random.default_rng(0).standard_normal((500, 4000))
    functions = {"fastmc": lambda: pareto_smooth(log_weights)}
    if harness.have("arviz_stats", "arviz-stats"):
        from arviz_stats.base import array_stats

        functions["arviz-stats"] = lambda: array_stats.psislw(-log_weights)
    harness.report("Pareto smoothing of 4,000 draws", harness.time_calls(functions, 3), "us", lambda t: t / 500 * 1e6)


def flights_evidence():
    X, y = flights()
    start = time.perf_counter()
    model = mc.GLM(X, y, "logistic")
    proposal = mc.variational.expectation_propagation(model, check_draws=100, threads=1, rng=0)
    result = mc.importance.sample(model, proposal, threads=1, rng=1)
    print(
        f"  flights, EP then importance sampling: log evidence {result.log_evidence:.3f}, "
        f"standard error {result.log_evidence_se:.4f}, {time.perf_counter() - start:.2f} s"
    )
    harness.record("Standard error of the flights' log evidence", result.log_evidence_se, target=0.1, at_most=True)


def main():
    smc_rate()
    coverage()
    smoothing()
    flights_evidence()
