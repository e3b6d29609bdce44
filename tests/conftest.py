import os

import pytest

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
