"""Plumbing that every floor shares: input checks, named variables, threads and optional imports."""
