"""The stochastic-gradient samplers at their benchmarks' sizes, and at ten times those."""

import numpy as np

import fastmc as mc
from bench.problems import PRIOR_SD, logistic_data
from bench.sgmcmc import DIM, FRICTION, MOMENTUM_STEP, N_ROWS


def sampling(sampler, **settings):
    def make(factor):
        X, y = logistic_data(N_ROWS * factor, DIM, correlation=0)

        def job():
            model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD)
            return mc.sample(model, sampler, threads=1, rng=0, **settings)

        return job

    return make


def topics(factor):
    """Planted topics, with the Reuters stories' vocabulary and length."""
    rng = np.random.default_rng(0)
    shares, words = rng.dirichlet([0.1] * 20, 316 * factor), rng.dirichlet([0.05] * 4258, 20)
    counts = rng.multinomial(210, shares @ words)
    return lambda: mc.sgmcmc.LDA(20).fit(counts, rng=0)


TEXTBOOK = mc.sgmcmc.SGHMC(MOMENTUM_STEP, 256, precondition=False, friction=FRICTION)
CASES = {
    "Textbook SGHMC, 100,000 batches of 256 from 1e6 and 1e7 rows": sampling(TEXTBOOK, chains=1, warmup=0, thin=100),
    "Default SGHMC, 1e6 and 1e7 rows": sampling(mc.sgmcmc.SGHMC()),
    "LDA, 316 and 3,160 documents": topics,
}
