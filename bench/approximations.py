"""Errors of black-box VI, adaptive Metropolis and SMC for the same number of density evaluations."""

import warnings

import numpy as np
from scipy import special, stats

import fastmc as mc

BUDGET, SEEDS = 50_000, 10


def problems():
    """Name -> (log density, start for SMC, exact means, exact sds, exact log evidence)."""
    i, j = np.arange(1, 41)[:, None], np.arange(1, 11)
    X = np.cos(0.37 * i * j) + np.cos(0.11 * i)
    precision = np.eye(10) + X.T @ X
    cov, centre = np.linalg.inv(precision), np.linspace(-1, 1, 10)
    return {
        "Gaussian": (
            lambda x: -0.5 * (x - centre).dot(precision).dot(x - centre),
            stats.norm(0, 1),
            centre,
            np.sqrt(np.diag(cov)),
            0.5 * np.linalg.slogdet(2 * np.pi * cov)[1],
        ),
        "skewed": (
            lambda x: (x - np.exp(x)).sum(),
            stats.norm(0, 3),
            np.full(10, special.digamma(1)),
            np.full(10, np.pi / 6**0.5),
            0.0,
        ),
        "bimodal": (
            lambda x: np.logaddexp(-(x[0] ** 2) / 2, -((x[0] - 12) ** 2) / 2),
            stats.norm(0, 15),
            np.array([6.0]),
            np.array([37**0.5]),
            0.5 * np.log(8 * np.pi),
        ),
    }


def black_box(model, seed):
    fitted = mc.variational.black_box(model, max_steps=1500, tolerance=1e-9, check_draws=2000, rng=seed)
    return fitted.mean, fitted.sd, fitted.elbo, [p for p in fitted.problems if "not converged" not in p]


def metropolis(model, seed):
    post = mc.sample(model, mc.mcmc.AdaptiveMetropolis(steps_per_draw=1), draws=10_000, warmup=2500, rng=seed)
    return post.draws.mean(axis=(0, 1)), post.draws.std(axis=(0, 1)), np.nan, post.problems


def smc(model, seed, start, particles):
    result = mc.importance.smc(model, start=start, particles=particles, rng=seed)
    return result.mean(), result.summary()["sd"], result.log_evidence, result.problems


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)
    print("  target    method      evaluations  mean error  sd ratio  evidence error  runs with a problem")
    for name, (logp, start, mean, sd, log_evidence) in problems().items():
        calls = [0]

        def counted(x, logp=logp, calls=calls):
            calls[0] += 1
            return logp(x)

        model = mc.Target(counted, len(mean))
        # SMC sets its own number of moves, so two pilot runs find the particles that the budget pays for.
        particles = 1000
        for _ in range(2):
            pilot = mc.importance.smc(model, start=start, particles=particles, rng=SEEDS)
            particles = int(particles * (BUDGET / pilot.stats["evaluations"]) ** 0.9)
        for method, option in ((black_box, {}), (metropolis, {}), (smc, {"start": start, "particles": particles})):
            calls[0] = 0
            means, sds, evidences, found = zip(*(method(model, seed, **option) for seed in range(SEEDS)), strict=True)
            errors = (
                np.sqrt(np.mean(np.square(e))) for e in ((means - mean) / sd, np.subtract(evidences, log_evidence))
            )
            print(
                f"  {name:<10}{method.__name__:<12}{calls[0] // SEEDS:>11,}{next(errors):>12.3f}"
                f"{np.mean(sds / sd):>10.2f}{next(errors):>16.2f}{sum(map(bool, found)):>15} of {SEEDS}"
            )
