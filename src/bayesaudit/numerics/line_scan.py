"""The local maxima of a density along one line, at a spacing fine enough to show them all."""

from collections.abc import Callable

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Positions, Vector

MAX_POINTS = 1 << 17
_POINTS_PER_PEAK = 8
"""Values that are sampled too coarsely look like noise, in which one in three is a maximum."""
_STRETCH = 256


def on_axis(through: Vector, axis: int, line: Vector) -> Matrix:
    """The points that differ from one only in this coordinate, which takes these values."""
    points = np.tile(through, (len(line), 1))
    points[:, axis] = line
    return points


def local_maxima(values: Vector) -> Positions:
    """The inner positions that exceed both neighbours by more than rounding, highest first."""
    with np.errstate(invalid="ignore"):
        inner, sides = values[1:-1], np.maximum(values[:-2], values[2:])
        found = 1 + np.flatnonzero(inner - sides > 1e-12 * np.abs(inner))
    return found[np.argsort(-values[found], kind="stable")]


def scan_line(
    log_density: Callable[[Vector], Vector], draws: Vector
) -> tuple[Vector, Vector, bool]:
    """Rising points, the log density at them, and whether they resolve the density where most lie.

    The points are the draws and an even grid over three times their range, with every gap halved
    for as long as the density swings faster than they show.
    """
    low, high = np.quantile(draws, [0.001, 0.999])
    even = np.linspace(2 * low - high, 2 * high - low, len(draws) // 2)
    line = np.unique(np.concatenate([draws, even]))
    values = log_density(line)
    while True:
        is_live = values > -np.inf
        values = np.where(is_live, values, -np.inf)
        stretches = np.arange(len(line) - 1) // _STRETCH
        peaks = np.bincount(stretches[local_maxima(values)], minlength=len(line))
        is_coarse = peaks[stretches] > _STRETCH / _POINTS_PER_PEAK
        is_inner = (line[1:] > low) & (line[:-1] < high)
        # The tails may swing ever faster, as a frequency's do on the log scale, so they get less.
        if len(line) > MAX_POINTS / 8:
            is_coarse &= is_inner
        if not is_coarse.any() or len(line) + is_coarse.sum() > MAX_POINTS:
            return line, values, not (is_coarse & is_inner).any()
        gaps = np.flatnonzero(is_coarse)
        middles = (line[gaps] + line[gaps + 1]) / 2
        line = np.insert(line, gaps + 1, middles)
        values = np.insert(values, gaps + 1, log_density(middles))
