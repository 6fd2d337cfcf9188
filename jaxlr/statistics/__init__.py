"""Inference about a fit: standard errors, tests and the summary that shows them."""
