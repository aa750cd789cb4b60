"""The local maxima of a density along one line, at a spacing fine enough to show them all."""

from collections.abc import Callable

import numpy as np

from bayesaudit.numerics.arrays import Positions, Vector

MAX_POINTS = 1 << 17
_POINTS_PER_PEAK = 8
"""Heights that are sampled too coarsely look like noise, in which one in three is a maximum."""
_STRETCH = 256


def local_maxima(heights: Vector) -> Positions:
    """The inner positions that exceed both neighbours by more than rounding, highest first."""
    with np.errstate(invalid="ignore"):
        inner, sides = heights[1:-1], np.maximum(heights[:-2], heights[2:])
        found = 1 + np.flatnonzero(inner - sides > 1e-12 * np.abs(inner))
    return found[np.argsort(-heights[found], kind="stable")]


def scan_line(
    log_density: Callable[[Vector], Vector], draws: Vector
) -> tuple[Vector, Vector, bool]:
    """Rising values, the heights at them, and whether they resolve the density where most lie.

    The values are the draws and an even grid over three times their range, with every gap halved
    for as long as the density swings faster than they show.
    """
    low, high = np.quantile(draws, [0.001, 0.999])
    even = np.linspace(2 * low - high, 2 * high - low, len(draws) // 2)
    line = np.unique(np.concatenate([draws, even]))
    heights = log_density(line)
    while True:
        is_live = heights > -np.inf
        heights = np.where(is_live, heights, -np.inf)
        stretches = np.arange(len(line) - 1) // _STRETCH
        peaks = np.bincount(stretches[local_maxima(heights)], minlength=len(line))
        is_coarse = peaks[stretches] > _STRETCH / _POINTS_PER_PEAK
        is_inner = (line[1:] > low) & (line[:-1] < high)
        # The tails may swing ever faster, as a frequency's do on the log scale, so they get less.
        if len(line) > MAX_POINTS / 8:
            is_coarse &= is_inner
        if not is_coarse.any() or len(line) + is_coarse.sum() > MAX_POINTS:
            return line, heights, not (is_coarse & is_inner).any()
        gaps = np.flatnonzero(is_coarse)
        middles = (line[gaps] + line[gaps + 1]) / 2
        line = np.insert(line, gaps + 1, middles)
        heights = np.insert(heights, gaps + 1, log_density(middles))
