"""The command line. A command's module, and JAX with it, loads only when that command runs."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from jaxlr.cli.arguments import parser
from jaxlr.cli.messages import error_lines, tell

_FAILED, _INTERRUPTED = 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Without `argv`, it owns the process."""
    args = parser().parse_args(argv)
    module = f"jaxlr.cli.{args.command}"
    try:
        if argv is None:
            _prepare_process()
            _import_for_good(module)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            status = import_module(module).run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("JAXLR_TRACEBACK"):
            raise
        for line in error_lines(error, args.command, getattr(args, "stream", False)):
            tell(line)
        return _FAILED
    return status


def _import_for_good(module: str) -> None:
    """Imports make no garbage, and searching their objects for some slows a short run."""
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()


def _prepare_process() -> None:
    """Lets any name be printed, and keeps compiled programs for the next run."""
    import platformdirs

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with suppress(OSError):
        folder = platformdirs.user_cache_dir("jaxlr", ensure_exists=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
