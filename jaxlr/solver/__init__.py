"""The default solver, and the proof of its answer."""
