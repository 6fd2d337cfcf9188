"""`jaxlr predict`: one output row for each input row, in bounded memory."""

import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxlr.cli import report
from jaxlr.cli.applying import Application, SparseApplication, open_application
from jaxlr.cli.files import require_safe
from jaxlr.cli.labelled import row_numbers, sparse_roles
from jaxlr.cli.messages import tell
from jaxlr.data.factors import items
from jaxlr.errors import listing, printable
from jaxlr.fitting.atomic import replacing
from jaxlr.fitting.prediction import choose_classes, predict_logits, to_probabilities
from jaxlr.fitting.result import Fit
from jaxlr.readers.cells import number
from jaxlr.readers.conversion import Rule
from jaxlr.readers.raw import Block
from jaxlr.readers.records import find_names

Parts = Iterable[tuple[Any, Any, pd.DataFrame]]  # Features, offsets, and columns to carry along.

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def run(args: Namespace) -> int:
    """Runs the command."""
    output = None if args.output == "-" else args.output
    require_safe([output], [args.model, args.file])
    application, counts = open_application(args), Counter(rows=0, blank=0)
    if isinstance(application, SparseApplication):
        sparse_roles(args)
        parts = _sparse_parts(application, args.id)
    else:
        parts = _table_parts(application, args)
    frames = _predictions(application.fit, parts, args, counts)
    with replacing(output) if output else nullcontext(sys.stdout.buffer) as stream:
        if args.json and not output:
            _write_json(frames, application.fit.classes, stream)
        else:
            _write_csv(frames, stream, to_file=bool(output))
    if counts["blank"]:
        tell(f"{counts['blank']:,} of {counts['rows']:,} rows lack values, so have no prediction")
    if output and args.json:
        report.show({"output": output, **counts})
    elif output:
        tell(f"wrote {counts['rows']:,} rows to {output}")
    return 0


def _predictions(
    fit: Fit, parts: Parts, args: Namespace, counts: Counter[str]
) -> Iterator[pd.DataFrame]:
    classes = items(fit.classes)
    heads = [f"p_{label}" for label in classes]
    for X, offset, ids in parts:
        if clashes := {"prediction", *heads}.intersection(ids):
            raise ValueError(f"--id cannot carry {listing(clashes)}, which the output has already")
        z = predict_logits(fit, X, offset=offset, unseen=args.unseen)
        chosen = choose_classes(z, args.threshold)
        result = pd.DataFrame(to_probabilities(z, fit.params.coef.dtype), ids.index, heads)
        labels = pd.Index(classes, dtype=object, tupleize_cols=False)
        predicted = pd.Series(pd.Categorical.from_codes(chosen, labels), ids.index)
        result.insert(0, "prediction", predicted)
        counts.update(rows=len(z), blank=int((chosen < 0).sum()))
        yield pd.concat([ids, result], axis=1)


def _sparse_parts(application: SparseApplication, ids: list[str]) -> Parts:
    labels = application.y.to_frame()
    return [(application.X, None, labels[find_names(ids, list(labels))])]


def _table_parts(application: Application, args: Namespace) -> Parts:
    """Each chunk, and its carried columns as written. Those that the model uses are read twice."""
    carried = list(dict.fromkeys(find_names(args.id, application.names)))
    offset = application.column("offset", args, application.fit.settings.has_offset)
    numbers = {offset: Rule("number")} if offset else {}
    features = application.features([*carried, *numbers])
    verbatim = dict.fromkeys(carried, Rule("verbatim"))
    frames = _telling_gaps(application, features, verbatim | numbers)
    pairs: Iterable[tuple[pd.DataFrame, pd.DataFrame]] = ((frame, frame) for frame in frames)
    if verbatim.keys() & {*features, *numbers}:
        pairs = zip(frames, application.read(verbatim), strict=True)
    return (
        (frame[features], offset and row_numbers(frame[offset], "offset"), written[carried])
        for frame, written in pairs
    )


def _telling_gaps(
    application: Application, features: list[str], others: dict[str, Rule]
) -> Iterator[pd.DataFrame]:
    """The chunks, and a warning if any line of the file is in none of them."""
    raw, unanswered = application.raw, pd.Index([], dtype=int)

    def blocks(rows: int | None) -> Iterator[Block]:
        nonlocal unanswered
        for block in raw.blocks(rows):
            unanswered = unanswered.append(block.index)
            yield block

    for frame in application._replace(raw=raw._replace(blocks=blocks)).chunks(features, others):
        unanswered, unit = unanswered.difference(frame.index, sort=False), frame.index.name
        yield frame
    if len(empty := unanswered.difference(application.options.skip_lines)):
        tell(f"warning: empty rows, from {unit} {empty[0]} on, get no output row")


def _write_csv(frames: Iterable[pd.DataFrame], stream: IO[bytes], to_file: bool) -> None:
    def harmless(cell: Any) -> Any:
        """A quote before text that a spreadsheet would compute. A terminal gets no controls."""
        if not isinstance(cell, str):
            return cell
        if _FORMULA.match(cell) and number(cell.strip(), ".") is None:
            cell = f"'{cell}"
        return cell if to_file else _CONTROL.sub(lambda found: printable(found[0]), cell)

    for count, frame in enumerate(frames):
        texts = {
            name: c.map(harmless, "ignore") for name, c in frame.items() if c.dtype.kind == "O"
        }
        safe = pd.DataFrame({**frame, **texts}).rename(columns=harmless)
        stream.write(safe.to_csv(header=not count, index=False, lineterminator="\n").encode())


def _write_json(frames: Iterable[pd.DataFrame], classes: np.ndarray, stream: IO[bytes]) -> None:
    before = f'{{"classes": {report.as_json(classes)}, "rows": [\n'
    for frame in frames:
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        stream.write((before + ",\n".join(map(report.as_json, rows))).encode())
        before = ",\n"
    stream.write(b"\n]}\n")
