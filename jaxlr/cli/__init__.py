"""The command line. A command's module loads only when that command runs."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from jaxlr.cli.arguments import parser
from jaxlr.cli.messages import error_lines, tell
from jaxlr.fitting.atomic import unwinding

_FAILED, _INTERRUPTED = 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Without `argv`, it owns the process."""
    args = parser().parse_args(argv)
    module = f"jaxlr.cli.{args.command}"
    try:
        if argv is None:
            if isinstance(sys.stdout, io.TextIOWrapper):  # So that any name can be printed.
                sys.stdout.reconfigure(errors="backslashreplace")
            _import_for_good(module)
        with unwinding(), warnings.catch_warnings():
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
        for line in error_lines(error, args):
            tell(line)
        return _FAILED
    return status


def _import_for_good(module: str) -> None:
    """Imports make no garbage, and searching their objects for some slows a short run."""
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()
