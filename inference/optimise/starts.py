"""Where to look for modes: across the prior and its tails, and along each axis."""

import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.sampling.student_mixture import StudentMixture
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.line_scan import local_maxima, on_axis, scan_line

MAX_POINTS, MAX_CELLS = 4000, 4_000_000
MAX_AXES, MAX_DENSE_SCANS = 128, 4
_CLUSTERED = 400


@dataclass(frozen=True, eq=False)
class StartingPoints:
    """Points spread over everywhere that the prior allows, with the target's density at them."""

    points: Matrix
    values: Vector
    centre: Vector
    scales: Vector
    is_prior: bool
    """False where the prior can't be drawn from, so the scales are a guess."""
    log_weights: Vector
    """Of the first points, which have a known density: their sum estimates the evidence."""

    @classmethod
    def of(cls, target: Target, rng: np.random.Generator) -> "StartingPoints":
        """Draws from the prior, from a Student-t as wide, and from far wider ones."""
        size = len(target.start)
        count = int(np.clip(MAX_CELLS // size, 128, MAX_POINTS))
        # Some priors are slow to draw from, and in many dimensions no draw lands near a mode.
        drawn = target.prior_points(rng, count // (2 if size <= 4 else 16))
        centre, scales = (target.start, np.ones(size)) if drawn is None else spread_of(drawn)
        wide = StudentMixture([centre], [scales], np.ones(1))
        weighed = wide.points(*wide.draw(rng, count // 4))
        powers = rng.uniform(*((-2, 4) if drawn is None else (0, 1)), (count // 4, 1))
        parts = [weighed, centre + scales * 10**powers * rng.standard_normal((count // 4, size))]
        if drawn is None:  # Each parameter may be in units of its own.
            powers = rng.uniform(-2, 3, (count // 2, size))
            parts.append(centre + 10**powers * rng.standard_normal(powers.shape))
        else:
            parts.append(drawn[np.isfinite(drawn).all(axis=1)])
        points = np.vstack(parts)
        values = log_densities(target, points)
        log_weights = values[: len(weighed)] - wide.log_density(weighed) - np.log(len(weighed))
        return cls(points, values, centre, scales, drawn is not None, log_weights)

    def leaders(self, count: int) -> Matrix:
        """Of the highest points, those furthest from any higher: one for each basin, ideally."""
        highest = self.points[np.argsort(-self.values)[:_CLUSTERED]]
        unit = (highest - self.centre) / self.scales
        norms = np.vecdot(unit, unit)
        squares = norms[:, None] + norms - 2 * unit @ unit.T
        nearest = np.where(np.tri(len(unit), k=-1, dtype=bool), squares, np.inf).min(axis=1)
        return highest[np.argsort(-nearest)[:count]]

    def any(self, rng: np.random.Generator, count: int) -> Matrix:
        """Some at random."""
        usable = np.flatnonzero(self.values > -np.inf)
        return self.points[rng.permutation(usable)[:count]]

    def along_axes(
        self, target: Target, through: Vector, rng: np.random.Generator, count: int
    ) -> tuple[Matrix, bool]:
        """The highest other maxima on lines through a point, and whether the scans resolved them.

        Each axis is scanned coarsely, and then finely where that shows a second maximum.
        """
        variables = sorted(target.variables(), key=len)[:MAX_AXES]
        coarse = []
        for positions in variables:
            axes = rng.permutation(positions)[: MAX_AXES // len(variables)]
            size = int(np.clip(len(self.points) // (2 * len(variables) * len(axes)), 16, 1000))
            for axis in axes:
                draws = self.points[rng.permutation(len(self.points))[:size], axis]
                line = np.unique(np.append(draws, through[axis]))
                coarse.append((axis, line, _along_axis(target, through, axis, line)))
        coarse.sort(key=lambda each: -len(local_maxima(each[2])))
        found, is_resolved = [], True
        for rank, (axis, line, values) in enumerate(coarse):
            if (line[local_maxima(values)] == through[axis]).all():
                continue
            if rank < MAX_DENSE_SCANS:
                along = functools.partial(_along_axis, target, through, axis)
                line, values, is_fine = scan_line(along, self._bulk(axis))
                is_resolved &= is_fine or not self.is_prior
            found += [(values[top], axis, line[top]) for top in local_maxima(values)[:count]]
        starts = np.tile(through, (min(len(found), count), 1))
        for start, (_, axis, value) in zip(starts, sorted(found, reverse=True), strict=False):
            start[axis] = value
        return starts, is_resolved

    def _bulk(self, axis: int) -> Vector:
        """One coordinate of the prior's draws, or of every point if there are none."""
        return self.points[2 * len(self.log_weights) * self.is_prior :, axis]


def spread_of(draws: Matrix) -> tuple[Vector, Vector]:
    """A centre and scales that heavy tails do not upset."""
    limited = np.nan_to_num(draws).clip(-1e100, 1e100)
    lower, centre, upper = np.quantile(limited, [0.16, 0.5, 0.84], axis=0)
    return centre, np.where(upper > lower, upper - lower, 2.0) / 2


def log_densities(target: Target, points: Matrix) -> Vector:
    """The log density, with −∞ wherever it is not a number."""
    values = target.log_density(points)
    is_usable: Mask = np.isfinite(values)
    return np.where(is_usable, values, -np.inf)


def _along_axis(target: Target, through: Vector, axis: int, line: Vector) -> Vector:
    parts = np.array_split(line, 1 + len(line) * len(through) // MAX_CELLS)
    return np.concatenate([log_densities(target, on_axis(through, axis, part)) for part in parts])
