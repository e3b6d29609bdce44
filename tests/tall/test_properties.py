"""Any input to the tall-data samplers, in memory or in Dask chunks, gives a right answer or a clear error."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmc as mc
from fastmc.tall import Confidence, DelayedAcceptance, Firefly, Subsampling, consensus
from tests.support.checks import ignoring_problems
from tests.support.chunks import assert_same_model
from tests.support.refusals import ODD_OPTIONS, refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays
from tests.support.targets import FAMILIES, glm_data

BOUNDED = ["logistic", "probit", "poisson", "gamma"]
SAMPLERS = {Subsampling: BOUNDED, Firefly: ["logistic"], Confidence: ["logistic", "gamma"], DelayedAcceptance: FAMILIES}
PAIRS = st.sampled_from(
    [(m, family) for m, families in (SAMPLERS | {consensus: FAMILIES}).items() for family in families]
)
SHAPES = st.tuples(st.integers(2, 40), st.integers(0, 3))
ARGUMENTS = st.sampled_from(["X", "y", "offset", "weights"])
# What a refusal of extreme data may name: the argument, or what the posterior turned out to be.
CAUSES = ("X", "y", "offset", "weight", "mode", "posterior", "shard", "log density")


@pytest.fixture(autouse=True, scope="module")
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def run(method, model, **options):
    with ignoring_problems():
        if method is consensus:
            return consensus(model, **{"shards": 2, "chains": 1, "draws": 50, "rng": 0} | options).draws
        return mc.sample(model, method(**options), chains=1, warmup=5, draws=5, rng=0).draws


def chunked(data, values):
    """Cut anywhere, so that chunks may be empty, and with the columns apart or together."""
    values = np.asarray(values)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(values)), max_size=2)))
    columns = [data.draw(st.sampled_from([1, -1]))] * (values.ndim - 1)
    return da.from_array(values, chunks=(tuple(np.diff([0, *cuts, len(values)]).tolist()), *columns))


def extreme_arguments(data, family, argument):
    X, y = glm_data(family, 6, 1)
    values = data.draw(wild_arrays((6, 1) if argument == "X" else 6))
    return {"X": X, "y": y, argument: np.abs(values) if data.draw(st.booleans()) else values}


@quick(12)
@given(st.data(), PAIRS, SHAPES)
def test_any_shape_and_form_gives_the_draws_of_a_clean_copy(data, pair, shape):
    (method, family), X = pair, data.draw(tame_arrays(shape))
    y = glm_data(family, *shape)[1]
    clean = run(method, mc.GLM(X, y, family))
    assert np.isfinite(clean).all()
    other = run(method, mc.GLM(data.draw(forms_of(X)), data.draw(forms_of(y)), family))
    np.testing.assert_array_equal(other, clean)


@quick(40)
@given(st.data(), PAIRS, ARGUMENTS)
def test_extreme_data_give_finite_draws_or_a_refusal(data, pair, argument):
    arrays = extreme_arguments(data, pair[1], argument)
    with refusing(*CAUSES):
        assert np.isfinite(run(pair[0], mc.GLM(family=pair[1], **arrays))).all()


@quick(40)
@given(
    st.sampled_from(
        [(Confidence, name) for name in ("delta", "refresh", "steps_per_draw")]
        + [(Firefly, "flip_rate"), (DelayedAcceptance, "safeguard"), (DelayedAcceptance, "surrogate")]
        + [(consensus, name) for name in ("shards", "chains", "draws", "threads", "executor", "progress", "rng")]
    ),
    ODD_OPTIONS,
)
def test_any_option_runs_or_is_refused(choice, value):
    method, option = choice
    with refusing(option, errors=(TypeError, ValueError)):
        assert np.isfinite(run(method, mc.GLM(*glm_data("logistic", 9, 1), "logistic"), **{option: value})).all()


@quick(8)
@given(st.data(), st.sampled_from(BOUNDED), SHAPES)
def test_any_chunks_and_types_give_the_model_in_memory(data, family, shape):
    arrays = {"X": data.draw(tame_arrays(shape)), "y": glm_data(family, *shape)[1]}
    arrays |= {"weights": data.draw(tame_arrays(shape[0], 1, 3)), "offset": data.draw(tame_arrays(shape[0], -1, 1))}
    model = mc.GLM(family=family, **{name: chunked(data, data.draw(forms_of(each))) for name, each in arrays.items()})
    assert_same_model(model, mc.GLM(family=family, **arrays))
    assert np.isfinite(run(Subsampling, model)).all()


def test_subnormal_bounds_draw_no_row_beyond_a_chunk():
    X, y = glm_data("gamma", 6, 1)
    model = mc.GLM(da.from_array(X), y, "gamma", weights=[5e-324, 0, 1, 0, 5e-324, 5e-324])
    assert np.isfinite(run(Subsampling, model)).all()


@quick(8)
@given(st.data(), st.sampled_from(BOUNDED), ARGUMENTS)
def test_extreme_chunks_give_finite_draws_or_a_refusal(data, family, argument):
    arrays = extreme_arguments(data, family, argument)
    with refusing(*CAUSES):
        model = mc.GLM(family=family, **{name: chunked(data, each) for name, each in arrays.items()})
        assert np.isfinite(run(Subsampling, model)).all()
