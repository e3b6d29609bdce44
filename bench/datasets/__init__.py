"""Data for benchmarks, which the tests use too."""
