"""Multinomial NUTS with dual averaging and a dense metric learnt from draws and gradients."""

import math
from typing import NamedTuple

import numpy as np


class State(NamedTuple):
    x: np.ndarray
    logp: float
    gradient: np.ndarray
    force: np.ndarray  # the gradient in whitened coordinates
    p: np.ndarray


class Tree(NamedTuple):
    first: State
    last: State
    pick: State
    log_weight: float
    p_sum: np.ndarray


class Trajectory:
    def __init__(self, logp, factor, step, start, rng):
        self.logp, self.factor, self.step, self.rng = logp, factor, step, rng
        self.start = start._replace(force=start.gradient @ factor, p=rng.standard_normal(len(start.x)))
        self.energy = 0.5 * self.start.p @ self.start.p - start.logp
        self.acceptance, self.n_steps = 0.0, 0

    def leaf(self, state, step):
        p = state.p + 0.5 * step * state.force
        x = state.x + step * (self.factor @ p)
        value, gradient = self.logp(x)
        force = gradient @ self.factor
        p += 0.5 * step * force
        log_weight = self.energy + value - 0.5 * p @ p
        self.n_steps += 1
        if not log_weight > -1000:
            return None
        self.acceptance += math.exp(min(log_weight, 0))
        new = State(x, value, gradient, force, p)
        return Tree(new, new, new, log_weight, p)

    def branch(self, state, step, depth):
        if depth == 0:
            return self.leaf(state, step)
        near = self.branch(state, step, depth - 1)
        far = near and self.branch(near.last, step, depth - 1)
        if far is None or turned(near, far):
            return None
        log_weight = np.logaddexp(near.log_weight, far.log_weight)
        pick = far.pick if -self.rng.exponential() < far.log_weight - log_weight else near.pick
        return Tree(near.first, far.last, pick, log_weight, near.p_sum + far.p_sum)

    def run(self):
        tree, step = Tree(self.start, self.start, self.start, 0.0, self.start.p), self.step
        for depth in range(10):
            if self.rng.random() < 0.5:
                tree, step = tree._replace(first=tree.last, last=tree.first), -step
            if (far := self.branch(tree.last, step, depth)) is None:
                break
            pick = far.pick if -self.rng.exponential() < far.log_weight - tree.log_weight else tree.pick
            if turned(tree, far):
                return pick
            log_weight = np.logaddexp(tree.log_weight, far.log_weight)
            tree = Tree(tree.first, far.last, pick, log_weight, tree.p_sum + far.p_sum)
        return tree.pick


def turned(near, far):
    spans = [(near.first, far.last, near.p_sum + far.p_sum)]
    if near.first is not near.last:
        spans += [
            (near.first, far.first, near.p_sum + far.first.p),
            (near.last, far.last, far.p_sum + near.last.p),
        ]
    return any(a.p @ total <= 0 or b.p @ total <= 0 for a, b, total in spans)


def fit_factor(states):
    points, gradients = np.array([s.x for s in states]), np.array([s.gradient for s in states])
    if len(states) < 2 * points.shape[1]:
        return np.diag(np.sqrt(points.std(axis=0) / gradients.std(axis=0)))
    lower = np.linalg.cholesky(np.cov(gradients.T))
    values, vectors = np.linalg.eigh(lower.T @ np.cov(points.T) @ lower)
    return np.linalg.solve(lower.T, vectors * values**0.25)


def nuts(logp, start, draws, warmup, rng):
    """One chain, as an array of shape (draws, dim). logp returns (value, gradient)."""
    state, factor = State(start, *logp(start), None, None), np.eye(len(start))
    step, window, kept = 0.1, [], []
    count, shortfall, average, anchor = 0, 0.0, 0.0, 0.0
    for iteration in range(1, warmup + draws + 1):
        trajectory = Trajectory(logp, factor, step, state, rng)
        state = trajectory.run()
        if iteration > warmup:
            kept.append(state.x)
            continue
        count += 1
        shortfall += (0.8 - trajectory.acceptance / trajectory.n_steps - shortfall) / (count + 10)
        log_step = anchor - 20 * math.sqrt(count) * shortfall
        average += (log_step - average) * count**-0.75
        step = math.exp(average if iteration == warmup else log_step)
        window.append(state)
        if iteration in (warmup // 10, warmup // 5, 2 * warmup // 3):
            factor, window, step, count, shortfall = fit_factor(window), [], 0.5, 0, 0.0
    return np.array(kept)
