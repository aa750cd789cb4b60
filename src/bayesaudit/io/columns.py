"""One view of every in-memory input: named columns, read as numbers or as labels."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesaudit.errors import InputError, suggestion
from bayesaudit.io.dates import days, kind_of_dtype
from bayesaudit.io.labels import Labels
from bayesaudit.limits import is_within
from bayesaudit.numerics.arrays import Mask, Matrix, Vector

type Names = tuple[str, ...]

FROM_FILE = "bayesaudit.file"
"""In the ``attrs`` of a frame read from text: for each column, a word that was read as missing."""
MIN_VIEWED_CELLS = 1_000_000
"""An array with fewer is copied."""
_UNNAMED = "An array has no column names: pass a DataFrame, or use a model that names none."


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """As pandas wrote it. A dictionary that nobody ordered is sorted, since rows decide its own."""
    frame = table.to_pandas(split_blocks=True)
    written = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = {each["name"] for each in written if each["pandas_type"] == "categorical"}
    for at, (name, dtype) in enumerate(frame.dtypes.items()):
        if name in categories:  # Parquet restores only those that are text.
            frame.isetitem(at, frame.iloc[:, at].astype("category"))
        elif isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame.isetitem(at, frame.iloc[:, at].cat.set_categories(dtype.categories.sort_values()))
    return frame


def _boxes_numbers(column: Any) -> bool:
    kinds = ("floating", "mixed-integer-float", "decimal")
    return column.dtype == object and pd.api.types.infer_dtype(column, skipna=True) in kinds


@dataclass(frozen=True, eq=False)
class ArrayView:
    """A user's large array, used without a copy, and a fingerprint of each of its rows."""

    matrix: Matrix
    fingerprint: Vector

    @classmethod
    def of(cls, matrix: Matrix) -> ArrayView:
        view = matrix.view()
        view.flags.writeable = False
        weights = 2 + np.sin(np.arange(matrix.shape[1]))  # Unequal, so that a swap shows.
        # Not by BLAS, whose threads would go on spinning and slow the pass that follows.
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(
                lambda half: np.einsum("ij,j", half, weights), np.array_split(view, 2)
            )
            return cls(view, np.concatenate(list(halves)))

    def check(self) -> None:
        """Refuse to go on if the array has changed by more than the product's rounding."""
        change = np.abs(ArrayView.of(self.matrix).fingerprint - self.fingerprint).max()
        if not change <= 1e-14 * self.matrix.shape[1] * np.abs(self.fingerprint).max():
            raise InputError(
                "The array was changed after it was fitted, and a large array is not copied. "
                "Fit it again, or pass X.copy()."
            )


type FiniteMatrix = tuple[Matrix, ArrayView | None]
"""Numbers in float64, and the view that guards them if they are the user's own memory."""


class DataTable:
    """Columns by name. Each is converted once, when first asked for.

    It is a DataFrame or a two-dimensional array, with a second beside it if it was ``(X, y)``.
    """

    def __init__(self, parts: Sequence[Any], names: Names, responses: Names) -> None:
        self.names, self.responses, first = names, responses, parts[0]
        self._parts, self._width = parts, first.shape[1]
        self._is_frame = isinstance(first, pd.DataFrame)
        self.index: pd.Index = first.index if self._is_frame else pd.RangeIndex(len(first))
        self.missing_markers: Mapping[str, str] | None = (
            first.attrs.get(FROM_FILE) if self._is_frame else None
        )
        """See `FROM_FILE`. None unless the table was read from text."""
        # A file's reader leaves 1.250 as text when it can't tell what the point means.
        self._trusts_points = self.missing_markers is None
        self._positions = {name: position for position, name in enumerate(names)}
        dtypes = chain.from_iterable(
            part.dtypes if isinstance(part, pd.DataFrame) else [part.dtype] * part.shape[1]
            for part in parts
        )
        kinds = [dtype.kind for dtype in dtypes]
        self._not_numeric = set(compress(names, (kind not in "fiub" for kind in kinds)))
        self._maybe_boolean = list(compress(names, (kind in "bO" for kind in kinds)))
        self._columns: dict[str, Any] = {}
        self._numbers: dict[str, Vector] = {}
        self._labels: dict[str, Labels] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def row_name(self, position: int, kept: Mask | None = None) -> str:
        """How a message names a row, given its position among the kept ones."""
        position = position if kept is None else int(np.flatnonzero(kept)[position])
        label = self.index[position : position + 1].tolist()[0]
        is_counted = self.missing_markers is not None and isinstance(label, int)
        return f"row {label + 1} below the header" if is_counted else f"row {label!r}"

    def require(self, names: Iterable[str]) -> None:
        """Refuse a name that is not that of exactly one column."""
        for name in names:
            if name not in self._positions:
                hint = suggestion(name, self.names) if self._is_frame else _UNNAMED
                raise InputError(f"The data have no column '{name}'. {hint}")
            if len(self._positions) < len(self.names) and self.names.count(name) > 1:
                raise InputError(f"Several columns are named '{name}'. Rename all but one.")

    def column(self, name: str) -> Any:
        """The column as the user gave it."""
        if name not in self._columns:
            self.require([name])
            at = self._positions[name]
            part, at = (
                (self._parts[0], at) if at < self._width else (self._parts[1], at - self._width)
            )
            column = (part.iloc if isinstance(part, pd.DataFrame) else part)[:, at]
            if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind not in "fiub":
                column = from_arrow(pa.table({name: column.array}))[name]
            self._columns[name] = column
        return self._columns[name]

    def only(self, names: Iterable[str]) -> DataTable:
        """A copy of some columns."""
        frame = pd.DataFrame(
            {name: pd.Series(self.column(name)).array for name in names}, self.index
        )
        frame.attrs[FROM_FILE] = self.missing_markers
        return DataTable([frame], tuple(frame.columns), ())

    def matrix(self, names: Names) -> FiniteMatrix | None:
        """These columns in one piece, if they are all of X, or of the table, and all finite."""
        is_all = names == self.names[: self._width] and len(self._positions) == len(self.names)
        return self._matrix if is_all and self._not_numeric.isdisjoint(names) else None

    @cached_property
    def _matrix(self) -> FiniteMatrix | None:
        given = self._parts[0]
        if self._is_frame:
            matrix = given.to_numpy(np.float64, copy=True)
        elif given.dtype == np.float64 and 8 in given.strides and given.size >= MIN_VIEWED_CELLS:
            view = ArrayView.of(given)
            return (view.matrix, view) if is_within(view.fingerprint) else None
        else:
            matrix = given.astype(np.float64)
        return (matrix, None) if is_within(matrix) else None

    def labels(self, name: str) -> Labels:
        """The column as categories."""
        if name not in self._labels:
            try:
                self._labels[name] = Labels.of(self.column(name))
            except (TypeError, NotImplementedError):
                raise InputError(
                    f"Column '{name}' holds lists or other objects. Give each cell one value."
                ) from None
        return self._labels[name]

    def numbers(self, name: str) -> Vector:
        """The column in float64, with NaN where it is missing."""
        if name not in self._numbers:
            self._numbers[name] = self._converted(name)
        return self._numbers[name]

    def _converted(self, name: str) -> Vector:
        column = self.column(name)
        if column.dtype.kind in "fiub":
            return np.asarray(column, dtype=np.float64)
        if _boxes_numbers(column):
            return pd.Series(column).to_numpy(dtype=np.float64, na_value=np.nan)
        if kind_of_dtype(column.dtype):
            return days(column)
        if column.dtype.kind == "c":
            raise InputError(f"Column '{name}' holds complex numbers. Give each part a column.")
        return self.labels(name).numbers(name, self.row_name, trusts_points=self._trusts_points)

    def missing(self, name: str, *, as_labels: bool) -> Mask | None:
        """Where the column has no value, or None if nowhere. Infinity is refused."""
        if as_labels:
            absent = self.labels(name).codes < 0
            return absent if absent.any() else None
        numbers = self.numbers(name)
        if np.isfinite(numbers).all():
            return None
        if np.isinf(numbers).any():
            raise InputError(
                f"Column '{name}' is infinite in {self.row_name(int(np.isinf(numbers).argmax()))}. "
                "Correct the value, or make it missing to leave the row out."
            )
        return np.isnan(numbers)

    def time_kinds(self, uses: Container[tuple[str, bool]]) -> dict[str, str]:
        """``"dates"`` or ``"durations"`` for each column that holds them and is read as numbers."""
        kinds = {
            name: kind_of_dtype(self.column(name).dtype) or self.labels(name).time_kind
            for name in sorted(self._not_numeric)
            if (name, False) in uses
        }
        return {name: kind for name, kind in kinds.items() if kind}

    def booleans(self, uses: Container[tuple[str, bool]]) -> Names:
        """The columns that hold True and False and are read as numbers."""
        return tuple(
            name
            for name in self._maybe_boolean
            if (name, False) in uses and pd.api.types.infer_dtype(self.column(name)) == "boolean"
        )

    def holds_categories(self, name: str) -> bool:
        """Whether a predictor is categorical."""
        if name not in self._not_numeric:
            return False
        dtype = self.column(name).dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return True
        if dtype.kind == "c" or kind_of_dtype(dtype) or _boxes_numbers(self.column(name)):
            return False
        labels = self.labels(name)
        if not labels.values:  # Early rows can be blank, and then only the type tells.
            return not pd.api.types.is_object_dtype(dtype)
        return labels.are_categories(name, trusts_points=self._trusts_points)
