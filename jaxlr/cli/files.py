"""The files that a command reads and writes."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxlr.fitting.atomic import replacing
from jaxlr.readers.options import ReadOptions, checked_options

_READING = (
    "missing_values",
    "keep_levels",
    "case",
    "decimal",
    "separator",
    "encoding",
    "names",
    "sheet",
)


def reading_options(args: Namespace) -> ReadOptions:
    """The options that concern the file as a whole."""
    given = {name: value for name in _READING if (value := getattr(args, name, None))}
    if not all(line.isdecimal() for line in args.skip_lines):
        raise ValueError("--skip-lines takes line numbers")
    return checked_options(header=args.header, skip_lines=list(map(int, args.skip_lines)), **given)


def require_safe(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuses, before any work, an output that cannot be written or that would replace an input or
    another output."""
    inputs, paths = list(inputs), [Path(name).expanduser() for name in outputs if name]
    for output in paths:
        if [path.resolve() for path in paths].count(output.resolve()) > 1:
            raise ValueError(f"{output} is named for two outputs; choose another name for one")
        if output.is_dir():
            raise ValueError(f"{output} is a folder, but the output needs a file name")
        if not output.parent.is_dir():
            raise ValueError(f"{output} cannot be written, as there is no folder {output.parent}")
        if output.is_file() and any(_same_file(output, source) for source in inputs):
            raise ValueError(f"{output} is also an input, and would be lost; choose another name")


@contextmanager
def writing(files: Mapping[Path, bytes]) -> Iterator[None]:
    """Writes the files, which replace earlier ones only if the block succeeds."""
    with ExitStack() as drafts:
        for path, content in files.items():
            drafts.enter_context(replacing(path)).write(content)
        yield


def _same_file(output: Path, source: str | Path) -> bool:
    with suppress(OSError):
        found = os.stat(sys.stdin.fileno() if source == "-" else Path(source).expanduser())
        return os.path.samestat(output.stat(), found)
    return False
