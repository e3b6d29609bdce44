"""The functions and data behind the files in tests/results/format_1. The pickles refer to them, so they must stay."""

import numpy as np
import pandas as pd


def logp(x):
    return -0.5 * x[0] ** 2 + 3 * np.log(x[1]) - x[1], np.array([-x[0], 3 / x[1] - 1])


def loglik(theta, y):
    return -0.5 * (y - theta) ** 2, (y - theta)[:, None]


def logprior(theta):
    return -0.5 * theta @ theta, -theta


def table():
    row = np.arange(40)
    return pd.DataFrame(
        {
            "x": 3 + np.sin(row),
            "net pay": np.cos(3.0 * row),
            "town": np.array(["a", "b", "c"])[row % 3],
            "band": pd.Categorical(row % 4),
            "young": row % 5 < 2,
            "g": np.array(list("pqrst"))[row // 8],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(row % 3, "D"),
            "n": row % 3 + 5,
            "y": row * 7 % 5,
        }
    )


def newer_things():
    """One of each kind that can be saved, and that version 0.2 did not have."""
    from scipy import stats

    import fastmc as mc

    rows = table()
    program = mc.Program(lambda m: m.param("rate", mc.dist.Gamma(30, 1)))
    correlated = mc.regression.regress("y ~ x + (1 + x | g)", rows, family="poisson", draws=10, chains=1, rng=0).model
    return [
        mc.variational.laplace(program, check_draws=100, rng=0),
        mc.variational.fit(correlated, max_steps=100, check_draws=100, rng=0),
        mc.sgmcmc.LDA(2, steps=4, draws=1).fit(rows[["n", "y"]].to_numpy(), rng=0),
        mc.quadrature.integrate(lambda x: x[:, 0], [stats.gamma(3)], 12, rng=0),
    ]


def answers(thing):
    """Numbers that show that a stored object is whole."""
    X = table()[["x", "net pay"]]
    if hasattr(thing, "predict_proba"):
        return [thing.predict_proba(X[:3]), list(thing.lesions().values())]
    if hasattr(thing, "lesions"):
        return [thing.predict(X[:3]), list(thing.lesions().values())]
    if hasattr(thing, "predict"):
        return [thing.predict(table()[:7], rng=0)[["mean", "lower", "upper"]], thing.summary()["mean"]]
    if hasattr(thing, "topics"):
        return [thing.transform(table()[["n", "y"]].to_numpy(), rng=0), thing.top_words(1)]
    if hasattr(thing, "interval"):
        return [thing.interval()]
    if hasattr(thing, "nodes"):
        integral = thing.integrate(lambda x: np.cos(x.sum(axis=1)))
        return [thing.weights, thing.mmd, integral.value]
    if hasattr(thing, "logpdf"):
        draws = thing.sample(2, rng=0)
        return [thing.mean, thing.sd, thing.elbo, draws, thing.model.log_density(draws[0])[0]]
    if hasattr(thing, "elbo"):
        return [thing.mean, thing.sd, thing.elbo, thing.sample(2, rng=0)]
    if hasattr(thing, "reweight"):
        return [thing.mean(), (thing * thing).std()]
    return [thing.summary()["mean"]]
