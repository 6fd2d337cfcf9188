import io
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from jaxlr.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False)


@pytest.fixture
def jaxlr_(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more):
        try:
            status = main([*words.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def people(tmp_path):
    """Writes people.csv, and gives its table."""
    random = np.random.default_rng(0)
    age, town = random.normal(40, 10, 200).round(1), random.choice(["Ayr", "NA", "Rye"], 200)
    chance = 1 / (1 + np.exp(-(age - 40) / 10 - (town == "Rye")))
    sick = np.where(random.random(200) < chance, "yes", "no")
    table = pd.DataFrame({"age": age, "town": town, "sick": sick})
    table.to_csv(tmp_path / "people.csv", index=False)
    return table
