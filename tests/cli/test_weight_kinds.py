import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxlr

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RANDOM.normal(size=40), "w": RANDOM.integers(0, 30, 40)})
TABLE["y"] = (TABLE.x + RANDOM.logistic(size=40) > 0) * 1


@pytest.fixture
def report(jaxlr_):
    def run(table, flags):
        table.to_csv("t.csv", index=False)
        return json.loads(jaxlr_(f"train t.csv --target y --json {flags}").out)

    return run


@pytest.mark.parametrize("flags", ["", "--l2 1,0.1,0.01", "--stream"])
def test_a_frequency_table_reports_what_its_rows_do(report, flags):
    counted = report(TABLE, f"--weights w {flags}")
    copied = report(TABLE.loc[TABLE.index.repeat(TABLE.w), ["x", "y"]], flags)
    assert (counted["weight_kind"], copied["weight_kind"]) == ("counts", None)
    assert (counted["l2"], counted["confusion"]) == (copied["l2"], copied["confusion"])
    for name in ("auc", "log_loss"):
        assert counted["scores"][name] == pytest.approx(copied["scores"][name])


def test_the_scale_of_sampling_weights_changes_nothing(report):
    small = report(TABLE.assign(w=TABLE.w / 7), "--weights w")
    large = report(TABLE.assign(w=TABLE.w * 1000), "--weights w --weight-kind sampling")
    assert small["l2"] == large["l2"] == 1 / (TABLE.w > 0).sum()
    assert small["scores"] == pytest.approx(large["scores"])
    assert small["coefficients"] == pytest.approx(large["coefficients"])


def test_the_report_says_how_weights_were_read_and_gives_the_gap(jaxlr_, report):
    data = report(TABLE.assign(w=TABLE.w / 7), "--weights w --l2 0 --model m")
    assert 0 <= data["gap"] == jaxlr.load("m").gap
    text = jaxlr_("train t.csv --target y --weights w --l2 0").out
    assert "w, read as sampling weights" in text and "errors for sampling weights" in text
    assert f"proved within {data['gap']:.1e}" in text


def test_training_with_errors_and_predicting_import_nothing_slow(tmp_path):
    table, model = str(tmp_path / "t.csv"), str(tmp_path / "m")
    TABLE.to_csv(table, index=False)
    train = ["train", table, "--target", "y", "--weights", "w", "--l2", "0", "--model", model]
    slow = {"jax", "jinja2", "matplotlib", "formulaic", "scipy.stats"}
    program = (
        "import sys; from jaxlr.cli import main; "
        f"print(main({train}), main({['predict', model, table]}), bool({slow} & {{*sys.modules}}))"
    )
    out = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "classical standard errors" in out and out.endswith("0 0 False\n")
