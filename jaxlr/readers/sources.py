"""Files and streams as bytes and text that can be read more than once."""

import codecs
import io
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
from xopen import xopen

from jaxlr.errors import DataError, Remedy, listing, refusal

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (*(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))), "gb18030", "big5")
_BLOCK_BYTES, _MAX_BLOCKS = 1 << 14, 64
_NAME_ENCODING = Remedy("encoding", "cp1250", "or whichever it has")


@dataclass(frozen=True)
class Source:
    """A table's bytes: in the file at `path`, or else in `content`."""

    name: str
    path: Path
    content: bytes | None = None
    encoding: str = ""  # Until it is known.
    copy: _Copy | None = None  # Keeps a temporary `path` alive.

    @property
    def suffix(self) -> str:
        """The extension, in lower case."""
        return Path(self.name).suffix.lower()

    def notes(self) -> list[str]:
        """What a report says of the encoding."""
        is_utf8 = codecs.lookup(self.encoding).name in ("ascii", "utf-8", "utf-8-sig")
        return [] if is_utf8 else [f"{self.name} was read as {self.encoding} text"]


class _Copy:
    """A temporary file, which lasts as long as this object."""

    def __init__(self) -> None:
        self.descriptor, self.path = tempfile.mkstemp(prefix="jaxlr-")
        weakref.finalize(self, os.remove, self.path)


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
    copy, encoding = _Copy(), "utf-8-sig" if isinstance(stream, io.TextIOBase) else ""
    with open(copy.descriptor, "wb") as file:
        if encoding:
            file.writelines(line.encode() for line in stream)
        else:
            shutil.copyfileobj(stream, file)
    return Source(name, Path(copy.path), None, encoding, copy)


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """The bytes, decompressed."""
    with parsing(source, "text, plain or compressed"), _decompressed(source) as stream:
        yield stream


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


def find_encoding(source: Source, usual: str | None = None) -> str:
    """Unicode or a Windows code page: the `usual` one, if there is such. Memory is bounded by
    passing over stretches of whole lines in plain ASCII, which tell nothing."""
    with open_bytes(source) as stream:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES) + stream.readline(), b"")
        telling = (block for at, block in enumerate(blocks) if at == 0 or not block.isascii())
        data = b"".join(islice(telling, _MAX_BLOCKS))
    known = (*_UNICODE, *(_CODE_PAGES if usual in (None, *_UNICODE) else [usual]))
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=known, no_match_encoding=None
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


@contextmanager
def parsing(source: Source, kind: str) -> Iterator[None]:
    """Reports the failure of another library's reader, which may be an error of any type."""
    try:
        yield
    except DataError, ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:
        fault = f"{source.name} cannot be read as {kind} ({error})"
        raise refusal("damaged", fault, "correct it, or save it again") from error


@contextmanager
def open_text(source: Source) -> Iterator[IO[str]]:
    """The text, with every kind of line end as a newline."""
    with open_bytes(source) as stream:
        try:
            with io.TextIOWrapper(stream, source.encoding) as text:
                yield text
        except (UnicodeError, LookupError) as error:
            fault = f"{source.name} is not {source.encoding} text ({error})"
            raise refusal("encoding", fault, "save it as UTF-8", _NAME_ENCODING) from error
