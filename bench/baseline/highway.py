"""A highway network's passes in NumPy.

A network is a list of (W, b), with W as (inputs, sums). The last layer is linear. A layer whose `gated` entry is
true has twice as many sums as inputs: the transform's, then the gate's.
"""

import numpy as np


def from_parts(parts):
    """A network from each layer's (weights, gate weights, bias, gate bias), with weights as (outputs, inputs)."""
    return [(np.vstack([W, gate_W]).T.copy(), np.append(b, gate_b)) for W, gate_W, b, gate_b in parts]


def forward(layers, gated, x, activation="tanh"):
    """The outputs, and each layer's input, transform and gate."""
    saved = []
    for (W, b), has_gate in zip(layers[:-1], gated, strict=False):
        z = x @ W
        z += b
        n = z.shape[1] // (1 + has_gate)
        h = np.tanh(z[:, :n]) if activation == "tanh" else np.maximum(z[:, :n], 0)
        gate = None
        if has_gate:
            gate = np.exp(-z[:, n:])
            gate += 1
            np.reciprocal(gate, out=gate)
        change = gate * (h - x) if has_gate else None
        saved.append((x, h, gate, change))
        x = x + change if has_gate else h
    saved.append((x, None, None, None))
    return x @ layers[-1][0] + layers[-1][1], saved


def backward(layers, saved, delta, activation="tanh", squares=False):
    """From each row's slopes in the outputs: each layer's summed gradients, and their summed squares if wanted."""
    gradients, squared, ones = [], [], np.ones(len(delta))
    for index in range(len(layers) - 1, -1, -1):
        x, h, gate, change = saved[index]
        slopes = delta
        if gate is not None:
            through = delta * gate
            delta = delta - through
            slopes = np.concatenate((through * (1 - h * h if activation == "tanh" else h > 0), delta * change), axis=1)
        elif h is not None:
            slopes = delta * (1 - h * h if activation == "tanh" else h > 0)
        gradients.append((x.T @ slopes, ones @ slopes))
        if squares:
            slopes_squared = slopes * slopes
            squared.append(((x * x).T @ slopes_squared, ones @ slopes_squared))
        if index and gate is not None:
            delta += slopes @ layers[index][0].T
        elif index:
            delta = slopes @ layers[index][0].T
    return gradients[::-1], squared[::-1]


def cross_entropy(logits, labels):
    """Each row's loss, and its slopes in the logits."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    slopes = np.exp(shifted)
    totals, rows = slopes.sum(axis=1), np.arange(len(labels))
    slopes /= totals[:, None]
    slopes[rows, labels] -= 1
    return np.log(totals) - shifted[rows, labels], slopes


def train_step(layers, gated, x, labels, rate, variances=False):
    """One step of SGD on the mean cross-entropy, in place. Returns the loss, and the gradients' variances if wanted."""
    logits, saved = forward(layers, gated, x)
    losses, slopes = cross_entropy(logits, labels)
    gradients, squared = backward(layers, saved, slopes, squares=variances)
    m, spreads = len(labels), []
    for index, (W, b) in enumerate(layers):
        W -= rate / m * gradients[index][0]
        b -= rate / m * gradients[index][1]
        if variances:
            pairs = zip(gradients[index], squared[index], strict=True)
            spreads.append([(square - total * total / m) / (m * (m - 1)) for total, square in pairs])
    return losses.mean(), spreads
