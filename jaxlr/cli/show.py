"""`jaxlr show`: what a model file holds."""

from argparse import Namespace

from jaxlr.cli import report
from jaxlr.fitting.model_file import load_with_metadata


def run(args: Namespace) -> int:
    """Runs the command."""
    fit, remembered = load_with_metadata(args.model)
    if args.json:
        report.show(remembered | report.model_data(fit) | {"warnings": fit.notes})
    else:
        facts = list(report.model_facts(fit, "", remembered))
        facts += [("Note", note) for note in (*remembered.get("notes", ()), *fit.notes)]
        report.show(report.as_lines(facts, report.coefficient_sections(fit)))
    return 0
