"""Pure-NumPy versions of the hot loops: the speed baseline and the tests' oracle. They never import fastmc."""
