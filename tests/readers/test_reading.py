import bz2
import gzip
import io
import lzma
import signal
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlr import DataError
from jaxlr.data import read_chunks, read_table
from jaxlr.fitting.atomic import unwinding

TRUTH = pd.DataFrame(
    {
        "town": ["São Paulo", "Zürich", "Ayr, UK"] * 8,
        "height": np.arange(24) * 0.25 + 1.5,
        "mass": np.arange(24) * 75 + 400,
        "label": ["no", "yes"] * 12,
    }
)
CLEAN = TRUTH.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()
GERMAN = TRUTH.to_csv(index=False, sep=";", decimal=",")


def plain(table):
    texts = [name for name in table if table[name].dtype.kind == "O"]
    return table.astype(dict.fromkeys(texts, object)).reset_index(drop=True)


def read(content, **options):
    data = content if isinstance(content, bytes) else content.encode()
    return read_table(io.BytesIO(data), **options)


def with_line(number, text):
    return "\n".join([*LINES[: number - 1], text, *LINES[number - 1 :]])


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": TRUTH.to_csv(index=False, sep="\t"),
    "pipes": TRUTH.to_csv(index=False, sep="|"),
    "semicolons": TRUTH.to_csv(index=False, sep=";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace(";1000;", ";1.000;").replace(";1075;", ";1.075;"),
    "thousands commas": CLEAN.replace(",1075,", ',"1,075",'),
    "quoted": TRUTH.to_csv(index=False, quoting=1),
    "spaces": TRUTH.to_csv(index=False, sep="|", quoting=2).replace("|", ", "),
    "padded": TRUTH.to_csv(index=False, sep=";").replace(";", " ; "),
    "empty rows": with_line(5, "\n,,,\n  ") + "\n\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + "\n" + ",\n".join(LINES[1:]),
    "title": "Survey, 2024\n\n" + CLEAN,
    "comments": "# made by, a logger\n# in, 2024, at, noon\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "indented": "".join(f",{line}\n" for line in LINES),
    "group names": ",body,body,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "aligned": TRUTH.assign(town='"' + TRUTH["town"] + '"').to_string(index=False),
    "single quotes": TRUTH.to_csv(index=False, quoting=2, quotechar="'"),
    "titles with commas": "Survey, 2024\nAyr, UK\n" + GERMAN,
    "loose accent": CLEAN.replace("ü", "u\u0308", 1),
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form):
    content = SAVED[form] if isinstance(SAVED[form], bytes) else SAVED[form].encode()
    chunks = read_chunks(io.BytesIO(content), rows=7)
    for table in (read(content), pd.concat(map(plain, chunks()))):
        pd.testing.assert_frame_equal(plain(table), plain(TRUTH))


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(CLEAN.encode())),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(CLEAN.encode())),
    "csv.xz": lambda path: path.write_bytes(lzma.compress(CLEAN.encode())),
    "csv.zip": lambda path: path.write_bytes(zipped(CLEAN)),
    "PARQUET": lambda path: TRUTH.set_axis(np.arange(24) ** 2).to_parquet(path),
    "xlsx": lambda path: TRUTH.to_excel(path, index=False, startrow=2),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_table_and_says_when_it_is_cut_short(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"table.{suffix}")
    pd.testing.assert_frame_equal(plain(read_table(path)), plain(TRUTH))
    chunks = pd.concat(map(plain, read_chunks(path, rows=5)()))
    pd.testing.assert_frame_equal(plain(chunks), plain(TRUTH))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match=path.name):
        read_table(path)


def test_compressed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    pd.testing.assert_frame_equal(plain(read_table("-")), plain(TRUTH))


def test_the_encoding_is_found_far_down_the_file():
    table = read(("x,town\n" + "1,Ayr\n" * 50_000 + "2,Zürich\n").encode("cp1252"))
    assert table["town"].iloc[-1] == "Zürich"


def test_the_index_is_the_line_in_the_file():
    assert read("Title\n\nx,y\n1,a\n\n2,b\n").index.tolist() == [4, 6]


DOUBTFUL = {
    "units row": (with_line(2, ",m,kg,"), "line 2 .* units.*'height'.*'m'", {"skip_lines": [2]}),
    "totals": (with_line(26, "Total,105,30300,"), "line 26.*'town'", {"skip_lines": [26]}),
    "bare totals": (with_line(26, ",105,30300,"), "line 26.*'height'", {"skip_lines": [26]}),
    "footer": (with_line(26, "Source: a survey"), "line 26.*'town'", {"skip_lines": [26]}),
    "second header": (with_line(9, LINES[0]), "'mass' in line 9", {"skip_lines": [9]}),
    "case": (CLEAN.replace("yes", "Yes", 1), "'label'.*'Yes' in line 3", {"case": "merge"}),
    "repeated name": (CLEAN.replace("mass", "height"), "2 and 3.*'height'", {"names": list(TRUTH)}),
    "no header": ("\n".join(LINES[1:]), "line 1", {"header": 0, "names": list(TRUTH)}),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubt_names_its_place_and_the_option_that_settles_it(form):
    content, place, options = DOUBTFUL[form]
    with pytest.raises(DataError, match=f"(?s){place}.*{next(iter(options))}="):
        read(content)
    pd.testing.assert_frame_equal(plain(read(content, **options)), plain(TRUTH))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "1"] * 10 + ["yes"], "'yes' in line 22.*missing_values="),
        (["1.5", "n.d.", "2.5"], "'n.d.' in line 3"),
        (["1 kg", "2 kg", "3 kg"] * 4, "unit.*'1 kg' in line 2.*categorical="),
        (["$1", "$2.50", "$3"] * 4, "unit.*line 2"),
        (['"1,250"', '"3,500"', "950"], "'1,250' in line 2.*decimal="),
    ],
)
def test_numbers_never_turn_silently_into_categories(cells, message):
    content = "x,y\n" + "".join(f"{cell},a\n" for cell in cells)
    with pytest.raises(DataError, match=message):
        read(content)
    assert read(content, categorical="x")["x"].dtype == "category"


def test_a_point_that_may_mark_thousands_is_not_guessed():
    content = "x;y\n950;a\n1.250;b\n"
    with pytest.raises(DataError, match=r"'x' holds '1.250' in line 3.*decimal="):
        read(content)
    assert [read(content, decimal=mark)["x"].iloc[1] for mark in ",."] == [1250, 1.25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        (CLEAN + "Ayr, UK,1,2,no\n", "line 26 has more cells"),
        (CLEAN * 3 + "a,1,2,no,3,4,5\n", "line 76 has more cells"),
        (CLEAN + '"Ayr,1,2,no\n', "quote that opens in line 26"),
        (bytes(range(256)) * 9, "text"),
    ],
)
def test_a_broken_file_says_how(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_na_and_none_are_levels_unless_the_numbers_use_them_too():
    table = read("x,region,pet\n1,NA,None\n2,EU,cat\n,EU,cat\n")
    assert table.iloc[0].tolist() == [1, "NA", "None"]
    table = read("x,sex\nNA,NA\n" + "1,male\n2,female\n" * 9)
    assert table.iloc[0].isna().all()
    assert table["x"].dtype == float


def test_na_that_could_be_either_is_not_guessed():
    content = "x,country\nNA,DE\n1,NA\n" + "1,FR\n2,DE\n" * 9
    with pytest.raises(DataError, match=r"'country' holds 'NA' in line 3.*keep_levels="):
        read(content)
    assert read(content, keep_levels="NA")["country"].iloc[1] == "NA"
    assert read(content, missing_values="NA")["country"].isna().sum() == 1


def test_markers_may_be_numbers_or_words():
    table = read("x,z,y\n-999.0,1,a\n1,lost,lost\n2,3,a\n", missing_values=[-999, "lost"])
    assert table.isna().to_numpy().tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_declared_categories_keep_their_zeros_and_sort_as_numbers():
    table = read("zip,rank\n01234,10\n1234,9\n01234,\n", categorical=["ZIP", "rank"])
    assert table["zip"].cat.categories.tolist() == ["01234", "1234"]
    assert list(map(str, table["rank"].cat.categories)) == ["9", "10"]


def test_truths_survive_gaps():
    table = read("a,b,y\nTRUE,true,x\nFALSE,,x\nTRUE,False,x\n")
    assert (table["a"].dtype, table["b"].tolist()) == (bool, [True, pd.NA, False])


def test_a_gap_in_a_single_column_is_a_row():
    assert read('x\n1\n""\n3\n\n')["x"].isna().tolist() == [False, True, False]


def test_numbered_columns_are_a_header():
    assert list(read("0,1,2\n5.5,1,0\n6.5,2,1\n")) == ["0", "1", "2"]


def test_identifiers_stay_text_so_that_training_refuses_them():
    table = read("name,group\n" + "".join(f"person {chr(65 + i)},g\n" for i in range(26)))
    assert [dtype == "category" for dtype in table.dtypes] == [False, True]


def test_a_late_chunk_is_read_by_what_the_whole_file_shows(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,note,on\n" + "1,,true\n" * 9 + "NA,a,\n2,b,false\n")
    chunks = list(read_chunks(path, rows=4)())
    assert [chunk["x"].dtype.kind for chunk in chunks] == ["f", "f", "f"]
    assert all(chunk["on"].dtype.kind == "b" for chunk in chunks)
    assert all(chunk["note"].dtype.kind == "O" for chunk in chunks)
    path.write_text("x,y\n" + "1,a\n" * 9 + "oops,a\n")
    with pytest.raises(DataError, match="'oops' in line 11"):
        read_chunks(path, rows=4)


@pytest.mark.parametrize("words", [0, 30])
def test_levels_that_look_like_one_number_stay_apart_across_chunks(words, tmp_path):
    rows = "1.1,0\n" * 4 + "1.10,1\n" * 4 + "beta,0\n" * words
    (path := tmp_path / "t.csv").write_text("version,y\n" + rows)
    chunks = read_chunks(path, rows=4, categorical=[] if words else ["version"])
    assert pd.concat(chunks())["version"].tolist()[:8] == ["1.1"] * 4 + ["1.10"] * 4


def test_such_levels_stay_apart_in_a_long_stretch_with_no_words():
    table = read("version,y\n" + "beta,0\n" * 700_000 + "1.1,0\n1.10,1\n" * 200_000)
    assert table["version"].value_counts().tolist() == [700_000, 200_000, 200_000]


def test_a_line_to_skip_must_exist():
    with pytest.raises(DataError, match="line 40 is to be skipped, but the table ends in line 3"):
        read("x,y\n1,a\n2,b\n", skip_lines=[40])


def test_parquet_keeps_its_declared_types(tmp_path):
    size = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    pd.DataFrame({"zip": ["01", "02"], "size": size}).to_parquet(path := tmp_path / "t.parquet")
    table = read_table(path)
    assert table["zip"].tolist() == ["01", "02"]
    assert table["size"].cat.categories.tolist() == ["low", "high"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    (path := tmp_path / "t.xlsx").touch()
    with pytest.raises(ImportError, match="extra 'files'; run: pip install openpyxl"):
        read_table(path)


@given(st.one_of(st.binary(), st.text('a1.,;"\n\r\t NA\0').map(str.encode)))
def test_any_bytes_are_read_or_refused(content):
    try:
        table = read(content)
    except DataError as error:
        assert error.problems
    else:
        assert len(table) and table.columns.is_unique


@pytest.mark.parametrize("name", ["adult.csv.gz", "penguins.csv", "khan.csv.gz", "default.csv"])
def test_real_tables_read_as_pandas_reads_them(data_folder, name):
    expected = plain(pd.read_csv(data_folder / name))
    pd.testing.assert_frame_equal(plain(read_table(data_folder / name)), expected, check_exact=True)


def test_a_point_far_down_a_file_with_semicolons_is_not_guessed_either():
    content = "x;y\n" + "950;a\n7;b\n" * 50 + "1.250;b\n"
    with pytest.raises(DataError, match=r"'1.250' in line 102.*decimal="):
        read(content)
    assert [read(content, decimal=mark)["x"].iloc[-1] for mark in ",."] == [1250, 1.25]


@pytest.mark.parametrize("rows", [1, 2, 100])
def test_a_row_of_markers_is_not_an_empty_row(rows):
    content = b"a,b\n1,2\nNA,NA\n,\n3,4\n\n,NA\n5,6\n\n"
    table = pd.concat(read_chunks(io.BytesIO(content), rows=rows)())
    assert table.index.tolist() == [2, 3, 5, 7, 8]
    np.testing.assert_array_equal(table["b"], [2, np.nan, 4, np.nan, 6])


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["9007199254740993", "9007199254740992"], ["9007199254740992", "9007199254740993"]),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["1E3", "1000"], ["1000", "1E3"]),
        (["1", "1.0", "0.50"], [0.5, 1]),
    ],
)
def test_different_codes_stay_different_categories(cells, levels):
    content = "c,y\n" + "".join(f"{cell},a\n" for cell in cells * 3)
    assert read(content, categorical="c")["c"].cat.categories.tolist() == levels


def test_a_workbooks_numbers_keep_their_values_beside_text_with_commas(tmp_path):
    pytest.importorskip("openpyxl")
    path = tmp_path / "t.xlsx"
    pd.DataFrame({"stored": [1.234, 2.125], "typed": ["1,5", "2,5"]}).to_excel(path, index=False)
    with pytest.raises(DataError, match=r"'typed'.*decimal="):
        read_table(path)
    assert read_table(path, decimal=",").to_numpy().tolist() == [[1.234, 1.5], [2.125, 2.5]]


def test_parquet_keeps_long_integers_beside_gaps(tmp_path):
    pytest.importorskip("pyarrow")
    ids = pd.array([2**53 + 1, None, 2**53])
    pd.DataFrame({"id": ids, "code": ids}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", verbatim="id", categorical="code")
    assert table["id"].dropna().tolist() == table["code"].dropna().tolist() == [2**53 + 1, 2**53]


@pytest.mark.parametrize(
    ("name", "option"),
    [("t.csv", {"sheet": "a"}), ("t.parquet", {"skip_lines": [2]}), ("t.parquet", {"header": 2})],
)
def test_an_option_that_cannot_pick_rows_is_not_ignored(tmp_path, name, option):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(DataError, match="name no"):
        read_table(tmp_path / name, **option)


@pytest.mark.parametrize(
    "body", ["red,s,no\nred,s,yes\nblue,t,no\n", "NA,s,x\n1,t,y\n2,u,z\n", "a,b,d\nf,g,h\nf,g,h\n"]
)
def test_a_first_row_of_words_does_not_replace_a_header_with_a_gap(body):
    table = read("c,,e\n" + body)
    assert list(table) == ["c", "column2", "e"] and table.index.tolist() == [2, 3, 4]


@pytest.mark.parametrize("other", ["1", "1,5"])
def test_a_numeric_marker_may_be_given_with_a_point_for_any_file(other):
    table = read(f"a;y\n{other};u\n-9;v\n", missing_values=[-9.0])
    assert table["a"].isna().tolist() == [False, True]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_open_text_is_not_decoded_again(mark):
    table = read_table(io.StringIO(f"{mark}é,b\n1,2\n"), encoding="cp1252")
    assert list(table) == ["é", "b"]


@pytest.mark.parametrize("rows", [None, 40])
@pytest.mark.parametrize("cell", ["12345678", "é" * 16, "0." + "3" * 40, 'a,"\n' * 37_500 + "z"])
@pytest.mark.parametrize("row", [0, 99])
def test_a_cell_of_any_length_is_whole(cell, row, rows):
    truth = pd.DataFrame({"x": ["1"] * 100, "y": "a"})
    truth.loc[row, "x"] = cell
    file = io.StringIO(truth.to_csv(index=False))
    parts = (
        read_chunks(file, rows=rows, verbatim="x")() if rows else [read_table(file, verbatim="x")]
    )
    table = pd.concat(parts)
    assert (table["x"].tolist(), table.index.tolist()) == (list(truth["x"]), list(range(2, 102)))


def test_numbers_are_those_of_pythons_float():
    cells = ["0.1234567890123456789", "1e-320", "+.5", "5.", "1E22", "8.41e21", "-Inf", "1e999"]
    assert read("x,y\n" + ",a\n".join(cells) + ",a")["x"].tolist() == list(map(float, cells))


def test_utf8_is_not_garbled_wherever_its_accents_fall():
    for padding in range(2**14 - 20, 2**14 - 4):
        table = read("x,town\n" + "a" * padding + ",Malmö\n" + "b,Ayr\n" * 4000 + "c,Malmö\n")
        assert set(table["town"]) == {"Malmö", "Ayr"}


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Пермь", "Омск"]),
        ("cp1250", ["Poznań", "Białystok"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
        ("cp932", ["東京", "大阪"]),
    ],
)
def test_a_windows_code_page_needs_no_option(encoding, towns):
    content = "x;town\n" + "".join(f"{i};{town}\n" for i, town in enumerate(towns * 20))
    assert set(read(content.encode(encoding))["town"]) == set(towns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a  b  c\n1  2  3\n4     6\n7  8  9\n", "line 3 has fewer cells"),
        ("x\n1,5\n2,5\n3,7\n", "line 2 holds values"),
        ("x,y\n4,5,a\n7,5,b\n", "line 2 has more cells"),
    ],
)
def test_cells_never_shift_into_other_columns(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_apostrophes_are_not_quotes():
    table = read("town,n\n's-Hertogenbosch,1\nSt Mary's,2\n")
    assert table["town"].tolist() == ["'s-Hertogenbosch", "St Mary's"]


def test_one_column_of_phrases_is_not_cut_at_its_spaces():
    assert read("town\nNew York\nSan Jose\n")["town"].tolist() == ["New York", "San Jose"]


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_rs_row_names_come_before_a_table_of_words(names):
    lines = [names, *([row, *(name + row for name in names)] for row in "123")]
    table = read("\n".join(" ".join(f'"{cell}"' for cell in line) for line in lines))
    assert (list(table), table["a"].tolist()) == (["column1", *names], ["a1", "a2", "a3"])


@pytest.mark.parametrize(
    "head", ["Survey\n\na b c", "A survey of the town\na b c", "# a b c", "# from May\na b c"]
)
def test_a_title_or_a_comment_sign_above_spaced_columns(head):
    table = read(head + "\n1 2,5 x\n2 3,5 y\n3 4,5 x\n4 5,5 y\n")
    assert (list(table), table.iloc[0].tolist()) == (["a", "b", "c"], [1, 2.5, "x"])


def test_a_number_at_the_end_of_a_phrase_does_not_hide_the_comma():
    assert read("the flat,n\nFlat 1,2\nFlat 2,5\n")["n"].tolist() == [2, 5]


def test_any_character_may_be_named_as_the_separator():
    table = read("town§n\nMalmö§1\nAyr\n", separator="§")
    assert (table["town"].tolist(), table["n"].count()) == (["Malmö", "Ayr"], 1)


def test_totals_are_seen_in_a_chunk_of_their_own():
    with pytest.raises(DataError, match="line 26 looks like a row of totals"):
        read_chunks(io.StringIO(with_line(26, ",105,30300,")), rows=24)


def test_ctrl_c_inside_the_parser_is_not_blamed_on_the_file(monkeypatch):
    class Interrupted(io.StringIO):
        def read(self, size=-1):
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr("jaxlr.readers.delimited.open_text", lambda _: Interrupted(CLEAN))
    with pytest.raises(KeyboardInterrupt):
        read(CLEAN)


def test_nor_is_sigterm(monkeypatch):
    class Terminated(io.StringIO):
        def read(self, size=-1):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("jaxlr.readers.delimited.open_text", lambda _: Terminated(CLEAN))
    with pytest.raises(SystemExit, match="143"), unwinding():
        read(CLEAN)
