import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression

import jaxlr
from jaxlr.cli.train import _optimizer
from jaxlr.data import iris, standardize
from jaxlr.readers import reading

TRAIN = "train people.csv --target sick"


def test_the_default_is_scikit_learns_model_of_all_rows_and_the_report_says_so(jaxlr_):
    run, (X, y) = jaxlr_("train --model m"), iris()
    peer = LogisticRegression(solver="newton-cg", tol=1e-10).fit(standardize(X), y)
    ours = jaxlr.predict_proba(jaxlr.load("m"), X)
    np.testing.assert_allclose(ours, peer.predict_proba(standardize(X)), atol=1e-6)
    said = ("Iris", "standardised", "l2 = 1/n", "stratified 20%", "refit on all 150", "converged")
    for words in (*said, "baseline", "Confusion", "petal_width"):
        assert words in run.out


def test_scores_come_from_rows_that_the_scored_fit_did_not_see(jaxlr_):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 150))).add_prefix("x")
    noise.assign(y=[0, 1] * 50).to_csv("noise.csv", index=False)
    held, seen = (jaxlr_("train noise.csv --target y --json --test-size", s).json for s in (0.3, 0))
    assert (held["scores"]["rows"], held["baseline"]["accuracy"]) == (30, 0.5)
    assert held["scores"]["accuracy"] < 0.8 < seen["scores"]["accuracy"]


def test_no_penalty_shows_the_standard_errors_of_statsmodels(jaxlr_, people):
    options = f"{TRAIN} --l2 0 --reference town=rye --positive no"
    rows = people.assign(well=(people["sick"] == "no").astype(int))
    peer = smf.logit("well ~ C(town, Treatment('Rye')) + age", rows).fit(disp=0)
    table = pd.DataFrame(jaxlr_(options, "--json").json["summary"]).set_index("term")
    table = table.loc[["intercept", "town[Ayr]", "town[NA]", "age"], ["coef", "se"]]
    np.testing.assert_allclose(table.T, [peer.params, peer.bse], rtol=1e-6)
    assert "likelihood-ratio" in jaxlr_(options).out


def test_firth_on_a_separated_table(jaxlr_):
    Path("t.csv").write_text("x,y\n" + "0,0\n1,1\n" * 4)
    found = jaxlr_("train t.csv --target y --firth --json").json["coefficients"]
    assert found == pytest.approx({"intercept": -np.log(9), "x": np.log(81)}, abs=1e-6)
    assert "--firth" in jaxlr_("train t.csv --target y --l2 0").err


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_cross_validation_picks_the_best_of_its_curve(jaxlr_, people, penalty):
    report = jaxlr_(f"{TRAIN} --{penalty} cv --json --test-size 0").json
    assert report[penalty] == report["cv"]["grid"][np.argmin(report["cv"]["loss"])]
    assert report["l1" if penalty == "l2" else "l2"] == 0


def test_plots_are_saved(jaxlr_, people):
    assert jaxlr_(f"{TRAIN} --l2 1,0.1 --plots a/b").status == 0
    assert len(list(Path("a/b").glob("*.png"))) == 9


def test_a_weight_counts_as_copies(jaxlr_, people):
    counts = np.arange(200) % 3
    people.assign(n=counts).to_csv("weighted.csv", index=False)
    people.loc[people.index.repeat(counts)].to_csv("copies.csv", index=False)
    weighted = jaxlr_("train weighted.csv --target sick --weights n --json").json
    copies = jaxlr_("train copies.csv --target sick --json").json
    assert weighted["coefficients"] == pytest.approx(copies["coefficients"], rel=1e-6)


@pytest.mark.parametrize("method", ["--learning-rate 1", "--optimizer lbfgs"])
def test_optimizers_reach_the_default_solvers_loss(jaxlr_, people, method):
    best, own = (jaxlr_(f"{TRAIN} --json --test-size 0 {m}").json for m in ("", method))
    assert own["loss"] == pytest.approx(best["loss"], rel=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_stream_sorted_by_class_gives_the_model_in_memory(jaxlr_, people, monkeypatch, suffix):
    table = people.sort_values(["sick", "town"], ascending=False).assign(id=range(200))
    table.iloc[150, 0] = np.nan
    getattr(table, f"to_{suffix}")(f"t.{suffix}", index=False)
    monkeypatch.setattr(reading, "CHUNK_CELLS", 330)
    command = f"train t.{suffix} --target sick --missing drop --l2 0 --reference town=NA --json"
    whole, streamed = jaxlr_(command).json, jaxlr_(command, "--stream").json
    assert streamed["coefficients"] == pytest.approx(whole["coefficients"], rel=1e-6)
    assert [row["se"] for row in streamed["summary"]] == pytest.approx(
        [row["se"] for row in whole["summary"]], rel=1e-6
    )
    assert (streamed["dropped"], streamed["left_out"]) == (1, ["id"])


def test_a_long_stream_is_scored_on_a_sample_and_says_so(jaxlr_, people, monkeypatch):
    monkeypatch.setattr("jaxlr.cli.train._MAX_STREAMED_LOGITS", 100)
    report = jaxlr_(f"{TRAIN} --stream --test-size 0 --json").json
    assert report["rows"] == 200 and 25 < report["scores"]["rows"] < 75
    assert "drawn to score" in report["notes"][-1]


def test_columns_that_number_or_name_the_rows_are_left_out(jaxlr_, people):
    shuffled = np.random.default_rng(0).permutation(200)
    people.assign(
        seat=shuffled + 1, patientId=shuffled * 7, who=[f"P{i}" for i in shuffled], pay=shuffled * 9
    ).to_csv("t.csv")
    report = jaxlr_("train t.csv --target sick --json").json
    assert report["left_out"] == ["column1", "seat", "patientId", "who"]
    assert "'seat', which only numbers the rows" in report["notes"][1]
    kept = jaxlr_("train t.csv --target sick --json --features age,seat").json
    assert kept["features"] == ["age", "seat"]
    assert "both name 'age'" in jaxlr_("train t.csv --target sick --features age --drop age").err


def settled(jaxlr_, *command):
    """The faults of a first run, and the report of a second with the flags that it offered."""
    first = jaxlr_(*command)
    *faults, advice = first.err.splitlines()
    assert (first.status, first.out) == (1, "")
    return faults, jaxlr_(*command, "--json", *shlex.split(advice.partition("add: ")[2])).json


def test_one_run_lists_every_problem_and_the_next_works(jaxlr_, people):
    people.loc[3, "age"], people.loc[5, "sick"] = np.nan, None
    dates = pd.date_range("2020", periods=200)
    people.assign(**{"seen, on": dates, "blank": None}).to_csv("t.csv", index=False)
    faults, report = settled(jaxlr_, "train t.csv --target sick")
    assert len(faults) == 4 and "'age' has 1 missing (NaN) value, the first in line 5" in str(
        faults
    )
    assert (report["features"], report["imputed"], report["dropped"]) == (["age", "town"], 1, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n", "no rows below its header; check"),
        ("x,z,y\n1,,a\n2,,b\n", "--drop z"),
        ("x,y\n1,\n2,\n", "'y', has no values"),
    ],
)
def test_a_table_with_nothing_to_train_on_names_the_cause(jaxlr_, content, message):
    Path("t.csv").write_text(content)
    assert message in jaxlr_("train t.csv --target y --missing drop").err


def test_raw_titanic_takes_two_runs(jaxlr_, data_folder):
    faults, report = settled(jaxlr_, "train --target Survived", data_folder / "titanic.csv")
    assert [fault.split("'")[1] for fault in faults] == ["Ticket", "Cabin", "Age", "Embarked"]
    assert report["scores"]["accuracy"] > report["baseline"]["accuracy"] + 0.1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train people.csv", "--target: one of 'age', 'town', 'sick'"),
        ("train people.csv --target ill", "no column 'ill'"),
        ("train people.csv --target age", "'age' looks continuous"),
        ("train nowhere.csv --target y", "nowhere.csv: No such file"),
        (f"{TRAIN} --positive maybe", "no 'maybe', only 'no', 'yes'"),
        (f"{TRAIN} --reference town=Ely", "no 'Ely'"),
        (f"{TRAIN} --weights town", "weight in line 2 of column 'town'"),
        (f"{TRAIN} --optimizer eve", "no optimizer 'eve'"),
        (f"{TRAIN} --l2 -1", "at least 0"),
        (f"{TRAIN} --l2 some", "--l2"),
        (f"{TRAIN} --firth --l2 1", "firth is a penalty"),
        (f"{TRAIN} --cov robust", "pass --l2 0"),
        (f"{TRAIN} --clusters town", "pass --l2 0"),
        (f"{TRAIN} --clusters town --l2 0 --cov classical", "cannot be classical"),
        (f"{TRAIN} --clusters town --l2 0 --stream", "--stream"),
        (f"{TRAIN} --l2 0 --cov robust --class-weight balanced", "no valid standard errors"),
        (f"{TRAIN} --level 95", "write 0.9"),
        (f"{TRAIN} --offset town", "offset in line 2 of column 'town'"),
        (f"{TRAIN} --offset age --weights age", "both the weights and the offset"),
        (f"{TRAIN} --formula town~age", "--target is 'sick', but --formula has 'town'"),
        (f"{TRAIN} --formula sick~age --features town", "leave out --features"),
        (f"{TRAIN} --formula sick~weight", "no column 'weight'"),
        (f"{TRAIN} --formula age", "a column, a ~ and the terms"),
        (f"{TRAIN} --report m", "two outputs"),
        (f"{TRAIN} --report people.csv", "also an input"),
        ("train people.csv --target town --threshold 0.5", "--threshold needs two classes"),
        ("train people.csv --target town --level 0.9", "two classes or --l2 0"),
        (f"{TRAIN} --stream --missing impute", "--stream"),
        (f"{TRAIN} --learning-rate 1e6 --epochs 9", "diverged"),
        (f"{TRAIN} --model ./people.csv", "also an input"),
        (f"{TRAIN} --model no/m", "no folder"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(jaxlr_, people, command, message):
    Path("m").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = jaxlr_(command.replace("train", "train --model m"))
    (error,) = (line for line in run.err.splitlines() if "training on" not in line)
    assert run.status != 0 and message in error
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_the_gradients_agree(jaxlr_, people):
    report = jaxlr_("check people.csv --target sick --json").json
    assert (report["verdict"], report["terms"]) == ("pass", 4)


def test_check_fails_on_a_wrong_gradient(jaxlr_, people, monkeypatch):
    def doubled(params, X, y, sample_weight=None):
        return jaxlr.Params(*(2 * part for part in jaxlr.manual_gradient(params, X, y)))

    monkeypatch.setattr("jaxlr.cli.check._GRADIENTS", {"manual": doubled})
    run = jaxlr_("check people.csv --target sick")
    assert run.status == 1 and "Verdict: fail" in run.out


def test_an_optimizers_weight_decay_spares_the_intercept():
    optimizer, params = _optimizer("adamw", 1.0), jaxlr.Params(np.ones(1), np.ones(()))
    flat = jaxlr.Params(np.zeros(1), np.zeros(()))
    updates, _ = optimizer.update(flat, optimizer.init(params), params)
    assert updates.coef[0] < 0 == updates.intercept


def test_account_numbers_are_left_out_and_measurements_are_not(jaxlr_, people):
    order = np.random.default_rng(0).permutation(200)
    ids = dict.fromkeys(["CLIENTNUM", "custid", "row.names"], order * 13)
    ids |= {"visit_id": order * 9 // 10, "loanappid": order * 13 + 10**7}
    people.assign(**ids, rank=range(1, 201), paid=order + 10**5 * (order % 9 + 1)).to_csv(
        "t.csv", index=False
    )
    report = jaxlr_("train t.csv --target sick --drop town --test-size 0 --json").json
    assert (report["left_out"], report["features"]) == (list(ids), ["age", "rank", "paid"])
    assert all(f"left out {name!r}" in str(report["notes"]) for name in [*ids, "town"])


def test_a_users_text_is_never_rewritten_as_a_flag(jaxlr_, people):
    assert "'a l2=1'" in jaxlr_(TRAIN, "--positive", "a l2=1").err
