"""Every number that decides only how fast the solver is. None of them can change a verdict.

Costs are nanoseconds on one core of a 2024 server, from timings of NumPy and OpenBLAS. They come
from this model and never from a clock, so that results repeat.
"""

import math

from jaxlr.limits import MAX_HESSIAN_ROWS
from jaxlr.solver.problem import Problem
from jaxlr.storage.table import Table, dense_work

MAX_ITERATIONS = 2000  # Of conjugate gradients in one solve.
PYTHON = 60_000  # The interpreter's part in a step, apart from the pass.
FREE = 1e6  # Curvature this cheap is measured at once: a whole small fit takes as long.
ADVANCE = 8  # Curvature may cost as much as the steps so far, and this many more.
CHEAP_PROOF = 12  # In steps. A dearer proof is left to Newton's method, which reuses its Hessian.
CLASS_PAIRS = 40  # With more classes, the intercepts' Hessian costs more than conjugate gradients.
HESSIANS = 60  # A fit that needs more is creeping in a direction that their factors cannot see.
FIRST_LOOK = 12  # Steps before separation is first looked for. Most finite fits have ended by then.
COMPILED_LOOP = 1.5e6  # With `jit`, a fit whose Hessian costs less than this is one compiled call.
ACCELERATOR = 1e8  # A pass that takes this long repays a second of compiling for an accelerator.


def _n_logits(problem: Problem) -> int:
    return math.prod(problem.shape[:-1])


def step_cost(problem: Problem) -> float:
    """One pass, and the L-BFGS recursion."""
    work = problem.table.work
    row = work.read + _n_logits(problem) * (work.product + 1.7) + 3
    python = PYTHON if problem.penalty.l1 is None else 3 * PYTHON
    return python + work.call + problem.table.n_rows * row + 15 * math.prod(problem.shape)


def factor_cost(size: int, count: int = 1) -> float:
    """Cholesky factors; infinite if they would not fit in memory."""
    if count * size**2 > MAX_HESSIAN_ROWS**2:
        return math.inf
    return count * (0.005 * size**3 + 5 * size**2 + 15_000)


def grams_cost(problem: Problem, count: int, width: int | None = None) -> float:
    """A pass that makes Gram matrices: of all columns, or of `width` of them taken out as dense."""
    work = problem.table.work
    gram = work.gram if width is None else dense_work(width).gram + 2 * width / count
    # Many Gram matrices of few columns are one large product.
    gram = min(gram, 0.6 + 0.015 * (width or problem.shape[-1]) ** 2 * (1 + 20 / count))
    return step_cost(problem) - PYTHON + count * problem.table.n_rows * gram


def hessian_cost(problem: Problem, width: int | None = None) -> float:
    """Measuring and factoring the Hessian, of all columns or of `width` of them."""
    n_pairs = math.comb(len(problem.class_totals), 2)
    size = _n_logits(problem) * (width or problem.shape[-1])
    return grams_cost(problem, n_pairs, width) + factor_cost(size)


def proof_cost(problem: Problem, hessian: float, rows: Table | None) -> float:
    """A Hessian of this cost, and the certificate's two passes, which cost five plain ones."""
    return hessian + 5 * (step_cost(problem._replace(table=rows or problem.table)) - PYTHON)


def steps_before_row_space(problem: Problem) -> float:
    """On a wide table with ridge: the steps that cost as much as moving to the span of its rows.

    Few problems end within 50 steps, so a move that costs less than those is made at once.
    """
    (l2, l1, _), n = problem.penalty, problem.table.n_rows
    if l1 is not None or len(l2) < 1.5 * n or not l2[:-1].all():
        return math.inf
    steps = (n * n * problem.table.work.kernel + factor_cost(n)) / step_cost(problem)
    return 0 if steps < 50 else steps


def secant_memory(problem: Problem) -> int:
    """As many secants as cost little beside a pass."""
    return min(20, max(6, int(step_cost(problem) / (15 * math.prod(problem.shape)))))


def draw_sample(problem: Problem) -> Table | None:
    """A sample that pins the Hessian down well, if the table is tall enough to gain from one."""
    n, step = problem.table.n_rows, step_cost(problem)
    if step < 3e5:
        return None
    needed = max(2000, 20 * math.prod(problem.shape))
    count = max(needed, min(2 * n * step / hessian_cost(problem), n / 16, 100_000))
    return problem.table.sample(count / n) if count <= n / 5 else None


def share_for_intercepts(problem: Problem) -> float:
    """The share of the rows that is enough for a Newton step in the intercepts alone."""
    share = max(50, 10 * len(problem.class_totals)) / problem.table.n_rows
    return (
        share
        if share < 0.5 and step_cost(problem) > 1.3 * PYTHON + problem.table.work.call
        else 1.0
    )
