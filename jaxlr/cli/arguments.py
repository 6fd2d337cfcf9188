"""The commands and their options. A flag is named after the library's keyword."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from jaxlr.errors import printable

_TABLE = "delimited text, xlsx, Parquet, ARFF, LIBSVM, Stata, SPSS or SAS; - reads standard input"
# As in CSV, except that a line break is part of a name.
_ITEM = re.compile(r'"((?:[^"]|"")*)"(?=,|\Z)|([^,]+)')


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxlr: error: {printable(message)}; see {self.prog} --help\n")


class _Items(argparse.Action):
    """Takes `--flag a b`, `--flag a,b` and `--flag a --flag b` alike."""

    def __call__(self, _: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        found = (item for value in values for item in _ITEM.findall(value))
        items = [bare or quoted.replace('""', '"') for quoted, bare in found]
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), *items])


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that is slow."""

    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        from importlib import metadata

        print(f"jaxlr {metadata.version('jaxlr')}")
        parser.exit()


def penalty(text: str) -> float | str | list[float]:
    """A number, "cv", or candidates with commas between them."""
    if text == "cv":
        return text
    return list(map(float, text.split(","))) if "," in text else float(text)


def share(text: str) -> float:
    """A number from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} does not lie between 0 and 1")
    return float(text)


def level(text: str) -> float:
    """A confidence level."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} does not lie between 0 and 1; for 90%, write 0.9")
    return float(text)


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    root = _Parser(prog="jaxlr", description="Logistic regression, from a table to predictions.")
    root.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = root.add_subparsers(dest="command", required=True)
    for name, purpose, groups in (
        (
            "train",
            "fit a model to a table, score it and save it",
            (_columns, _terms, _objective, _method, _results, _reading),
        ),
        (
            "predict",
            "write a prediction for every row of a table",
            (_applying, _predictions, _reading),
        ),
        ("evaluate", "score a saved model on a labelled table", (_applying, _scoring, _reading)),
        ("show", "describe a saved model", (_model,)),
        (
            "check",
            "compare the hand-derived gradient with autodiff on a table",
            (_columns, _reading),
        ),
    ):
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        command.add_argument("--json", action="store_true", help="print JSON, for programs")
        for add in groups:
            add(command)
    return root


def _group(command: argparse.ArgumentParser, title: str) -> tuple[Callable, Callable]:
    """Functions that add an option with one value, and one with several."""
    add = command.add_argument_group(title).add_argument
    return add, partial(add, action=_Items, nargs="+", metavar="COLUMN", default=())


def _columns(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", nargs="?", metavar="FILE", help=f"{_TABLE} (default: Iris)")
    add, add_list = _group(command, "columns and rows")
    add("--target", metavar="COLUMN", help="the column to predict")
    add_list("--features", help="use exactly these columns")
    add_list("--drop", help="leave these columns out")
    add_list("--categorical", help="columns whose numbers are categories")
    add_list(
        "--reference", metavar="COLUMN=LEVEL", help="the level to compare a column's others to"
    )
    add("--positive", metavar="LABEL", help="the positive one of two classes (default: the later)")
    add("--weights", metavar="COLUMN", help="how much each row counts")
    add(
        "--weight-kind",
        choices=("counts", "sampling"),
        help="copies of a row, or survey weights (default: counts if all are whole numbers)",
    )
    add(
        "--missing",
        choices=("error", "drop", "impute"),
        default="error",
        help="on missing values: stop (default), drop the row, or use the median or a new level",
    )
    add("--seed", type=int, default=0, help="for every random choice (default: 0)")


def _terms(command: argparse.ArgumentParser) -> None:
    add, _ = _group(command, "the model")
    add("--formula", help="such as 'low ~ age * smoke + log(lwt)'; it names the target too")
    add("--trials", metavar="COLUMN", help="for grouped rows: the target counts successes in these")
    add("--offset", metavar="COLUMN", help="added to the log-odds, for two classes")


def _objective(command: argparse.ArgumentParser) -> None:
    add, _ = _group(command, "objective")
    add(
        "--l2",
        type=penalty,
        help="a number, cv, or a,b,c to choose from (default: 1/n); 0 adds standard errors",
    )
    add("--l1", type=penalty, help="likewise, for sparse coefficients; makes the default of --l2 0")
    add("--firth", action="store_true", help="Firth's bias-reduced fit, for two classes")
    add("--folds", type=int, help="for choosing a penalty (default: 5)")
    add("--class-weight", choices=("balanced",), help="give every class the same total weight")
    add("--no-standardize", dest="standardize", action="store_false", help="penalise in raw units")
    add("--no-intercept", dest="intercept", action="store_false", help="fit no intercept")


def _method(command: argparse.ArgumentParser) -> None:
    add, _ = _group(command, "method (the default solver needs none of these)")
    add("--optimizer", metavar="NAME", help="sgd, or one of optax's: adam, lbfgs, rmsprop, ...")
    add("--learning-rate", type=float, metavar="RATE", help="default: 0.1; alone, it selects sgd")
    add("--epochs", type=int, help="the most epochs to run")
    add("--batch-size", type=int, metavar="ROWS", help="rows in a minibatch (default: all)")
    add("--tol", type=float, help="what counts as converged; 0 runs exactly --epochs")
    add("--gradient", choices=("manual", "autodiff", "both"), help="which gradient to compute")
    add("--stream", action="store_true", help="read CSV or Parquet in passes, in bounded memory")


def _results(command: argparse.ArgumentParser) -> None:
    add, _ = _group(command, "results")
    add("--model", metavar="OUT", help="where to save the model")
    add("--test-size", type=share, default=0.2, metavar="SHARE", help="to hold out (default: 0.2)")
    add("--plots", metavar="FOLDER", help="where to save plots")
    add("--report", metavar="OUT", help="where to write the report with its plots, as one web page")
    add("--threshold", type=share, metavar="P", help="for the positive class; saved (default: 0.5)")
    add("--level", type=level, help="of the confidence intervals (default: 0.95)")
    add("--clusters", metavar="COLUMN", help="rows that belong together, for errors and hold-out")
    add(
        "--cov",
        choices=("classical", "robust", "sampling"),
        help="the kind of standard errors (default: classical, or sampling for such weights)",
    )


def _model(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a file from jaxlr train or jaxlr.save")


def _applying(command: argparse.ArgumentParser) -> None:
    _model(command)
    command.add_argument("file", metavar="FILE", help=_TABLE)
    add, _ = _group(command, "deciding")
    add(
        "--threshold",
        type=share,
        metavar="P",
        help="for the positive class (default: as in training, or 0.5)",
    )
    add("--offset", metavar="COLUMN", help="added to the log-odds (default: as in training)")
    add(
        "--unseen",
        choices=("error", "average"),
        default="error",
        help="on a level that training did not see: stop (default), or use the mean effect",
    )
    add(
        "--missing",
        choices=("drop",),
        help="pass over rows with missing values (default: do as training did)",
    )


def _predictions(command: argparse.ArgumentParser) -> None:
    add, add_list = _group(command, "results")
    add("--output", "-o", metavar="OUT", help="where to write the CSV (default: standard output)")
    add_list("--id", help="columns to carry along")


def _scoring(command: argparse.ArgumentParser) -> None:
    add, _ = _group(command, "scoring")
    add("--target", metavar="COLUMN", help="the true labels (default: as in training)")
    add("--weights", metavar="COLUMN", help="how often each row counts (default: as in training)")
    add("--trials", metavar="COLUMN", help="for grouped rows (default: as in training)")
    add("--level", type=level, help="of the interval for the AUC (default: 0.95)")
    add("--plots", metavar="FOLDER", help="where to save plots")


def _reading(command: argparse.ArgumentParser) -> None:
    add, add_list = _group(command, "reading the file (an error names the one that it needs)")
    add_list("--missing-values", "--na-values", metavar="TEXT", help="markers of missing values")
    if command.get_default("seed") is not None:  # A saved model has settled its levels.
        add_list("--keep-levels", metavar="TEXT", help="texts such as NA that are real levels")
    add("--case", choices=("merge", "keep"), help="for levels that differ only in case or a last .")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--separator", type=lambda text: text.replace("\\t", "\t"), help=r"one character, or \t")
    add("--encoding", help="if it is neither Unicode nor a Windows code page")
    add("--header", type=int, metavar="LINE", help="the line with the column names, or 0 for none")
    add_list("--names", metavar="NAME", help="a new name for every column")
    add_list("--skip-lines", metavar="LINE", help="lines that are not data, such as totals")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the one with a table)")
