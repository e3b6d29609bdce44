import os

import pytest

from tests.support.refusals import SUCCESSES

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(autouse=True)
def _some_example_succeeds():
    SUCCESSES.clear()
    yield
    assert all(SUCCESSES.values()), f"Every example was refused. Successes by line: {SUCCESSES}"
