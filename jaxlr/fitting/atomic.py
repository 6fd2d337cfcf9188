"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def _exit(number: int, _: object) -> None:
    # `sys.exit` would leave the exception unmade, and pandas' parser loses such a one.
    raise SystemExit(128 + number)


@contextmanager
def unwinding() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into `SystemExit`, so that drafts are removed on the way out. A
    program's own handlers are left in place."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in numbers if in_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, _exit)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block ends without an error."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # A pipe or a device must not be renamed over.
        with given.open("wb") as stream:
            yield stream
        return
    target = given.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    with unwinding():
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        except OSError as error:
            if error.filename == str(draft):
                error.filename = os.fspath(path)
            raise
        finally:
            draft.unlink(missing_ok=True)
