"""SMC against dynesty on hard evidence problems: evaluations and time at equal error, and coverage."""

import time
import warnings

import numpy as np
from scipy import stats

import fastmc as mc
from bench import harness
from bench.baseline.evidence import PROBLEMS


def ours(problem, dim, seed):
    model = mc.Target(problem.loglik, dim, grad="auto", bounds=[(problem.low, problem.high)] * dim)
    result = mc.importance.smc(model, start=stats.uniform(problem.low, problem.high - problem.low), threads=1, rng=seed)
    return result.log_evidence - problem.log_integral, result.log_evidence_se, result.stats["evaluations"]


def nested(problem, dim, seed):
    import dynesty

    width = problem.high - problem.low
    sampler = dynesty.NestedSampler(
        problem.loglik, lambda u: problem.low + width * u, dim, rstate=np.random.default_rng(seed)
    )
    # Its default stops above the spike.
    sampler.run_nested(print_progress=False, dlogz=1e-4 if "spike" in problem.loglik.__qualname__ else None)
    error = sampler.results.logz[-1] + dim * np.log(width) - problem.log_integral
    return error, sampler.results.logzerr[-1], sampler.ncall


def measure(method, problem, dim, seeds):
    """The RMS error, mean evaluations, mean seconds, and share of 95% intervals that cover."""
    start = time.process_time()
    errors, ses, evaluations = np.array([method(problem, dim, seed) for seed in seeds], float).T
    seconds = (time.process_time() - start) / len(errors)
    return np.sqrt(np.mean(errors**2)), evaluations.mean(), seconds, np.mean(np.abs(errors) < 1.96 * ses)


def main():
    warnings.simplefilter("ignore")
    has_peer, ratios, coverage = harness.have("dynesty"), [], []
    for dim in (2, 10):
        for name, make in PROBLEMS.items():
            figures = {"fastmc": measure(ours, make(dim), dim, range(1000, 1020))}
            coverage.append(figures["fastmc"][3])
            if has_peer:
                figures["dynesty"] = measure(nested, make(dim), dim, range(3))
                error, evaluations, seconds, _ = np.divide(figures["fastmc"], figures["dynesty"])
                ratios.append([evaluations * error**2, 1 / seconds, 1 / (seconds * error**2)])
            for who, own in figures.items():
                row = "RMS error {:.3f}, {:,.0f} evaluations, {:.2f} s, covered {:.0%}".format(*own)
                print(f"  {name}, {dim}-D, {who}: {row}")
    print(f"  covered {np.mean(coverage):.1%}; the target is 93%")
    if has_peer:
        evaluations, speed, equal_speed = stats.gmean(ratios)
        print(f"  evaluations at equal error: {evaluations:.3f} of dynesty's, at worst {np.max(ratios, 0)[0]:.3g}")
        print(f"  speed: {speed:.1f}x at the defaults, and {equal_speed:.0f}x at equal error")
        print("  the targets are 0.5, at worst 2, and 20x")
