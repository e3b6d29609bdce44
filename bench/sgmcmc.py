"""Stochastic-gradient steps per second, and topic models in equal time."""

import time
import warnings

import numpy as np

import fastmc as mc
from bench.baseline import sgmcmc as baseline
from bench.harness import have, interleave, record, report, seconds
from bench.problems import PRIOR_SD, logistic_data

N_ROWS, DIM = 1_000_000, 20
LANGEVIN_STEP, MOMENTUM_STEP, FRICTION = 1e-7, 1e-5, 300.0
DRAWS = 200  # every contender keeps few states, or all if that is quicker for it
PEER_SETTINGS = {  # the tuned ones did best on the held-out stories, among about 25 choices
    "scikit-learn": {},
    "scikit-learn, tuned": {"batch_size": 158, "learning_decay": 0.51, "max_doc_update_iter": 20},
}


def blackjax_chain(X, y, method, batch_size, n_steps):
    """A compiled scan with a fresh batch at every step. blackjax.sghmc reuses one, so its diffusion is used."""
    import jax
    import jax.numpy as jnp
    from blackjax.sgmcmc import diffusions, gradients

    def loglikelihood(beta, row):
        eta = row[0] @ beta
        return row[1] * eta - jax.nn.softplus(eta)

    estimate = gradients.grad_estimator(lambda beta: -0.5 * beta @ beta / PRIOR_SD**2, loglikelihood, len(X))
    langevin, momentum = diffusions.overdamped_langevin(), diffusions.sghmc(FRICTION)

    @jax.jit
    def run(key, X, y):
        def step(state, inputs):
            (beta, r), (key, rows) = state, inputs
            gradient = estimate(beta, (X[rows], y[rows]))
            if method == "SGLD":
                return (langevin(key, beta, gradient, LANGEVIN_STEP), r), None
            return momentum(key, beta, r, gradient, MOMENTUM_STEP), None

        def block(state, key):  # drawing a block's rows at once is quicker than drawing each step's
            rows_key, noise_key = jax.random.split(key)
            rows = jax.random.randint(rows_key, (n_steps // DRAWS, batch_size), 0, len(X), jnp.int32)
            state, _ = jax.lax.scan(step, state, (jax.random.split(noise_key, len(rows)), rows))
            return state, state[0]

        return jax.lax.scan(block, (jnp.zeros(DIM), jnp.zeros(DIM)), jax.random.split(key, DRAWS))[1]

    data = jnp.asarray(X), jnp.asarray(y)
    run(jax.random.key(0), *data).block_until_ready()
    return lambda seed: run(jax.random.key(seed), *data).block_until_ready()


def compare_steps(X, y, model, method, batch_size, with_peer):
    n_steps = DRAWS * (1600 // batch_size + 20)
    ours_steps, start = 40 * n_steps, np.zeros(DIM)
    if method == "SGLD":
        sampler = mc.sgmcmc.SGLD(LANGEVIN_STEP, batch_size, precondition=False)
        numpy_chain, settings = baseline.sgld, [LANGEVIN_STEP]
    else:
        sampler = mc.sgmcmc.SGHMC(MOMENTUM_STEP, batch_size, precondition=False, friction=FRICTION)
        numpy_chain, settings = baseline.sghmc, [MOMENTUM_STEP, FRICTION]

    def ours(seed):  # the whole call, with its set-up and its checks
        mc.sample(
            model, sampler, chains=1, warmup=0, draws=DRAWS, thin=ours_steps // DRAWS, init=start, threads=1, rng=seed
        )

    def numpy(seed):
        numpy_chain(X, y, PRIOR_SD, start, *settings, batch_size, n_steps, np.random.default_rng(seed))

    def per_step(function, steps):
        return lambda seed: seconds(lambda: function(seed)) / steps

    contenders = {"fastmc": per_step(ours, ours_steps), "NumPy": per_step(numpy, n_steps)}
    if with_peer:
        contenders["BlackJAX"] = per_step(blackjax_chain(X, y, method, batch_size, n_steps), n_steps)
    targets = {"BlackJAX": 4.5, "NumPy": 5}
    report(f"{method}, batches of {batch_size}", interleave(contenders, 3), "steps/s", lambda s: 1 / s, targets)


def reuters():
    """Training and held-out counts for 395 Reuters stories (Lewis et al. 2004), from the lda package."""
    from lda.datasets import load_reuters
    from scipy import sparse

    counts = sparse.csr_array(load_reuters()[np.random.default_rng(0).permutation(395)])
    return counts[:316], counts[316:]


def online_topics(train, like, duration, seed, settings):
    """scikit-learn's online LDA with the priors of `like`, after whole passes lasting `duration` CPU seconds."""
    from sklearn.decomposition import LatentDirichletAllocation

    peer = LatentDirichletAllocation(
        like.n_topics,
        doc_topic_prior=like.alpha,
        topic_word_prior=like.beta,
        total_samples=train.shape[0],
        random_state=seed,
        **settings,
    )
    start, train = time.process_time(), train.astype(float)
    while time.process_time() - start < duration:
        peer.partial_fit(train)
    return peer.components_


def compare_topics(methods=("sgrhmc", "sgrld", "cir"), seeds=range(3)):
    """Perplexity and seconds by seed, for each method and for scikit-learn given the time that the first took."""
    (train, test), scores = reuters(), {name: [] for name in (*methods, *PEER_SETTINGS)}
    for seed in seeds:
        for method in methods:
            start = time.process_time()
            model = mc.sgmcmc.LDA(20, method=method).fit(train, rng=seed)
            fits = {method: (model.topics, duration := time.process_time() - start)}
            if method == methods[0]:
                for name, settings in PEER_SETTINGS.items():
                    fits[name] = online_topics(train, model, duration, seed, settings), duration
            for name, (topics, taken) in fits.items():
                scores[name].append((mc.sgmcmc.held_out_perplexity(topics, test, model.alpha, rng=0), taken))
    print("  Held-out perplexity on Reuters, 20 topics; lower is better")
    for name, pairs in scores.items():
        (median, taken), found = np.median(pairs, axis=0), np.array(pairs)[:, 0]
        print(f"    {name:<28}{median:>12,.0f} ({found.min():,.0f} to {found.max():,.0f}) in {taken:.1f} s")
    medians = {name: np.median(pairs, axis=0)[0] for name, pairs in scores.items()}
    for method in methods:
        ratio = medians[method] / min(medians[name] for name in PEER_SETTINGS)
        record(f"LDA by {method}: perplexity over scikit-learn's in equal time", ratio, target=1, at_most=True)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)  # the textbook methods are biased at these settings
    X, y = logistic_data(N_ROWS, DIM)
    model, with_peer = mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD), have("blackjax")
    for method in ("SGLD", "SGHMC"):
        for batch_size in (32, 256):
            compare_steps(X, y, model, method, batch_size, with_peer)
    if have("lda") and have("sklearn", "scikit-learn"):
        compare_topics()
