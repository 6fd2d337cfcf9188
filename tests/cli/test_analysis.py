"""Formulas, trials, offsets, clusters, thresholds, `show` and the page."""

import base64
from html.parser import HTMLParser
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import jaxlr
from jaxlr.readers import reading

TRAIN = "train people.csv --target sick"


@pytest.fixture
def rows(people, tmp_path):
    """Writes t.csv, with more columns."""
    random = np.random.default_rng(1)
    table = people.assign(
        y=(people["sick"] == "yes") * 1,
        shift=random.normal(size=200).round(2),
        ward=random.integers(40, size=200),
        seen=pd.date_range("2020", periods=200),
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    return table


def column(report, name):
    return sorted(row[name] for row in report["summary"])


@pytest.mark.parametrize("more", ["", "--stream"])
def test_a_formula_goes_from_training_to_prediction(jaxlr_, rows, monkeypatch, more):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 700)
    peer = smf.logit("y ~ np.log(age) * town", rows).fit(disp=0)
    report = jaxlr_(f"train t.csv --l2 0 --model m --json {more} --formula sick~log(age)*town").json
    assert column(report, "se") == pytest.approx(sorted(peer.bse), rel=1e-5)
    assert (report["target"], report["features"]) == ("sick", ["age", "town"])
    assert "left out 'y', 'shift', 'ward', 'seen'" in report["notes"][0]
    predicted = jaxlr_("predict m people.csv").table["p_yes"].astype(float)
    np.testing.assert_allclose(predicted, peer.predict(), rtol=1e-5)
    scores = jaxlr_("evaluate m t.csv --json").json["scores"]
    assert scores["log_loss"] == pytest.approx(-peer.llf / 200)


def test_a_dot_takes_the_columns_that_have_no_other_role(jaxlr_, rows):
    rows.assign(id=range(200)).to_csv("t.csv", index=False)
    report = jaxlr_("train t.csv --formula y~. --drop seen,sick --offset shift --json").json
    assert (report["features"], report["left_out"]) == (["age", "town", "ward"], ["id"])


def test_a_formula_matches_names_in_any_case_as_other_options_do(jaxlr_, rows):
    assert jaxlr_("train t.csv --formula Y~log(AGE) --model m --json").json["features"] == ["AGE"]
    assert len(jaxlr_("predict m t.csv").table) == 200


def test_a_column_that_a_formula_subtracts_is_not_checked(jaxlr_, rows):
    report = jaxlr_("train t.csv --formula y~.-seen-sick --json").json
    assert report["features"] == ["age", "town", "shift", "ward"]


def test_the_null_model_is_the_log_odds_of_the_classes(jaxlr_, rows):
    found = jaxlr_("train t.csv --formula y~1 --l2 0 --json --plots p").json["coefficients"]
    assert found == pytest.approx({"intercept": np.log(rows["y"].mean() / (1 - rows["y"].mean()))})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trials n", "successes in line 2 of column 'y' is a"),
        ("--offset n", "offset in line 6 of column 'n'"),
        ("--offset n", "'kg' in line 6"),
        ("--clusters g --l2 0", "cluster in line 3 of column 'g' is missing"),
    ],
)
def test_a_bad_value_in_a_role_is_named_by_its_line(jaxlr_, flags, message):
    stray = "kg,a,,u\n" * ("--offset" in flags)
    Path("t.csv").write_text("x,y,n,g\n1,a,2,u\n2,b,2,\n3,a,2,u\n4,b,2,v\n" + stray)
    assert message in jaxlr_(f"train t.csv --target y --features x {flags}").err


def test_a_formula_runs_no_code(jaxlr_, rows):
    run = jaxlr_("train t.csv --formula", "y ~ I(open('made', 'w'))")
    assert run.status == 1 and "open" in run.err and not Path("made").exists()


def test_a_formula_that_python_trained_is_scored_on_its_response(jaxlr_, rows):
    jaxlr.save(fit := jaxlr.train(rows, formula="sick ~ age + offset(shift)"), "m")
    assert jaxlr_("evaluate m t.csv --json").json["scores"]["log_loss"] == pytest.approx(fit.loss)


@pytest.mark.parametrize("flags", ["--target y", "--formula y~ward+town"])
def test_trials_give_statsmodels_binomial_fit(jaxlr_, rows, flags):
    groups = rows.groupby(["ward", "town"])["y"].agg(y="sum", n="size").reset_index()
    groups.to_csv("g.csv", index=False)
    peer = smf.glm("y + I(n - y) ~ ward + town", groups, family=sm.families.Binomial()).fit()
    report = jaxlr_(f"train g.csv {flags} --trials n --l2 0 --model m --json").json
    assert column(report, "se") == pytest.approx(sorted(peer.bse), rel=1e-5)
    assert report["scores"]["rows"] == np.ceil(0.2 * len(groups))
    assert np.sum(jaxlr_("evaluate m g.csv --json").json["confusion"], 1)[1] == rows["y"].sum()
    assert len(jaxlr_("predict m t.csv").table) == 200
    assert jaxlr_(f"train g.csv {flags} --trials n --json").json["l2"] == 1 / 200


def test_an_offset_is_remembered_and_needed(jaxlr_, rows):
    peer = smf.logit("y ~ age", rows, offset=rows["shift"]).fit(disp=0)
    jaxlr_("train t.csv --target sick --features age --offset shift --l2 0 --model m")
    table = jaxlr_("predict m t.csv --id shift").table
    np.testing.assert_allclose(
        table["p_yes"].astype(float), peer.predict(rows, offset=rows["shift"]), rtol=1e-5
    )
    scores = jaxlr_("evaluate m t.csv --json").json["scores"]
    assert scores["log_loss"] == pytest.approx(-peer.llf / 200)
    assert "no column 'shift'" in jaxlr_("predict m people.csv").err
    jaxlr.save(jaxlr.load("m"), "bare")
    assert "with --offset" in jaxlr_("predict bare t.csv").err
    assert jaxlr_("predict bare t.csv --offset shift --id shift").table.equals(table)


def test_clusters_and_the_level_give_statsmodels_intervals(jaxlr_, rows):
    options = {"groups": rows["ward"], "use_correction": False}
    peer = smf.logit("y ~ age", rows).fit(disp=0, cov_type="cluster", cov_kwds=options)
    count = rows["ward"].nunique()
    low = peer.params - 1.6448536269514722 * peer.bse * (count / (count - 1)) ** 0.5
    report = jaxlr_("train t.csv --formula y~age --clusters ward --level 0.9 --l2 0 --json").json
    assert column(report, "ci_low") == pytest.approx(sorted(low), rel=1e-5)
    assert report["auc_interval"] == [None, None]


def test_a_model_of_clustered_rows_gets_no_interval_for_its_auc(jaxlr_, rows):
    assert (
        "DeLong" not in jaxlr_("train t.csv --formula y~age --clusters ward --l2 0 --model m").out
    )
    assert jaxlr_("evaluate m t.csv --json").json["auc_interval"] == [None, None]
    assert "needs independent rows" in jaxlr_("evaluate m t.csv --level 0.9").err


def test_no_cluster_is_on_both_sides_of_the_hold_out(jaxlr_):
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(100, 90))).add_prefix("x")
    people.assign(y=[0, 1] * 50, who=range(100)).loc[np.repeat(range(100), 4)].to_csv(
        "t.csv", index=False
    )
    leaked, whole = (
        jaxlr_(f"train t.csv --target y --l2 0 --test-size 0.3 --json {flag} who").json["scores"]
        for flag in ("--drop", "--clusters")
    )
    assert whole["rows"] == 120 and whole["accuracy"] < 0.75 < leaked["accuracy"]


def test_the_threshold_of_training_holds_until_another_is_given(jaxlr_, people):
    assert jaxlr_(f"{TRAIN} --threshold 0 --model m --json").json["scores"]["specificity"] == 0
    assert set(jaxlr_("predict m people.csv").table["prediction"]) == {"yes"}
    assert set(jaxlr_("predict m people.csv --threshold 0.5").table["prediction"]) == {"yes", "no"}
    assert jaxlr_("evaluate m people.csv --json").json["threshold"] == 0


@pytest.mark.parametrize("flags", ["", "--l1 0.01", "--stream"])
def test_the_terms_that_only_the_penalty_keeps_finite_are_named(jaxlr_, people, flags):
    assert "only the penalty" not in jaxlr_(f"{TRAIN} {flags}").out
    people.loc[people["town"] == "Rye", "sick"] = "yes"
    people.to_csv("people.csv", index=False)
    note = jaxlr_(f"{TRAIN} --json --model m {flags}").json["notes"][-1]
    assert note in jaxlr_("show m").out
    assert "only the penalty" in note and "by 'town[Rye]'," in note


@pytest.mark.parametrize("flag", ["--folds 3", "--weight-kind counts"])
def test_an_option_with_nothing_to_act_on_is_named(jaxlr_, people, flag):
    assert f"{flag.split()[0]} has no effect" in jaxlr_(f"{TRAIN} {flag}").err


def test_show_repeats_what_training_said_of_the_model(jaxlr_, people):
    trained = jaxlr_(f"{TRAIN} --model m --threshold 0.3").out.replace("people.csv, ", "")
    shown = jaxlr_("show m").out.splitlines()
    assert set(shown) <= set(trained.splitlines()) and "town[Rye]" in shown[-3]
    assert jaxlr_("show m --json").json["coefficients"]["age"] == jaxlr.load("m").params.coef[0]
    assert "not a jaxlr model" in jaxlr_("show people.csv").err


def test_show_opens_every_released_model(jaxlr_):
    paths = sorted((Path(__file__).parents[1] / "fitting" / "version_1").glob("*.json"))
    assert paths and all("Status:" in jaxlr_("show", path).out for path in paths)


def test_softmax_odds_ratios_are_against_the_first_class(jaxlr_):
    out = jaxlr_("train --model m").out
    first, _, last = jaxlr.load("m").params.coef[-1]
    assert "against the mean of all classes" in out and "each class against 'setosa'" in out
    assert f"{np.exp(last - first):.5g}" in out


def test_the_version(jaxlr_):
    assert jaxlr_("--version")[:2] == (0, f"jaxlr {metadata.version('jaxlr')}\n")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not any(name.startswith("on") for name, _ in attributes)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("flags", "plots"), [("", 7), ("--l2 0", 8)])
def test_the_page_needs_no_other_file_and_keeps_users_text_as_text(jaxlr_, people, flags, plots):
    name, level = '"><script>alert(1)</script>', "<b onclick=f()>{{ 7 * 7 }}"
    table = people.replace({"Rye": level, "yes": "y<i>"}).rename(columns={"age": name})
    table.assign(id=range(200)).to_csv("people.csv", index=False)
    report = jaxlr_(f"{TRAIN} --report out.html --json {flags}").json
    page = Page("out.html")
    assert not page.tags & {"script", "b", "i", "link"}
    for text in (name, f"town[{level}]", "y<i>", "left out 'id'", f"{report['scores']['auc']:.4f}"):
        assert text in page.text
    assert ("Tests of terms" in page.text) == bool(flags)
    pngs = [base64.b64decode(s.removeprefix("data:image/png;base64,")) for s in page.sources]
    assert [png[:4] for png in pngs] == [b"\x89PNG"] * plots
