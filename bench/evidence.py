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


def nested(problem, dim):
    """One run's error, evaluations and seconds. The error is dynesty's own estimate, which if anything favours it."""
    import dynesty

    width, start = problem.high - problem.low, time.process_time()
    sampler = dynesty.NestedSampler(
        problem.loglik, lambda u: problem.low + width * u, dim, rstate=np.random.default_rng(0)
    )
    # Its default stops above the spike.
    sampler.run_nested(print_progress=False, dlogz=1e-4 if "spike" in problem.loglik.__qualname__ else None)
    return sampler.results.logzerr[-1], sampler.ncall, time.process_time() - start


def measure(problem, dim, seeds):
    """The RMS error, mean evaluations, mean seconds, and share of 95% intervals that cover."""
    start = time.process_time()
    errors, ses, evaluations = np.array([ours(problem, dim, seed) for seed in seeds], float).T
    seconds = (time.process_time() - start) / len(errors)
    return np.sqrt(np.mean(errors**2)), evaluations.mean(), seconds, np.mean(np.abs(errors) < 1.96 * ses)


def finds_mode(slab, centre, narrowing, seed):
    """Whether a run finds a normal mode that holds half of the mass, and is so many times narrower than `slab`."""
    dim = len(centre)

    def logp(x):
        return np.logaddexp(slab(x), normal(narrowing * (x - centre)) + dim * np.log(narrowing))

    result = mc.importance.smc(mc.Target(logp, dim, grad="auto"), start=stats.norm(0, 5), threads=1, rng=seed)
    return result.log_evidence > np.log(2) / 2


def normal(x):
    return -np.sum(x**2 + np.log(2 * np.pi)) / 2


def skewed(x):
    return np.sum(x - np.exp(x))


def narrow_modes(runs=20):
    print(f"  Runs of {runs} that find a narrow mode with half of the mass")
    for where, slab, centre, narrowings in (
        ("2 sds into a normal mode", normal, np.ones(4), (50, 100)),
        ("2 sds into a skewed mode", skewed, np.array([0.7, -1.8, 0.7, -1.8]), (30, 50)),
        ("10 sds from a normal mode", lambda x: normal(x + 5**0.5), np.full(5, 5**0.5), (5, 10)),
    ):
        found = (f"1/{k} as wide: {sum(finds_mode(slab, centre, k, s) for s in range(runs))}" for k in narrowings)
        print(f"    {len(centre)}-D, {where}, {'; '.join(found)}")


def main():
    warnings.simplefilter("ignore")
    narrow_modes()
    has_peer, ratios, coverage = harness.have("dynesty"), [], []
    for dim in (2, 10):
        for name, make in PROBLEMS.items():
            seeds = range(1000, 1012 if dim == 2 else 1005)
            *figures, covered = measure(make(dim), dim, seeds)
            coverage += [covered] * len(seeds)
            row = "error {:.3f}, {:,.0f} evaluations, {:.2f} s".format
            print(f"  {name}, {dim}-D, fastmc: {row(*figures)}, covered {covered:.0%}")
            if has_peer:
                theirs = nested(make(dim), dim)
                print(f"  {name}, {dim}-D, dynesty: {row(*theirs)}")
                error, evaluations, seconds = np.divide(figures, theirs)
                ratios.append([evaluations * error**2, 1 / seconds, 1 / (seconds * error**2)])
    harness.record("SMC on hard problems, share of 95% intervals that cover", np.mean(coverage), target=0.93)
    if has_peer:
        evaluations, speed, equal_speed = stats.gmean(ratios)
        title = "SMC's evaluations over dynesty's at equal error"
        harness.record(title, evaluations, target=0.5, at_most=True)
        harness.record(f"{title}, on the worst problem", np.max(ratios, 0)[0], target=2, at_most=True)
        harness.record("SMC's evidence, each at its defaults", speed, against="dynesty")
        harness.record("SMC's evidence at equal error", equal_speed, against="dynesty", target=20)
