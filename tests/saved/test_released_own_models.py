"""A saved fit of a user's own model still opens, knows that model, and answers as it did."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.saved.own_models import CASES, answers

FOLDERS = sorted(Path(__file__).parent.glob("format-*/own-models"))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda at: at.parent.name)
def test_a_kept_file_gives_its_recorded_answers(folder, name):
    then = json.loads((folder / "answers.json").read_text())[name]

    now = answers(folder / f"{name}.nc")

    for member, answer in then.items():
        given = pd.DataFrame(now[member])[list(answer)]
        pd.testing.assert_frame_equal(given, pd.DataFrame(answer), rtol=1e-7, obj=member)
