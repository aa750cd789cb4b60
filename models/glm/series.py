"""Errors that are a stationary first-order autoregression in time, in one series or several."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

_CALENDAR = (365.25 / 12, 365.25 / 4, 365.25 / 2, 365.25)
"""Months, quarters, half years and years, in days. Their true lengths vary a little."""
_MAX_CALENDAR_ERROR, _MAX_ROUNDING = 3.5, 1e-4


@dataclass(frozen=True)
class Spacing:
    """The time in which the errors' correlation falls to ``ar1``: the median gap."""

    step: float
    is_regular: bool
    """Whether every gap is a whole number of steps. If not, the correlation can't be negative."""

    @classmethod
    def of(cls, design: Design, rows: Rows) -> Spacing:
        node = design.formula.autoregression
        assert node is not None
        keys = _keys(design, rows)
        order = np.argsort(keys, kind="stable")
        is_next = np.diff(keys.real[order]) == 0
        gaps = np.diff(keys.imag[order])[is_next]
        for at in np.flatnonzero(gaps == 0)[:1]:
            first, second = rows.index[[order[:-1][is_next][at], order[1:][is_next][at]]]
            raise InputError(
                f"Rows {first} and {second} have the same time in {node.text}. Give each series "
                "one row a time, and tell several series apart with by=."
            )
        if not len(gaps):
            raise InputError(f"{node.text} needs a series with two rows or more.")
        step = float(np.quantile(gaps, 0.5, method="lower"))
        if design.times.get(node.operands[0].text) == "dates":
            for unit in _CALENDAR:
                errors = np.abs(gaps - unit * np.rint(gaps / unit).clip(1))
                if max(abs(step - unit), errors.max()) < _MAX_CALENDAR_ERROR:
                    return cls(unit, True)
        steps = gaps / step
        return cls(step, bool((np.abs(steps - np.rint(steps).clip(1)) < _MAX_ROUNDING).all()))

    def steps(self, gaps: Vector) -> Vector:
        """On a regular grid, a new row that lies off it counts as at the nearest point."""
        return np.rint(gaps / self.step).clip(1) if self.is_regular else gaps / self.step


def _keys(design: Design, rows: Rows) -> Array:
    """series + i·time, as complex numbers sort by their real part and then their imaginary."""
    node = design.formula.autoregression
    assert node is not None
    assert rows.times is not None
    if node.by is None or rows.groups is None:
        return 1j * rows.times
    return rows.groups[:, list(design.formula.groupings).index(node.by.text)] + 1j * rows.times


def carried(ar1: Vector, steps: Vector) -> Matrix:
    """The correlation of errors so many steps apart, shaped (draws, n)."""
    distinct, which = np.unique(steps, return_inverse=True)
    return (ar1[:, None] ** distinct)[:, which]


@dataclass(frozen=True, eq=False)
class Series:
    """Some rows in time. Where a row has no neighbour, that lies infinitely many steps away."""

    design: Design
    spacing: Spacing
    rows: Rows

    @cached_property
    def _sorted(self) -> tuple[Array, Positions]:
        keys = _keys(self.design, self.rows)
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def neighbours(self, rows: Rows) -> list[tuple[Positions, Vector]]:
        """For each of ``rows``: its own row just before, and just after, and the steps to each."""
        (known, order), keys, found = self._sorted, _keys(self.design, rows), []
        for at in (known.searchsorted(keys, "left") - 1, known.searchsorted(keys, "right")):
            near = at.clip(0, len(known) - 1)
            exists = (near == at) & (known.real[near] == keys.real)
            steps = self.spacing.steps(np.abs(known.imag[near] - keys.imag))
            found.append((order[near], np.where(exists, steps, np.inf)))
        return found

    def predecessors(self) -> tuple[Positions, Vector]:
        return self.neighbours(self.rows)[0]

    def overlaps(self, rows: Rows) -> bool:
        """Whether any of ``rows`` is at the time of one of its own."""
        return bool(np.isin(_keys(self.design, rows), self._sorted[0]).any())

    def interpolation(
        self, ar1: Vector, rows: Rows
    ) -> tuple[list[tuple[Positions, Matrix]], Matrix]:
        """Errors of ``rows`` given its own at all other times: the neighbours' weights in their
        mean, and the share of the variance that is left.
        """
        (before, back), (after, ahead) = self.neighbours(rows)
        a, b = carried(ar1, back), carried(ar1, ahead)
        both = 1 - (a * b) ** 2
        weights = [(before, a * (1 - b**2) / both), (after, b * (1 - a**2) / both)]
        return weights, (1 - a**2) * (1 - b**2) / both

    def draw(self, ar1: Vector, rng: np.random.Generator) -> Matrix:
        """Errors of sd 1 for its own rows, shaped (draws, n). Rows at one time share theirs."""
        keys, order = self._sorted
        gaps = np.diff(keys.imag, prepend=0.0)
        steps = np.where(gaps == 0, 0.0, self.spacing.steps(np.abs(gaps)))
        kept = carried(ar1, np.where(np.diff(keys.real, prepend=-1.0), np.inf, steps)).T
        errors = rng.standard_normal(kept.shape) * np.sqrt(1 - kept**2)
        for at in range(1, len(errors)):
            errors[at] += kept[at] * errors[at - 1]
        return errors[np.argsort(order)].T
