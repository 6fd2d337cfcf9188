"""The two methods behind `train`, each from a formulation to an outcome in the user's units."""

from collections.abc import Callable

import jax
import numpy as np

from jaxlr import limits
from jaxlr.fitting.formulation import Formulation
from jaxlr.fitting.progress import Report
from jaxlr.fitting.units import with_centred_intercepts
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Params
from jaxlr.solver.firth import with_firth
from jaxlr.solver.outcome import Outcome
from jaxlr.solver.problem import Problem, measure_by_hand
from jaxlr.solver.separation import Diagnosis, diagnose
from jaxlr.solver.solver import Watch, gap_at, minimize
from jaxlr.solver.spans import least_norm
from jaxlr.solver.witnesses import MEASURES
from jaxlr.storage.memory import in_memory


def validator(formulation: Formulation, rows: Batch | None) -> Callable[[np.ndarray], float] | None:
    """The held-out log-loss of a packed point."""
    if rows is None:
        return None
    scaling, schema = formulation.units
    table = in_memory(rows, len(formulation.dataset.class_totals), scaling)

    def validate(point: np.ndarray) -> float:
        coef, intercept = unpack(point)
        return float(
            measure_by_hand(table, pack(Params(schema.with_averages(coef), intercept))).value
        )

    return validate


def by_solver(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """The default solver's outcome, in the user's units."""
    options, divisor, columns = formulation.options, formulation.divisor, None
    if callable(options.gradient):
        from jaxlr.fitting.first_order import literal_units, with_users_gradient

        formulation = literal_units(formulation)
        problem = with_users_gradient(formulation, formulation.problem(options.l2, options.l1))
    else:
        problem = formulation.problem(options.l2, options.l1)
        problem = problem._replace(measure=MEASURES[options.gradient or "manual"])
    if options.firth:
        if problem.shape != problem.shape[-1:] or problem.shape[0] > limits.MOST_HESSIAN_ROWS:
            raise ValueError(
                f"firth needs two classes and under {limits.MOST_HESSIAN_ROWS:,} terms"
            )
        problem, columns = with_firth(problem, formulation.units.scaling.scale)
    start = init and problem.centred(
        formulation.admissible(formulation.units.from_user(init), problem.penalty)
    )
    stopping = options.stopping
    if stopping.min_improvement:
        stopping = stopping._replace(min_improvement=stopping.min_improvement * divisor)
    shown = None if report is None else lambda step, value: report(step, value / divisor)
    watch = Watch(validator(formulation, held_out), options.record_params, shown)

    outcome = minimize(problem, start, stopping, watch)
    if columns is None:
        outcome, diagnosis = _diagnosed(problem, outcome, stopping.epochs is None)
    else:
        diagnosis = Diagnosis(columns if columns.null.size else None)
    history = outcome.history._replace(loss=outcome.history.loss / divisor)
    outcome = outcome._replace(loss=outcome.loss / divisor, history=history)
    return _in_user_units(formulation, outcome), diagnosis


def by_optimizer(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """An optimizer's outcome, in the user's units."""
    from jaxlr.fitting.first_order import literal_units, run_optimizer

    literal, options = literal_units(formulation), formulation.options
    problem = formulation.problem(options.l2, options.l1)
    start = np.zeros(problem.shape) if init is None else literal.units.from_user(init)

    def point_of(params: Params) -> np.ndarray:
        return problem.centred(formulation.units.from_user(params))

    def gap(params: Params, tol: float) -> float:
        with jax.enable_x64(True):
            return gap_at(problem, point_of(literal.units.to_user(params)), tol)

    start = literal.admissible(start, problem.penalty)
    outcome = run_optimizer(literal, start, problem.value_floor, gap, held_out, report)
    outcome = _in_user_units(literal, outcome)
    if outcome.status != "converged":
        return outcome, Diagnosis()
    point = point_of(outcome.params)
    optimal = outcome._replace(params=unpack(point), loss=problem.evaluate(point).value)
    optimal, diagnosis = _diagnosed(problem, optimal, False)
    params = formulation.units.to_user(optimal.params, outcome.params.coef.dtype.type)
    return optimal._replace(params=params, loss=optimal.loss / formulation.divisor), diagnosis


def _diagnosed(problem: Problem, outcome: Outcome, unlimited: bool) -> tuple[Outcome, Diagnosis]:
    """Looks for separation and dependent columns, and of equally good optima picks the least."""
    converged = outcome.status == "converged"
    if not (
        converged or outcome.status == "stalled" or (unlimited and outcome.status == "max_steps")
    ):
        return outcome, Diagnosis()
    point = problem.centred(pack(outcome.params))
    diagnosis = diagnose(problem, point, outcome.loss, converged)
    if diagnosis.dependent is not None:
        point = least_norm(problem, point, outcome.loss, diagnosis.dependent)
    status = outcome.status if diagnosis.separated is None else "separated"
    return outcome._replace(params=unpack(point), status=status), diagnosis


def _in_user_units(formulation: Formulation, outcome: Outcome) -> Outcome:
    units, history = formulation.units, outcome.history
    dtype = np.float32 if formulation.dataset.census.single_precision else np.float64
    history = history._replace(params=history.params and units.stack_to_user(history.params, dtype))
    params = units.to_user(outcome.params, dtype)
    if formulation.options.l1 and outcome.status == "converged":
        params = with_centred_intercepts(params)
    return outcome._replace(params=params, history=history)
