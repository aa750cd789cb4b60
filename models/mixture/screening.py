"""Data screening: each column's range and typical width, and values that repeat."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.findings import Finding
from bayesaudit.models.mixture.components import StandardUnits
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

SAMPLE_ROWS = 4096
MAX_PILOT_ROWS = 1024
"""Of the rows in which the default prior looks for clusters."""
MAX_WIDTHS_OUT = 1e6
"""In typical widths. Further out, a squared distance keeps too few digits for the other rows."""
_TAIL, _FAR_WIDTHS = 0.02, 4
_MIN_WINDOW = 5
_NORMAL_DENSITY = 0.379
"""A quarter of a standard normal's mass lies where its density is above this."""
_CLEAR_GAP = 20
"""In typical spacings of neighbouring values."""
_MIN_HEAP = 5
"""Copies of one row are reported if they outnumber those of any neighbour this many times."""
_MIN_ROWS_FOR_OUTLIERS, _OUTLYING_RANGES = 20, 3
OUTLIER = "is a far outlier in"
"""It follows the row's label, in the only finding that names a row."""


@dataclass(frozen=True, eq=False)
class DataProfile:
    """The same sample of rows however the data arrive, and the range of all of them."""

    sample: Matrix
    n_rows: int
    lowest: Vector
    highest: Vector

    @classmethod
    def of(cls, dataset: Dataset) -> DataProfile:
        """One pass over the blocks."""
        total = dataset.n_rows
        rng = np.random.default_rng(0)
        chosen = np.sort(rng.choice(total, min(total, SAMPLE_ROWS), replace=False))
        parts, ends, start = [], [], 0
        for rows in dataset.blocks():
            first, last = np.searchsorted(chosen, [start, start + len(rows)])
            parts.append(rows.observed[chosen[first:last] - start])
            ends += [rows.observed.min(axis=0), rows.observed.max(axis=0)]
            start += len(rows)
        return cls(np.vstack(parts), total, np.min(ends, axis=0), np.max(ends, axis=0))

    @cached_property
    def medians(self) -> Vector:
        """The middle of each column."""
        return np.median(self.sample, axis=0)

    @cached_property
    def sds(self) -> Vector:
        """Each column's sd. Where the sample shows none, the range of all rows stands in."""
        ranges = self.highest - self.lowest
        units = np.where(ranges > 0, ranges, 1.0)
        sds = ((self.sample - self.medians) / units).std(axis=0) * units
        return np.where(sds > 0, sds, units)

    @cached_property
    def widths(self) -> Vector:
        """Each column's typical sd within a cluster, which gaps and far outliers leave alone."""
        local = [_local_width(values) for values, _ in self._distinct]
        return np.minimum(self.sds, local)

    @cached_property
    def reaches(self) -> Vector:
        """How many widths from its middle each column's furthest value lies, of all the rows."""
        return np.maximum(self.highest - self.medians, self.medians - self.lowest) / self.widths

    @cached_property
    def rounding_spreads(self) -> Vector:
        """The root of the scatter that rounding hides in each column's commonest value.

        m rows that are rounded to one multiple of h lose a scatter of (m − 1) h²/12.
        """
        spreads = np.zeros(len(self._distinct))
        for position, (values, counts) in enumerate(self._distinct):
            if 1 < len(values) < len(self.sample):
                repeats = (counts.max() - 1) * self.n_rows / len(self.sample)
                step = np.quantile(np.diff(values), 0.5, method="lower")
                spreads[position] = step * np.sqrt(repeats / 12)
        return spreads

    @cached_property
    def _distinct(self) -> list[tuple[Vector, Positions]]:
        """Each column's distinct values, and how often each occurs."""
        return [np.unique(column, return_counts=True) for column in self.sample.T]

    def standard_units(self, shape: Shape, names: tuple[str, ...]) -> StandardUnits:
        """Widths from the medians. Under a spherical covariance the columns share one width."""
        scale = self.widths
        if shape.covariance == "spherical":
            scale = np.full_like(scale, math.hypot(*scale) / math.sqrt(len(scale)))
        return StandardUnits(shape, names, self.medians, scale)

    def far_rows(self, dataset: Dataset) -> Matrix:
        """Some of the rows well beyond the bulk, where a cluster may be too small for a sample."""
        low, high = np.quantile(self.sample, [_TAIL, 1 - _TAIL], axis=0)
        low, high = low - _FAR_WIDTHS * self.widths, high + _FAR_WIDTHS * self.widths
        found, is_inside = self.sample[:0], (self.lowest >= low) & (self.highest <= high)
        for rows in () if self.n_rows <= MAX_PILOT_ROWS or is_inside.all() else dataset.blocks():
            is_far = ((rows.observed < low) | (rows.observed > high)).any(axis=1)
            found = np.vstack([found, rows.observed[is_far]])[:MAX_PILOT_ROWS]
        return found

    def check_varying(self, names: tuple[str, ...]) -> None:
        """Refuse a constant column, which gives a default prior no scale."""
        if (constant := self.lowest == self.highest).any():
            raise InputError(
                f"Column {quoted(np.array(names)[constant])} is constant, so it can't separate "
                "clusters and gives the default prior no scale. Leave it out of columns."
            )

    def check_independent(self, names: tuple[str, ...]) -> None:
        """Refuse a column that the others fix: its zero variance would outweigh any cluster."""
        if len(self.sample) <= len(names) + 1:
            return
        # Differences of neighbours, each of length 1, so that no far outlier dominates.
        steps = np.diff(self.sample, axis=0) / self.widths
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1.0)
        lengths = np.linalg.norm(steps, axis=0)
        residuals = np.abs(np.diag(np.linalg.qr(steps, mode="r")))
        is_fixed = residuals < 1e-6 * lengths
        if is_fixed.any() and len(np.unique(self.sample, axis=0)) > len(names) + 1:
            position = int(is_fixed.argmax())
            parts = np.abs(np.linalg.lstsq(steps[:, :position], steps[:, position])[0])
            others = np.array(names[:position])[parts > 1e-6 * parts.max()]
            raise InputError(
                f"Column '{names[position]}' is a copy or a linear function of {quoted(others)}, "
                "so no cluster has a full covariance. Leave it out of columns."
            )

    def check_reach(self, dataset: Dataset, names: tuple[str, ...]) -> None:
        """Refuse a row so far out that double precision can't hold it beside the rest."""
        position = int(self.reaches.argmax())
        if self.reaches[position] > MAX_WIDTHS_OUT:
            raise InputError(
                f"Column '{names[position]}' at row {self._furthest(dataset, position)[0]} is "
                f"over {MAX_WIDTHS_OUT:,.0f} times the column's typical spread from its middle. "
                "Correct or remove such rows, or take logarithms."
            )

    def outliers(self, dataset: Dataset, names: tuple[str, ...]) -> Iterator[Finding]:
        """A row or two far beyond the rest, which would spend a component unnoticed."""
        if len(self.sample) < _MIN_ROWS_FOR_OUTLIERS:
            return
        low, high = np.sort(self.sample, axis=0)[[2, -3]]
        beyond = np.maximum(low - self.lowest, self.highest - high)
        ranges = beyond / np.maximum(high - low, 6 * self.widths)
        if ranges.max() <= _OUTLYING_RANGES:
            return
        label, company = self._furthest(dataset, position := int(ranges.argmax()))
        # More may be a cluster that the sample missed.
        if company <= 2:
            yield Finding(
                "caution",
                f"Row {label} {OUTLIER} '{names[position]}'. It tends to take a component of its "
                "own, which leaves one fewer for the clusters. Check it, or allow one more "
                "component.",
            )

    def _furthest(self, dataset: Dataset, position: int) -> tuple[object, int]:
        """The label of a column's furthest row, and how many rows lie over half as far that way."""
        middle, ends = self.medians[position], (self.lowest[position], self.highest[position])
        end, labels, count = max(ends, key=lambda end: abs(end - middle)), [], 0
        for rows in dataset.blocks():
            values = rows.observed[:, position]
            labels += list(rows.index[values == end][:1])
            count += int((np.abs(values - end) < np.abs(values - middle)).sum())
        return labels[0], count

    def findings(
        self, names: tuple[str, ...], components: int, *, is_default: bool
    ) -> Iterator[Finding]:
        """What repeated values mean for a mixture of this many components."""
        if components == 1:
            return
        if (is_rounded := self.rounding_spreads > self.widths).any():
            guard = "The default prior keeps" if is_default else "Check that your prior keeps"
            yield Finding(
                "trust",
                f"The values of {quoted(np.array(names)[is_rounded])} are rounded, with many "
                f"ties. {guard} components from shrinking onto them.",
            )
        if any(len(values) == len(self.sample) for values, _ in self._distinct):
            return
        points, counts = np.unique(self.sample, axis=0, return_counts=True)
        if len(points) <= components:
            yield Finding(
                "caution",
                f"The data have only {len(points)} distinct rows for {components} components, so "
                "the prior alone sets the components' widths. Use fewer components.",
            )
            return
        for top in np.argsort(-counts)[:5]:
            # Rounding repeats a row's neighbours too; copies of one row stand out from them.
            distances = np.square((points - points[top]) / self.widths).sum(axis=1)
            around = counts[np.argsort(distances)[1 : 2 * len(names) + 3]].max()
            if counts[top] >= _MIN_HEAP * around:
                copies = round(counts[top] * self.n_rows / len(self.sample))
                yield Finding(
                    "caution",
                    f"{'About ' * (self.n_rows > len(self.sample))}{copies:,} rows are identical "
                    "ties, far more than at nearby values. They may take a component of their "
                    "own, whose width only the prior sets. Check for duplicates or a placeholder.",
                )
                return


def _local_width(values: Vector) -> float:
    """From sorted, distinct values; infinite if they are too few to tell."""
    window = max(_MIN_WINDOW, len(values) // 25)
    if len(values) <= 2 * window:
        return np.inf
    # The sd of one Gaussian that is as dense as the column's densest quarter.
    spacing = float(np.quantile(values[window:] - values[:-window], 0.25)) / window
    width = _NORMAL_DENSITY * spacing * len(values)
    # That is K times too wide for K separate clusters, so also look between the clear gaps.
    is_gap = np.diff(values) > max(width / 2, _CLEAR_GAP * spacing)
    stretches = [
        part for part in np.split(values, np.flatnonzero(is_gap) + 1) if len(part) >= window
    ]
    if not stretches:
        return width
    gaps = np.concatenate([(part - part.mean()) / width for part in stretches])
    return width * min(1.0, float(gaps.std()))
