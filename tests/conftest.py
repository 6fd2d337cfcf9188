"""Shared test settings: seeded Hypothesis profiles, and the optional folder of real tables."""

import json
import os
from pathlib import Path

import jax
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=1000, derandomize=False, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def quick_compiling():
    """For tests of logic and not of rounding, where optimising is half of the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def data_folder():
    if "JAXLR_DATA" not in os.environ:
        pytest.skip("set JAXLR_DATA to the folder of real tables")
    return Path(os.environ["JAXLR_DATA"])


@pytest.fixture(scope="session")
def real_table(data_folder):
    """Loads a table by file name as (X, y), less the columns that index.json says to drop."""
    index = {entry["file"]: entry for entry in json.loads((data_folder / "index.json").read_text())}

    def load(name):
        table = pd.read_csv(data_folder / name).drop(columns=index[name]["drop"])
        y = table.pop(index[name]["target"])
        return table.astype(dict.fromkeys(index[name]["categorical"], "category")), y

    return load
