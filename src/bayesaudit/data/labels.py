"""A column as its distinct values, and whether those are categories or spoilt numbers."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Mask, Positions, Vector
from bayesaudit.data.nodes import Level
from bayesaudit.errors import InputError

FEW_LEVELS = 30
"""More distinct numbers than this are measurements, not codes."""
_PUNCTUATED_NUMBER = re.compile(r"[+-]?[\d.,]*\d[.,]\d+")
_STARTS_AS_NUMBER = re.compile(r"[\s$€£¥(<>~+\-−]*[.,]?\d")


class TextError(InputError):
    """A column that must hold numbers has words. Its arguments are the fault and the remedy."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass(frozen=True, eq=False)
class Labels:
    """A column as positions in its possible values, with -1 where it is missing."""

    codes: Positions
    values: tuple[Level, ...]
    is_ordered: bool = False
    """Whether the user chose the order of the values, as in a pandas category."""

    @classmethod
    def of(cls, column: Any) -> Labels:
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = tuple(map(_level, column.dtype.categories))
            return cls(column.array.codes.astype(np.intp), values, True)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
            codes = np.array(column, dtype=np.intp)
            if codes.min() >= 0 and codes.max() < FEW_LEVELS:  # These need no hashing.
                return cls(codes, tuple(range(codes.max() + 1)))
        codes, distinct = pd.factorize(getattr(column, "array", column))
        return cls(codes, tuple(map(_level, distinct.tolist())))

    def counts(self) -> Positions:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def _spelt(self, *, trusts_points: bool) -> tuple[Vector, Mask]:
        """The number that each value spells, or NaN, and whether it has a decimal mark."""
        numbers = np.full(len(self.values), np.nan)
        for at, value in enumerate(self.values):
            # Python reads 1_0 as ten, and a point as the decimal mark.
            text = value if isinstance(value, str) else ""
            if "_" not in text and (trusts_points or "." not in text):
                with suppress(ValueError, OverflowError):
                    numbers[at] = float(value)
        marked = [_PUNCTUATED_NUMBER.fullmatch(str(value)) is not None for value in self.values]
        return numbers, np.array(marked, dtype=bool)

    def numbers(self, name: str, row_name: Callable[[int], str], *, trusts_points: bool) -> Vector:
        """The column as the numbers that it spells. A word is refused."""
        spelt, is_marked = self._spelt(trusts_points=trusts_points)
        numbers = np.append(spelt, np.nan)[self.codes]
        words = np.flatnonzero(np.isnan(numbers) & (self.codes >= 0))
        if not len(words):
            return numbers
        row = words[np.argmin(is_marked[self.codes[words]])]
        word = self.values[self.codes[row]]
        fault = f"Column '{name}' must hold numbers, but {row_name(row)} has the text '{word}'."
        if is_marked[self.codes[row]]:
            raise InputError(
                f"{fault} Say which mark is the decimal one, with ba.read(path, decimal=...) or "
                "--decimal."
            )
        remedy = f"Correct or empty such cells, or write C({name}) for a predictor of categories."
        if len(words) == np.count_nonzero(self.codes >= 0):
            remedy = "Name only numeric columns; a response of words needs LogisticRegression."
        raise TextError(fault, remedy)

    def are_categories(self, name: str, *, trusts_points: bool) -> bool:
        """Whether a predictor is categorical. Spoilt numbers are never taken for categories."""
        values, counts = self.values, self.counts()
        alike = sum(bool(_STARTS_AS_NUMBER.match(str(value))) for value in values)
        numbers, is_marked = self._spelt(trusts_points=trusts_points)
        is_number = ~np.isnan(numbers)
        if is_number.all():
            if not all(isinstance(value, str) for value in values):
                return False
            if len(values) <= FEW_LEVELS and all(number.is_integer() for number in numbers):
                return True
        else:
            is_number |= is_marked
            if 2 * counts[is_number].sum() > counts.sum() or is_number.sum() > FEW_LEVELS:
                return False
            # A few recurring values such as '18-24' are categories; many are dates or prices.
            if 2 * alike <= len(values) or alike <= min(FEW_LEVELS, max(5, counts.sum() / 2)):
                return True
        raise InputError(
            f"Column '{name}' holds text that looks like numbers or dates, such as '{values[0]}'. "
            f"Convert it to plain numbers, or write C({name}) for its {len(values)} categories."
        )


def _level(value: Any) -> Level:
    """A plain value. 2.0 is 2, so that a missing value elsewhere does not rename a level."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)
