"""Which of a table's columns a model reads, and how a header may spell them."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bayesaudit.io.labels import Level

_LABEL_COLUMNS = 4


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read."""

    names: tuple[str, ...] = ()
    takes_all: bool = False
    """Whether to read the other columns too."""
    levels: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)
    """For each column of labels, the categories that are known already, if any."""
    keeps_empty_rows: bool = False
    """Predictions must line up with the rows of their input."""
    verbatim: tuple[str, ...] = ()
    """Columns of a text file or a sheet to leave as they were written, such as 007."""
    is_training: bool = False
    """Whether totals are left out of a table in memory too."""

    def renamed(self, header: Sequence[str]) -> list[str]:
        """A header in the model's spelling, where only case, spaces or underscores differ."""
        names = list(header)
        absent = set(self.names).difference(names)
        if absent:
            asked, free = set(self.names), dict[str, list[int]]()
            for position, name in enumerate(names):
                if name not in asked:
                    free.setdefault(_loosely(name), []).append(position)
            for name in sorted(absent):
                if len(positions := free.pop(_loosely(name), [])) == 1:
                    names[positions[0]] = name
        return names

    def positions(self, header: Sequence[str]) -> list[int]:
        """Which columns to read: all if one is absent, so that the error can offer another."""
        asked = set(self.names)
        takes_all = self.takes_all or not asked or not asked.issubset(header)
        return [at for at, name in enumerate(header) if name and (takes_all or name in asked)]

    def label_positions(self, header: Sequence[str]) -> list[int]:
        """The first few columns and the last, where unused. They may label a total."""
        every = range(0 if self.keeps_empty_rows else len(header))
        return sorted({*every[:_LABEL_COLUMNS], *every[-1:]}.difference(self.positions(header)))

    def examined(self, frame: pd.DataFrame) -> list[int]:
        """The columns in which totals are sought: the model's first few, some others, the last."""
        places = {str(name): at for at, name in enumerate(frame.columns.tolist())}
        asked = [places.pop(name) for name in self.names if name in places]
        chosen = [*asked[:8], *places.values()]
        return chosen[:12] + chosen[12:][-1:]


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
