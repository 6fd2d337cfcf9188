import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import jaxlr
from jaxlr.readers import reading


@pytest.fixture
def fit(jaxlr_, people):
    """Saves the model as m."""
    options = "--test-size 0 --missing drop --missing-values -999"
    assert jaxlr_(f"train people.csv --target sick --model m {options}").status == 0
    return jaxlr.load("m")


def test_predictions_are_the_librarys_in_any_chunks(jaxlr_, people, fit, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 70)
    people[["town", "age"]].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";")
    table = jaxlr_("predict m new.csv --threshold 0.3").table
    assert list(table) == ["prediction", "p_no", "p_yes"]
    assert table["prediction"].tolist() == jaxlr.predict(fit, people, threshold=0.3).tolist()
    P = table.iloc[:, 1:].astype(float)
    np.testing.assert_allclose(P, jaxlr.predict_proba(fit, people), rtol=1e-14)


def test_every_row_comes_out_with_its_id_as_written(jaxlr_, fit):
    Path("new.csv").write_text("id,age,town\n007,90,rye\nNA,-999,NA\n1.50,,\n4,1,NA\n")
    table = jaxlr_("predict m new.csv --id id").table
    assert table["id"].tolist() == ["007", "NA", "1.50", "4"]
    assert table["prediction"].tolist() == ["yes", "", "", "no"]
    rows = jaxlr_("predict m new.csv --json").json["rows"]
    assert [row["prediction"] for row in rows] == ["yes", None, None, "no"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,town\n1,Ayr\n2,Ely\n", "'Ely' (first in line 3)"),
        ("age,town\n1,Ayr\nold,Ayr\n", "'old' in line 3"),
        ("age,city\n1,Ayr\n", "no column 'town'"),
    ],
)
def test_a_late_failure_leaves_the_earlier_output(jaxlr_, fit, monkeypatch, content, message):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)
    Path("new.csv").write_text(content)
    Path("out.csv").write_text("earlier")
    run = jaxlr_("predict m new.csv --output out.csv")
    assert run.status == 1 and message in run.err
    assert Path("out.csv").read_text() == "earlier"


def test_an_unseen_level_can_be_averaged(jaxlr_, fit):
    Path("new.csv").write_text("age,town\n40,Ayr\n40,Ely\n40,Rye\n")
    assert jaxlr_("predict m new.csv --unseen average").table["p_yes"].is_monotonic_increasing


@pytest.mark.parametrize("output", ["m", "people.csv", "link"])
def test_an_output_never_replaces_an_input(jaxlr_, fit, output):
    os.symlink("people.csv", "link")
    assert "also an input" in jaxlr_("predict m people.csv --output", output).err


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["=1+1", "@a"], ["'=1+1", "'@a"]),
        (["-1", "+1"], ["-1", "1"]),
        (["01", "02"], ["01", "02"]),
        (["0.0", "1.0"], ["0", "1"]),
        (["FALSE", "TRUE"], ["FALSE", "TRUE"]),
        (["Good", "Average"], ["Good", "Average"]),
        (["\x1b[31ma", "b"], ["\\x1b[31ma", "b"]),
    ],
)
def test_labels_stay_what_they_are_and_do_no_harm(jaxlr_, labels, written):
    rows = {"=id": ["-x", "-2"] * 4, "x": [0, 1] * 4, "y": labels * 4}
    pd.DataFrame(rows).to_csv("t.csv", index=False)
    trained = jaxlr_("train t.csv --target y --features x --model m")
    predicted = jaxlr_("predict m t.csv --id =id")
    assert predicted.table.iloc[:2, :2].to_dict("list") == {
        "'=id": ["'-x", "-2"],
        "prediction": written,
    }
    assert "\x1b" not in trained.out + trained.err + predicted.out
    assert jaxlr_("evaluate m t.csv --json").json["scores"]["accuracy"] == 1


def test_evaluate_gives_the_librarys_scores(jaxlr_, people, fit, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 700)
    people.assign(w=people["age"]).to_csv("t.csv", index=False)
    report = jaxlr_("evaluate m t.csv --threshold 0.3 --weights w --json").json
    scores = jaxlr.evaluate(fit, people, people["sick"], threshold=0.3, sample_weight=people["age"])
    assert report["scores"] == pytest.approx(scores.by_name() | {"rows": 200, "skipped": 0})
    shares = people.groupby("sick")["age"].sum() / people["age"].sum()
    assert report["baseline"]["accuracy"] == pytest.approx(shares.max())


def test_a_model_saved_from_python_works_too(jaxlr_, people):
    fit = jaxlr.train(people[["age", "town"]], people["sick"])
    jaxlr.save(fit, "m")
    accuracy = (jaxlr.predict(fit, people) == people["sick"]).mean()
    assert jaxlr_("evaluate m people.csv --json").json["scores"]["accuracy"] == accuracy


def python(*arguments):
    settings = {"PYTHONPATH": os.pathsep.join([str(Path(jaxlr.__file__).parents[1]), *sys.path])}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *arguments], env=os.environ | settings, **pipes)


def test_help_imports_neither_jax_nor_pandas():
    out, imports = python("-Ximporttime", "-m", "jaxlr", "train", "--help").communicate()
    modules = {line.split("|")[-1].strip() for line in imports.decode().splitlines()}
    assert b"--target" in out and "argparse" in modules and not {"jax", "pandas"} & modules


def test_a_closed_pipe_ends_quietly(fit):
    with python("-m", "jaxlr", "predict", "m", "-") as process:
        process.stdin.write(b"age,town\n" + b"40,Ayr\n" * 20_000)
        process.stdin.close()
        assert process.stdout.readline() == b"prediction,p_no,p_yes\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_feature_is_carried_as_written_and_once(jaxlr_, fit):
    Path("new.csv").write_text("age,town\n90.50,rye\n-999,Ayr\n")
    table = jaxlr_("predict m new.csv --id town age town").table
    assert table.iloc[:, :3].to_numpy().tolist() == [["rye", "90.50", "yes"], ["Ayr", "-999", ""]]


def test_a_row_of_markers_comes_out_and_an_empty_one_is_told(jaxlr_, fit):
    Path("new.csv").write_text("age,town\n90,Rye\nNA,\n,\n1,Ayr\n")
    run = jaxlr_("predict m new.csv")
    assert run.table["prediction"].tolist() == ["yes", "", "no"]
    assert "empty rows, from line 4" in run.err
    assert "empty" not in jaxlr_("predict m new.csv --skip-lines 4").err


def test_after_decimal_commas_a_point_may_mark_thousands(jaxlr_, people):
    people.to_csv("t.tsv", sep="\t", decimal=",", index=False)
    assert jaxlr_("train t.tsv --target sick --test-size 0 --model m").status == 0
    Path("new.tsv").write_text("age\ttown\n1.250\tAyr\n")
    assert "--decimal" in jaxlr_("predict m new.tsv").err
    assert jaxlr_("predict m new.tsv --decimal ,").table["prediction"].tolist() == ["yes"]
    assert jaxlr_("predict m people.csv").out == jaxlr_("predict m t.tsv").out


def test_a_feature_cannot_be_the_target(jaxlr_, fit):
    assert (
        "'town' cannot be both the target and a feature"
        in jaxlr_("evaluate m people.csv --target town").err
    )


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["two\nlines", "it's\ta \\x, b", "a\x1bb", 'a "b", c'])
def test_a_remedy_works_when_pasted_into_a_shell(jaxlr_, people, name):
    people.assign(**{name: np.nan}).to_csv("t.csv", index=False)
    remedy = jaxlr_("train t.csv --target sick").err.rpartition("; pass ")[2].strip()
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {remedy}"], text=True)
    run = jaxlr_("train t.csv --target sick --test-size 0 --json", *words.split("\0")[:-1])
    assert run.json["features"] == ["age", "town"]


def test_a_misspelt_level_is_unseen_even_after_imputing(jaxlr_, people):
    people.assign(town=people["town"].mask(people.index < 9)).to_csv("t.csv", index=False)
    jaxlr_("train t.csv --target sick --missing impute --test-size 0 --model m")
    Path("new.csv").write_text("age,town\n40,\n40,Rey\n")
    assert "'Rey' (first in line 3)" in jaxlr_("predict m new.csv").err


@pytest.mark.parametrize(("rows", "line"), [(",\n1,Ayr\n", 2), ("1,Ayr\n,\n", 3)])
def test_an_empty_first_or_last_row_is_told_too(jaxlr_, fit, rows, line):
    Path("new.csv").write_text("age,town\n" + rows)
    assert f"empty rows, from line {line}" in jaxlr_("predict m new.csv --id town").err


def test_a_first_row_is_never_taken_for_the_header(jaxlr_, people):
    jaxlr.save(jaxlr.train(np.eye(3), [0, 1, 1], l2=1), "unnamed")
    jaxlr.save(jaxlr.train(people[["town"]], people["sick"]), "named")
    Path("numbers.csv").write_text("0,1,2\n5,6,7\n")
    Path("words.csv").write_text("Ayr\nRye\n")
    for command in ("predict unnamed numbers.csv", "predict named words.csv --names town"):
        assert "--header 0" in jaxlr_(command).err
        assert len(jaxlr_(f"{command} --header 0").table) == 2


def test_one_row_is_read_as_the_training_file_was(jaxlr_, people):
    table = people.assign(town=people["town"].map({"Ayr": "Уфа", "NA": "Москва", "Rye": "Казань"}))
    table.loc[0] = [41.125, "Уфа", "no"]
    for name, rows in {"t.csv": table, "one.csv": table[:1]}.items():
        rows.to_csv(name, sep=";", decimal=",", encoding="cp1251", index=False)
    table[:1].to_csv("utf8.csv", index=False)
    assert "read as cp1251" in jaxlr_("train t.csv --target sick --test-size 0 --model m").out
    first, *others = (jaxlr_(f"predict m {n}.csv").table for n in ("t", "one", "utf8"))
    assert all(other.equals(first[:1]) for other in others)


def test_labels_with_a_final_point_get_a_flag_that_works(jaxlr_, people, fit):
    people.assign(sick=people["sick"] + ".").to_csv("t.csv", index=False)
    assert "--case merge" in jaxlr_("evaluate m t.csv").err
    merged = jaxlr_("evaluate m t.csv --case merge --json").json
    assert merged == jaxlr_("evaluate m people.csv --json").json


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_keeps_its_indices_from_training_to_prediction(jaxlr_, first):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 3, (60, 4)).astype(float), random.choice([-1, 1], 60)
    dump_svmlight_file(X, y, "train.svm", zero_based=not first)
    report = jaxlr_("train train.svm --no-standardize --model m --json").json
    assert report["features"] == [f"x{first + j}" for j in range(4)]
    fit = jaxlr.train(X, y, l2=1 / 60)
    accuracy = jaxlr_("evaluate m train.svm --json").json["scores"]["accuracy"]
    assert accuracy == jaxlr.evaluate(fit, X, y).accuracy
    Path("new.svm").write_text(f"-1 {first + 1}:2\n1\n1 {first + 1}:2 99:1\n")
    run = jaxlr_("predict m new.svm --id label")
    expected = jaxlr.predict_proba(fit, [[0, 2, 0, 0], [0, 0, 0, 0], [0, 2, 0, 0]])[:, 1]
    np.testing.assert_allclose(run.table["p_1"].astype(float), expected, rtol=1e-6)
    assert "index that training did not see" in run.err


def test_vectors_in_parquet_go_from_training_to_prediction(jaxlr_, people):
    people.assign(e=list(np.random.default_rng(0).normal(size=(200, 2)))).to_parquet("t.parquet")
    report = jaxlr_("train t.parquet --target sick --test-size 0 --model m --json").json
    assert report["features"] == ["age", "town", "e[0]", "e[1]"]
    assert jaxlr_("evaluate m t.parquet --json").json["scores"] == report["scores"]


WRITING = """
import time
from jaxlr.fitting.atomic import replacing
with replacing("out"):
    print(flush=True)
    for _ in range(6000):  # A signal that another thread takes does not end a sleep.
        time.sleep(0.01)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there, terminating sends no signal")
def test_sigterm_leaves_no_partial_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with python("-c", WRITING) as process:
        process.stdout.readline()
        assert len(os.listdir()) == 1
        process.terminate()
    assert (process.returncode, os.listdir()) == (143, [])
