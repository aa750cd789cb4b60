"""Counts the rows that a model can use, and says why the others are left out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.design import Design
from bayesaudit.io.columns import Table
from bayesaudit.numerics.arrays import Vector


@dataclass(frozen=True, eq=False)
class Tally:
    """How many rows were used, and why the others were not."""

    used: int = 0
    dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    """The number of missing values in each column that has any."""
    spelt: dict[str, str] = field(default_factory=dict)
    """For each column of labels in a file, a word that was read as missing."""
    sizes: Vector = field(default_factory=lambda: np.zeros(1))
    """The `column_sizes` of the used rows, where they come in blocks."""

    @classmethod
    def of(cls, design: Design, table: Table, used: int) -> Tally:
        gaps = Counter[str]()
        for name, as_labels in design.training_uses if used < len(table) else ():
            if (missing := table.missing(name, as_labels=as_labels)) is not None:
                gaps[name] = int(missing.sum())
        return cls(used, len(table) - used, gaps, dict(table.spelt_missing or {}))

    def merged(self, other: Tally) -> Tally:
        used, dropped = self.used + other.used, self.dropped + other.dropped
        sizes = np.maximum(self.sizes, other.sizes)
        return Tally(used, dropped, self.gaps + other.gaps, self.spelt | other.spelt, sizes)

    def refusal(self, design: Design) -> InputError:
        """The error for data in which no row is usable."""
        names = quoted(dict.fromkeys(name for name, _ in design.training_uses))
        cause = f"each row lacks a value in one of {names}. Fill them in, or use fewer columns."
        if not self.dropped:
            cause = "the data hold no rows at all. Check the filter or export that made them."
        elif empty := [name for name, count in self.gaps.items() if count == self.dropped]:
            cause = f"column {quoted(empty)} has no values. Fill it in, or leave it out."
        return InputError(f"No usable rows: {cause}")

    def report(self, design: Design) -> None:
        """Refuse data with no usable row, and warn of rows that were left out."""
        if not self.used:
            raise self.refusal(design)
        if self.dropped:
            notes = [
                f" '{word}' in '{name}' was read as missing; if it is a category, pass "
                "ba.read(path, missing='') or --missing ''."
                for name, word in self.spelt.items()
                if name in self.gaps
            ]
            warn(
                f"{self.dropped} of {self.used + self.dropped} rows were left out for a missing "
                f"value in {quoted(self.gaps)}.{''.join(notes[:1])}"
            )
