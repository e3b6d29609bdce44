import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import fastmc as mc
from tests.support.checks import ignoring_problems
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays

EXTREMES = st.sampled_from([None, 5e-324, 1e-150, 1e-3, 30.0, 1e150, 1e308, np.inf, np.nan, 0])


@quick(40)
@given(st.data(), st.integers(1, 12), EXTREMES, EXTREMES, st.sampled_from(["exact", "linear"]))
def test_any_setting_gives_a_bound_or_a_refusal(data, rows, step_size, curvature, estimator):
    """The evidence of binary data is at most 1."""
    X = data.draw(forms_of(data.draw(tame_arrays((rows, 2)))))
    model = mc.GLM(X, np.arange(rows) % 2, "logistic")
    options = {"step_size": step_size, "curvature": curvature, "estimator": estimator}
    with refusing("step_size", "curvature"), ignoring_problems():
        result = mc.variational.early_stopping(model, max_steps=5, runs=32, threads=1, rng=0, **options)
        assert -np.inf < result.bound < 4 * result.se < np.inf
