"""Numbers and tables as people read them, on a page or in a terminal."""

from __future__ import annotations

import math
import numbers
import re
from typing import Any, NamedTuple

import pandas as pd

MAX_ROWS, MAX_COLUMNS = 1000, 40
MISSING = "–"
_ON_THE_SCALE_OF_SD = ("mean", "median", "sd", "lower", "upper")
_DECIMALS = {
    **dict.fromkeys(("ess_bulk", "ess_tail"), 0),
    **dict.fromkeys(("log_evidence", "evidence_error", "elpd", "elpd_diff", "se", "dse"), 2),
    **dict.fromkeys(("r_hat", "mean_error", "sd_ratio", "predictive_error", "seconds"), 3),
    **dict.fromkeys(("weight", "probability", "p_positive", "prior", "likelihood"), 3),
}


class TypesetTable(NamedTuple):
    """A table whose cells are text."""

    corner: str
    header: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, list[str]]]
    note: str
    """What was left out, if anything."""


def printable(text: str) -> str:
    """The text with spaces for its control characters, which a terminal obeys and SVG forbids."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)


def number(value: float, *, spread: float = math.nan) -> str:
    """Four significant digits, or as many as show ``spread`` to three."""
    if math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(value)))
    last = math.floor(math.log10(spread)) - 2 if 0 < spread < math.inf else magnitude - 3
    last = max(last, magnitude - 14)
    if last < -7 or last > 5:
        return f"{value:.{max(magnitude - last, 1)}e}"
    return f"{value:z.{max(-last, 0)}f}"


def typeset(frame: pd.DataFrame, most: int = MAX_ROWS) -> TypesetTable:
    """Round each number to the digits that mean something, and keep the first ``most`` rows."""
    shown = frame.iloc[:most, :MAX_COLUMNS]
    header = [str(name) for name in shown.columns]
    rows = []
    for name, values in zip(shown.index, shown.to_numpy(dtype=object), strict=True):
        spread = values[header.index("sd")] if "sd" in header else math.nan
        cells = [_cell(*pair, spread) for pair in zip(header, values, strict=True)]
        rows.append((str(name), cells))
    cuts = [
        f"the first {kept:,} of {total:,} {what}"
        for kept, total, what in zip(shown.shape, frame.shape, ("rows", "columns"), strict=True)
        if kept < total
    ]
    is_numeric = [pd.api.types.is_numeric_dtype(kind) for kind in shown.dtypes]
    note = f"Showing {' and '.join(cuts)}." if cuts else ""
    return TypesetTable(str(frame.index.name or ""), header, is_numeric, rows, note)


def as_text(frame: pd.DataFrame, most: int | None = None) -> str:
    """The table, or its first ``most`` rows, in aligned columns for a terminal."""
    table = typeset(frame, most or len(frame))
    lines = [[table.corner, *table.header], *([name, *cells] for name, cells in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = ["<", *(">" if is_numeric else "<" for is_numeric in table.is_numeric)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    aligned = (layout.format(*line).rstrip() for line in lines)
    return "\n".join([*map(printable, aligned), table.note]).rstrip()


def _cell(column: str, value: Any, spread: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if not isinstance(value, numbers.Real) or isinstance(value, numbers.Integral):
        return str(value)
    if column in _DECIMALS and abs(float(value)) < 1e12:
        return f"{value:z.{_DECIMALS[column]}f}"
    if column == "mcse_mean":  # An error deserves two digits.
        return number(float(value), spread=10 * float(value))
    has_spread = column in _ON_THE_SCALE_OF_SD and isinstance(spread, float)
    return number(float(value), spread=spread if has_spread else math.nan)
