"""One JSON file that holds a whole `Fit`. docs/files.md describes the format."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxlr.fitting.atomic import replacing
from jaxlr.fitting.result import Fit
from jaxlr.fitting.tagged import decode, encode
from jaxlr.model.params import class_shape

FORMAT, VERSION = "jaxlr model", 2


def save(
    fit: Fit, path: str | os.PathLike[str], *, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes the fit as one JSON file. A failure leaves any earlier file whole.

    Args:
        fit: What `train` returned.
        path: Where to write.
        metadata: Plain values to keep beside it. The command line keeps the target's name there.

    >>> import tempfile
    >>> from jaxlr import train
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(train([[0], [0], [1], [1]], list("ynyn")), f"{folder}/model.json")
    ...     load(f"{folder}/model.json").classes.tolist()
    ['n', 'y']
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"save takes a Fit and then a path, but was given {type(fit).__name__}")
    content = {"metadata": encode(metadata or {}), "fit": encode(fit)}
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), **content}
    with replacing(path) as stream:
        stream.write(json.dumps(document, allow_nan=False).encode() + b"\n")


def load(path: str | os.PathLike[str]) -> Fit:
    """Reads a model file. Nothing in it is executed. `save` has an example.

    Args:
        path: A file that `save` or `jaxlr train` wrote.

    Returns:
        The `Fit`, which predicts bit for bit as it did.
    """
    return load_with_metadata(path)[0]


def load_with_metadata(path: str | os.PathLike[str]) -> tuple[Fit, dict[str, Any]]:
    """The saved fit and what was saved beside it."""
    document = _read_document(path)
    try:
        content = {key: document[key] for key in ("metadata", "fit")}
        if _checksum(content) != document["sha256"]:
            raise ValueError("its checksum does not match")
        return _consistent(decode(content["fit"])), dict(decode(content["metadata"]))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise _damaged(
            path, f"it lacks {error}" if isinstance(error, KeyError) else error
        ) from error


def _read_document(path: str | os.PathLike[str]) -> dict[str, Any]:
    foreign = ValueError(
        f"{path} is not a jaxlr model file; make one with jaxlr.save or jaxlr train"
    )
    with Path(path).expanduser().open("rb") as stream:
        start = stream.read(4096)  # A table given by mistake may be huge.
        if not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise foreign
        try:
            document = json.loads(start + stream.read())
        except (ValueError, RecursionError) as error:
            if FORMAT.encode() in start:
                raise _damaged(path, "it is cut short or is not valid JSON") from error
            raise foreign from error
    if document.get("format") != FORMAT:
        raise foreign
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} is a version {version} model file, which is newer than this jaxlr can read "
            f"(version {VERSION}); upgrade jaxlr"
        )
    if version not in range(1, VERSION + 1):  # Later versions only add fields that have defaults.
        raise _damaged(path, f"its version is {version!r}")
    return document


def _checksum(content: dict[str, Any]) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _consistent(fit: Fit) -> Fit:
    shape = class_shape(len(fit.classes))
    shapes = (fit.params.coef.shape, fit.params.intercept.shape)
    if shapes != ((len(fit.features), *shape), shape):
        raise ValueError("its coefficients do not fit its columns and classes")
    if fit.schema.formula is not None and fit.schema.formula.schema().terms != fit.features:
        raise ValueError("its formula does not make its terms")
    return fit


def _damaged(path: str | os.PathLike[str], reason: object) -> ValueError:
    return ValueError(f"{path} is a damaged jaxlr model file: {reason}; copy or train it again")
