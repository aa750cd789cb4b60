"""A loss matrix, from the forms in which users write one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.workflows.point_decisions import check_loss_function


def loss_matrix(loss: Any, classes: Sequence[Any]) -> pd.DataFrame:
    """A checked loss matrix: a row for each of ``classes``, in order, and a column an action.

    Named actions are put in one order, classes first, so that ties never depend on the layout.
    """
    if callable(loss):
        check_loss_function(loss)
        loss = [[loss(truth, action) for action in classes] for truth in classes]
    try:
        if isinstance(loss, Mapping):
            loss = pd.DataFrame.from_dict(dict(loss), orient="index")
        values = np.array(loss, dtype=np.float64)
    except (AttributeError, TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise InputError(
            "loss must be a full matrix of finite numbers, with a row for each true class "
            f"({quoted(classes)}) and a column for each action."
        )
    table = loss if isinstance(loss, pd.DataFrame) else pd.DataFrame(values)
    rows, columns = _class_positions(table, classes, is_plain=table is not loss)
    names = {at: name for at, name in zip(columns, classes, strict=True) if at is not None}
    others = [at for at in range(values.shape[1]) if at not in names]
    if not isinstance(table.columns, pd.RangeIndex):
        others.sort(key=lambda at: str(table.columns[at]))
    names |= {at: table.columns[at] for at in others}
    return pd.DataFrame(values[rows][:, list(names)], pd.Index(classes), list(names.values()))


def _class_positions(
    table: pd.DataFrame, classes: Sequence[Any], *, is_plain: bool
) -> tuple[list[Any], list[Any]]:
    """Where each class stands among the rows, and among the columns, where it may be None."""
    if table.columns.has_duplicates:
        raise InputError(f"loss repeats a column among {quoted(table.columns)}. Name each once.")
    in_order, absent = list(range(len(classes))), [None] * len(classes)
    found = rows, columns = [
        absent if is_plain else _positions(axis, classes) for axis in table.axes
    ]
    if rows == absent and isinstance(table.index, pd.RangeIndex):
        rows = in_order
    if None in rows or len(table) != len(classes):
        raise InputError(
            f"loss has the rows {quoted(table.index)}, but the true classes are "
            f"{quoted(classes)}. Give it one row for each class, and one column for each action."
        )
    is_square = len(table.columns) == len(classes)
    if columns == absent and isinstance(table.columns, pd.RangeIndex) and is_square:
        columns = in_order
    named = [at for axis in found for at in axis if at is not None]
    if [rows, columns] != found and named != sorted(named):
        raise InputError(
            f"loss names the classes on one axis only, and not in their order, {quoted(classes)}, "
            "so the other axis is ambiguous. Name both its index and its columns."
        )
    return rows, columns


def _positions(labels: pd.Index, classes: Sequence[Any]) -> list[Any]:
    """Where each class stands among the labels, or None. Text from a file matches its number."""
    by_value = {label: at for at, label in enumerate(labels)}
    by_text = {str(label): at for at, label in enumerate(labels)}
    return [by_value.get(name, by_text.get(str(name))) for name in classes]
