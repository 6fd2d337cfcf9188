"""`jaxlr check`: both gradients on a table, against each other and a more precise reference."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxlr
from jaxlr.check import check_gradient
from jaxlr.cli import report
from jaxlr.cli.labelled import Labelled, read_labelled
from jaxlr.data.chunks import read_chunk
from jaxlr.data.encoding import Encoder
from jaxlr.data.preparation import standardize
from jaxlr.data.statistics import settle_schema
from jaxlr.model.params import Params, class_shape

# Rows × coefficients. The reference is slow, so a larger table is sampled.
_MAX_PRODUCTS = 5_000_000
_GRADIENTS = {"manual": jaxlr.manual_gradient, "autodiff": jaxlr.autodiff_gradient}


def run(args: Namespace) -> int:
    """Runs the command. The status is 1 unless every comparison passes."""
    labelled, random = read_labelled(args), np.random.default_rng(args.seed)
    X, y, weight = _design(labelled, args, random)
    values = random.normal(size=(X.shape[1] + 1, *class_shape(len(labelled.classes))))
    scales = {"small weights": 0.01, "ordinary weights": X.shape[1] ** -0.5}
    with jax.enable_x64(True):
        points = {
            name: _compare(Params(scale * values[:-1], scale * values[-1]), X, y, weight)
            for name, scale in scales.items()
        }
    verdicts = {point[name]["verdict"] for point in points.values() for name in _GRADIENTS}
    if not all(point["disagreement"] <= 1 for point in points.values()):
        verdicts.add("fail")
    verdict = next(worst for worst in ("fail", "inconclusive", "pass") if worst in verdicts)
    data = {"verdict": verdict, "rows": len(X), "terms": X.shape[1], "points": points}
    report.show(data if args.json else _lines(data, labelled.stats.n_rows))
    return int(verdict != "pass")


def _design(
    labelled: Labelled, args: Namespace, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Standardised numbers and one indicator a level, as the pure functions take them."""
    (given,) = labelled.parts()
    chunk = read_chunk(given, args.missing, soft=False)
    schema, n = settle_schema(labelled.stats, args.missing, None), chunk.features.n_rows
    most = max(20, _MAX_PRODUCTS // (schema.n_terms * len(labelled.classes)))
    rows, numeric = np.sort(random.permutation(n)[:most]), chunk.features.numeric
    batch = Encoder(schema, labelled.classes).batch(chunk.rows(rows))
    X = np.zeros((len(rows), schema.n_terms))
    X[:, : numeric.shape[1]] = np.nan_to_num(standardize(numeric[rows], like=numeric))
    if schema.categories:
        np.put_along_axis(X[:, numeric.shape[1] :], batch.X.codes, 1, axis=1)  # type: ignore[attr-defined]
    return X, batch.y, batch.weight


def _compare(params: Params, X: np.ndarray, y: np.ndarray, weight: Any) -> dict[str, Any]:
    optimizer: Any = jaxlr.sgd(0.1)
    *_, info = jaxlr.update_step(
        params, optimizer.init(params), X, y, optimizer=optimizer, sample_weight=weight
    )
    point: dict[str, Any] = {"disagreement": np.asarray(info.disagreement).item()}
    for name, gradient in _GRADIENTS.items():
        result = check_gradient(gradient, params, X, y, sample_weight=weight)
        point[name] = {
            "verdict": result.verdict,
            "resolution": result.resolution,
            "cause": result.cause,
        }
    return point


def _lines(data: dict[str, Any], n_rows: int) -> Iterator[str]:
    yield f"Gradients in float64 on {data['rows']:,} of {n_rows:,} rows, {data['terms']:,} terms"
    for name, point in data["points"].items():
        yield f"At random {name}:"
        yield f"  manual and autodiff differ by {point['disagreement']:.2g} of the rounding bound"
        for gradient in _GRADIENTS:
            verdict, resolution, cause = point[gradient].values()
            detail = cause or f"a relative error above {resolution:.1e} would have shown"
            yield f"  {gradient} against the reference: {verdict} ({detail})"
    yield f"Verdict: {data['verdict']}"
