"""Finds rows that are arithmetic on the others, such as a total or a mean, and so are not data.

A row is judged by the chance that an observation would match a statistic so closely, in every
column at once. A label that sets the row apart is evidence, above all if it names the statistic.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, warn
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.sketches import Histogram

END_ROWS = 200
"""How many rows at each end of a table show what an ordinary row is like."""
MAX_GROUP_ROWS = 5000
"""How far from each end subtotals are sought."""
MAX_RUN = 12
"""How many rows at one end can be aggregates."""
_MAX_NUMERIC = 6
_MAX_LEVELS = 5
"""Of a factor, as in a central composite design."""
_MAX_CHANCE, _MAX_SUBTOTAL_CHANCE = 1e-4, 1e-7
_APART, _ORDINARY, _MISMATCH = 0.03, 100.0, 100.0
"""Factors on the chance: for a row with a label or a blank that few others have, for a row with
no label of its own, and for a cell that is not the statistic."""
_NAMED = 1e-7
"""The chance that an observation both matches a statistic and is called by its name."""
_NUMBER = re.compile(r"[\d\s.,eE+-]*\d\s*")
_SPREADS, _QUANTILES = slice(2, 7), slice(7, None)
"""Where they are among the `_statistics`. The count goes with the spreads."""
_SD = r"sd|s\.d|std|st\.? ?dev|standard deviation"
_NAMES = [
    re.compile(rf"\W*(?i:((the|grand|overall|sample) )*({names}))(\W[^A-Z]*)?")
    for names in (
        "total[es]?|sum|summe|suma|somme|gesamt",
        "mean|average|avg|mittelwert|moyenne|m[eé]dia",
        _SD,
        "count|n",
        "var|variance",
        r"se|sem|(standard|std\.?) error",
        _SD,
        "m[eé]dian[ae]?",
        "(1st|first|lower) qu(artile)?",
        "(3rd|third|upper) qu(artile)?",
        "m[ií]n(imum|imo)?",
        "m[aá]x(imum|imo)?",
    )
]
"""What people call each of the `_statistics`. Q1, 50% and Max Planck are as often observations."""
_UNITS = 10.0 ** np.arange(3, -9, -1)


def _numbers(column: pd.Series) -> Vector:
    """NaN for a cell that holds no number."""
    if column.dtype.kind not in "fiu":
        some = column.array[:: 1 + len(column) // 8]
        is_labelled = isinstance(column.dtype, pd.CategoricalDtype)
        if is_labelled or not any(_NUMBER.fullmatch(str(cell)) for cell in some):
            return np.full(len(column), np.nan)
        column = pd.to_numeric(column.astype(str), errors="coerce")
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.abs(values) < 1e140, values, np.nan)


@dataclass(frozen=True, eq=False)
class TableSketch:
    """What the test needs of a whole table. Those of blocks merge, the earlier on the left."""

    ends: pd.DataFrame
    histograms: dict[int, Histogram]
    lengths: tuple[int, ...]
    """Of the blocks."""

    @classmethod
    def of(cls, positions: Sequence[int], frame: pd.DataFrame) -> TableSketch:
        columns = {at: _numbers(frame.iloc[:, at]) for at in positions}
        filled = {at: values[~np.isnan(values)] for at, values in columns.items()}
        histograms = {at: Histogram.of(values) for at, values in filled.items() if len(values)}
        return cls(outer_rows(frame), histograms, (len(frame),))

    def merged(self, other: TableSketch) -> TableSketch:
        ours, theirs = self.histograms, other.histograms
        both = ours | theirs | {at: ours[at].merged(theirs[at]) for at in ours if at in theirs}
        ends = outer_rows(pd.concat([self.ends, other.ends]))
        return TableSketch(ends, both, self.lengths + other.lengths)

    def kept(self, positions: Sequence[int]) -> range:
        """The positions of the rows that are data. It warns of the others."""
        leading, closing = Ends.of(self.ends, positions).runs(self.histograms)
        for end, count, at in (("leading", leading, leading - 1), ("closing", closing, -closing)):
            if count:
                cells = [self.ends.index[at], *self.ends.iloc[at]]
                words = [cell for cell in cells if isinstance(cell, str) and cell[:1].isalpha()]
                label = f" '{words[0]}'" if words else ""
                more = f", with {count - 1} more beyond it" * (count > 1)
                warn(
                    f"The {end}{label} row was left out{more}: it is a total, a mean or another "
                    "statistic of the other rows. If it is an observation, move it among them."
                )
        return range(leading, sum(self.lengths) - closing)


def outer_rows(frame: pd.DataFrame, count: int = END_ROWS) -> pd.DataFrame:
    """The first and the last rows."""
    return frame if len(frame) <= 2 * count else frame.iloc[np.r_[:count, -count:0]]


def _shown(row: pd.Series) -> str:
    return ", ".join(map(str, row.dropna().tolist()[:6]))


def _rounding(values: Array) -> Array:
    """Half the last place that each value shows."""
    steps = values[..., None] / _UNITS
    is_whole = np.abs(steps - steps.round()) <= 1e-14 * np.abs(steps)
    return (is_whole * _UNITS).max(axis=-1) / 2


def _finest(values: Matrix) -> Vector:
    """The rounding of each column, from its first rows."""
    return np.where(np.abs(values[:20]) > 0, _rounding(values[:20]), 0.5).min(axis=0, initial=0.5)


def _chance(error: Array, distance: Array, sd: Array, ties: Array) -> Array:
    """That a value this far from the mean is within ``error`` of a target, under heavy tails."""
    error = np.maximum(error, 1e-5 * sd)  # Values on a grid may not show it, as in float32.
    width = np.maximum(sd, error)
    spread = np.hypot(width, distance) + 1e-300
    return np.clip(np.maximum(ties, error / spread * (width / spread)), 1e-12, 1)


def _named(column: pd.Series) -> Mask:
    """See `Ends.named`. A label that recurs is a category, and not a name."""
    named = np.zeros((len(column), len(_NAMES)), bool)
    rows = outer_rows(pd.Series(column.array), 3 * MAX_RUN)
    for at, cell in rows.items():
        if isinstance(cell, str):
            named[at] = [name.fullmatch(cell) is not None for name in _NAMES]
    return named & (named.sum(axis=0) == 1)


def _doubles(row: Vector, others: Matrix) -> Mask:
    """The columns in which the row ends a doubling series, each of whose terms sums the rest."""
    greatest = np.sort(np.nan_to_num(np.abs(others)), axis=0)[:-4:-1]
    halves = np.abs(row) / [[2], [4], [8]]
    return np.isclose(greatest, halves, rtol=1e-3, atol=0).all(axis=0)


def _at_centre(row: Vector, others: Matrix) -> Array:
    """The factors of an experiment whose centre point this row is. They are means by design."""
    ordered = np.sort(others - row, axis=0)
    levels = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    is_symmetric = np.isclose(ordered, -ordered[::-1], atol=0).all(axis=0)
    is_factor = is_symmetric & (levels > 1) & (levels <= min(_MAX_LEVELS, len(others) - 1))
    return is_factor & (is_factor.sum() > 1)


@dataclass(frozen=True, eq=False)
class Ends:
    """Rows from the ends of a table."""

    numbers: Matrix
    columns: list[int]
    """The position of each column of `numbers` in the table."""
    factors: Vector
    """How much each row's labels and blanks change the chance that it is an observation."""
    named: Mask
    """Shape (rows, statistics): whether a row near an end has a label of its own that names it."""

    @classmethod
    def of(cls, frame: pd.DataFrame, positions: Sequence[int]) -> Ends:
        numeric, factors = dict[int, Vector](), np.full(len(frame), _ORDINARY)
        columns = {at: frame.iloc[:, at] for at in positions}
        if frame.index.dtype.kind not in "iu":
            columns[-1] = pd.Series(frame.index.to_flat_index())
        named = np.zeros((len(frame), len(_NAMES)), bool)
        for at, column in columns.items():
            if column.dtype.kind == "O":
                named |= _named(column)
            values = _numbers(column)
            marks = [np.isnan(values)]
            if 2 * marks[0].sum() < len(frame):
                numeric |= {at: values} if at >= 0 and len(numeric) < _MAX_NUMERIC else {}
            else:
                with suppress(TypeError, NotImplementedError):  # Lists are no labels.
                    codes, labels = pd.factorize(column)
                    codes = np.where(np.append(labels == "", True)[codes], 0, codes + 1)
                    marks = [codes == 0, (codes > 0) & (np.bincount(codes)[codes] == 1)]
                    factors[marks[1]] = np.minimum(factors[marks[1]], 1)
            for mark in marks:
                if mark.sum() <= min(len(frame) / 3, 2 * MAX_RUN):
                    factors[mark] = _APART
        numbers = np.array(list(numeric.values())).reshape(len(numeric), len(frame)).T
        return cls(numbers, list(numeric), factors, named)

    def stands_out(self, end: int) -> bool:
        """A quick, generous guess at whether the first (0) or last (-1) row is an aggregate."""
        if len(self.numbers) < 4 or not self.columns:
            return False
        row, others = self.numbers[end], self.numbers[1:-1]
        if self.factors[end] == _APART or self.named[end].any() or np.isnan(row).any():
            return True
        others = np.where(np.isnan(others), row, others)
        mean, sd, slack = others.mean(axis=0), others.std(axis=0), 0.2 + 3 / len(others) ** 0.5
        is_outside = (row <= others.min(axis=0)) | (row >= others.max(axis=0))
        return bool(
            (np.abs(row - mean) <= slack * sd).all()
            or (np.abs(row - sd) <= slack * sd).all()
            or (np.abs(row - mean) > 10 * sd).any()
            or 2 * is_outside.sum() > len(row)
            or (len(row) > 1 and np.ptp(row) == 0)
        )

    def runs(self, histograms: Mapping[int, Histogram]) -> tuple[int, int]:
        """How many leading and closing rows are not data, given each column of the whole table."""
        count, best = len(self.numbers), (_MAX_CHANCE, 0, 0)
        lengths = [range(1 + min(MAX_RUN, count - 3) * self.stands_out(end)) for end in (0, -1)]
        for leading, closing in itertools.product(*lengths):
            runs = [range(leading)[::-1], range(count - closing, count)]
            inner = [self.factors[run[0]] for run in runs if run]
            is_tried = inner and (min(leading, closing) <= 1 or max(inner) == _APART)
            if is_tried and count - leading - closing >= 3:
                body = _Body(self, histograms, slice(leading, count - closing))
                chances = [body.chance_of_run(run) for run in runs if run]
                if max(chances) < _MAX_CHANCE:
                    best = min(best, (math.prod(chances), leading, closing))
        return best[1:]

    def refuse_inner_total(self, frame: pd.DataFrame) -> None:
        """Refuse a row that sums all the others, as where a table was sorted with its total."""
        if len(self.numbers) < 5:
            return
        values = np.nan_to_num(self.numbers)
        sizes, totals = np.abs(values), values.sum(axis=0)
        is_vast = (3 * sizes >= sizes.max(axis=0)).sum(axis=0) == 1
        for at in np.unique(sizes.argmax(axis=0)[is_vast]):
            error = np.minimum(_rounding(values[at]), _finest(values)) + 1e-6 * sizes[at]
            is_match = is_vast & (np.abs(2 * values[at] - totals) <= error)
            chances = np.where(is_match, error / np.maximum(sizes[at], error), _MISMATCH)
            if self.factors[at] * chances[sizes[at] > 0].prod() < _MAX_CHANCE:
                raise InputError(
                    f"The row that holds {_shown(frame.iloc[at])} is the total of all the other "
                    "rows. Remove it."
                )

    def refuse_subtotals(self, frame: pd.DataFrame, step: int) -> None:
        """Refuse rows that each sum or average those since the last, going down (1) or up (-1)."""
        values, found, start, chance = self.numbers[::step], list[int](), 0, 1.0
        rounding = _finest(values)
        # Each term of a doubling series sums the earlier ones.
        is_double = np.pad(np.isclose(values[1:], 2 * values[:-1], atol=0), [(2, 1), (0, 0)])
        doubles = is_double[1:-1] & (is_double[:-2] | is_double[2:]) & (values != 0)
        while self.columns and len(found) < 10 and len(rows := values[start:]) > 2:
            is_blank = np.isnan(rows)
            sums = np.where(is_blank, 0, rows).cumsum(axis=0)[1:-1]
            means = sums / np.maximum((~is_blank).cumsum(axis=0)[1:-1], 1)
            errors = np.minimum(np.abs(rows[2:] - sums), np.abs(rows[2:] - means))
            is_off = (errors > rounding + 1e-9 * np.abs(sums)) | doubles[start + 2 :]
            hits = np.flatnonzero(~is_off.any(axis=1) & (np.abs(rows[2:]) > 0).any(axis=1))
            if not len(hits):
                break
            size = hits[0] + 2
            row, group = rows[size], rows[:size]
            error = np.maximum(errors[hits[0]], np.minimum(_rounding(row), rounding))
            ties = ((np.abs(values - row) <= error).sum(axis=0) - 1) / len(values)
            ties[(np.abs(group - row) <= error).any(axis=0) | _at_centre(row, group)] = 1
            if len(row) == 1:  # Scores on a grid meet their running mean now and then.
                ties += (np.abs(row - means[hits[0]]) <= error) / len(values)
            chances = _chance(error, row - means[hits[0]], np.nanstd(values, axis=0), ties)
            chance *= 2 * size * np.nanprod(chances)
            found.append(start := start + size + 1)
            if chance < _MAX_SUBTOTAL_CHANCE:
                cells = _shown(frame.iloc[::step].iloc[found[0] - 1])
                raise InputError(
                    f"The row that holds {cells} is the total or the mean of "
                    f"the {found[0] - 1} rows {'above' if step > 0 else 'below'} it. Remove it, "
                    "and any other subtotals. If they are observations, shuffle the rows."
                )


class _Body:
    """The rows between the runs at the ends, with each column's statistics."""

    def __init__(self, ends: Ends, histograms: Mapping[int, Histogram], rows: slice) -> None:
        self.ends, self.rows = ends, rows
        self.columns, table = list[tuple[Vector, Vector]](), []
        for at, own in zip(ends.columns, np.delete(ends.numbers, rows, axis=0).T, strict=True):
            histogram = histograms[at]
            values, counts = histogram.values, histogram.counts.copy()
            np.subtract.at(counts, np.searchsorted(values, own[~np.isnan(own)], "right") - 1, 1)
            self.columns.append((values, counts))
            table.append([histogram.step, *_statistics(values, counts)])
        self.steps, self.statistics = np.array(table)[:, 0], np.array(table)[:, 1:].T

    def chance_of_run(self, run: range) -> float:
        """Of rows from the inside out. Beyond the first, one that is set apart needs no match."""
        total, unused = self.ends.factors[run[0]], np.ones(len(self.statistics), bool)
        for at in run:
            chances = np.where(unused, self._chances(at), np.inf)
            is_loose = self.ends.factors[at] == _APART or np.isnan(self.ends.numbers[at]).all()
            if chances.min() * max(self.ends.factors[at] * (at == run[0]), 1) < 0.05:
                # Each further row had its pick of the statistics.
                total *= chances.min() * (1 if at == run[0] else 20)
                unused[chances.argmin()] = False
            elif at == run[0] or not is_loose:
                return np.inf
        return float(total)

    def _chances(self, at: int) -> Vector:
        """For each statistic, that an observation would match it as this row does."""
        row, others = self.ends.numbers[at], self.ends.numbers[self.rows]
        total, mean, sd, count = self.statistics[:4]
        is_filled, is_apart, shown = ~np.isnan(row), self.ends.factors[at] == _APART, _rounding(row)
        errors = np.abs(row - self.statistics)
        allowed = np.tile(
            np.minimum(shown, 0.5) + 1e-6 * np.abs(row) + self.steps, (len(errors), 1)
        )
        # A total of rounded values need not add up, nor one that was typed before rows changed.
        is_vast = np.abs(row) > 3 * np.abs(self.statistics[-2:]).max(axis=0)
        allowed[0] += np.where(is_vast, (0.5 if is_apart else 0.02) * np.abs(total), 0)
        allowed[0] += count * self.steps
        is_match = errors <= allowed
        is_named = self.ends.named[at]
        is_match[0] &= is_named[0] | ~_doubles(row, others)
        is_exact_total = (is_vast & (errors[0] <= np.minimum(shown, 0.5)))[is_filled].all()
        if not is_match.any():
            return np.full(len(errors), np.inf)
        finest = np.minimum(shown, _finest(others))
        errors = np.maximum(errors, finest + self.steps)
        tied = [
            (np.abs(values - cell) <= error) @ counts
            for (values, counts), cell, error in zip(self.columns, row, finest, strict=True)
        ]
        # In a sorted table a row ties with its neighbour as a rule.
        neighbour = others[0 if at < self.rows.start else -1]
        is_planned = _at_centre(row, others)
        ties = np.where((row == neighbour) | is_planned, 1, tied / count)
        chances = _chance(errors, row - mean, sd, ties)
        # An outlier of 0 or 1 is like many a spread, so there only the matching digits count.
        spreads = np.maximum(np.abs(self.statistics[_SPREADS]), errors[_SPREADS]) + 1e-300
        chances[_SPREADS] = np.maximum(chances[_SPREADS], errors[_SPREADS] / spreads)
        # To match a quantile, a row need only tie with another.
        chances[_QUANTILES] = np.maximum(chances[_QUANTILES], 1 / count)
        chances[~is_match] = _MISMATCH
        if is_match[0].any():  # A row of totals may average some columns.
            chances[0] = chances[:2].min(axis=0)
        result, matches = chances[:, is_filled].prod(axis=1), is_match.sum(axis=1)
        result[_QUANTILES] /= _APART ** np.sum(~is_filled)  # Nor is a blank then any evidence.
        if is_exact_total:  # Far outliers are rarer than the tails allow, with or without a label.
            result[0] *= 0.1 / max(self.ends.factors[at], 1)
        if (shown < _finest(others))[is_filled & ~is_planned].any():  # More decimals than the data.
            result *= _APART
        least = np.full(len(matches), is_filled.sum())
        least[0], least[1:3] = 1, least[1] // 2 + 1 if is_apart else least[1]
        result[matches < least] = np.inf
        is_repeat = (others == row)[:, is_filled].all(axis=1).any()
        result = np.maximum(result, 0.01 * is_repeat)
        return np.where(is_named & np.isfinite(result), np.minimum(result, _NAMED), result)


def _statistics(values: Vector, counts: Vector) -> Vector:
    """The total, mean, sd and count; other spreads; the quartiles; the least and the greatest."""
    ends = counts.cumsum()
    count, total = max(ends[-1], 2), values @ counts
    variance = (values - total / count) ** 2 @ counts / (count - 1)
    ranks = np.array([0.5, 0.25, 0.75, 0, 1]) * (count - 1)
    places = np.searchsorted(ends, [np.floor(ranks), np.ceil(ranks)], "right")
    below, above = values.take(places, mode="clip")
    spreads = [variance, (variance / count) ** 0.5, (variance * (1 - 1 / count)) ** 0.5]
    quantiles = below + ranks % 1 * (above - below)
    return np.hstack([total, total / count, variance**0.5, count, spreads, quantiles])
