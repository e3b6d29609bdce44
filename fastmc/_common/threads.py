"""How many threads to use, keeping BLAS to one, and reproducible parallel passes over rows."""

import functools
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

import proclimits
from threadpoolctl import ThreadpoolController

from fastmc._common.checks import check_count
from fastmc._core import platform

T = TypeVar("T")

_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags for a process


def _was_forked() -> bool:
    """For a fork that came before this import. Elsewhere than Linux, LLVM's OpenMP survives a fork by itself."""
    stat = Path("/proc/self/stat")
    return stat.exists() and bool(int(stat.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


_is_forked_child = _was_forked()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # every limit set since the first of the current users came in
_blas_users = 0


def _after_fork() -> None:
    global _is_forked_child, _blas_lock
    _is_forked_child, _blas_lock = True, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def resolve_threads(threads: int | None, *, calls_python: bool = False) -> int:
    """The number of threads for a `threads=` argument."""
    if threads is not None:
        threads = check_count("threads", threads, maximum=4096)
    # libgomp hangs in a child whose parent ran threads.
    if _is_forked_child:
        return 1
    # Users' Python functions often reuse buffers, and would hold the GIL anyway.
    return threads or (1 if calls_python else _available_cores())


def _available_cores() -> int:
    """Within the affinity mask, OMP_NUM_THREADS and a container's quota."""
    cores = platform.available_threads() if platform.OPENMP else os.cpu_count() or 1
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


@functools.lru_cache(maxsize=1)
def _blas_libraries(n_imported_modules: int) -> Any:
    # Finding them takes milliseconds, and only an import can bring in a new one.
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Threaded BLAS would fight the chains for cores, and make results depend on the thread count.

    The limit is process-wide, so it is lifted only when the last Python thread leaves.
    """
    global _blas_users
    with _blas_lock:
        libraries = _blas_libraries(len(sys.modules))
        if any(library.num_threads != 1 for library in libraries.lib_controllers):
            _blas_limits.append(libraries.limit(limits=1))
            # Only the thread that set a limit may change it, until that thread leaves one of threadpoolctl's blocks.
            with libraries.limit(limits=1):
                pass
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            while _blas_users == 0 and _blas_limits:
                with _blas_limits.pop():  # leaving the block restores what it replaced
                    pass


class Task(Generic[T]):
    """A call that one thread runs and another waits for.

    A `concurrent.futures` pool takes its locks in Python code, where Ctrl-C can leave one held and hang the workers.
    """

    def __init__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> None:
        self._call, self._outcome = functools.partial(function, *args, **kwargs), SimpleQueue[Any]()

    def run(self) -> None:
        try:
            self._outcome.put((self._call(), None))
        except BaseException as error:
            self._outcome.put((None, error))

    def result(self) -> T:
        while True:
            with suppress(Empty):  # a signal that lands on another thread would not end an endless wait
                value, error = self._outcome.get(timeout=0.05)
                break
        if error is not None:
            raise error
        return value


def map_blocks(function: Callable[[int, int], T], n_rows: int, block_rows: int, threads: int) -> Iterator[T]:
    """Yield function(start, stop) for each block, in order, so that sums do not depend on `threads`.

    Ctrl-C takes effect between blocks. The function must release the GIL for threads to help.
    """
    starts = range(0, n_rows, block_rows)
    stops = [min(start + block_rows, n_rows) for start in starts]
    if threads == 1 or len(starts) <= 1:
        yield from map(function, starts, stops)
        return
    tasks = [Task(function, start, stop) for start, stop in zip(starts, stops, strict=True)]
    waiting = iter(tasks)

    def work() -> None:
        for task in waiting:
            task.run()

    workers = [threading.Thread(target=work, daemon=True) for _ in tasks[:threads]]
    try:
        for worker in workers:
            worker.start()
        yield from (task.result() for task in tasks)
    finally:
        deque(waiting, 0)  # cancels the rest
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


def for_blocks(function: Callable[[int, int], object], n_rows: int, block_rows: int, threads: int) -> None:
    """`map_blocks`, for a function that writes its results in place."""
    list(map_blocks(function, n_rows, block_rows, threads))
