"""Benchmarks against pure NumPy and against peers. Run `python -m bench [subject ...]`."""
