"""Factors of a log density, and the score-function gradient that their Markov blankets allow."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.labels import align_rows
from fastmc._common.types import FloatArray
from fastmc._core.variational.control import controlled_gradient
from fastmc.variational.latents import Indexed, Latent

Parameters = dict[Latent, FloatArray]
Rows = slice | np.ndarray
_MANY_READERS = 8


class Factor:
    """A sum of terms of the log density, such as a prior, or a likelihood with one term for each row.

    The function is given only what is listed here, so the Markov blankets cannot be wrong.

    Parameters
    ----------
    function : callable
        Takes the arguments in order, for many draws and terms at once, and returns finite values of shape
        (draws, terms). Each value must depend on its own draw and term alone.
    *arguments : variables, indexed variables and data
        ======================  =====================================  ==========================
        Argument                Term t reads                           The function gets shape
        ======================  =====================================  ==========================
        ``mu``                  all of mu                              (draws, 1, *mu.shape)
        ``mu[index]``           ``mu[index[t]]``; a slice will do      (draws, terms, ...)
        ``mu[z]``, ``mu[z[i]]`` the row of mu that a label of z names  (draws, terms, ...)
        an array ``y``          ``y[t]``                               (terms, ...)
        ======================  =====================================  ==========================

        With whole variables alone there is one term.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        if not callable(function):
            raise TypeError(f"A factor's first argument must be a function, not {function!r}.")
        aligned = align_rows(**{f"Argument {k} of the factor": value for k, value in enumerate(arguments, 1)})
        self.function, self.arguments = function, [_read_argument(k, value) for k, value in enumerate(aligned, 1)]
        self.whole = [argument for argument in self.arguments if isinstance(argument, Latent)]
        self.indexed = [argument for argument in self.arguments if isinstance(argument, Indexed)]
        self.latents: list[Latent] = list(self.whole)
        for argument in self.indexed:
            self.latents += [argument.latent] if argument.labels is None else [argument.latent, argument.labels]
        if not self.latents:
            raise ValueError("A factor must read at least one variable.")
        lengths = [
            len(a.elements if isinstance(a, Indexed) else a) for a in self.arguments if not isinstance(a, Latent)
        ]
        if len(set(lengths)) > 1 or 0 in lengths:
            raise ValueError(
                f"The data and indices of {self} need one entry for each term, but have lengths {lengths}."
            )
        self.n_terms = lengths[0] if lengths else 1

    def __repr__(self) -> str:
        return f"the factor over {', '.join(dict.fromkeys(repr(latent.name) for latent in self.latents))}"

    def fixed_reads(self, rows: Rows) -> dict[Latent, np.ndarray]:
        """The elements that these terms read whatever is drawn, as (terms, reads), of variables not read whole."""
        reads: dict[Latent, list[np.ndarray]] = {}
        for argument in self.indexed:
            elements = argument.elements[rows]
            reads.setdefault(argument.labels or argument.latent, []).append(elements.reshape(len(elements), -1))
        return {latent: np.hstack(parts) for latent, parts in reads.items() if latent not in self.whole}

    def evaluate(self, drawn: Mapping[Latent, "Drawn"], rows: Rows) -> tuple[FloatArray, dict[Latent, np.ndarray]]:
        """These terms at each draw, and the columns of `drawn` that each read, as (draws or 1, terms, reads)."""
        n_draws = len(drawn[self.latents[0]].values)
        n_terms = len(range(self.n_terms)[rows]) if isinstance(rows, slice) else len(rows)
        inputs, reads = [], dict[Latent, list[np.ndarray]]()
        for argument in self.arguments:
            if isinstance(argument, Latent):
                inputs.append(drawn[argument].values.reshape(n_draws, 1, *argument.shape).copy())
            elif isinstance(argument, Indexed):
                latent, source = argument.latent, argument.labels or argument.latent
                columns = drawn[source].columns(argument.elements[rows])
                reads.setdefault(source, []).append(columns.reshape(1, n_terms, -1))
                values = drawn[source].values[:, columns]
                if argument.labels is not None:
                    columns = np.arange(latent.size).reshape(latent.shape)[values].reshape(n_draws, -1)
                    reads.setdefault(latent, []).append(columns.reshape(n_draws, n_terms, -1))
                    values = np.take_along_axis(drawn[latent].values, columns, 1).reshape(
                        values.shape + latent.shape[1:]
                    )
                inputs.append(values)
            else:
                inputs.append(argument[rows].copy())
        try:
            terms = as_floats("A factor's value", self.function(*inputs)).copy()
        except Exception as error:
            error.add_note(f"fastmc was evaluating {self}, with shapes {[array.shape for array in inputs]}.")
            raise
        if terms.shape != (n_draws, n_terms):
            raise ValueError(
                f"The function of {self} returned shape {terms.shape}, not (draws, terms) = {(n_draws, n_terms)}. "
                "Sum over any further axes."
            )
        if not np.isfinite(terms).all():
            draw, term = np.argwhere(~np.isfinite(terms))[0]
            raise ValueError(
                f"Term {np.arange(self.n_terms)[rows][term]} of {self} is {terms[draw, term]}. It must be finite at "
                "every value of the variables; use Gamma for a positive one."
            )
        return terms, {latent: _join(parts) for latent, parts in reads.items() if latent not in self.whole}


def _read_argument(place: int, value: Any) -> Latent | Indexed | np.ndarray:
    if isinstance(value, Latent | Indexed):
        return value
    name = f"Argument {place} of the factor"
    floats = check_finite(name, as_floats(name, value))
    if floats.ndim == 0:
        raise ValueError(
            f"{name} is a single number, but data need one row for each term. Put constants in the function."
        )
    given = np.asarray(value)
    return given.astype(np.int64) if given.dtype.kind in "iu" else floats  # whole numbers may serve as indices


def _join(parts: list[np.ndarray]) -> np.ndarray:
    leading = max(len(part) for part in parts)
    return np.concatenate([np.broadcast_to(part, (leading, *part.shape[1:])) for part in parts], axis=-1)


def _sum_by_element(columns: np.ndarray, terms: FloatArray, n_columns: int) -> FloatArray:
    """For each draw and column, the sum of the terms that read it. One that reads it twice counts once."""
    amounts = terms[..., None]
    if columns.shape[-1] > 1:
        columns = np.sort(columns, axis=-1)
        amounts = amounts * (np.diff(columns, axis=-1, prepend=-1) != 0)
    places = columns + n_columns * np.arange(len(terms))[:, None, None]
    return np.bincount(places.ravel(), amounts.ravel(), len(terms) * n_columns).reshape(len(terms), n_columns)


class Drawn(NamedTuple):
    """Draws of some of a variable's elements, which ascend."""

    elements: Rows
    values: np.ndarray
    log_density: FloatArray
    scores: FloatArray

    def columns(self, elements: np.ndarray) -> np.ndarray:
        return elements if isinstance(self.elements, slice) else np.searchsorted(self.elements, elements)


class FactorGraph:
    """Factors, their variables, and unbiased estimates of the ELBO's gradient."""

    def __init__(self, factors: Iterable[Factor]) -> None:
        self.factors = list(factors)
        if not self.factors or not all(isinstance(factor, Factor) for factor in self.factors):
            raise TypeError("black_box takes a model, or a list of one or more Factor objects.")
        self.latents = list(dict.fromkeys(latent for factor in self.factors for latent in factor.latents))
        name, count = Counter(latent.name for latent in self.latents).most_common(1)[0]
        if count > 1:
            raise ValueError(f"Two variables are called {name!r}. Give each its own name.")
        # Any term might read any element of a shared variable. The others are local: only fixed indices reach them.
        self.shared = {latent for factor in self.factors for latent in factor.whole}
        self.shared |= {a.latent for factor in self.factors for a in factor.indexed if a.labels is not None}
        self.n_readers = {latent: np.zeros(latent.size) for latent in self.latents if latent not in self.shared}
        for factor in self.factors:
            for latent, elements in factor.fixed_reads(slice(None)).items():
                if latent in self.n_readers:
                    ones = np.ones((1, factor.n_terms))
                    self.n_readers[latent] += _sum_by_element(elements[None], ones, latent.size)[0]
        for latent, counts in self.n_readers.items():
            if not counts.all():
                raise ValueError(f"No factor reads {latent.variable.flat_names[np.argmin(counts)]!r}. Give it a prior.")
        self.most_terms = max(factor.n_terms for factor in self.factors)
        # Variables with about an element a term swamp the others' gradients, unless pairs of draws share them.
        held = {
            latent for latent in self.n_readers if latent.size > max(self.most_terms / _MANY_READERS, _MANY_READERS)
        }
        self.held = held if len(held) < len(self.latents) else set()
        self.width = self.most_terms + sum(latent.initial.size for latent in self.latents)

    def draw(self, parameters: Parameters, n: int, rng: np.random.Generator) -> dict[Latent, Drawn]:
        return {latent: Drawn(slice(None), *latent.draw(parameters[latent], n, rng)) for latent in self.latents}

    def log_weights(self, parameters: Parameters, n: int, rng: np.random.Generator) -> FloatArray:
        """Log density less log approximation at `n` draws."""
        drawn = self.draw(parameters, n, rng)
        log_density = np.sum([factor.evaluate(drawn, slice(None))[0].sum(axis=1) for factor in self.factors], axis=0)
        return log_density - np.sum([own.log_density.sum(axis=1) for own in drawn.values()], axis=0)

    def check_separable(self, parameters: Parameters, rng: np.random.Generator) -> None:
        """Refuse a function that mixes terms or draws, which would bias the gradient without a sign."""
        drawn = self.draw(parameters, 5, rng)
        fewer = {latent: own._replace(values=own.values[1:4]) for latent, own in drawn.items()}
        for factor in self.factors:
            rows = np.arange(factor.n_terms)[::-2]
            expected = factor.evaluate(drawn, slice(None))[0][1:4, rows]
            if not np.allclose(factor.evaluate(fewer, rows)[0], expected, rtol=1e-5):
                raise ValueError(
                    f"The function of {factor} mixes terms or draws. Each value must depend on its own alone."
                )

    def gradients(
        self, parameters: Parameters, n: int, batch_size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Latent, Rows, FloatArray]]:
        """The ELBO's gradient for each variable's elements that a batch touches."""
        is_paired = bool(self.held) and n >= 8
        for latent, (drawn, blanket) in self.blankets(parameters, n, batch_size, rng, is_paired=is_paired).items():
            scores, half = drawn.scores, len(blanket) // 2
            if is_paired and latent not in self.held:  # within a pair, the held variables' noise cancels
                differences = (scores[:, :half] - scores[:, half:]) * (blanket[:half] - blanket[half:])
                yield latent, drawn.elements, differences.mean(axis=1).T / 2
            else:
                blanket = (blanket[:half] + blanket[half:]) / 2 if is_paired else blanket
                yield latent, drawn.elements, controlled_gradient(scores, blanket)

    def blankets(
        self, parameters: Parameters, n: int, batch_size: int, rng: np.random.Generator, *, is_paired: bool = False
    ) -> dict[Latent, tuple[Drawn, FloatArray]]:
        """Draws of the elements that a batch of terms touches; and for each, the terms that read it less its log q.

        The terms left out are independent of the element, so they would add only noise to its gradient.
        """
        # Factors of one length share a batch, so that a local variable meets its prior and its data together.
        batches: dict[int, Rows] = {
            size: rng.choice(size, batch_size, replace=False, shuffle=False) if size > batch_size else slice(None)
            for size in sorted({factor.n_terms for factor in self.factors})
        }
        batched = self.most_terms > batch_size
        touched: dict[Latent, list[np.ndarray]] = {latent: [] for latent in self.n_readers if batched}
        for factor in self.factors if touched else ():
            for latent, elements in factor.fixed_reads(batches[factor.n_terms]).items():
                touched.get(latent, []).append(elements.ravel())
        drawn = {}
        for latent in self.latents:
            chosen: Rows = np.unique(np.concatenate(touched[latent])) if latent in touched else slice(None)
            repeats = 2 if is_paired and latent in self.held else 1
            values, log_density, scores = latent.draw(
                parameters[latent][chosen], (n - n % 2 * is_paired) // repeats, rng
            )
            drawn[latent] = Drawn(
                chosen, np.concatenate([values] * repeats), np.concatenate([log_density] * repeats), scores
            )

        sums: dict[Latent, FloatArray] = {latent: np.zeros(own.log_density.shape) for latent, own in drawn.items()}
        readers = {latent: np.zeros(sums[latent].shape[1]) for latent in touched}
        for factor in self.factors:
            terms, reads = factor.evaluate(drawn, batches[factor.n_terms])
            scale = factor.n_terms / terms.shape[1]
            terms *= scale
            for latent in set(factor.whole):
                sums[latent] += terms.sum(axis=1, keepdims=True)
            for latent, columns in reads.items():
                sums[latent] += _sum_by_element(columns, terms, sums[latent].shape[1])
                if latent in readers:
                    scales = np.full((1, terms.shape[1]), scale)
                    readers[latent] += _sum_by_element(columns, scales, len(readers[latent]))[0]
        for latent, own in drawn.items():
            # A local element's log q is divided among the terms that read it, and is subsampled with them.
            share = readers[latent] / self.n_readers[latent][own.elements] if latent in readers else 1
            sums[latent] -= share * own.log_density
        return {latent: (drawn[latent], sums[latent]) for latent in self.latents}
