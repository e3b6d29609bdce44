"""A training step of a highway network of depth 50 and width 20, on batches of 32 digits."""

import numpy as np
from sklearn.datasets import load_digits

import fastmc as mc
from bench.baseline import highway
from bench.harness import have, report, time_calls

DEPTH, WIDTH, BATCH, STEPS, RATE = 50, 20, 32, 100, 0.01


def jax_trainers(layers, X, y, batches):
    """Every step inside one compiled scan, with the layers scanned too, or unrolled."""
    import jax
    import jax.numpy as jnp

    def layer(x, parameters):
        z = x @ parameters[0] + parameters[1]
        return x + jax.nn.sigmoid(z[:, WIDTH:]) * (jnp.tanh(z[:, :WIDTH]) - x), None

    def trainer(stacked):
        def loss(parameters, rows):
            first, middle, last = parameters
            x = jnp.tanh(inputs[rows] @ first[0] + first[1])
            if stacked:
                x = jax.lax.scan(layer, x, middle)[0]
            for each in [] if stacked else middle:
                x = layer(x, each)[0]
            return -jax.nn.log_softmax(x @ last[0] + last[1])[jnp.arange(BATCH), labels[rows]].mean()

        def step(parameters, rows):
            value, gradient = jax.value_and_grad(loss)(parameters, rows)
            return jax.tree.map(lambda p, g: p - RATE * g, parameters, gradient), value

        middle = tuple(map(np.array, zip(*layers[1:-1], strict=True))) if stacked else layers[1:-1]
        start = jax.tree.map(jnp.asarray, (layers[0], middle, layers[-1]))
        train = jax.jit(lambda parameters: jax.lax.scan(step, parameters, batches))
        return lambda: float(jax.block_until_ready(train(start))[1][-1])

    inputs, labels = jnp.asarray(X), jnp.asarray(y)
    return {"JAX, layers scanned": trainer(True), "JAX, layers unrolled": trainer(False)}


def main():
    X, y = load_digits(return_X_y=True)
    X = (X - X.mean(axis=0)) / 16
    network = mc.nn.HighwayNetwork(X, y, depth=DEPTH, width=WIDTH, standardize=False)
    start, batches = network.initial_point(0), np.random.default_rng(0).integers(len(X), size=(STEPS, BATCH))

    def ours(variances=False):
        theta = start.copy()
        for rows in batches:
            loss, gradient, *_ = network.batch_loss(theta, rows, variances=variances)
            gradient *= RATE
            theta -= gradient
        return loss

    def baseline(variances=False):
        layers = highway.from_parts(network.split(start))
        for rows in batches:
            loss, _ = highway.train_step(layers, network.layers.gated, X[rows], y[rows], RATE, variances)
        return loss

    trainers = {"fastmc": ours, "NumPy": baseline}
    if have("jax"):
        trainers |= jax_trainers(highway.from_parts(network.split(start)), X, y, batches)
    for trainer in trainers.values():
        np.testing.assert_allclose(trainer(), ours(), rtol=1e-9)  # all do the same arithmetic, in float64

    def per_step(cost):
        return 1e6 * cost / STEPS

    targets = {name: 3 if name == "NumPy" else 1 for name in trainers if name != "fastmc"}
    report("gradient and update", time_calls(trainers, rounds=9), "us", per_step, targets)
    costs = time_calls({"fastmc": lambda: ours(True), "NumPy": lambda: baseline(True)}, rounds=9)
    report("the same with the gradient's variances", costs, "us", per_step)
