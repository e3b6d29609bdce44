"""Checking that chains can move between processes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np


class PicklingThreads(ThreadPoolExecutor):
    """Sends copies as a process pool does, but shares this process's patched settings."""

    def submit(self, function, *arguments):
        return super().submit(function, *pickle.loads(pickle.dumps(arguments)))


def assert_same(first, second):
    np.testing.assert_array_equal(first.draws, second.draws)
    np.testing.assert_equal(first.stats, second.stats)
    assert first.problems == second.problems
