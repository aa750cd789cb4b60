"""The rows that an answer averages over."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesaudit.data.dataset import BLOCK_CELLS
from bayesaudit.errors import InputError, check_choice, quoted, warn
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Use, complete
from bayesaudit.io.columns import DataTable
from bayesaudit.io.inputs import Data, opened, table_of
from bayesaudit.io.sources import DataSource
from bayesaudit.numerics.arrays import Mask, Vector
from bayesaudit.workflows.answers.responses import Response

type Block = tuple[pd.DataFrame, Vector]
"""Some rows, with dates in days, and how many observations each stands for."""


@dataclass(frozen=True, eq=False)
class Population:
    """The training rows, or else those of ``data``. Large ones are read a block at a time."""

    response: Response
    given: Data | None
    groups: str = "auto"
    """Which group effects stay with their rows: see `ExtraTerms`."""

    def __post_init__(self) -> None:
        check_choice("groups", self.groups, ("auto", "own", "population"))

    @cached_property
    def data(self) -> Data | None:
        return self.response.training_data if self.given is None else self.given

    @property
    def design(self) -> Design:
        return self.response.design

    def blocks(self, names: Collection[str], width: int = 1) -> Iterator[Block]:
        """The complete rows of these columns, with room for ``width`` numbers each.

        With no columns, one row stands for all.
        """
        if not names:
            yield pd.DataFrame(index=range(1)), np.ones(1)
            return
        uses = {use: None for use in self.design.predictor_uses if use[0] in names}
        step, used, seen = max(1, BLOCK_CELLS // max(width, len(self.design.columns))), 0, 0
        total = 0.0
        for table in self._tables(names):
            table.require(names)
            if self.data is not None:
                self.design.check_times(table, uses)
            needed = [*uses, *self.response.count_uses(table)]
            kept = self._training_rows(table) if self._is_training else complete(table, needed)
            frame = _columns(table, uses, kept)
            counts = self.response.counts(table, kept)
            used, seen, total = used + len(counts), seen + len(table), total + counts.sum()
            if all(is_label for _, is_label in uses):
                totals = pd.Series(counts).groupby([frame[name] for name in frame], observed=True)
                counts, frame = (each := totals.sum()).to_numpy(), each.index.to_frame(index=False)
            if not counts.all():
                frame, counts = frame[counts > 0], counts[counts > 0]
            for start in range(0, len(frame), step):
                yield frame.iloc[start : start + step], counts[start : start + step]
        if not total:
            raise InputError(f"data has no row with a value in {quoted(names)}, to average over.")
        if used < seen and not self._is_training:
            warn(f"{seen - used:,} of {seen:,} rows were left out of the average as incomplete.")

    def column(self, name: str) -> pd.Series:
        """All the values of one column."""
        return pd.concat([frame[name] for frame, _ in self.blocks([name])], ignore_index=True)

    def _tables(self, names: Collection[str]) -> Iterable[DataTable]:
        if self.data is not None:
            return self._given()
        dataset, design = self.response.fit.problem.dataset, self.design
        if dataset is not None and design.shows_columns:
            return (table_of(rows.predictors, design.variables) for rows in dataset.blocks())
        if dataset is None or (dataset.in_memory and not dataset.raw_tables):
            raise InputError(
                f"This needs rows with {quoted(names)} to average over, and the fit does not hold "
                "them as they were given. Pass them as data (the training rows, or any others), "
                "or save it with rows=True."
            )
        return dataset.tables()

    @cached_property
    def _given(self) -> Callable[[], Iterable[DataTable]]:
        assert self.data is not None
        loaded = opened(self.data, self.design.selection(response=True, is_training=True))
        if isinstance(loaded, DataSource):
            return lambda: map(self.design.table, loaded.frames())
        tables = [self.design.table(loaded)]
        return lambda: tables

    @cached_property
    def _is_training(self) -> bool:
        """If so, the rows that the fit left out are left out here too."""
        if self.data is None:
            return True
        if self.response.training_data is not None:
            return False
        count = 0
        for table in self._given():
            if not all(name in table for name, _ in self.design.training_uses):
                return False
            kept = self.design.usable(table)
            count += len(table) if kept is None else int(kept.sum())
        return count == self.response.fit.n_rows

    def _training_rows(self, table: DataTable) -> Mask | None:
        is_encoded = self.data is None and self.design.shows_columns
        return None if is_encoded else self.design.usable(table)


def _columns(table: DataTable, uses: Collection[Use], kept: Mask | None) -> pd.DataFrame:
    """Each column converted once, however often it is then encoded."""
    columns, rows = {}, slice(None) if kept is None else kept
    for name, _ in uses:
        if (name, True) in uses and (name, False) in uses:
            columns[name] = pd.Series(table.column(name)).array[rows]
        elif (name, True) in uses:
            labels = table.labels(name)
            values = pd.Index(labels.values, dtype=object)
            columns[name] = pd.Categorical.from_codes(labels.codes[rows], values)
        else:
            columns[name] = table.numbers(name)[rows]
    return pd.DataFrame(columns, copy=False)
