"""Integrals over at most two log scales, by the trapezoid rule on a grid stretched about the modes.

For a smooth density that rule converges exponentially, so halving the step shows its error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import maximum_filter, minimum_filter

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.line_scan import local_maxima, on_axis, scan_line
from bayesaudit.numerics.logspace import log_sum_exp

MAX_DIMENSIONS = 2
TOLERANCE = 1e-4
"""In nats, between the grid and one of twice its step. The grid's own error is far smaller."""

_DEPTH = 40.0
_FAR_TAIL = 32.0
_MAX_LOG_SCALE = 300.0
_FIRST_STEP = 0.16
_MAX_CELLS = 1_000_000
_FINE_CELLS = {1: 1 << 13, 2: 1 << 17}

type LogDensity = Callable[[Matrix], Vector]

# Two dimensions take a coarse scan, then a closer one for modes that the first could not part.
_SCANS = {
    1: [np.arange(-50, 50.1, 0.25)],
    2: [np.arange(-40, 40.1, 2.5), np.arange(-7, 7.1, 0.5)],
}
_MAX_SEARCHES, _MAX_MODES = 4, 12


class Improper(Obstacle):
    """The density does not fall away, so it may have no integral."""


@dataclass(frozen=True, eq=False)
class _Axis:
    """t = Σ asinh((u − centre) / width): even steps near each mode, and growing ones far off."""

    centres: Vector
    widths: Vector

    def stretched(self, u: Array) -> Array:
        return np.arcsinh((u[..., None] - self.centres) / self.widths).sum(axis=-1)

    def at(self, t: Array) -> Array:
        ends = self.centres + self.widths * np.sinh(t[..., None] / len(self.centres))
        low, high = ends.min(axis=-1), ends.max(axis=-1)
        for _ in range(60 if len(self.centres) > 1 else 0):
            is_short = self.stretched(middle := (low + high) / 2) < t
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return low

    def log_jacobian(self, u: Array) -> Array:
        """ln du/dt."""
        return -np.log((1 / np.hypot(u[..., None] - self.centres, self.widths)).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class Grid:
    """A density at the nodes of a grid. With no dimensions there is one node."""

    axes: tuple[_Axis, ...]
    ticks: tuple[Vector, ...]
    log_densities: Array

    @cached_property
    def log_masses(self) -> Array:
        """Each node's share of the integral, not normalised."""
        widths = [
            axis.log_jacobian(axis.at(t)) + math.log(t[1] - t[0])
            for axis, t in zip(self.axes, self.ticks, strict=True)
        ]
        return self.log_densities + functools.reduce(np.add.outer, widths, np.zeros(()))

    @cached_property
    def log_integral(self) -> float:
        """The log of the density's integral."""
        return float(log_sum_exp(self.log_masses.reshape(1, -1))[0])

    @cached_property
    def _is_kept(self) -> Mask:
        return np.ravel(self.log_densities > self.log_densities.max() - _DEPTH - 5)

    @cached_property
    def nodes(self) -> Matrix:
        """Shape (nodes, d): those that have any weight."""
        return _points(self.axes, self.ticks)[self._is_kept]

    @cached_property
    def weights(self) -> Vector:
        """Of the `nodes`; they sum to 1."""
        return np.exp(self.log_masses.ravel()[self._is_kept] - self.log_integral)

    @property
    def in_far_tail(self) -> Mask:
        """The `nodes` that can add to an expectation only if it is infinite, or nearly so."""
        return np.ravel(self.log_densities < self.log_densities.max() - _FAR_TAIL)[self._is_kept]

    @cached_property
    def at_edge(self) -> Mask:
        """The far tail, and any of the `nodes` beyond which the density falls straight past it."""
        is_inner = minimum_filter(self._is_kept.reshape(self.log_densities.shape), size=3)
        return self.in_far_tail | ~np.ravel(is_inner)[self._is_kept]

    @property
    def in_coarser(self) -> Mask:
        """The `nodes` that a grid of twice the step would have."""
        odd = np.indices(self.log_densities.shape) % 2
        return np.ravel(~odd.any(axis=0))[self._is_kept]

    def resolves(self, weights: Array, tolerance: float = TOLERANCE) -> Mask:
        """Whether twice the step would integrate each column of these weights as well."""
        coarser = weights[self.in_coarser].sum(axis=0) * 2 ** len(self.axes)
        return np.abs(coarser - weights.sum(axis=0)) < tolerance * weights.sum(axis=0)

    @cached_property
    def _fine(self) -> tuple[list[Vector], Array]:
        """Small cells and their probabilities, by a spline through the root of the density."""
        cells = _FINE_CELLS[len(self.axes)]
        finer = max(2, round((cells / self.log_masses.size) ** (1 / len(self.axes))))
        roots = np.exp((self.log_masses - self.log_integral) / 2)
        ticks = [np.linspace(t[0], t[-1], finer * (len(t) - 1) + 1) for t in self.ticks]
        for axis, (old, new) in enumerate(zip(self.ticks, ticks, strict=True)):
            roots = make_interp_spline(old, roots, k=5, axis=axis)(new)
        return ticks, roots**2 / (roots**2).sum()

    @cached_property
    def _cumulative(self) -> Vector:
        return np.cumsum(self._fine[1])

    def refined(self, along: Mask) -> tuple[Matrix, Vector]:
        """Points and probabilities dense enough for quantiles, with the other axes summed out."""
        if not along.any():
            return self.nodes[:1], np.ones(1)
        ticks, probabilities = self._fine
        probabilities = probabilities.sum(axis=tuple(np.flatnonzero(~along))).ravel()
        kept = tuple(t if is_kept else t[:1] for t, is_kept in zip(ticks, along, strict=True))
        matters = probabilities > 1e-14
        return _points(self.axes, kept)[matters], probabilities[matters]

    def draw(self, rng: np.random.Generator, size: int) -> Matrix:
        """Independent draws from the continuous density, shaped (size, d)."""
        if not self.axes:
            return np.empty((size, 0))
        ticks, probabilities = self._fine
        chosen = np.searchsorted(self._cumulative, self._cumulative[-1] * rng.random(size))
        cells = np.unravel_index(chosen, probabilities.shape)
        return np.column_stack(
            [
                axis.at(t[cell] + (t[1] - t[0]) * rng.uniform(-0.5, 0.5, size))
                for axis, t, cell in zip(self.axes, ticks, cells, strict=True)
            ]
        )


def integrate(
    log_density: LogDensity,
    start: Vector,
    max_nodes: float,
    check_mode: Callable[[Vector], None],
    hints: Matrix | None = None,
) -> Grid:
    """Find every mode, spread a grid from them until its edges hold nothing, and refine it.

    ``check_mode`` sees the highest mode first, and may raise `Obstacle`.
    ``hints`` are for `_survey`.
    """
    if not len(start):
        return Grid((), (), log_density(start[None]).reshape(()))
    modes, widths, reached = _survey(log_density, start, _DEPTH, hints)
    check_mode(modes[0])
    axes = tuple(_Axis(c, 3 * w) for c, w in zip(modes.T, widths.T, strict=True))
    ends = [axis.stretched(u) / _FIRST_STEP for axis, u in zip(axes, reached.T, strict=True)]
    ticks = tuple(_FIRST_STEP * np.arange(t.min() // 1, t.max() // 1 + 2) for t in ends)
    known = log_density(_points(axes, ticks)).reshape([len(t) for t in ticks])
    while True:
        ticks, known = _spread(log_density, axes, ticks, known, max_nodes)
        grid = Grid(axes, ticks, np.where(np.isnan(known), -np.inf, known))
        # Moments as well: one sum alone could agree by chance.
        shifts = np.column_stack([a.stretched(u) for a, u in zip(axes, grid.nodes.T, strict=True)])
        shifts += 1 - shifts.min(axis=0)
        if grid.resolves(grid.weights[:, None] * np.hstack([shifts**k for k in range(3)])).all():
            return grid
        ticks = tuple(np.linspace(t[0], t[-1], 2 * len(t) - 1) for t in ticks)
        known, coarse = np.full([len(t) for t in ticks], np.nan), known
        known[(slice(None, None, 2),) * len(axes)] = coarse


def _spread(
    log_density: LogDensity,
    axes: tuple[_Axis, ...],
    ticks: tuple[Vector, ...],
    known: Array,
    max_nodes: float,
) -> tuple[tuple[Vector, ...], Array]:
    """Evaluate each node beside one that has weight, so that a thin ridge costs only its length."""
    while True:
        is_live = known > np.nanmax(known) - _DEPTH
        room = [
            [int(is_live.take(end, axis).any()) for end in (0, -1)] for axis in range(len(axes))
        ]
        ticks = tuple(
            t[0] + (t[1] - t[0]) * np.arange(-before, len(t) + after)
            for t, (before, after) in zip(ticks, room, strict=True)
        )
        known, is_live = np.pad(known, room, constant_values=np.nan), np.pad(is_live, room)
        wanted = np.nonzero(maximum_filter(is_live, size=3) & np.isnan(known))
        if not len(wanted[0]):
            return ticks, known
        if known.size > _MAX_CELLS or len(wanted[0]) + (~np.isnan(known)).sum() > max_nodes:
            raise Obstacle("a grid over them would need too many points")
        points = np.column_stack([a.at(t)[i] for a, t, i in zip(axes, ticks, wanted, strict=True)])
        if np.abs(points).max() > _MAX_LOG_SCALE:
            raise Improper("their density does not fall away, so the posterior may be improper")
        known[wanted] = log_density(points)


def _points(axes: tuple[_Axis, ...], ticks: tuple[Vector, ...]) -> Matrix:
    return _combinations([axis.at(t) for axis, t in zip(axes, ticks, strict=True)])


def _combinations(lines: list[Vector]) -> Matrix:
    """Every combination of these coordinates, the last changing fastest."""
    if not lines:
        return np.empty((1, 0))
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def _survey(
    log_density: LogDensity, start: Vector, depth: float, hints: Matrix | None
) -> tuple[Matrix, Matrix, Matrix]:
    """The modes within ``depth`` of the highest, their widths, and points a grid must reach.

    ``hints`` are draws from the prior, for a density whose modes may be too narrow for a scan.
    Conflicting priors make several modes.
    """
    maxima: list[tuple[Vector, float]] = []
    scans, centre = [], start
    for offsets in _SCANS[len(start)]:
        scan, step = _combinations([each + offsets for each in centre]), offsets[1] - offsets[0]
        heights = log_density(scan)
        scans.append((scan, heights))
        for top in scan[_grid_maxima(heights.reshape((len(offsets),) * len(start)), _MAX_SEARCHES)]:
            if not any(np.abs(top - mode).max() < step / 2 for mode, _ in maxima):
                maxima.append(_pattern_search(log_density, top, step / 2))
        if not maxima:
            raise Obstacle("their density is nowhere finite")
        maxima.sort(key=lambda found: -found[1])
        centre = maxima[0][0]
    for axis, draws in enumerate([] if hints is None else hints.T):
        maxima += _maxima_along(log_density, maxima[0][0], axis, draws)
        maxima.sort(key=lambda found: -found[1])
    floor = maxima[0][1] - depth
    modes: list[Vector] = []
    widths: list[Vector] = []
    for mode, height in maxima:
        if height <= floor:
            break
        # A narrow mode on the shoulder of a wide one is a mode of its own.
        own, others = _widths(log_density, mode, height), zip(modes, widths, strict=True)
        if not any((np.abs(mode - p) < 3 * np.minimum(w, own)).all() for p, w in others):
            modes.append(mode)
            widths.append(own)
    if len(modes) >= _MAX_MODES:
        raise Obstacle("their density has too many peaks for quadrature")
    seen = [scan[heights > floor] for scan, heights in scans]
    around = [np.array(modes) + side * 9 * np.array(widths) for side in (-1, 1)]
    return np.array(modes), np.array(widths), np.vstack([*around, *seen])


def _maxima_along(
    log_density: LogDensity, through: Vector, axis: int, draws: Vector
) -> list[tuple[Vector, float]]:
    """From the tops of a scan of one coordinate, in steps as fine as the scan's."""
    along = functools.partial(on_axis, through, axis)
    line, heights, is_resolved = scan_line(lambda line: log_density(along(line)), draws)
    if not is_resolved:
        raise Obstacle("their density has too many peaks for quadrature")
    tops = local_maxima(heights)[: 2 * _MAX_MODES]
    starts = zip(along(line[tops]), np.gradient(line)[tops], strict=True)
    return [_pattern_search(log_density, start, gap) for start, gap in starts]


def _grid_maxima(heights: Array, count: int) -> Array:
    """The flat positions of the highest few points that no neighbour exceeds."""
    tops = np.flatnonzero((heights == maximum_filter(heights, size=3)) & np.isfinite(heights))
    return tops[np.argsort(-heights.flat[tops], kind="stable")][:count]


def _pattern_search(log_density: LogDensity, point: Vector, step: float) -> tuple[Vector, float]:
    """A local maximum and its height. Neither a jump in the density nor a plateau upsets it."""
    stencil = _combinations([np.array([0.0, -1, 1])] * len(point))
    for _ in range(200):
        heights = log_density(point + step * stencil)
        if best := int(heights.argmax()):
            point, step = point + step * stencil[best], min(1.3 * step, 3)
        else:
            step /= 3
        if heights[best] - heights.min() < 1e-3:
            break
    return point, float(heights[best])


def _widths(log_density: LogDensity, mode: Vector, height: float) -> Vector:
    """About one sd along each axis with the others held, and at most 1."""
    reaches = 2.0 ** np.arange(-16, 0.1, 0.5)
    steps = reaches[:, None, None, None] * np.array([-1, 1])[:, None, None] * np.eye(len(mode))
    drops = height - log_density(mode + steps.reshape(-1, len(mode))).reshape(steps.shape[:3])
    return reaches[np.maximum(np.cumprod(drops.max(axis=1) < 0.6, axis=0).sum(axis=0) - 1, 0)]
