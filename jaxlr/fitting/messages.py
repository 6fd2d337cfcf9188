"""The warnings of `train`. Each names the cause and the remedy."""

from collections.abc import Iterator

import numpy as np

from jaxlr.data.encoding import Encoder
from jaxlr.errors import (
    ConvergenceWarning,
    DependenceWarning,
    GradientWarning,
    Remedy,
    SeparationWarning,
    listing,
)
from jaxlr.fitting.diagnosis import Diagnosis
from jaxlr.fitting.options import Options
from jaxlr.solver.outcome import Outcome

_HARD_DATA = "mark codes such as 1e30 as missing, drop nearly dependent columns, or raise tol"


def warnings_for(
    outcome: Outcome, diagnosis: Diagnosis, encoder: Encoder, options: Options
) -> Iterator[Warning]:
    """What the user must be told about a run."""
    if outcome.status == "separated":
        yield _separation(diagnosis, encoder)
    elif message := _shortfall(outcome, options):
        yield ConvergenceWarning(message)
    if diagnosis.dependent is not None:
        terms = [*encoder.schema.stored_terms, encoder.schema.intercept_name]
        names = listing((terms[j] for j in np.flatnonzero(diagnosis.dependent.columns)), 24)
        yield DependenceWarning(
            f"the columns {names} are constant or linearly dependent, so their coefficients are "
            "not unique, although the probabilities are; drop the redundant ones, or set l2 above 0"
        )
    if (ratios := outcome.history.disagreement) is None:
        return
    whose = "your gradient function" if callable(options.gradient) else "the manual gradient"
    if (wrong := ratios > 1).any():
        yield GradientWarning(
            f"{whose} and autodiff disagree by {ratios[wrong][0]:.3g} times the rounding bound in "
            f"epoch {wrong.argmax() + 1}; jaxlr.check.check_gradient names the entry and the cause"
        )
    elif (unresolved := np.isnan(ratios)).any():
        yield GradientWarning(
            f"rounding could hide an error of 1% in {whose} in epoch {unresolved.argmax() + 1}, "
            "so autodiff does not confirm it; use float64, or smaller batches"
        )


def search_warnings(name: str, short: np.ndarray) -> Iterator[Warning]:
    """`short` holds the candidates of a penalty search for which a fit did not converge."""
    if len(short):
        yield ConvergenceWarning(
            f"the search did not converge for {len(short)} of its values of {name}, from "
            f"{short.max():.3g} to {short.min():.3g}, so their scores may be wrong; {_HARD_DATA}"
        )


def _separation(diagnosis: Diagnosis, encoder: Encoder) -> Warning:
    assert diagnosis.separated is not None and diagnosis.classes is not None
    classes = listing(encoder.classes[diagnosis.classes])
    if not len(diagnosis.separated):
        return SeparationWarning(
            f"no finite optimum exists, because the classes {classes} have no weight and so are "
            "separated from the rest; leave them, and any rows of theirs, out"
        )
    terms = listing((encoder.schema.stored_terms[j] for j in diagnosis.separated), 12)
    if len(diagnosis.classes) == len(encoder.classes):
        what = f"the classes {classes} are {'completely ' * diagnosis.complete}separated"
    else:
        subject = "class {} is" if len(diagnosis.classes) == 1 else "classes {} are"
        what = f"the {subject.format(classes)} separated from the others"
    return SeparationWarning(
        f"no finite optimum exists: {what} by {terms}, so those coefficients would grow without "
        "limit",
        "set l2 above 0",
        *[Remedy("firth", True)] * (len(encoder.classes) == 2),
    )


def _shortfall(outcome: Outcome, options: Options) -> str | None:
    epochs, own_solver = len(outcome.history.loss), options.optimizer is None
    scaling = "" if options.standardize else " standardize the columns,"
    rate = f"learning rate,{scaling} or use the default solver"
    if outcome.status == "diverged":
        start, ending = outcome.history.loss[0], f"to {outcome.loss:.6g}"
        ending = ending if outcome.loss > start else "out of range"
        return f"training diverged: the loss went from {start:.6g} {ending}; lower the {rate}"
    if outcome.status == "stalled" and not (own_solver and options.tol == 0):
        unproved = f"rounding leaves the optimum unproved; {_HARD_DATA}"
        cause = unproved if own_solver else f"no step lowers the loss; raise the {rate}"
        return f"training stalled after {epochs:,} epochs: {cause}"
    if outcome.status == "max_steps" and options.tol != 0:
        remedy = "raise epochs or l2" if own_solver else f"raise epochs, tune the {rate}"
        return (
            f"training did not converge in {epochs:,} epochs; {remedy} (a tol of 0 silences this)"
        )
    return None
