"""A design together with its training rows."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import quoted, warn
from bayesaudit.formula.checks import RowCounts, check_sizes, column_sizes
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.outline import outline, selection_for
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.formula.training import Pass, train_design, with_new_levels
from bayesaudit.io.columns import FROM_FILE, ArrayView, DataTable
from bayesaudit.io.inputs import Data, opened, source_of, table_of
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import DataSource, FrameSource, read_ahead
from bayesaudit.io.text_files import TextFile
from bayesaudit.io.workbooks import Workbook
from bayesaudit.numerics.arrays import Mask, Positions, Vector

BLOCK_CELLS = 1 << 23
"""How many numbers are encoded at once, where rows are taken a block at a time."""
MAX_ENCODED_CELLS = 1 << 25
"""Past this, a design much wider than its data is encoded a block at a time."""
_MUCH_WIDER, _MAX_GIVEN_CELLS = 4, 2_000_000
_FEW_ROWS = 10
"""So few rows may each have a category of their own by chance."""


@dataclass(frozen=True, eq=False)
class GivenTable:
    """A small table with all its columns, so that a check can name one that the model lacks."""

    frame: pd.DataFrame
    kept: Mask

    def rows(self, positions: Positions) -> pd.DataFrame:
        """Those at these positions among the usable rows."""
        return self.frame.iloc[np.flatnonzero(self.kept)[positions]]

    def __reduce__(self) -> tuple[Any, ...]:
        """No pickle of a fit holds columns that its model does not read."""
        return type(None), ()


class Dataset(ABC):
    """The usable rows of an input, encoded by one design."""

    design: Design
    n_rows: int
    """How many rows are used. For a large file, ask after `reduce`, which counts them."""
    n_dropped: int
    """How many rows were left out for a missing value."""
    in_memory = True
    is_out_of_core = False
    """Whether the rows are in a large file or on Dask, and so may not fit in memory."""
    given: GivenTable | None = None
    is_from_text = False
    """If so, messages count its rows from the header."""
    raw_tables: tuple[DataTable, ...] = ()
    """The rows as they were given, where the design does not show them: see `tables`."""

    @staticmethod
    def of(design: Design, rows: Rows) -> Dataset:
        """Rows that are already encoded."""
        return InMemoryDataset(design, rows)

    @property
    def n_cells(self) -> int:
        """How many numbers the rows come to."""
        return self.n_rows * self.design.width

    @abstractmethod
    def rows(self) -> Rows:
        """All the rows, in memory."""

    def blocks(self) -> Iterator[Rows]:
        """The rows in order, in blocks that fit in memory. None is empty."""
        yield self.rows()

    def tables(self) -> Iterator[DataTable]:
        """The rows as they were given, incomplete ones too. None if only encoded ones are held."""
        yield from self.raw_tables

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each block and merge the results, earlier rows on the left.

        The functions may run in other threads or processes.
        """
        return summarise(self.rows())

    def sample(self, most: int, rng: np.random.Generator) -> Rows:
        """At most this many rows, chosen uniformly and kept in order."""
        seed = int(rng.integers(2**63))
        return self.reduce(partial(_keyed_sample, most, seed), partial(_pooled, most))[1]


def _keyed_sample(most: int, seed: int, rows: Rows) -> tuple[Vector, Rows]:
    """Each row gets a random key, and the least keys win. A block's values vary its seed."""
    keys = np.random.default_rng([seed, zlib.crc32(rows.observed.tobytes())]).random(len(rows))
    return _least(most, keys, rows)


def _pooled(most: int, *drawn: tuple[Vector, Rows]) -> tuple[Vector, Rows]:
    keys, blocks = zip(*drawn, strict=True)
    return _least(most, np.concatenate(keys), Rows.joined(blocks))


def _least(most: int, keys: Vector, rows: Rows) -> tuple[Vector, Rows]:
    if len(keys) <= most:
        return keys, rows
    chosen = np.sort(np.argpartition(keys, most)[:most])
    return keys[chosen], rows.take(chosen)


class InMemoryDataset(Dataset):
    """Rows in memory."""

    def __init__(self, design: Design, rows: Rows, dropped: int = 0, view: ArrayView | None = None):
        self.design, self.n_rows, self.n_dropped = design, len(rows), dropped
        self.unchecked_rows, self._view, self._is_fresh = rows, view, True

    def rows(self) -> Rows:
        # The first use comes straight after the fingerprint was taken.
        if self._view and not self._is_fresh:
            self._view.check()
        self._is_fresh = False
        return self.unchecked_rows


type Counted[T] = tuple[RowCounts, list[T]]
"""The list holds the summary, or nothing while no row has been usable."""


class StreamedDataset(Dataset):
    """Rows that are read again for each pass."""

    in_memory = False

    def __init__(self, design: Design, source: DataSource, *, counts_dropped: bool = True) -> None:
        self.design, self._source, self._counts_dropped = design, source, counts_dropped
        self.is_out_of_core = not isinstance(source, FrameSource)
        self.is_from_text = isinstance(source, TextFile | Workbook)
        self._counts: RowCounts | None = None
        self._rows: Rows | None = None

    def _report(self, counts: RowCounts) -> None:
        if self._counts is None:
            check_sizes(self.design, counts.sizes)
            counts = counts if self._counts_dropped else RowCounts(counts.used)
            counts.report(self.design)
            self._counts = counts

    def _row_counts(self) -> RowCounts:
        if self._counts is None:
            self.reduce(len, max)
        assert self._counts is not None
        return self._counts

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self._row_counts().used

    @property
    def n_dropped(self) -> int:  # type: ignore[override]
        return self._row_counts().dropped

    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = Rows.joined(list(self.blocks()))
        return self._rows

    def blocks(self) -> Iterator[Rows]:
        total = RowCounts()
        for frame in read_ahead(self._source.frames()):
            for counts, rows in _encoded(self.design, frame):
                total = total.merged(counts)
                if len(rows):
                    yield rows
        self._report(total)

    def tables(self) -> Iterator[DataTable]:
        return map(self.design.table, read_ahead(self._source.frames()))

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        work = partial(_summarised, self.design, summarise, merge)
        with self._source.blas_limit(self.design.width):
            counts, summary = self._source.reduce(work, partial(_merged, merge))
        self._report(counts)
        return summary[0]


def pieces(design: Design, data: Any, *, response: bool) -> Iterator[Any]:
    """The data in runs of rows whose design fits in memory. There is at least one."""
    source = source_of(data, design.selection(response=response))
    if source is None:
        yield from _runs(design, data) if isinstance(data, pd.DataFrame) else [data]
        return
    for frame in source.filled_frames() if source.is_large else [source.whole()]:
        yield from _runs(design, frame)


def _runs(design: Design, frame: pd.DataFrame) -> list[pd.DataFrame]:
    step = max(1, BLOCK_CELLS // max(1, design.width))
    if len(frame) <= step:
        return [frame]
    return [frame.iloc[start : start + step] for start in range(0, len(frame), step)]


def _encoded(design: Design, frame: pd.DataFrame) -> Iterator[tuple[RowCounts, Rows]]:
    for table in map(design.table, _runs(design, frame)):
        rows = design.encode_table(table).rows
        counts = RowCounts.of(design, table, len(rows))
        yield replace(counts, sizes=column_sizes(rows)) if len(rows) else counts, rows


def _summarised[T](
    design: Design, summarise: Callable[[Rows], T], merge: Callable[[T, T], T], frame: pd.DataFrame
) -> Counted[T]:
    parts = _encoded(design, frame)
    counted = ((counts, [summarise(rows)] if len(rows) else []) for counts, rows in parts)
    return reduce(partial(_merged, merge), counted)


def _merged[T](merge: Callable[[T, T], T], first: Counted[T], second: Counted[T]) -> Counted[T]:
    both = first[1] + second[1]
    return first[0].merged(second[0]), [merge(*both)] if len(both) == 2 else both


def prepare(data: Data | DataSource, request: Request) -> Dataset:
    """Train a design on the data, and warn of rows that are left out."""
    selection = selection_for([request])
    dataset = _dataset(
        opened(data, selection),
        table_of,
        lambda sample, each_block: train_design(outline(request, sample), each_block),
    )
    # Not in `extend`: a few more rows may well be all tiny.
    if isinstance(dataset, InMemoryDataset):
        check_sizes(dataset.design, column_sizes(dataset.unchecked_rows))
    _warn_of_uninformative_categories(dataset, selection)
    return dataset


def _warn_of_uninformative_categories(dataset: Dataset, selection: ColumnSelection) -> None:
    counts = {name: len(levels) for name, levels in dataset.design.levels.items()}
    if constant := [name for name, count in counts.items() if count == 1]:
        warn(f"{quoted(constant)} is constant: it has one category, so no effect can be estimated.")
    # A factor that the formula spells out is meant, as in one effect for each study.
    for name, count in counts.items():
        is_from_dot = name in dataset.design.variables and name not in selection.names
        if is_from_dot and dataset.in_memory and count == dataset.n_rows > _FEW_ROWS:
            warn(
                f"'{name}' has another category in every row, as an identifier does, so it can "
                "predict no other row. Leave it out, with a minus sign if the formula has a dot."
            )


def extend(design: Design, data: Data) -> Dataset:
    """More rows, on a design that keeps its centres and knots and gains any new categories.

    `recoding_matrix` maps the old columns to the new.
    """
    return _dataset(
        opened(data, design.selection(response=True, is_training=True)),
        design.table,
        lambda _, each_block: with_new_levels(design, each_block),
    )


def reopened(design: Design, data: Data) -> Dataset:
    """The training rows of a loaded fit, which has already counted those that were left out."""
    rows = opened(data, design.selection(response=True, is_training=True))
    if isinstance(rows, DataSource):
        return StreamedDataset(design, rows, counts_dropped=False)
    return _in_memory(design, rows, design.table(rows), design.encode(rows, response=True))


def _in_memory(
    design: Design, loaded: Any, table: DataTable, encoded: Encoded, dropped: int = 0
) -> InMemoryDataset:
    dataset = InMemoryDataset(design, encoded.rows, dropped, encoded.view)
    if isinstance(loaded, pd.DataFrame):
        dataset.is_from_text = FROM_FILE in loaded.attrs
        if loaded.size <= _MAX_GIVEN_CELLS:
            dataset.given = GivenTable(loaded, encoded.kept)
    if not design.shows_columns:
        dataset.raw_tables = (table.only(name for name, _ in design.training_uses),)
    return dataset


def _dataset(
    loaded: Any, tabulate: Callable[[Any], DataTable], train: Callable[[DataTable, Pass], Design]
) -> Dataset:
    """From what `opened` returned. ``train`` gives the design, from a sample and full passes."""
    if isinstance(loaded, DataSource):
        design = train(
            tabulate(loaded.sample()),
            lambda work, merge: loaded.reduce(lambda frame: work(tabulate(frame)), merge),
        )
        return StreamedDataset(design, loaded)
    table = tabulate(loaded)
    design = train(table, lambda work, _: work(table))
    width = len(design.columns)
    is_wide = width > _MUCH_WIDER * len(design.variables) and width * len(table) > MAX_ENCODED_CELLS
    if is_wide and isinstance(loaded, pd.DataFrame):
        return StreamedDataset(design, FrameSource(loaded))
    encoded = design.encode_table(table)
    used = len(encoded.rows)
    RowCounts.of(design, table, used).report(design)
    return _in_memory(design, loaded, table, encoded, len(table) - used)
