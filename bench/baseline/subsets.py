"""Gibbs sampling of facility location, and SMC for variable selection, in NumPy."""

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import brentq
from scipy.special import expit, logit


def facility_gibbs(W, cost, steps, rng):
    """One chain on facility location - cost * |S|, with each column's two largest entries cached. Returns S."""
    n, m = W.shape
    inside, members = [False] * n, set()
    first, second, scratch = np.zeros((3, m))
    rows, ones = list(W), np.ones(m)
    first_sum = second_sum = 0.0
    for i, threshold in zip(rng.integers(n, size=steps).tolist(), rng.logistic(cost, size=steps).tolist(), strict=True):
        row, was_in = rows[i], inside[i]
        gain = np.maximum(row, second if was_in else first, out=scratch).dot(ones) - (
            second_sum if was_in else first_sum
        )
        if (gain > threshold) == was_in:
            continue
        inside[i] = not was_in
        if was_in:
            members.remove(i)
            columns = (row >= second).nonzero()[0]
            if len(columns):
                block = np.zeros((len(members) + 2, len(columns)))
                block[2:] = W[np.fromiter(members, np.intp, len(members))[:, None], columns]
                block.sort(axis=0)
                second[columns], first[columns] = block[-2:]
        else:
            members.add(i)
            np.maximum(second, np.minimum(row, first, out=scratch), out=second)
            np.maximum(first, row, out=first)
        first_sum, second_sum = first.dot(ones), second.dot(ones)
    return np.array(inside)


def facility_gibbs_lockstep(W, cost, steps, chains, rng):
    """Many chains, each taking one step at a time. Returns their sets."""
    n, m = W.shape
    by_column, ones, every = np.ascontiguousarray(W.T), np.ones(m), np.arange(chains)
    inside, leaders = np.zeros((chains, n), bool), np.zeros((2, chains, m))
    first, second = leaders
    for _ in range(steps):
        items = rng.integers(n, size=chains)
        rows, was_in = W.take(items, axis=0), inside[every, items]
        floors = leaders.reshape(-1, m).take(every + chains * was_in, axis=0)
        excess = np.maximum(rows, floors)
        excess -= floors
        now_in = excess @ ones > rng.logistic(cost, size=chains)
        inside[every, items] = now_in

        joined = (now_in > was_in).nonzero()[0]
        new, best = rows[joined], first[joined]
        second[joined], first[joined] = np.maximum(second[joined], np.minimum(new, best)), np.maximum(best, new)

        left = (now_in < was_in).nonzero()[0]
        which, columns = (rows[left] >= second[left]).nonzero()
        stale = left[which]
        entries, places = by_column[columns] * inside[stale], np.arange(len(stale))
        top = entries.argmax(axis=1)
        first[stale, columns], entries[places, top] = entries[places, top], 0
        second[stale, columns] = entries.max(axis=1)
    return inside


class NormalSelection:
    """The log marginal likelihood under independent normal priors, less a constant, for a batch of sets."""

    def __init__(self, X, y, scale, df, variance):
        both = np.column_stack([X, y])
        self.gram = both.T @ both + np.diag(np.append(np.full(X.shape[1], scale**-2.0), df * variance))
        self.n, self.log_scale, self.power = X.shape[1], np.log(scale), df + len(y)

    def __call__(self, masks):
        sizes, values = masks.sum(axis=1), np.empty(len(masks))
        bordered = np.column_stack([masks, np.ones(len(masks), bool)])
        for size in np.unique(sizes):
            group = np.flatnonzero(sizes == size)
            for chunk in np.array_split(group, 1 + len(group) // 32):  # small stacks stay in cache
                items = bordered[chunk].nonzero()[1].reshape(len(chunk), size + 1)
                stack = self.gram.take(items[:, :, None] * (self.n + 1) + items[:, None, :])
                logs = np.log(np.linalg.cholesky(stack).diagonal(axis1=1, axis2=2))
                values[chunk] = -logs[:, :-1].sum(axis=1) - size * self.log_scale - self.power * logs[:, -1]
        return values


def _fit_conditionals(sample, coefficients):
    """sample is (item and a row of ones, set). Improves the coefficients in place, and returns each item's parents."""
    n, count = len(sample) - 1, sample.shape[1]
    mean = sample[:n].mean(axis=1, dtype=float)
    is_common = (mean > 0.02) & (mean < 0.98)
    sd = np.sqrt(np.where(is_common, mean * (1 - mean), np.inf))
    strength = np.abs(sample[:n] @ sample[:n].T / count - np.outer(mean, mean)) / np.outer(sd, sd)
    parents = []
    for i in range(n):
        strongest = np.argsort(-strength[i, :i])[:32]
        used = np.append(strongest[strength[i, strongest] > 0.075], n)
        parents.append(used)
        b = coefficients[i, used]
        b[-1] += coefficients[i, :n] @ mean - b[:-1] @ mean[used[:-1]]
        if len(used) == 1:
            b[0] = logit(np.clip(mean[i], 1e-3, 1 - 1e-3))
        else:
            design, ridge = sample[used], 1e-4 * count
            for _ in range(10):
                chances = 1 / (1 + np.exp(np.minimum(-b.astype(np.float32) @ design, 30)))
                gradient, scaled = design @ (sample[i] - chances) - ridge * b, design * np.sqrt(chances * (1 - chances))
                step = dposv(scaled @ scaled.T + ridge * np.eye(len(b)), gradient)[1]
                b += step / max(1, np.abs(step).max() / 2)
                if gradient @ step < 0.02 * count:
                    break
        coefficients[i] = 0
        coefficients[i, used] = b
    return parents


def _walk(sets, parents, coefficients, rng=None):
    """The log probability of each column of `sets`, which are first drawn if rng is given."""
    log_q = np.zeros(sets.shape[1])
    for i, used in enumerate(parents):
        if len(used) == 1:
            chances = np.float32(expit(coefficients[i, -1]))
        else:
            log_odds = coefficients[i, used].astype(np.float32) @ sets[used]
            chances = 1 / (1 + np.exp(-np.clip(log_odds, -7, 7)))
        if rng is not None:
            sets[i] = rng.random(sets.shape[1], np.float32) < chances
        log_q += np.log(np.abs(1 - sets[i] - chances))
    return log_q


def _resample(weights, count, rng):
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + rng.random()) * edges[-1] / count)


def _excess_ess(step, centred):
    weights = np.exp(step * centred)
    return weights.mean() ** 2 / np.mean(weights**2) - 0.9


def binary_smc(F, n, particles, rng):
    """Schäfer and Chopin's sampler from the uniform start: marginals, log of the mean of exp F, evaluations."""
    sets = np.ones((n + 1, particles), np.float32)
    sets[:n] = rng.random((n, particles)) < 0.5
    values, coefficients, proposed = F(sets[:n].T > 0), np.zeros((n, n + 1)), np.ones_like(sets)
    beta, log_mean, evaluations = 0.0, 0.0, particles
    while True:
        centred = values - values.max()
        is_last = _excess_ess(1 - beta, centred) >= 0
        step = 1 - beta if is_last else brentq(_excess_ess, 0, 1 - beta, (centred,), rtol=1e-3)
        weights = np.exp(step * centred)
        beta, log_mean = beta + step, log_mean + step * values.max() + np.log(weights.mean())
        if is_last:
            return sets[:n] @ weights / weights.sum(), log_mean, evaluations
        parents = _fit_conditionals(sets.take(_resample(weights, min(particles, 4096), rng), axis=1), coefficients)
        ancestors = _resample(weights, particles, rng)
        sets, values = sets.take(ancestors, axis=1), values[ancestors]
        log_q = _walk(sets, parents, coefficients)
        distinct = len(np.unique(values)) / particles
        while True:
            new_log_q = _walk(proposed, parents, coefficients, rng)
            new_values = F((proposed[:n] > 0).T.copy())
            moved = np.flatnonzero(beta * (new_values - values) + log_q - new_log_q > -rng.exponential(size=particles))
            sets[:, moved], values[moved], log_q[moved] = proposed[:, moved], new_values[moved], new_log_q[moved]
            evaluations += particles
            before, distinct = distinct, len(np.unique(values)) / particles
            if distinct > 0.95 or distinct - before < 0.02:
                break
