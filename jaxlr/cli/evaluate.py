"""`jaxlr evaluate`: a saved model's scores on a labelled file."""

from argparse import Namespace
from collections.abc import Iterable

from jaxlr.cli import pictures, report
from jaxlr.cli.applying import Application, SparseApplication, open_application
from jaxlr.cli.files import require_safe, writing
from jaxlr.cli.labelled import Roles, sparse_roles
from jaxlr.cli.messages import tell
from jaxlr.data.chunks import Given
from jaxlr.data.factors import UNKNOWN, items, match
from jaxlr.fitting.evaluation import find_outcomes, score
from jaxlr.readers.conversion import Rule
from jaxlr.readers.records import find_names


def run(args: Namespace) -> int:
    """Runs the command."""
    require_safe(pictures.check_outputs(args), [args.model, args.file])
    application = open_application(args)
    fit, (roles, parts) = application.fit, _labelled_parts(application, args)
    args.clusters = application.remembered.get("clusters")
    if args.level and (len(fit.classes) > 2 or args.clusters):
        needs = "independent rows" if args.clusters else "two classes"
        raise ValueError(f"--level is that of the AUC's interval, which needs {needs}")
    outcomes = (find_outcomes(fit, part, args.unseen) for part in parts)
    scores = score(outcomes, fit.classes, args.threshold)
    if args.plots:
        drawn = pictures.draw(*pictures.of_scores(scores))
        with writing(pictures.as_files(drawn, args.plots)):
            tell(f"saving {len(drawn)} plots in {args.plots}")
    title = f"Scores on {scores.outcomes.rows:,} rows of {args.file}"
    title += f", weighted by {roles.weights}" * bool(roles.weights)
    if skipped := scores.outcomes.skipped:
        title += f"; {skipped:,} more lack a value or a label"
    if args.json:
        report.show(roles._asdict() | report.scores_data(scores, args))
    else:
        report.show(report.as_lines([], report.scores_sections(title, scores, args)))
    return 0


def _labelled_parts(
    application: Application | SparseApplication, args: Namespace
) -> tuple[Roles, Iterable[Given]]:
    if isinstance(application, SparseApplication):
        return sparse_roles(args), [Given(application.X, application.y)]
    roles, classes = _roles(application, args), items(application.fit.classes)
    others = dict.fromkeys(filter(None, roles), Rule("number"))
    if not roles.trials:
        others[roles.target] = Rule("level", known=classes, categorical=True)
    features = application.features(list(others))
    roles.require_distinct(features)
    return roles, map(roles.split, application.chunks(features, others))


def _roles(application: Application, args: Namespace) -> Roles:
    """As given, or as in training. Failing both, the target is the only column left over."""
    fit, names, remembered = application.fit, application.names, application.remembered
    weights = args.weights or remembered.get("weights")
    if not args.weights and weights and match([weights], names) == [UNKNOWN]:
        weights = None
    others = (
        weights and find_names([weights], names)[0],
        application.column("offset", args, fit.settings.has_offset),
        application.column("trials", args, fit.settings.has_trials),
    )
    response = fit.response if fit.response in names else None
    if target := args.target or remembered.get("target") or response:
        return Roles(find_names([target], names)[0], *others)
    spare = set(names) - {*others, *(application.features([]) if fit.schema.named else fit.inputs)}
    if len(spare) != 1 or fit.response:
        raise ValueError("name the column that holds the true labels with --target")
    return Roles(spare.pop(), *others)
