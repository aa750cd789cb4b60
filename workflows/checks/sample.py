"""The rows that are checked: all of a small table, and of a large one a sample and the extremes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import listed
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.io.inputs import table_of
from bayesaudit.numerics.arrays import Mask, Positions, Vector

RUN = 25
"""Rows are sampled in runs of this many, so that most keep their neighbours."""
_MAX_EXTREMES, _MAX_VARIABLES, _MAX_NAMED = 500, 30, 10
_TIMES = {"t", "time", "timestamp", "date", "year", "yr", "quarter", "month", "week", "day", "hour"}


@dataclass(frozen=True, eq=False)
class Sample:
    """Some training rows, in their order."""

    design: Design
    rows: Rows
    positions: Positions
    """Among all the training rows."""
    is_random: Mask
    """False for a row that is here only for being extreme."""
    n_read: int
    """How many rows they were chosen from."""
    dataset: Dataset | None = None
    is_complete: bool = True
    """False if only the first block was read."""
    has_glm_prior: bool = True
    """Whether the model's prior also serves one with splines, groups or ``ar1``."""

    @classmethod
    def of(
        cls, design: Design, blocks: Iterable[Rows], most: int, misfit: Callable[[Rows], Vector]
    ) -> Sample:
        """About ``most`` random rows, and those with the largest ``misfit``, in one pass."""
        rng, n_read = np.random.default_rng(0), 0
        held: list[tuple[Rows, np.ndarray]] = []
        for rows in blocks:
            size = len(rows)
            keys = rng.random(-(-size // RUN)).repeat(RUN)[:size]
            extremes = -misfit(rows) if n_read or size > most else np.zeros(size)
            marks = np.array([keys, extremes, n_read + np.arange(size)])
            held, n_read = [*held, _least(rows, marks, most)], n_read + size
            if len(held) > 1:
                parts, each = zip(*held, strict=True)
                held = [_least(Rows.joined(parts), np.hstack(each), most)]
        rows, (keys, _, positions) = held[0]
        return cls(design, rows, positions.astype(np.intp), keys <= _cut(keys, most), n_read)

    def take(self, which: Mask | Positions) -> Sample:
        """Some of the rows."""
        if which.dtype == bool and which.all():
            return self
        return replace(
            self,
            rows=self.rows.take(which),
            positions=self.positions[which],
            is_random=self.is_random[which],
        )

    def named(self, which: Positions) -> str:
        """Such as ``rows 6 and 17``, as other messages name them; by position if labels repeat."""
        dataset, index = self.dataset, self.rows.index[which]
        where = ""
        if dataset and dataset.in_memory and not dataset.rows().index.is_unique:
            places, given = self.positions[which], dataset.given
            index = pd.Index(np.flatnonzero(given.kept)[places] if given else places)
            where = f" of {'the table' if given else 'those used'}, counting from 0"
        elif dataset and dataset.is_from_text and index.dtype.kind == "i":
            index, where = index + 1, " below the header"
        elif index.dtype.kind not in "iufO" or isinstance(index, pd.PeriodIndex):
            index = index.astype(str)
        labels = index.unique().tolist()
        names = [repr(label) for label in labels[:_MAX_NAMED]]
        names += [f"{len(labels) - _MAX_NAMED:,} more"] * (len(labels) > _MAX_NAMED)
        return f"row{'s' * (len(names) > 1)} {listed(names)}{where}"

    @cached_property
    def table(self) -> pd.DataFrame | None:
        """The same rows as the user gave them, where the fit holds those."""
        if (dataset := self.dataset) is None or not (dataset.given or len(dataset.raw_tables) == 1):
            return None
        if dataset.given:
            return dataset.given.rows(self.positions)
        (table,) = dataset.raw_tables
        kept = self.design.usable(table)
        places = self.positions if kept is None else np.flatnonzero(kept)[self.positions]
        return pd.DataFrame(
            {name: pd.Series(table.column(name).take(places)).array for name in table.names}
        )

    @cached_property
    def numbers(self) -> dict[str, Vector]:
        """The numeric predictors. Without the table, a term's column stands for its variable."""
        design, found = self.design, dict[str, Vector]()
        if not design.is_plain and self.table is not None:
            table, names = table_of(self.table), design.variables[:_MAX_VARIABLES]
            found = {
                n: table.numbers(n)
                for n in names
                if (n, False) in design.predictor_uses and n in table
            }
        for term, places in zip(design.term_nodes[:_MAX_VARIABLES], design.terms.values()):  # noqa: B905
            names = term[0].variables
            if len(term) == len(names) == len(places) == 1 and term[0].text not in design.levels:
                found.setdefault(names[0], self.rows.predictors[:, places[0]])
        return found

    @cached_property
    def time(self) -> str | None:
        """A predictor that differs in every row, and is a date, has such a name or steps evenly."""
        for name, values in self.numbers.items():
            steps = np.diff(np.sort(values))
            is_named = name in self.design.times or names_a_time(name)
            if steps.min() > 0 and (is_named or np.mean(steps < 1.01 * steps.min()) > 0.8):
                return name
        return None

    @cached_property
    def categories(self) -> dict[str, Positions]:
        """Each categorical main effect's level in each row."""
        found: dict[str, Positions] = {}
        for text, places in self.design.terms.items():
            if text in self.design.levels and places and len(found) < _MAX_VARIABLES:
                mixed = self.rows.predictors[:, list(places)] @ np.arange(1.0, len(places) + 1)
                found[text] = np.unique(mixed, return_inverse=True)[1]
        return found

    @property
    def groups(self) -> dict[str, Positions]:
        """Each grouping's level in each row."""
        codes = self.rows.groups
        return (
            {} if codes is None else dict(zip(self.design.formula.groupings, codes.T, strict=True))
        )

    @property
    def has_ar1(self) -> bool:
        return self.design.formula.autoregression is not None

    @cached_property
    def unused(self) -> dict[str, pd.Series]:
        """The table's first few columns that the model does not read."""
        if self.table is None:
            return {}
        used = {name for name, _ in self.design.training_uses}
        columns = self.table.iloc[:, : len(used) + _MAX_VARIABLES].items()
        return {
            name: column for name, column in columns if isinstance(name, str) and name not in used
        }


def names_a_time(name: str) -> bool:
    """Whether a column's name has a word such as ``year``."""
    return not _TIMES.isdisjoint(
        word.removesuffix("s") for word in re.split(r"[\W_]", name.lower())
    )


def _cut(keys: Vector, most: int) -> float:
    return np.inf if len(keys) <= most else np.partition(keys, most - 1)[most - 1]


def _least(rows: Rows, marks: np.ndarray, most: int) -> tuple[Rows, np.ndarray]:
    keys, extremes, _ = marks
    chosen = (keys <= _cut(keys, most)) | (extremes < _cut(extremes, _MAX_EXTREMES))
    return (rows, marks) if chosen.all() else (rows.take(chosen), marks[:, chosen])
