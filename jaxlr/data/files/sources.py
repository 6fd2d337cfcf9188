"""Files and streams as bytes and text that can be read more than once."""

import io
import lzma
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from jaxlr.data.files.options import refusal
from jaxlr.errors import listing

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK_BYTES = 1 << 17


@dataclass(frozen=True)
class Source:
    """A table's bytes: in the file at `path`, or else in `content`."""

    name: str
    path: Path
    content: bytes | None = None
    encoding: str | None = None  # Known where the bytes were made from text.

    @property
    def suffix(self) -> str:
        """The extension, in lower case."""
        return Path(self.name).suffix.lower()


def locate(file: Any) -> Source:
    """A path, "-" for standard input, or an open file. What can be read only once is copied to a
    temporary file, which lasts as long as the result."""
    if hasattr(file, "read"):
        return _copied(file, str(getattr(file, "name", "the table")))
    if file == "-":
        return _copied(sys.stdin.buffer, "standard input")
    path = Path(file).expanduser()
    if path.is_file():
        return Source(str(file), path)
    with path.open("rb") as pipe:
        return _copied(pipe, str(file))


def _copied(stream: IO[Any], name: str) -> Source:
    descriptor, path = tempfile.mkstemp(prefix="jaxlr-")
    source = Source(
        name, Path(path), None, "utf-8-sig" if isinstance(stream, io.TextIOBase) else None
    )
    weakref.finalize(source, os.remove, path)
    with open(descriptor, "wb") as copy:
        if source.encoding:
            copy.writelines(line.encode() for line in stream)
        else:
            shutil.copyfileobj(stream, copy)
    return source


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """The bytes, decompressed."""
    try:
        with _decompressed(source) as stream:
            yield stream
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        fault = f"{source.name} is damaged or cut short ({error})"
        raise refusal("damaged", fault, "save or copy it again") from error


def _decompressed(source: Source) -> Any:
    if source.content is not None:
        return io.BytesIO(source.content)
    if source.suffix != ".zip":
        return xopen(source.path, "rb", threads=0)
    with zipfile.ZipFile(source.path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX/" in n)]
        if len(names) != 1:
            fault = f"{source.name} holds {len(names)} files ({listing(names)})"
            raise refusal("archive", fault, "unpack the table first")
        return archive.open(names[0])


def in_memory(source: Source) -> Source:
    """The same source, read and decompressed once."""
    with open_bytes(source) as stream:
        return replace(source, content=stream.read())


def find_encoding(source: Source) -> str:
    """Judged where the text first strays from ASCII, which may be far down a table."""
    with open_bytes(source) as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        telling = next((block for block in blocks if not block.isascii() or 0 in block), None)
    if telling is None:
        return "utf-8"
    import chardet

    found = chardet.detect(telling, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        remedy = "save it as .csv, .xlsx or .parquet, or name its encoding, as in encoding='utf-8'"
        raise refusal("encoding", f"{source.name} does not look like text", remedy)
    return found


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[IO[str]]:
    """The text, with every kind of line end as a newline."""
    try:
        with open_bytes(source) as stream, io.TextIOWrapper(stream, encoding) as text:
            yield text
    except (UnicodeError, LookupError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
        fault = f"{source.name} is not {encoding} text ({error})"
        remedy = "save it as UTF-8, or name its encoding, as in encoding='cp1250'"
        raise refusal("encoding", fault, remedy) from error
