"""Importance sampling and sequential Monte Carlo, with the evidence and checks of the weights."""
