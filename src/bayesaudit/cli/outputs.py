"""Results as strict JSON and as CSV."""

import json
import math
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_STARTS_A_FORMULA = re.compile(r"\s*[=@]|\s*[+-].|\t", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. A table becomes {row: {column: value}}; NaN and infinity, null."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def write_csv(table: pd.DataFrame, path: str | None) -> None:
    """Write to ``path`` or to standard output, so that no spreadsheet takes text for a formula."""
    safe = table.rename(columns=_as_text)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "biufmM":
            safe.isetitem(position, pd.array([*map(_as_text, column)], dtype=object))
    safe.to_csv(path or sys.stdout, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """The cell, behind an apostrophe if a spreadsheet would otherwise evaluate it."""
    if not isinstance(cell, str):
        return cell
    # The writer would not quote a lone carriage return, which then starts a new row.
    cell = re.sub(r"\r\n?", "\n", cell)
    is_formula = _STARTS_A_FORMULA.match(cell)
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(cell) else cell


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = dict(zip(value.index, value.to_dict("records"), strict=True))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
