"""Results as strict JSON and as CSV."""

import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from bayesaudit.io.writing import Output
from bayesaudit.reports.tables import printable

_STARTS_A_FORMULA = r"(\s*[=@]|\s*[+-][\s\S]|\t)"
_ENDS_AS_PREDICTIONS = re.compile(rb'(\bmean,sd,lower,upper|,"?(p|upper)\[.*\]"?)\s*$')
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. A table becomes {row: {column: value}}; NaN and infinity, null."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def write_csv(blocks: Iterable[pd.DataFrame], path: str | None) -> None:
    """Write the blocks as one table, in UTF-8, to ``path`` or to standard output.

    They wait in a temporary file, so that a bad row in a late block leaves no partial result.
    """
    with tempfile.TemporaryFile() as held:
        for position, block in enumerate(blocks):
            if not position:
                names = _as_text(block.columns.to_series()).map(printable)
                pd.DataFrame(columns=names).to_csv(held, index=False, lineterminator="\n")
            # Arrow writes numbers ten times as fast as pandas, and also loses no digit.
            pyarrow.csv.write_csv(
                _cells(block), held, pyarrow.csv.WriteOptions(include_header=False)
            )
        held.seek(0)
        if not path:
            shutil.copyfileobj(held, sys.stdout.buffer)
            return
        header = held.readline()
        held.seek(0)

        def is_own(earlier: Path) -> bool:
            with earlier.open("rb") as file:
                first = file.readline(1 << 20)
            return first == header or bool(_ENDS_AS_PREDICTIONS.search(first))

        announce(Output("table of predictions", is_own).write(path, held))


def announce(path: object) -> None:
    """Say that a file was written."""
    print(f"Wrote {path}", file=sys.stderr)


def _cells(block: pd.DataFrame) -> pyarrow.Table:
    columns = [column for _, column in block.items()]
    if len(columns) == 1:  # Readers would skip an empty line, but not a pair of quotes.
        columns = [_as_text(columns[0]).fillna("")]
    else:
        columns = [each if each.dtype.kind in "iuf" else _as_text(each) for each in columns]
    return pyarrow.table(list(map(pyarrow.array, columns)), list(map(str, block.columns)))


def _as_text(column: pd.Series) -> pd.Series:
    """Each cell, behind an apostrophe if a spreadsheet would otherwise evaluate it."""
    text = column.astype(object).astype("str")
    is_formula = text.str.match(_STARTS_A_FORMULA) & ~text.str.fullmatch(_NUMBER)
    return text.mask(is_formula, "'" + text)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = dict(zip(value.index, value.to_dict("records"), strict=True))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
