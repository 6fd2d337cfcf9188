"""`jaxlr evaluate`: a saved model's scores on a labelled file."""

from argparse import Namespace
from collections.abc import Iterable

from jaxlr.cli import pictures, report
from jaxlr.cli.applying import Application, SparseApplication, open_application
from jaxlr.cli.files import require_safe
from jaxlr.cli.labelled import Roles, sparse_roles
from jaxlr.data.chunks import Given
from jaxlr.data.factors import UNKNOWN, items, match
from jaxlr.errors import listing
from jaxlr.fitting.evaluation import find_outcomes, score
from jaxlr.readers.conversion import Rule
from jaxlr.readers.records import find_names


def run(args: Namespace) -> int:
    """Runs the command."""
    require_safe(pictures.existing(args.plots), [args.model, args.file])
    application = open_application(args)
    fit, (roles, parts) = application.fit, _labelled_parts(application, args)
    outcomes = (find_outcomes(fit, part, args.unseen) for part in parts)
    scores = score(outcomes, fit.classes, args.threshold)
    with pictures.saving(args.plots, scores):
        title = f"Scores on {scores.outcomes.rows:,} rows of {args.file}"
        title += f", weighted by {roles.weights}" * bool(roles.weights)
        title += f", at threshold {args.threshold:g}" * (args.threshold != 0.5)
        if skipped := scores.outcomes.skipped:
            title += f"; {skipped:,} more lack a value or a label"
    data = roles._asdict() | {"threshold": args.threshold}
    report.show(
        data | report.scores_data(scores) if args.json else [title, *report.scores_lines(scores)]
    )
    return 0


def _labelled_parts(
    application: Application | SparseApplication, args: Namespace
) -> tuple[Roles, Iterable[Given]]:
    if isinstance(application, SparseApplication):
        return sparse_roles(args), [Given(application.X, application.y)]
    roles, classes = _roles(application, args), items(application.fit.classes)
    others = {roles.target: Rule("level", known=classes, categorical=True)}
    if roles.weights:
        others[roles.weights] = Rule("number")
    features = application.features(list(others))
    if used := others.keys() & features:
        raise ValueError(f"the target and the weights cannot be features, as {listing(used)} is")
    return roles, map(roles.split, application.chunks(features, others))


def _roles(application: Application, args: Namespace) -> Roles:
    """As given, or as in training. Failing both, the target is the only column left over."""
    names, remembered = application.names, application.remembered
    weights = args.weights or remembered.get("weights")
    if not args.weights and weights and match([weights], names) == [UNKNOWN]:
        weights = None
    weights = weights and find_names([weights], names)[0]
    if target := args.target or remembered.get("target"):
        return Roles(find_names([target], names)[0], weights)
    schema = application.fit.schema
    spare = set(names) - {weights, *(application.features([]) if schema.named else schema.names)}
    if len(spare) != 1:
        raise ValueError("name the column that holds the true labels with --target")
    return Roles(spare.pop(), weights)
