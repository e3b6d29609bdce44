"""Normal approximations and searches for a mode, as functions of arrays and callables."""

__all__: list[str] = []
