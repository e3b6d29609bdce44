"""A description of this build, for bug reports and benchmarks."""

from fastmc._common.threads import resolve_threads
from fastmc._core import platform
from fastmc._version import __version__


def show_config() -> None:
    """Print the version, the compiler, and the threads and vector instructions in use."""
    print(f"fastmc: {__version__}")
    print(f"compiler: {platform.COMPILER}")
    print(f"OpenMP: {'yes' if platform.OPENMP else 'no'}, {resolve_threads(None)} threads")
    print(f"vector instructions: {platform.VECTOR_LEVEL} (this CPU runs {', '.join(platform.VECTOR_LEVELS)})")
