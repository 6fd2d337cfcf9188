"""The two methods behind `train`, each from a formulation to an outcome in the user's units."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from jaxlr import limits
from jaxlr.fitting.diagnosis import Diagnosis, diagnose
from jaxlr.fitting.formulation import Formulation
from jaxlr.fitting.options import Options
from jaxlr.fitting.progress import Report
from jaxlr.fitting.units import with_centred_intercepts
from jaxlr.model.compiling import may_have_accelerator, without_mesh
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Params
from jaxlr.solver import costs
from jaxlr.solver.firth import firth_iterates, with_firth
from jaxlr.solver.history import run_until_stopped
from jaxlr.solver.optimum import iterates, optimum
from jaxlr.solver.outcome import Outcome
from jaxlr.solver.problem import Problem, loss_and_gradient
from jaxlr.solver.spans import dependent_columns, least_norm
from jaxlr.solver.verdict import TOLERANCE, Goal, Iterate
from jaxlr.storage.memory import HostTable
from jaxlr.storage.threads import single_threaded_blas


@contextmanager
def fitting_scope() -> Iterator[None]:
    """The settings that a fit runs under. A trial step may overflow, and is then shortened."""
    with single_threaded_blas(), without_mesh(), np.errstate(all="ignore"):
        yield


def placed(formulation: Formulation) -> Formulation:
    """The same, with its rows where `jit` says that the default solver should sum them."""
    options, dataset = formulation.options, formulation.dataset
    if options.optimizer is not None or options.jit is False:
        return formulation
    is_large = costs.step_cost(formulation.problem(0.0, 0.0)) > costs.ACCELERATOR
    if not (options.jit or (is_large and may_have_accelerator())):
        return formulation
    from jaxlr.storage.devices import on_device

    table = on_device(dataset.table, cpu_too=bool(options.jit))
    return formulation._replace(dataset=dataset._replace(table=table))


def validator(formulation: Formulation, rows: Batch | None) -> Callable[[np.ndarray], float] | None:
    """The held-out log-loss of a packed point."""
    if rows is None:
        return None
    scaling, schema = formulation.units
    table = HostTable(rows, len(formulation.dataset.class_totals)).scaled(scaling)

    def validate(point: np.ndarray) -> float:
        coef, intercept = unpack(point)
        extended = pack(Params(schema.with_averages(coef), intercept))
        return float(table.total(loss_and_gradient, extended, None).value)

    return validate


def by_solver(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """The default solver's outcome, in the user's units."""
    formulation, problem = _with_gradient(formulation)
    options, divisor, dependent = formulation.options, formulation.divisor, None
    if options.firth:
        if problem.shape != problem.shape[-1:] or problem.shape[0] > limits.MAX_HESSIAN_ROWS:
            raise ValueError(f"firth needs two classes and under {limits.MAX_HESSIAN_ROWS:,} terms")
        dependent = dependent_columns(problem)
        problem = with_firth(problem, formulation.units.scaling.scale, dependent)
    start, stopping = None, options.stopping
    if init is not None:
        start = formulation.admissible(formulation.units.from_user(init), problem.penalty)
        start = problem.penalty.centred(start)
    if stopping.min_improvement:
        stopping = stopping._replace(min_improvement=stopping.min_improvement * divisor)
    points = _iterates(problem, options, start)
    shown = None if report is None else lambda step, value: report(step, value / divisor)
    validate = validator(formulation, held_out)
    outcome, last = run_until_stopped(points, stopping, validate, options.record_params, shown)

    diagnosis = Diagnosis(dependent)
    if outcome.status in ("converged", "separated") and not options.firth:
        diagnosis = diagnose(formulation, problem, last)
        outcome = _shared_evenly(problem, outcome, diagnosis, Goal.of(options.tol).tol)
    history = outcome.history._replace(loss=outcome.history.loss / divisor)
    outcome = outcome._replace(loss=outcome.loss / divisor, history=history)
    return _in_user_units(formulation, outcome, np.float64), diagnosis


def _with_gradient(formulation: Formulation) -> tuple[Formulation, Problem]:
    """The problem with the gradient that was asked for, and the units that this needs."""
    options = formulation.options
    if callable(options.gradient):
        from jaxlr.fitting.first_order import literal_units, with_users_gradient

        literal = literal_units(formulation)
        return literal, with_users_gradient(literal, literal.problem(options.l2, options.l1))
    problem = formulation.problem(options.l2, options.l1)
    if options.gradient in (None, "manual"):
        return formulation, problem
    from jaxlr.solver.autodiff import autodiff_pass, compared_pass

    return formulation, problem._replace(
        measure=compared_pass if options.gradient == "both" else autodiff_pass
    )


def _iterates(problem: Problem, options: Options, start: np.ndarray | None) -> Iterator[Iterate]:
    goal = Goal.of(options.tol)
    if options.firth:
        return firth_iterates(problem, goal, start)
    if problem.table.work.compiles and costs.hessian_cost(problem) < costs.COMPILED_LOOP:
        from jaxlr.solver.traceable import in_one_call

        if points := in_one_call(problem, goal, start):
            return iter(points)
    # These two rules stop on the way, so no part of the way may be skipped.
    is_watched = options.patience is not None or options.min_improvement is not None
    return iterates(problem, goal, start, shortcuts=not is_watched)


def by_optimizer(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """An optimizer's outcome, in the user's units. The default solver proves how near it is."""
    from jaxlr.fitting.first_order import literal_units, run_optimizer, tolerance_of

    literal, options, units = literal_units(formulation), formulation.options, formulation.units
    problem, tol = formulation.problem(options.l2, options.l1), tolerance_of(formulation)
    dtype = np.float32 if formulation.dataset.stats.single_precision else np.float64
    # Separation can take the objective to 0, where no relative tolerance would ever be met.
    floor = formulation.dataset.lightest * bool(problem.may_separate)
    best = cache(lambda: optimum(problem, Goal(min(tol, TOLERANCE) / 10, False)))

    def as_returned(params: Params) -> np.ndarray:
        point = problem.penalty.centred(units.from_user(params))
        return units.from_user(units.to_user(unpack(point), dtype))

    def gap_at(params: Params, tol: float) -> float:
        point = as_returned(literal.units.to_user(params))
        return min(1000, _above(problem, point, best(), floor)[1] / tol)

    start = np.zeros(problem.shape) if init is None else literal.units.from_user(init)
    start = literal.admissible(start, problem.penalty)
    outcome = run_optimizer(literal, start, floor, gap_at, held_out, report)
    reached, outcome = (
        literal.units.to_user(outcome.params),
        _in_user_units(literal, outcome, dtype),
    )
    if outcome.status != "converged":
        return outcome, Diagnosis()
    point, diagnosis = as_returned(reached), diagnose(formulation, problem, best())
    loss, gap = _above(problem, point, best(), floor)
    outcome = outcome._replace(params=unpack(point), loss=loss, gap=gap)
    if best().status == "separated":
        outcome = outcome._replace(status="separated", gap=None)
    outcome = _shared_evenly(problem, outcome, diagnosis, tol)
    params = units.to_user(outcome.params, dtype)
    return outcome._replace(
        params=params, loss=float(outcome.loss / formulation.divisor)
    ), diagnosis


def _above(problem: Problem, point: np.ndarray, best: Iterate, floor: float) -> tuple[float, float]:
    """The objective at a point, and its relative gap by the proof at the solver's best one."""
    at = problem.evaluate(point)
    # The slope still shows a difference that is lost in the rounding of the two values.
    by_slope = np.vdot(problem.penalty.pseudo_gradient(point, at.gradient), point - best.point) / 2
    above = max(0, at.value - best.at.value, min(by_slope, 1e-15 * at.value))
    if best.status == "converged" and best.certificate:
        return float(at.value), float((above + best.certificate.gap) / at.value)
    return float(at.value), above / (at.value + floor) if best.status else math.inf


def _shared_evenly(problem: Problem, outcome: Outcome, diagnosis: Diagnosis, tol: float) -> Outcome:
    """Of the equally good points that dependent columns offer, the least."""
    if diagnosis.dependent is None:
        return outcome
    point = least_norm(problem, pack(outcome.params), diagnosis.dependent)
    loss = float(problem.evaluate(point).value)
    rise = max(0.0, loss / outcome.loss - 1)
    if not (outcome.gap or 0) + rise <= tol:
        return outcome
    return outcome._replace(params=unpack(point), loss=loss, gap=outcome.gap and outcome.gap + rise)


def _in_user_units(formulation: Formulation, outcome: Outcome, dtype: type) -> Outcome:
    units, history = formulation.units, outcome.history
    history = history._replace(params=history.params and units.stack_to_user(history.params, dtype))
    params = units.to_user(outcome.params, dtype)
    if formulation.options.l1 and outcome.status == "converged":
        params = with_centred_intercepts(params)
    return outcome._replace(params=params, history=history)
