"""Generated tables are written in each format and dialect, and must come back equal."""

import csv
import gzip
import io
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlr import DataError
from jaxlr.data import read_chunks, read_table


def delimited(table, path, encoding="utf-8", **dialect):
    path.write_bytes(table.to_csv(index=False, na_rep="NA", **dialect).encode(encoding))


def like_r(table, path, sep):
    named = table.set_axis([f"r{i}" for i in range(len(table))])
    text = named.to_csv(sep=sep, quoting=csv.QUOTE_NONNUMERIC, na_rep="NA")
    path.write_text(text.removeprefix(f'""{sep}'), "utf-8")


def aligned(table, path):
    quoted = '"' + table["word"].str.replace('"', '""') + '"'
    cells = table.assign(real=table["real"].map(repr), word=quoted).astype(str)
    lines = ["".join(f"{cell:>26}" for cell in row) for row in [cells.columns, *cells.to_numpy()]]
    path.write_text("\n".join(lines), "utf-8")


def arff(table, path):
    head = "% A table\n@relation t\n@attribute real real\n@attribute whole integer\n"
    rows = "".join(
        "{!r},{},'{}'\n".format(real, whole, word.replace("'", "\\'")).replace("nan", "?")
        for real, whole, word in table.itertuples(index=False)
    )
    path.write_text(f"{head}@attribute word string\n@data\n{rows}", "utf-8")


def statistical(write, table, path):
    write(table.astype({"whole": float}), str(path))


WRITERS = {
    "commas.csv": delimited,
    "windows.csv": partial(delimited, encoding="utf-8-sig", lineterminator="\r\n"),
    "mac.csv": partial(delimited, lineterminator="\r"),
    "unicode.txt": partial(delimited, encoding="utf-16", sep="\t"),
    "bars.txt": partial(delimited, sep="|", quoting=csv.QUOTE_ALL),
    "continental.csv": partial(delimited, sep=";", decimal=","),
    "single.csv": partial(delimited, quotechar="'", quoting=csv.QUOTE_NONNUMERIC),
    "spaces.txt": partial(delimited, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "aligned.txt": aligned,
    "r.txt": partial(like_r, sep=" "),
    "r.csv": partial(like_r, sep=","),
    "t.csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.to_csv().encode())),
    "t.arff": arff,
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "t.parquet": lambda table, path: table.to_parquet(path),
    "t.dta": partial(statistical, pyreadstat.write_dta),
    "t.sav": partial(statistical, pyreadstat.write_sav),
    "t.xpt": partial(statistical, pyreadstat.write_xport),
}
# A workbook keeps 15 digits, and SAS's transport format has a short exponent.
SHORT_REALS = st.floats(-1e9, 1e9).map(lambda real: round(real, 5))
WORDS = st.text("abé京,;|\"' ", min_size=1, max_size=12).map(lambda text: f"w{text}w")


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_what_is_written_is_read_back_whole_and_in_chunks(tmp_path, name, data):
    is_short = name.endswith((".xlsx", ".xpt"))
    reals = (SHORT_REALS if is_short else st.floats(-1e300, 1e300)) | st.just(np.nan)
    most = 2**49 if name.startswith("t.") else 2**63 - 2**10
    rows = data.draw(st.lists(st.tuples(reals, st.integers(-most, most), WORDS), min_size=3))
    truth = pd.DataFrame([(0.5, 1, "w"), *rows], columns=["real", "whole", "word"])
    WRITERS[name](truth, path := tmp_path / name)
    chunks = read_chunks(path, rows=data.draw(st.integers(1, 5)))
    for table in (read_table(path), pd.concat(chunks())):
        assert [column for column in table if column != "column1"] == list(truth)
        np.testing.assert_array_equal(table["real"], truth["real"])
        assert table["whole"].tolist() == truth["whole"].tolist()
        assert table["word"].tolist() == truth["word"].tolist()


@given(st.lists(st.tuples(st.integers(-1, 2), *[st.floats(-1e300, 1e300)] * 3), max_size=9))
def test_libsvm_is_read_back_whole_and_in_chunks(tmp_path, rows):
    rows = [(1, 0.5, 0, 2), *rows]
    pairs = ([f"{j}:{value!r}" for j, value in enumerate(row[1:], 1) if value] for row in rows)
    lines = (" ".join([f"{row[0]:+}", *cells]) for row, cells in zip(rows, pairs, strict=True))
    (path := tmp_path / "sparse").write_text("\n".join(lines))
    for table in (read_table(path), pd.concat(read_chunks(path, rows=2)())):
        assert list(table) == ["label", "x1", "x2", "x3"]
        np.testing.assert_array_equal(table.to_numpy(float), rows)


def test_arff_keeps_nominal_order_dates_and_sparse_rows(tmp_path):
    (path := tmp_path / "t.txt").write_text(
        "@RELATION t\n@ATTRIBUTE 'the size' {small,large}\n@ATTRIBUTE n INTEGER\n"
        "@ATTRIBUTE day DATE 'yyyy-MM-dd'\n@DATA\nlarge,1.5,2024-01-01\n{2 2024-01-02}\n"
    )
    table = read_table(path)
    assert table["the size"].cat.categories.tolist() == ["small", "large"]
    assert table.to_numpy().tolist() == [["large", 1.5, "2024-01-01"], ["small", 0, "2024-01-02"]]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_are_levels_in_the_order_of_their_codes(tmp_path, suffix):
    labels = {"size": {1: "small", 2: "large"}, "age": {99: "refused"}}
    table = pd.DataFrame({"size": [2, 1, 1, 2], "age": [30, 99, 41, 52]})
    write = getattr(pyreadstat, f"write_{suffix}")
    write(table, str(path := tmp_path / f"t.{suffix}"), variable_value_labels=labels)
    with pytest.raises(DataError, match=r"'age'.*'refused' in row 2.*missing_values="):
        read_table(path)
    table = read_table(path, missing_values="refused")
    assert table["size"].cat.categories.tolist() == ["small", "large"]
    assert table["size"].tolist() == ["large", "small", "small", "large"]
    np.testing.assert_array_equal(table["age"], [30, np.nan, 41, 52])


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


OLD, NEW = [["x", "y"], [1, 2]], [["x", "y"], [3, 4]]


def test_the_table_is_the_only_visible_sheet_that_holds_one(tmp_path):
    notes = [["About"], ["Made in May"]]
    path = workbook(tmp_path, ["draft"], notes=notes, draft=OLD, blank=[], final=NEW)
    assert read_table(path)["x"].tolist() == [3]


def test_several_tables_are_listed(tmp_path):
    path = workbook(tmp_path, old=OLD, new=NEW)
    with pytest.raises(DataError, match=r"'old', 'new'.*sheet="):
        read_table(path)
    assert read_table(path, sheet="new")["x"].tolist() == [3]


@pytest.mark.parametrize("others", [1.5, "word", "#REF!"])
def test_a_failed_formula_is_named_in_any_column(tmp_path, others):
    path = workbook(tmp_path, table=[["x", "y"], [others, 0], ["#REF!", 1], [others, 0]])
    with pytest.raises(DataError, match=r"'x' holds a spreadsheet's error, '#REF!' in row"):
        read_table(path)
    assert read_table(path, missing_values="#REF!")["x"].isna().iloc[1]


SMALL = pd.DataFrame({"real": [0.5, 1.5], "whole": [1, 2], "word": ["a", "b"]})


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta", "t.sav"])
def test_a_binary_format_is_known_without_its_extension(tmp_path, name):
    WRITERS[name](SMALL, path := tmp_path / name)
    for file in (io.BytesIO(path.read_bytes()), path.rename(tmp_path / "misnamed.csv")):
        assert read_table(file).to_dict("list") == SMALL.to_dict("list")


def test_an_old_workbook_is_named_whatever_it_is_called():
    with pytest.raises(DataError, match=r"\.xls files cannot be read"):
        read_table(io.BytesIO(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500)))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("t.xlsx", "separator", ";"), ("t.parquet", "encoding", "cp1252"), ("t.sav", "decimal", ",")],
)
def test_an_option_that_a_format_cannot_use_is_named(tmp_path, name, option, value):
    WRITERS[name](SMALL, path := tmp_path / name)
    with pytest.warns(UserWarning, match=f"no use for the {option} option"):
        read_table(path, **{option: value})
