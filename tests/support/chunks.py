"""Dask inputs for GLMs."""

import dask.array as da
import numpy as np

from fastmc.models.chunks import Chunks
from tests.support.checks import sample_quietly
from tests.support.tall_grid import small_data, small_model


def uneven(values):
    """Chunks of very different lengths, with empty ones first, last and between."""
    n = len(values)
    return da.from_array(values, chunks=((0, 1, n // 5, 0, n - 1 - n // 5, 0), *values.shape[1:]))


def small_dask_model(family, dressed):
    x, y, options = small_data(family, dressed)
    return small_model(family, uneven(x), uneven(y), {name: uneven(values) for name, values in options.items()})


def many_chains(model, method, draws=400, thin=1):
    """As many draws as a long run. One pass serves every chain, so this takes far fewer."""
    return sample_quietly(model, method, chains=100, draws=draws, thin=thin, warmup=50, threads=1, rng=0)


def record_passes(monkeypatch):
    """A list that gains each whole pass's result."""
    results, original = [], Chunks.sum

    def recorded(self, summand, **options):
        result = original(self, summand, **options)
        if "only" not in options:
            results.append(result)
        return result

    monkeypatch.setattr(Chunks, "sum", recorded)
    return results


def assert_same_model(first, second):
    assert (first.n_rows, first.names) == (second.n_rows, second.names)
    # The priors read each column's spread from a sample of rows, which depends on the chunks.
    for part, names, tolerance in (("design", ["centre", "scale"], 1e-10), ("priors", ["mean", "sd"], 0.05)):
        for name in names:
            values = (getattr(getattr(model, part), name) for model in (first, second))
            np.testing.assert_allclose(*values, rtol=tolerance, atol=1e-12)
