"""Optimisation: the update step, compiled epochs, and the default solver."""
