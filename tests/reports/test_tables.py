import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesaudit.reports.tables import as_text, number, typeset


@pytest.mark.parametrize(
    ("value", "spread", "shown"),
    [
        (1234.5678, math.nan, "1235"),
        (0.00123456, math.nan, "0.001235"),
        (1e9 + 0.12345, 0.5, "1000000000.123"),
        (-1e-9, 2.0, "0.00"),
        (3.21e-12, 1.5e-13, "3.210e-12"),
        (2.5e20, math.inf, "2.500e+20"),
        (math.inf, 1.0, "inf"),
        (math.nan, 1.0, "–"),
    ],
)
def test_a_number_shows_the_digits_that_its_sd_supports(value, spread, shown):
    assert number(value, spread=spread) == shown


@given(st.floats(-1e6, 1e6), st.integers(-30, 30))
def test_rounding_moves_a_number_by_under_a_hundredth_of_its_sd(score, exponent):
    spread = 1.7 * 10.0**exponent

    assert abs(float(number(score * spread, spread=spread)) - score * spread) < 0.01 * spread


def test_a_long_table_says_what_it_left_out():
    table = typeset(pd.DataFrame(np.zeros((1200, 2))))

    assert len(table.rows) == 1000
    assert table.note == "Showing the first 1,000 of 1,200 rows."


def test_terminal_text_is_aligned_and_holds_no_control_characters():
    frame = pd.DataFrame(
        {"count": [3, 120], "verdict": ["trust", None]}, pd.Index(["a\x1b[2J", "b"], name="name")
    )

    assert as_text(frame).splitlines() == [
        "name   count  verdict",
        "a [2J      3  trust",
        "b        120  –",
    ]


def test_chain_diagnostics_show_only_the_digits_that_matter():
    row = {"ess_bulk": 5525.36, "r_hat": 1.00196, "ess_tail": 3350.03, "mcse_mean": 0.0783127}

    assert typeset(pd.DataFrame([row])).rows[0][1] == ["5525", "1.002", "3350", "0.078"]
