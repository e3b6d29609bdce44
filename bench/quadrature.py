"""Designing rules, integrating and compressing draws, against NumPy, emukit, goodpoints and Sobol points."""

import logging
import statistics
import time
import warnings

import numpy as np
from scipy.signal import lfilter
from scipy.special import erf
from scipy.stats import qmc

from bench.baseline import quadrature as baseline
from bench.harness import have, interleave, record, report, seconds, time_calls
from fastmc.embedding import RandomVariable, mmd
from fastmc.quadrature import RBF, Uniform, design, integrate

SQUARE = Uniform([0, 0], [1, 1])
EXACT = (np.sqrt(np.pi) / 6 * (erf(1.8) + erf(1.2))) ** 2 + np.cos(3) * (2 * np.sin(1.5) / 3) ** 2


def f(x):
    return np.exp(-9 * ((x - 0.4) ** 2).sum(axis=1)) + np.cos(3 * x.sum(axis=1))


def milliseconds(cost):
    return 1e3 * cost


def time_design(title, method, choose, target):
    length = 0.1  # short enough that 200 nodes stay clear of rounding
    candidates = np.random.default_rng(0).random((10_000, 2))

    def ours():
        return design(SQUARE, 200, kernel=RBF(length), method=method, candidates=candidates, threads=1).mmd

    def numpy():
        points = candidates / length
        means, total = baseline.box_means(points, 1 / length)
        chosen = np.unique(choose(points, means, 200))
        return baseline.bayesian_weights(points[chosen], means[chosen], total)[1]

    costs = time_calls({"fastmc": ours, "NumPy": numpy}, rounds=21)
    report(f"{title}, 200 of 10,000 candidates", costs, "ms", milliseconds, {"NumPy": target})
    print(f"    MMD: fastmc {ours():.3g}, NumPy {numpy():.3g}")


def emukit_loop(seed):
    """100 evaluations with an RBF kernel: 5 random ones, then the default loop, which refits after each."""
    import GPy
    from emukit.model_wrappers.gpy_quadrature_wrappers import BaseGaussianProcessGPy, RBFGPy
    from emukit.quadrature.kernels import QuadratureRBFLebesgueMeasure
    from emukit.quadrature.loop import VanillaBayesianQuadratureLoop
    from emukit.quadrature.measures import LebesgueMeasure
    from emukit.quadrature.methods import VanillaBayesianQuadrature

    np.random.seed(seed)  # noqa: NPY002 (emukit draws from the global generator)
    x = np.random.default_rng(seed).random((5, 2))
    y = f(x)[:, None]
    process = GPy.models.GPRegression(x, y, GPy.kern.RBF(2, lengthscale=0.3))
    kernel = QuadratureRBFLebesgueMeasure(RBFGPy(process.kern), LebesgueMeasure.from_bounds([(0, 1), (0, 1)]))
    model = VanillaBayesianQuadrature(BaseGaussianProcessGPy(kernel, process), x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        VanillaBayesianQuadratureLoop(model).run_loop(lambda points: f(points)[:, None], 95)
    return model.integrate()[0]


def time_integrate():
    methods = {
        "fastmc": lambda seed: integrate(f, SQUARE, 100, kernel=RBF(), threads=1, rng=seed).value,
        "fastmc, default kernel": lambda seed: integrate(f, SQUARE, 100, threads=1, rng=seed).value,
    }
    if have("emukit") and have("GPy"):
        import emukit.model_wrappers.gpy_quadrature_wrappers
        import emukit.quadrature.loop  # noqa: F401 (imports are not timed)

        logging.disable(logging.WARNING)
        methods["emukit"] = emukit_loop
    methods["fastmc"](0)
    errors = {name: [] for name in methods}

    def contender(name):
        return lambda seed: seconds(lambda: errors[name].append(abs(methods[name](seed) - EXACT)))

    costs = interleave({name: contender(name) for name in methods}, rounds=5)
    report("integrate, 100 nodes in 2-D, fitted RBF kernel", costs, "ms", milliseconds, {"emukit": 100})
    medians = {name: statistics.median(values) for name, values in errors.items()}
    print("    median error: " + "; ".join(f"{name} {error:.1e}" for name, error in medians.items()))
    if "emukit" in medians:
        record("Median error of integrate over emukit's", medians["fastmc"] / medians["emukit"], target=1, at_most=True)


def time_compression():
    noise = np.random.default_rng(0).standard_normal((17_384, 4))
    draws, kernel = np.ascontiguousarray(lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise, axis=0)[1000:]), RBF(2.0)

    def ours():
        rule = design(draws, 128, kernel=kernel, threads=1)
        return rule.nodes, rule.weights

    def numpy():
        means, total = baseline.sample_means(draws / 2)
        chosen = baseline.sequential(draws / 2, means, 128)
        return draws[chosen], baseline.bayesian_weights(draws[chosen] / 2, means[chosen], total)[0]

    methods = {"fastmc": ours, "NumPy": numpy}
    if have("goodpoints"):
        from goodpoints.compress import compresspp_kt

        # Its kernel is exp(-r**2 / k_params).
        methods["goodpoints"] = lambda: (draws[compresspp_kt(draws, b"gaussian", np.array([8.0]), g=4, seed=0)], None)
    costs = time_calls(methods, rounds=3)
    report(
        "16,384 autocorrelated draws in 4-D to 128 points", costs, "ms", milliseconds, {"NumPy": 1.5, "goodpoints": 5}
    )
    distances = {name: mmd(RandomVariable(*method()), draws, kernel) for name, method in methods.items()}
    print("    MMD: " + ", ".join(f"{name} {distance:.4g}" for name, distance in distances.items()))
    excess = round(distances["fastmc"] / min(distances.values()), 6)  # NumPy picks the same points
    record("MMD of the compressed draws over the best", excess, target=1, at_most=True)


def time_many_draws():
    print("  4-D draws to 100 points")
    for count in (10**5, 10**6, 4 * 10**6):
        draws = np.random.default_rng(0).standard_normal((count, 4))
        print(f"    {count:>10,} draws {seconds(lambda draws=draws: design(draws, 100, threads=1, rng=0)):8.2f} s")


def error_against_seconds():
    points = np.random.default_rng(0).random((1 << 16, 2))
    cost = min(seconds(lambda: f(points)) for _ in range(5)) / len(points)
    methods = {
        "fastmc": ((32, 128, 512), lambda n, seed: integrate(f, SQUARE, n, threads=1, rng=seed).value),
        "Sobol": ((128, 4096, 65_536), lambda n, seed: f(qmc.Sobol(2, seed=seed).random(n)).mean()),
        "Monte Carlo": ((128, 65_536), lambda n, seed: f(np.random.default_rng(seed).random((n, 2))).mean()),
    }
    print(f"  error against seconds over 15 seeds; f costs {1e9 * cost:.0f} ns a point")
    print(f"    {'':<12}{'points':>8}{'RMS error':>12}{'seconds':>10}{'if f cost 1 ms':>17}")
    for name, (sizes, method) in methods.items():
        for n in sizes:
            errors, costs = [], []
            for seed in range(15):
                start = time.perf_counter()
                errors.append(method(n, seed) - EXACT)
                costs.append(time.perf_counter() - start)
            rms, median = np.sqrt(np.mean(np.square(errors))), statistics.median(costs)
            print(f"    {name:<12}{n:>8,}{rms:>12.1e}{median:>10.5f}{median + n * (1e-3 - cost):>17.2f}")


def main():
    time_design("Frank-Wolfe BQ", "frank_wolfe", lambda *problem: baseline.frank_wolfe(*problem)[0], 1.4)
    time_design("Sequential BQ", "sequential", baseline.sequential, 1.5)
    time_integrate()
    time_compression()
    time_many_draws()
    error_against_seconds()
