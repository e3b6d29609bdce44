"""Small training problems for the line search and the networks."""

import functools

import numpy as np
from sklearn import datasets

import fastmc as mc

PENALTY = 0.0005  # the losses below are the mean cross-entropy plus this times |x|^2


@functools.cache
def digits():
    X, y = datasets.load_digits(return_X_y=True)
    return X / 16, y


def penalised_problem(name):
    """A model, its start as a function of a seed, and its penalised loss."""
    X, y = datasets.load_breast_cancer(return_X_y=True) if name == "cancer" else digits()
    scale = (2 * PENALTY * len(X)) ** -0.5
    if name == "cancer":
        model = mc.GLM((X := (X - X.mean(axis=0)) / X.std(axis=0)), y, "logistic", prior_scale=scale)

        def cross_entropy(x):
            return np.logaddexp(0, (1 - 2 * y) * (x[0] + X @ x[1:])).mean()
    else:
        model = mc.nn.HighwayNetwork(X, y, depth=int(name == "mlp"), prior_scale=scale, standardize=False)
        cross_entropy = model.loss

    def start(seed):
        x, rng = np.zeros(model.dim), np.random.default_rng(seed)
        for layer in model.split(x) if name == "mlp" else []:
            for part in (layer.weights, layer.bias):
                part[:] = rng.normal(0, (layer.weights.shape[1] + 1) ** -0.5, part.shape)
        return x

    return model, start, lambda x: cross_entropy(x) + PENALTY * x @ x


def least_squares(curvatures, seed=0, noise=1.0, batch=128, tails=np.inf):
    """A noisy objective whose Hessian has about this diagonal, its full loss, and the least value of that."""
    rng = np.random.default_rng(seed)
    shape = (2000, len(curvatures))
    X = (rng.standard_normal(shape) if tails == np.inf else rng.standard_t(tails, shape)) * np.sqrt(curvatures)
    y = X @ rng.standard_normal(len(curvatures)) + noise * rng.standard_normal(len(X))

    def objective(x, rng):
        rows = rng.integers(len(X), size=batch)
        with np.errstate(all="ignore"):
            residuals = X[rows] @ x - y[rows]
            return mc.optimize.batch_moments(residuals**2 / 2, residuals[:, None] * X[rows])

    def loss(x):
        return np.mean((X @ x - y) ** 2) / 2

    return objective, loss, loss(np.linalg.lstsq(X, y)[0])


def momentum_sgd(network, rate, seed, steps=500):
    """The training loss after batches of 32 with momentum 0.9, at a rate that falls linearly to zero."""
    rng = np.random.default_rng(seed)
    theta, velocity = network.initial_point(rng), 0
    for step in range(steps):
        _, gradient = network.batch_loss(theta, rng.integers(network.n_rows, size=32))
        velocity = 0.9 * velocity - rate * (1 - step / steps) * gradient
        theta += velocity
    return network.loss(theta)
