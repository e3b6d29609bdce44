"""Every hot loop, in typed Cython without the GIL. Nothing here imports from the rest of fastmc."""

try:
    from . import platform as platform
except ImportError as error:
    raise ImportError(
        f"fastmc's compiled modules did not load ({error}). In a source checkout, build them with "
        "`make build`, or install the package with `pip install .` and import it from another folder."
    ) from error
