"""Sizes past which input is refused before anything is allocated."""

MOST_CLASSES = 5_000
MOST_LEVELS = 1_000_000  # In one categorical column.
MOST_COEFFICIENTS = 20_000_000
MOST_HESSIAN_ROWS = 5_000  # Coefficients in anything that factors the whole Hessian.
MOST_FORMULA_COLUMNS = 5_000  # Dense columns that a formula builds.
MOST_KNOTS = 200  # Of one spline.
MOST_DEGREE = 12  # Of a polynomial or a spline. Beyond it, powers lose half their digits.
