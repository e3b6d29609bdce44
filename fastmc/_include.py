"""Where other projects find the compiled contracts."""

from pathlib import Path


def get_include() -> str:
    """The folder to search when building a Cython module that cimports from ``fastmc._core``.

    Give it to both ``cythonize(include_path=)`` and ``Extension(include_dirs=)``. Rebuild that module whenever
    fastmc is upgraded.

    Returns
    -------
    str
    """
    return str(Path(__file__).resolve().parent.parent)
