"""Where a density of one or two log scales has its mass. Conflicting priors make several peaks."""

from collections.abc import Callable

import numpy as np

from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.line_scan import local_maxima, scan_line

type LogDensity = Callable[[Matrix], Vector]

# Two dimensions take a coarse scan, then a closer one for peaks that the first could not part.
_SCANS = {
    1: [np.arange(-50, 50.1, 0.25)],
    2: [np.arange(-40, 40.1, 2.5), np.arange(-7, 7.1, 0.5)],
}
_MAX_CLIMBS, _MAX_PEAKS = 4, 12


def combinations(lines: list[Vector]) -> Matrix:
    """Every combination of these coordinates, the last changing fastest."""
    if not lines:
        return np.empty((1, 0))
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def survey(
    log_density: LogDensity, start: Vector, depth: float, hints: Matrix | None
) -> tuple[Matrix, Matrix, Matrix]:
    """The peaks within ``depth`` of the highest, their widths, and points a grid must reach.

    ``hints`` are draws from the prior, for a density whose peaks may be too narrow for a scan.
    """
    climbs: list[tuple[Vector, float]] = []
    scans, centre = [], start
    for offsets in _SCANS[len(start)]:
        scan, step = combinations([each + offsets for each in centre]), offsets[1] - offsets[0]
        heights = log_density(scan)
        scans.append((scan, heights))
        for top in scan[_tops(heights.reshape((len(offsets),) * len(start)), _MAX_CLIMBS)]:
            if not any(np.abs(top - peak).max() < step / 2 for peak, _ in climbs):
                climbs.append(_climb(log_density, top, step / 2))
        if not climbs:
            raise Obstacle("their density is nowhere finite")
        climbs.sort(key=lambda climb: -climb[1])
        centre = climbs[0][0]
    for axis, draws in enumerate([] if hints is None else hints.T):
        climbs += _climbs_along(log_density, climbs[0][0], axis, draws)
        climbs.sort(key=lambda climb: -climb[1])
    floor = climbs[0][1] - depth
    peaks: list[Vector] = []
    widths: list[Vector] = []
    for peak, height in climbs:
        if height <= floor:
            break
        # A narrow peak on the shoulder of a wide one is a peak of its own.
        own, others = _widths(log_density, peak, height), zip(peaks, widths, strict=True)
        if not any((np.abs(peak - p) < 3 * np.minimum(w, own)).all() for p, w in others):
            peaks.append(peak)
            widths.append(own)
    if len(peaks) >= _MAX_PEAKS:
        raise Obstacle("their density has too many peaks for quadrature")
    seen = [scan[heights > floor] for scan, heights in scans]
    around = [np.array(peaks) + side * 9 * np.array(widths) for side in (-1, 1)]
    return np.array(peaks), np.array(widths), np.vstack([*around, *seen])


def _climbs_along(
    log_density: LogDensity, through: Vector, axis: int, draws: Vector
) -> list[tuple[Vector, float]]:
    """From the tops of a scan of one coordinate, in steps as fine as the scan's."""

    def on_axis(line: Vector) -> Matrix:
        points = np.tile(through, (len(line), 1))
        points[:, axis] = line
        return points

    line, heights, is_resolved = scan_line(lambda line: log_density(on_axis(line)), draws)
    if not is_resolved:
        raise Obstacle("their density has too many peaks for quadrature")
    tops = local_maxima(heights)[: 2 * _MAX_PEAKS]
    starts = zip(on_axis(line[tops]), np.gradient(line)[tops], strict=True)
    return [_climb(log_density, start, gap) for start, gap in starts]


def _tops(heights: Array, most: int) -> Array:
    """The flat positions of the highest few points that no neighbour exceeds."""
    from scipy.ndimage import maximum_filter

    tops = np.flatnonzero((heights == maximum_filter(heights, size=3)) & np.isfinite(heights))
    return tops[np.argsort(-heights.flat[tops], kind="stable")][:most]


def _climb(log_density: LogDensity, point: Vector, step: float) -> tuple[Vector, float]:
    """A pattern search, which neither a cliff nor a flat shelf upsets."""
    stencil = combinations([np.array([0.0, -1, 1])] * len(point))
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
