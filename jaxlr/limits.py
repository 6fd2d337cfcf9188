"""Sizes past which input is refused before anything is allocated."""

MAX_CLASSES = 5_000
MAX_LEVELS = 1_000_000  # In one categorical column.
MAX_COEFFICIENTS = 20_000_000
MAX_HESSIAN_ROWS = 5_000  # Coefficients in anything that factors the whole Hessian.
MAX_FORMULA_COLUMNS = 5_000  # Dense columns that a formula builds.
MAX_KNOTS = 200  # Of one spline.
MAX_DEGREE = 12  # Of a polynomial or a spline. Beyond it, powers lose half their digits.
