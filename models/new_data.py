"""New rows for a model that names its own inputs, as a `pm.Model` does with `pm.Data`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.errors import InputError
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, unflattened


@dataclass(frozen=True)
class Field:
    """One of the model's arrays that has an entry for each row."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """Of one row."""
    axis: int = 0
    """Along which the model holds the rows."""
    labels: tuple[str, ...] = ()
    """Of a matrix's columns, where the model has coords for them."""
    alias: str | None = None
    """The `pm.Data` that holds a response; a predictor's name without its model's."""

    @property
    def columns(self) -> tuple[str, ...]:
        """A name for each number of a row."""
        cells = self.labels or [", ".join(map(str, at)) for at in np.ndindex(self.shape)]
        return tuple(f"{self.name}[{cell}]" for cell in cells) if self.shape else (self.name,)

    def keys_in(self, data: Any) -> list[tuple[str, ...]]:
        """Each way in which ``data`` holds it: whole under one name, or a column under each."""
        ways = [(self.alias or self.name,), (self.name,), self.columns, self.labels]
        return [way for way in dict.fromkeys(ways) if way and all(key in data for key in way)]


@dataclass(frozen=True, eq=False)
class NewRows(Rows):
    """Their ``predictors`` are the ``fields`` side by side, and their response the ``outputs``."""

    fields: tuple[Field, ...] = ()
    outputs: tuple[Field, ...] = ()
    settings: Mapping[str, Array] = field(default_factory=dict)
    """New values of data that have no rows."""

    def take(self, which: slice | Mask | Positions) -> NewRows:
        return replace(self, **vars(super().take(which)))

    def arrays(self) -> dict[str, Array]:
        """The predictors by name, as the model holds them."""
        return _split(self.fields, self.predictors) | dict(self.settings)

    def responses(self) -> dict[str, Array]:
        """Likewise."""
        return _split(self.outputs, self.observed)


def named(data: Any) -> Any:
    """A dict or a DataFrame."""
    loaded = data if isinstance(data, Mapping) else tables.load(data)
    if not isinstance(loaded, Mapping | pd.DataFrame):
        raise InputError(
            "data must name the model's pm.Data, as {'x': values} or a DataFrame's columns do."
        )
    return loaded


def encoded(
    data: Any,
    fields: Sequence[Field],
    outputs: Sequence[Field],
    settings: Mapping[str, Array],
    *,
    response: bool,
) -> Encoded:
    """The rows of `named` data that lack no value. ``settings`` hold the fitted values."""
    wanted = [*fields, *outputs] if response else list(fields)
    # With nothing to read, whatever else was given says how many rows are meant.
    counted = wanted or [each for each in outputs if each.keys_in(data)]
    index = _index(data, counted, ignored=settings)
    blocks = [_block(each, data, index) for each in wanted]
    table = np.hstack([np.empty((len(index), 0)), *blocks])
    kept = ~np.isnan(table).any(axis=1)
    for each, block in zip(wanted, blocks, strict=True):
        _check_type(each.name, block[kept], each.dtype)
    predictors, observed = np.hsplit(table[kept], [sum(math.prod(f.shape) for f in fields)])
    given = {name: _setting(name, data, own) for name, own in settings.items() if name in data}
    rows = NewRows(
        predictors,
        observed if response else None,
        index[kept],
        fields=tuple(fields),
        outputs=tuple(outputs),
        settings=given,
    )
    return Encoded(rows, index, kept)


def with_responses(data: Any, encoded: Encoded, values: Matrix) -> Any:
    """A copy of `named` data that holds these responses of its usable rows."""
    assert isinstance(encoded.rows, NewRows)
    is_frame = isinstance(data, pd.DataFrame)
    result, outputs = data.copy() if is_frame else dict(data), encoded.rows.outputs
    for output, drawn in zip(outputs, _split(outputs, values).values(), strict=True):
        drawn = encoded.spread(drawn)
        for keys in output.keys_in(data) or [output.columns if is_frame else (output.name,)]:
            columns = [drawn] if len(keys) == 1 else drawn.reshape(len(drawn), len(keys)).T
            for key, column in zip(keys, columns, strict=True):
                result[key] = column
    return result


def _split(fields: Sequence[Field], table: Matrix) -> dict[str, Array]:
    parts = zip(fields, unflattened(table, [each.shape for each in fields]), strict=True)
    return {each.name: np.moveaxis(part, 0, each.axis).astype(each.dtype) for each, part in parts}


def _index(data: Any, fields: Sequence[Field], ignored: Iterable[str]) -> pd.Index:
    """That of a DataFrame, or of the first Series in a dict."""
    if isinstance(data, pd.DataFrame):
        return data.index
    axes: dict[str, int] = {}
    for each in fields:
        keys = each.keys_in(data)[0]
        is_whole = len(keys) == 1
        axes |= {
            key: each.axis * (np.ndim(data[key]) > 1)
            for key in keys
            if np.ndim(data[key]) > len(each.shape) * (is_whole and each.shape != (1,))
        }
    if not fields:
        axes = {key: 0 for key in data if key not in ignored and np.ndim(data[key])}
    lengths = {key: np.shape(data[key])[axis] for key, axis in axes.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"'{key}' has {length:,}" for key, length in lengths.items())
        raise InputError(f"The new data must have the same number of rows, but {counts}.")
    labels = tables.row_labels(tuple(data[key] for key, axis in axes.items() if not axis))
    return pd.RangeIndex(max(lengths.values(), default=1)) if labels is None else labels


def _block(own: Field, data: Any, index: pd.Index) -> Matrix:
    """Shape (rows, numbers in a row). One row's value stands for every row."""

    def read(key: str) -> Array:
        values = data[key]
        if not own.axis and np.ndim(values) > len(own.shape) * (len(keys) == 1):
            values = tables.by_label(f"'{key}'", values, index)
        if isinstance(values, pd.DataFrame) and own.labels and not own.axis:
            values = values.rename(columns=str)
            values = values[list(own.labels)] if set(own.labels) <= set(values) else values
        return _numbers(key, values)

    keys = own.keys_in(data)[0]
    if len(keys) > 1:
        return np.column_stack([np.broadcast_to(read(key), len(index)) for key in keys])
    values = read(keys[0])
    if own.shape == (1,) and values.shape == (len(index),):
        values = np.expand_dims(values, 1 - own.axis)
    values = np.moveaxis(values, own.axis, 0) if values.ndim > len(own.shape) else values[None]
    if values.shape[1:] != own.shape:
        expected = [*map(str, own.shape[: own.axis]), "rows", *map(str, own.shape[own.axis :])]
        raise InputError(
            f"'{keys[0]}' has shape {np.shape(data[keys[0]])}, but the model needs "
            f"({', '.join(expected)})."
        )
    return np.broadcast_to(values, (len(index), *own.shape)).reshape(-1, math.prod(own.shape))


def _numbers(name: str, values: Any) -> Array:
    """With NaN for whatever is missing."""
    array = np.asarray(values)
    if array.dtype.kind in "biufO":
        try:
            is_missing = pd.isna(array) | (np.ma.isMaskedArray(values) and values.mask)
            return np.where(is_missing, np.nan, array).astype(np.float64)
        except (TypeError, ValueError):
            pass
    raise InputError(
        f"'{name}' must hold numbers, as the model's pm.Data does. Convert labels and dates as you "
        "did for the fit, with the same code for each group."
    )


def _check_type(name: str, values: Array, dtype: str) -> None:
    if np.isinf(values).any():
        raise InputError(f"'{name}' holds an infinite value. Correct it, or make it NaN.")
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(dtype) != values]
    if len(changed) and not dtype.startswith("float"):
        raise InputError(
            f"'{name}' holds {changed[0]:g}, but the model has it as {dtype}. Counts and indices "
            f"must be whole. Declare any other as pm.Data('{name}', values.astype(float))."
        )


def _setting(name: str, data: Any, fitted: Array) -> Array:
    values = _numbers(name, data[name])
    if isinstance(data, pd.DataFrame) and len(np.unique(values)) == 1 and not fitted.ndim:
        values = values[0, ...]
    if values.shape != fitted.shape or np.isnan(values).any():
        raise InputError(
            f"'{name}' has no entry for each row in the model, so its new value must have "
            f"shape {fitted.shape}, with nothing missing. Leave it out to keep the fitted one."
        )
    _check_type(name, values, fitted.dtype.name)
    return values.astype(fitted.dtype)
