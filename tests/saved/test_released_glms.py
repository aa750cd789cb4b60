"""A saved generalised or multilevel fit still opens, and answers as it did."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.saved.glms import CASES, kept_answers

FOLDERS = sorted(Path(__file__).parent.glob("format-*/glms"))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda at: at.parent.name)
def test_a_kept_file_gives_its_recorded_answers(folder, name):
    then = json.loads((folder / "answers.json").read_text())[name]

    now = kept_answers(folder / f"{name}.nc")

    for member, answer in then.items():
        if isinstance(answer, dict):
            given = pd.DataFrame(now[member])[list(answer)]
            pd.testing.assert_frame_equal(given, pd.DataFrame(answer), rtol=1e-6, obj=member)
        else:
            assert now[member] == answer, member
