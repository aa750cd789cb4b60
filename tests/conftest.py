import json
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

from tests import published

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

os.environ.setdefault("MPLBACKEND", "Agg")

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """Load a published case as (data, expected). Those that no package ships may be absent."""

    def load(name):
        if name in published.CASES:
            return published.CASES[name]()
        folder = REFERENCE / name
        if not folder.is_dir():
            pytest.skip(f"The reference case '{name}' is not beside this checkout.")
        data = pd.read_csv(folder / "data.csv", engine="pyarrow")
        return data, json.loads((folder / "expected.json").read_text())

    return load
