"""LIBSVM's sparse format: a label and then index:value pairs, in each line."""

import io
import re
from typing import Any, NamedTuple

import pandas as pd

from jaxlr.errors import refusal
from jaxlr.extras import require
from jaxlr.readers.sources import Source, open_text, parsing

LABEL = "label"
_ROW = re.compile(r"\s*[-+]?\d[\d.eE+-]*(\s+qid:\d+)?(\s+\d+:\S+)*\s*")
_MAX_FRAME_COLUMNS = 100_000  # pandas keeps an object for each.


class SparseTable(NamedTuple):
    """Column j of the CSR array `X` holds the values that the file gives index j."""

    X: Any
    y: pd.Series

    @property
    def first_index(self) -> int:
        """0 if the file uses that index, and else 1, from which the format counts."""
        return 0 if (self.X.indices == 0).any() else 1


def is_libsvm(sample: str) -> bool:
    """Whether a file's first line of data has this form, and is not alone in having no pairs."""
    lines = [line for raw in sample.split("\n") if (line := raw.partition("#")[0].strip())]
    paired = next((at for at, line in enumerate(lines) if ":" in line), None)
    return paired is not None and all(map(_ROW.fullmatch, lines[: paired + 1]))


def read_libsvm(source: Source) -> SparseTable:
    """The whole file."""
    from scipy.sparse import csr_array

    datasets = require("sklearn.datasets", "reading LIBSVM", "files", "scikit-learn")
    with open_text(source) as text, parsing(source, "LIBSVM"):
        X, y = datasets.load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    whole = (abs(y) < 2**53).all() and not (y % 1).any()
    index = pd.RangeIndex(1, len(y) + 1, name="row")
    return SparseTable(csr_array(X), pd.Series(y.astype(int) if whole else y, index, name=LABEL))


def as_frame(table: SparseTable) -> pd.DataFrame:
    """The labels, and a sparse column for each index, such as "x1"."""
    if (width := table.X.shape[1]) > _MAX_FRAME_COLUMNS:
        fault = f"the file has {width:,} columns, which are too many for a DataFrame"
        raise refusal("size", fault, "use jaxlr train, or scikit-learn's load_svmlight_file")
    X, sparse = table.X.tocsc(), pd.arrays.SparseArray.from_spmatrix
    columns = {f"x{j}": sparse(X[:, j : j + 1]) for j in range(table.first_index, width)}
    return pd.DataFrame({LABEL: table.y, **columns}, table.y.index)
