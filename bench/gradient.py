"""One logistic log density and gradient, against NumPy, NumPyro and the memory's own speed."""

import numpy as np

import fastmc as mc
from bench.baseline.glm import logistic_posterior
from bench.harness import by_width, have, report, time_calls
from bench.peers import numpyro_gradient
from bench.problems import PRIOR_SD, logistic_data

COLUMNS = 20
READ_ONCE = "reading X once (BLAS ddot)"


def measure(n_rows, calls, targets, with_numpyro):
    X, y = logistic_data(n_rows, COLUMNS)
    model = mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD)
    beta, flat = np.full(COLUMNS, 0.1), X.ravel()
    point, baseline = model.unconstrain(beta), logistic_posterior(X, y, PRIOR_SD)
    np.testing.assert_allclose(model.log_density(beta)[1], baseline(beta)[1], rtol=1e-9)
    functions = {
        "fastmc": lambda: model.density.evaluate(point),
        "NumPy": lambda: baseline(beta),
        READ_ONCE: lambda: flat @ flat,
    }
    if with_numpyro:
        functions["NumPyro"] = numpyro_gradient(X, y, beta)
    costs = time_calls(functions, rounds=15, calls=calls)
    report(
        f"Logistic gradient, N = {n_rows:,}, d = {COLUMNS}",
        costs,
        "ns a row",
        lambda cost: 1e9 * cost / n_rows,
        targets,
    )


def main():
    with_numpyro = have("numpyro")
    measure(100_000, 30, {"NumPy": by_width(5, 3.5), "NumPyro": by_width(3.5, 2)}, with_numpyro)
    measure(1_000_000, 3, {READ_ONCE: 1 / 1.3}, with_numpyro)
