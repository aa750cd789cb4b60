"""Integrals over at most two scales, by the trapezoid rule on a stretched grid.

For a smooth density that rule converges exponentially, so halving the step shows its error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.arrays import Array, Mask, Matrix, Vector
from bayesaudit.models.accelerate.obstacle import Obstacle
from bayesaudit.models.logspace import log_sum_exp

type LogDensity = Callable[[Matrix], Vector]

MOST_DIMENSIONS = 2
TOLERANCE = 1e-4
"""In nats, between the grid and one of twice its step. The grid's own error is far smaller."""

_DEPTH = 40.0
_FAR_TAIL = 32.0
_FURTHEST = 300.0
_FIRST_STEP = 0.25
_SCANS = {1: np.arange(-50, 50.1, 0.25), 2: np.arange(-40, 40.1, 2.5)}
_MOST_CLIMBS = 4
_FINE_CELLS = {1: 1 << 13, 2: 1 << 17}


class Improper(Obstacle):
    """The density does not fall away, so it may have no integral."""


@dataclass(frozen=True, eq=False)
class _Axis:
    """t = Σ asinh((u − centre) / width): even steps near each peak, and growing ones far off."""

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

    def log_slope(self, u: Array) -> Array:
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
            axis.log_slope(axis.at(t)) + math.log(t[1] - t[0])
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

    @property
    def in_coarser(self) -> Mask:
        """The `nodes` that a grid of twice the step would have."""
        odd = np.indices(self.log_densities.shape) % 2
        return np.ravel(~odd.any(axis=0))[self._is_kept]

    def resolves(self, weights: Array, tolerance: float = TOLERANCE) -> bool:
        """Whether twice the step would integrate each column of these weights as well."""
        coarser = weights[self.in_coarser].sum(axis=0) * 2 ** len(self.axes)
        return bool((np.abs(coarser - weights.sum(axis=0)) < tolerance * weights.sum(axis=0)).all())

    @cached_property
    def _fine(self) -> tuple[list[Vector], Array]:
        """Small cells and their probabilities, by a spline through the root of the density."""
        from scipy.interpolate import make_interp_spline

        cells = _FINE_CELLS[len(self.axes)]
        finer = max(2, round((cells / self.log_masses.size) ** (1 / len(self.axes))))
        roots = np.exp((self.log_masses - self.log_integral) / 2)
        ticks = [np.linspace(t[0], t[-1], finer * (len(t) - 1) + 1) for t in self.ticks]
        for axis, (old, new) in enumerate(zip(self.ticks, ticks, strict=True)):
            roots = make_interp_spline(old, roots, k=5, axis=axis)(new)
        return ticks, roots**2 / (roots**2).sum()

    def refined(self) -> tuple[Matrix, Vector]:
        """Points and probabilities that are dense enough to read quantiles from."""
        if not self.axes:
            return self.nodes, self.weights
        ticks, probabilities = self._fine
        matters = probabilities.ravel() > 1e-14
        return _points(self.axes, tuple(ticks))[matters], probabilities.ravel()[matters]

    def draw(self, rng: np.random.Generator, size: int) -> Matrix:
        """Independent draws from the continuous density, shaped (size, d)."""
        if not self.axes:
            return np.empty((size, 0))
        ticks, probabilities = self._fine
        chosen = rng.choice(probabilities.size, size, p=probabilities.ravel())
        cells = np.unravel_index(chosen, probabilities.shape)
        return np.column_stack(
            [
                axis.at(t[cell] + (t[1] - t[0]) * rng.uniform(-0.5, 0.5, size))
                for axis, t, cell in zip(self.axes, ticks, cells, strict=True)
            ]
        )


def integrate(
    log_density: LogDensity, start: Vector, most_nodes: float, check_peak: Callable[[Vector], None]
) -> Grid:
    """Find every peak, widen the grid until its edges hold nothing, and refine it.

    ``check_peak`` sees the highest peak first, and may raise `Obstacle`.
    """
    if not len(start):
        return Grid((), (), log_density(start[None]).reshape(()))
    peaks, widths, reached = _survey(log_density, start)
    check_peak(peaks[0])
    axes = tuple(_Axis(c, 3 * w) for c, w in zip(peaks.T, widths.T, strict=True))
    bounds = [
        axis.stretched(np.array([u.min(), u.max()]))
        for axis, u in zip(axes, reached.T, strict=True)
    ]
    step = _FIRST_STEP
    while True:
        ticks = tuple(step * np.arange(low // step, high // step + 2) for low, high in bounds)
        if math.prod(map(len, ticks)) > most_nodes:
            raise Obstacle("a grid over them would need too many points")
        points = _points(axes, ticks)
        if np.abs(points - start).max() > _FURTHEST:
            raise Improper("their density does not fall away, so the posterior may be improper")
        grid = Grid(axes, ticks, log_density(points).reshape([len(t) for t in ticks]))
        floor, is_widened = grid.log_densities.max() - _DEPTH, False
        for axis, ends in enumerate(bounds):
            for side, outwards in ((0, -1), (-1, 1)):
                if grid.log_densities.take(side, axis).max() > floor:
                    ends[side] += outwards * 0.5 * len(peaks)
                    is_widened = True
        if is_widened:
            continue
        # Moments as well: one sum alone could agree by chance.
        shifts = [
            axis.stretched(u) - t[0] + 1
            for axis, u, t in zip(axes, grid.nodes.T, ticks, strict=True)
        ]
        if grid.resolves(
            grid.weights[:, None]
            * np.column_stack([np.ones(len(grid.nodes)), *shifts, *np.square(shifts)])
        ):
            return grid
        step /= 2


def _points(axes: tuple[_Axis, ...], ticks: tuple[Vector, ...]) -> Matrix:
    return _lattice([axis.at(t) for axis, t in zip(axes, ticks, strict=True)])


def _lattice(lines: list[Vector]) -> Matrix:
    if not lines:
        return np.empty((1, 0))
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def _survey(log_density: LogDensity, start: Vector) -> tuple[Matrix, Matrix, Matrix]:
    """The peaks that matter, their widths along each axis, and points that the grid must reach."""
    from scipy.ndimage import maximum_filter

    offsets = _SCANS[len(start)]
    scan = _lattice([centre + offsets for centre in start])
    heights = log_density(scan)
    nearby = maximum_filter(heights.reshape((len(offsets),) * len(start)), size=3).ravel()
    tops = np.flatnonzero((heights == nearby) & np.isfinite(heights))
    if not len(tops):
        raise Obstacle("their density is nowhere finite")
    tops = tops[np.argsort(-heights[tops], kind="stable")][:_MOST_CLIMBS]
    climbs = [_climb(log_density, scan[top], offsets[1] - offsets[0]) for top in tops]
    climbs.sort(key=lambda climb: -climb[1])
    floor = climbs[0][1] - _DEPTH
    peaks: list[Vector] = []
    widths: list[Vector] = []
    for peak, height in climbs:
        is_known = any((np.abs(peak - p) < 3 * w).all() for p, w in zip(peaks, widths, strict=True))
        if height > floor and not is_known:
            peaks.append(peak)
            widths.append(_widths(log_density, peak, height))
    around = [np.array(peaks) + side * 9 * np.array(widths) for side in (-1, 1)]
    return np.array(peaks), np.array(widths), np.vstack([*around, scan[heights > floor]])


def _climb(log_density: LogDensity, point: Vector, step: float) -> tuple[Vector, float]:
    """A pattern search, which neither a cliff nor a flat shelf upsets."""
    stencil = _lattice([np.array([0.0, -1, 1])] * len(point))
    for _ in range(200):
        heights = log_density(point + step * stencil)
        if best := int(heights.argmax()):
            point, step = point + step * stencil[best], min(1.3 * step, 3)
        else:
            step /= 3
        if heights[best] - heights.min() < 1e-3:
            break
    return point, float(heights[best])


def _widths(log_density: LogDensity, peak: Vector, height: float) -> Vector:
    """About one sd along each axis with the others held, and at most 1."""
    reaches = 2.0 ** np.arange(-16, 0.1, 0.5)
    steps = reaches[:, None, None, None] * np.array([-1, 1])[:, None, None] * np.eye(len(peak))
    drops = height - log_density(peak + steps.reshape(-1, len(peak))).reshape(steps.shape[:3])
    return reaches[np.maximum(np.cumprod(drops.max(axis=1) < 0.6, axis=0).sum(axis=0) - 1, 0)]
