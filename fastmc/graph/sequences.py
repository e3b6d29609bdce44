"""Two loops over time that are single operations in a trace. Both also take plain arrays."""

from typing import Any

import numpy as np

from fastmc.graph.array import Traced, elementwise, lift
from fastmc.graph.trace import Trace


def trace_of(*values: Any) -> Trace | None:
    """That of the first value that is traced, or holds something that is."""
    for value in values:
        if isinstance(value, Traced):
            return value.tracing
        is_nested = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
        if is_nested and (found := trace_of(*(value.flat if isinstance(value, np.ndarray) else value))):
            return found
    return None


def as_array(value: Any) -> Any:
    """An array of floats, traced if anything in it is."""
    return lift(g, value) if (g := trace_of(value)) else np.asarray(value, float)


def recurrence(coefficient: Any, inputs: Any, initial: Any = 0.0) -> Any:
    """The series ``x[t] = coefficient[t] * x[t - 1] + inputs[t]``, along the last axis.

    Parameters
    ----------
    coefficient, inputs : numbers or arrays
        They broadcast together.
    initial : number, or one for each series
        The value before the first.

    Returns
    -------
    array
    """
    g = trace_of(coefficient, inputs, initial)
    a, b = np.broadcast_arrays(as_array(coefficient), as_array(inputs))
    if b.ndim == 0 or b.size == 0:
        raise ValueError(f"A recurrence needs at least one step, but its inputs have shape {b.shape}.")
    first = a[..., :1] * np.expand_dims(as_array(initial), -1) + b[..., :1]
    if first.shape[:-1] != b.shape[:-1]:
        raise ValueError(f"initial has shape {np.shape(initial)}, but the series have {b.shape[:-1]}.")
    # The series are laid end to end, and a coefficient of zero starts each afresh.
    a, b = np.concatenate([np.zeros(first.shape), a[..., 1:]], -1), np.concatenate([first, b[..., 1:]], -1)
    if g is not None:
        return Traced(g, g.make("recurrence", (lift(g, a).node, lift(g, b).node), b.size, (b.size, 0)), b.shape)
    for shift in 2 ** np.arange((b.shape[-1] - 1).bit_length()):  # each pass doubles the steps that b has summed
        b[..., shift:] += np.where(b[..., :-shift] == 0, 0, a[..., shift:]) * b[..., :-shift]
        a[..., shift:] *= a[..., :-shift]
    return b


def hmm_log_likelihood(initial: Any, transitions: Any, log_emissions: Any) -> Any:
    """The log likelihood of a hidden Markov model, with its states summed out by the forward algorithm.

    Parameters
    ----------
    initial : array of shape (states,)
        The probabilities of the first state.
    transitions : array of shape (states, states)
        Each row has the probabilities of the next state.
    log_emissions : array of shape (steps, states)
        The log density of each observation in each state.

    Returns
    -------
    float

    References
    ----------
    Rabiner (1989), A tutorial on hidden Markov models, Proceedings of the IEEE 77.
    """
    g = trace_of(initial, transitions, log_emissions)
    initial, transitions, logs = map(as_array, (initial, transitions, log_emissions))
    if logs.ndim != 2 or logs.size == 0 or (initial.shape, transitions.shape) != (logs.shape[1:], logs.shape[1:] * 2):
        raise ValueError(
            f"The shapes must be (states,), (states, states) and (steps, states), not {initial.shape}, "
            f"{transitions.shape} and {logs.shape}."
        )
    if g is None:
        with np.errstate(divide="ignore"):
            forward, log_transitions = np.log(initial) + logs[0], np.log(transitions)
        for row in logs[1:]:
            forward = np.logaddexp.reduce(forward[:, None] + log_transitions) + row
        return np.logaddexp.reduce(forward)
    chain, states = lift(g, np.append(initial, transitions)), lift(g, logs.T)
    shift = elementwise(g, lambda node: g.apply("held", node), np.maximum(states.max(axis=0), -1e300))
    emissions = g.concat([np.exp(row - shift).node for row in states])
    result = g.make("hmm", (chain.node, emissions), 1 + chain.size + logs.size, logs.shape)
    return Traced(g, g.slice(result, 0, 1), ()) + shift.sum()
