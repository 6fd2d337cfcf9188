"""Times jaxlr beside its fastest peers at equal accuracy. docs/performance.md gives the method.

python scripts/benchmark.py [SUITE ...] [--data FOLDER] [--only TEXT] [--seed N] [--json FILE] ...
"""

import argparse
import json
import os
import warnings
from pathlib import Path

from benchmarks import fitting, gpu, interfaces, scale, statistics
from benchmarks.harness import HEADER, Setting, draw_chart, geometric_means

SUITES = {
    "solver": fitting.solver,
    "inputs": fitting.inputs,
    "shapes": fitting.shapes,
    "fresh": fitting.fresh,
    "optimizers": interfaces.optimizers,
    "predict": interfaces.predict,
    "files": interfaces.files,
    "process": interfaces.process,
    "statistics": statistics.suite,
    "sparse": scale.sparse,
    "memory": scale.memory,
    "gpu": gpu.suite,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)}; by default all but gpu")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("JAXLR_DATA"), help="real tables"
    )
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes of fresh")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()!r}")

    warnings.simplefilter("ignore")  # Peers warn at every tolerance that is too loose.
    rows = []
    for name in arguments.suites or [name for name in SUITES if name != "gpu"]:
        print(f"\n## {name}\n\n{HEADER}", flush=True)
        first = len(rows)
        for row in SUITES[name](Setting(arguments.data, arguments.only, arguments.seed)):
            rows.append(row._replace(run=None))  # Lets go of its data.
            print(row, flush=True)
        print(f"\n{geometric_means(rows[first:])}")
    if arguments.json:
        arguments.json.write_text(json.dumps([row._asdict() for row in rows], indent=1))
    if arguments.chart:
        draw_chart(rows, arguments.chart)


if __name__ == "__main__":
    main()
