"""A progress bar for long runs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE_SECONDS = 1.0

Report = Callable[[int, float | None], None]


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_bar(wanted: bool | None, total: int | None, unit: str) -> Iterator[Report | None]:
    """Gives `report(count, loss)`. By default a bar shows after a second, if anyone is there."""
    if not (_is_watched() if wanted is None else wanted):
        yield None
        return
    due = time.monotonic() + (0 if wanted else _PATIENCE_SECONDS)
    bars: list[Any] = []
    with ExitStack() as stack:

        def report(count: int, loss: float | None) -> None:
            if not bars and time.monotonic() >= due:
                from tqdm import tqdm

                bar = tqdm(
                    desc="jaxlr", total=total, initial=count, unit=f" {unit}", leave=bool(wanted)
                )
                bars.append(stack.enter_context(bar))
            for bar in bars:
                bar.set_postfix_str("" if loss is None else f"loss {loss:.6g}", refresh=False)
                bar.update(count - bar.n)

        yield report
