"""Conditional probability tables, read from the forms that users write and checked."""

from __future__ import annotations

import graphlib
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.numerics.arrays import Matrix

_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ConditionalTable:
    """One variable's distribution for each combination of its parents' states."""

    parents: tuple[str, ...]
    states: tuple[Hashable, ...]
    probabilities: Matrix
    """One axis for each parent, in order, and a last one for the variable's own states."""


def read_tables(written: Any) -> dict[str, ConditionalTable]:
    """Checked tables, with every variable after its parents."""
    if not isinstance(written, Mapping) or not written:
        raise InputError("tables must be a dict that gives each variable's name its table.")
    parts = {name: _parents_and_body(name, entry) for name, entry in written.items()}
    for name, (parents, _) in parts.items():
        for parent in parents:
            if parent not in parts:
                raise InputError(
                    f"'{name}' has the parent {parent!r}, which has no table. "
                    f"{suggestion(parent, parts)}"
                )
        if len(set(parents)) < len(parents):
            raise InputError(f"'{name}' lists a parent twice: {quoted(parents)}. List each once.")
    tables: dict[str, ConditionalTable] = {}
    for name in _parents_first({name: parents for name, (parents, _) in parts.items()}):
        parents, body = parts[name]
        tables[name] = _read_table(name, {parent: tables[parent] for parent in parents}, body)
    return tables


def _parents_and_body(name: object, entry: Any) -> tuple[tuple[str, ...], Any]:
    if not isinstance(name, str):
        raise InputError(f"Name each variable with text, not {name!r}.")
    if isinstance(entry, pd.DataFrame):
        if None in entry.index.names:
            raise InputError(
                f"The index of the table of '{name}' must be named after its parents, "
                "with one row for each combination of their states."
            )
        return tuple(entry.index.names), entry
    if isinstance(entry, tuple | list) and len(entry) == 2:
        parents, body = entry
        if isinstance(parents, str):
            return (parents,), body
        if isinstance(parents, tuple | list) and all(isinstance(one, str) for one in parents):
            return tuple(parents), body
    return (), entry


def _parents_first(parents: Mapping[str, tuple[str, ...]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise InputError(
            f"The network has a cycle through {quoted(error.args[1][:-1])}. "
            "No variable may be its own ancestor: remove one of those links."
        ) from None


def _read_table(name: str, parents: Mapping[str, ConditionalTable], body: Any) -> ConditionalTable:
    parent_states = [table.states for table in parents.values()]
    states: tuple[Hashable, ...] | None = None
    if isinstance(body, pd.DataFrame):
        body = _rows_of_frame(name, body, list(parents))
    elif isinstance(body, pd.Series):
        body = body.to_dict()
    if isinstance(body, Mapping):
        states, body = _from_rows(name, parents, body if parents else {(): body})
    try:
        values = np.array(body, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"The table of '{name}' is not a full array of numbers. Write {{state: probability}}, "
            "or (parents, {parents' states: {state: probability}})."
        ) from None
    shape = tuple(map(len, parent_states))
    if states is not None:
        values = values.reshape(*shape, -1)
    if values.ndim != len(shape) + 1 or values.shape[:-1] != shape or not values.size:
        raise InputError(
            f"The table of '{name}' has shape {values.shape}. With the parents "
            f"[{quoted(parents)}] it needs axes of sizes {shape} and a last one for its own "
            "states. Give a variable with parents as (parents, table)."
        )
    values /= _totals(name, parents, values)
    values.flags.writeable = False
    return ConditionalTable(tuple(parents), states or tuple(range(values.shape[-1])), values)


def _rows_of_frame(name: str, frame: pd.DataFrame, parents: list[str]) -> dict[Any, Any]:
    if frame.index.has_duplicates or frame.columns.has_duplicates:
        raise InputError(f"The table of '{name}' repeats a row or a column. Give each once.")
    if len(parents) > 1 and set(frame.index.names) == set(parents):
        frame = frame.reorder_levels(parents)
    return frame.to_dict(orient="index")


def _from_rows(
    name: str, parents: Mapping[str, ConditionalTable], written: Mapping[Any, Any]
) -> tuple[tuple[Hashable, ...], list[list[Any]]]:
    """The variable's states and one row of probabilities for each combination, in order."""
    rows = {key if isinstance(key, tuple) else (key,): _by_state(name, row)
            for key, row in written.items()}  # fmt: skip
    parent_states = [table.states for table in parents.values()]
    for key in rows:
        if len(key) != len(parents) or any(
            state not in known for state, known in zip(key, parent_states, strict=True)
        ):
            raise InputError(
                f"The table of '{name}' has a row for {key!r}, which is not a combination of "
                f"the states of {quoted(parents)}, in that order. Correct its spelling."
            )
    if len(rows) < math.prod(map(len, parent_states)):
        absent = next(key for key in itertools.product(*parent_states) if key not in rows)
        raise InputError(f"The table of '{name}' has no row{_where(parents, absent)}. Add it.")
    states = tuple(next(iter(rows.values())))
    for key, row in rows.items():
        if set(row) != set(states):
            raise InputError(
                f"'{name}' has the states {quoted(row)}{_where(parents, key)}, and "
                f"{quoted(states)} elsewhere. List every state in every row, with 0 if need be."
            )
    keys = itertools.product(*parent_states)
    return states, [[rows[key][state] for state in states] for key in keys]


def _by_state(name: str, row: Any) -> Mapping[Hashable, Any]:
    if isinstance(row, Mapping | pd.Series):
        return dict(row.items())
    if isinstance(row, list | tuple | np.ndarray):
        return dict(enumerate(row))
    raise InputError(
        f"Each row of the table of '{name}' must give every state its probability, "
        f"as in {{'yes': 0.2, 'no': 0.8}}, not {row!r}."
    )


def _totals(name: str, parents: Mapping[str, ConditionalTable], values: Matrix) -> Matrix:
    """Each distribution's sum, which must be about 1."""
    is_valid = ((values >= 0) & (values <= 1 + _SUM_TOLERANCE)).all(axis=-1)
    totals = np.where(is_valid[..., None], values, 0.0).sum(axis=-1)
    is_wrong = np.abs(totals - 1) > _SUM_TOLERANCE
    if not is_wrong.any():
        return totals[..., None]
    first = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
    key = [table.states[at] for table, at in zip(parents.values(), first, strict=True)]
    fault = f"sum to {totals[first]:.8g}" if is_valid[first] else f"are {values[first].tolist()}"
    raise InputError(
        f"The probabilities of '{name}'{_where(parents, key)} {fault}. "
        "They must lie between 0 and 1 and sum to 1."
    )


def _where(parents: Mapping[str, ConditionalTable], key: Sequence[Hashable]) -> str:
    pairs = ", ".join(f"{name}={state!r}" for name, state in zip(parents, key, strict=True))
    return f" where {pairs}" if pairs else ""
