"""A design together with its training rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bayesaudit.data.columns import Table
from bayesaudit.data.design import Design
from bayesaudit.data.encoding import Loan, encode
from bayesaudit.data.inputs import table_of
from bayesaudit.data.learning import learn, no_rows, outline, wanted_by, with_new_levels
from bayesaudit.data.rows import Request, Rows
from bayesaudit.data.sources import whole
from bayesaudit.errors import quoted, warn


class Dataset(ABC):
    """The usable rows of an input, encoded by one design."""

    design: Design
    in_memory: bool

    @staticmethod
    def of(design: Design, rows: Rows) -> Dataset:
        """Rows that are already encoded."""
        return Held(design, rows)

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """How many rows are used. For a large file, ask after `reduce`, which counts them."""

    @property
    @abstractmethod
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""

    @abstractmethod
    def rows(self) -> Rows:
        """All the rows, in memory."""

    @abstractmethod
    def blocks(self) -> Iterator[Rows]:
        """The rows in order, in blocks that fit in memory. None is empty."""

    @abstractmethod
    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each block and merge the results, earlier rows on the left.

        The functions may run in other threads or processes.
        """


class Held(Dataset):
    """Rows in memory."""

    in_memory = True

    def __init__(self, design: Design, rows: Rows, dropped: int = 0, loan: Loan | None = None):
        self.design, self._rows, self._dropped, self._loan = design, rows, dropped, loan
        self._is_fresh = True

    @property
    def n_rows(self) -> int:
        return len(self._rows)

    @property
    def n_dropped(self) -> int:
        return self._dropped

    def rows(self) -> Rows:
        # The first use comes straight after the fingerprint was taken.
        if self._loan and not self._is_fresh:
            self._loan.check()
        self._is_fresh = False
        return self._rows

    def blocks(self) -> Iterator[Rows]:
        yield self.rows()

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.rows())


def prepare(data: Any, request: Request) -> Dataset:
    """Learn a design from the data, and warn of rows that are left out."""
    table = table_of(whole(data, wanted_by([request])))
    design = outline(request, table)
    return _held(learn(design, lambda survey, _: survey(table)), table)


def extend(design: Design, data: Any) -> Dataset:
    """More rows, on a design that keeps its centres and knots and gains any new categories."""
    table = design.table(whole(data, design.wanted(response=True)))
    return _held(with_new_levels(design, lambda survey, _: survey(table)), table)


def _held(design: Design, table: Table) -> Dataset:
    encoded = encode(design, table, response=True)
    used, dropped = len(encoded.rows), len(table) - len(encoded.rows)
    if not used:
        raise no_rows(design)
    if dropped:
        gaps = [
            name
            for name, labels in design.training_uses
            if table.missing(name, as_labels=labels) is not None
        ]
        _warn_of_dropped(dropped, len(table), gaps)
    return Held(design, encoded.rows, dropped, encoded.loan)


def _warn_of_dropped(dropped: int, total: int, columns: Sequence[str]) -> None:
    warn(f"{dropped} of {total} rows were left out for a missing value in {quoted(columns)}.")
