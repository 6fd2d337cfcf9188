"""Sizes past which input is refused before anything is allocated."""

MOST_CLASSES = 5_000
MOST_LEVELS = 1_000_000  # In one categorical column.
MOST_COEFFICIENTS = 20_000_000
MOST_HESSIAN_ROWS = 5_000  # Coefficients in anything that factors the whole Hessian.
