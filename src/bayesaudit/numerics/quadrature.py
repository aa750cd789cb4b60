"""Integrals over a log scale, to rounding error.

On a smooth density that dies away at both ends, the trapezoid rule converges faster than any
power of its step. So the work is only to find where the mass is, and a step that resolves it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

NEGLIGIBLE = 36.0
"""Nats below its peak at which an integrand no longer counts in double precision."""

_FIRST_STEP = 0.25
_FIRST_MARGIN = 6.0
_MAX_LOG_SCALE = 320.0  # beyond it, exp(2u) overflows
_MAX_NODES = 20_000
_MAX_PARTS = 48
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)


@dataclass(frozen=True, eq=False)
class Lattice:
    """Multiples of one step that cover all the mass of m integrands, with gaps between peaks."""

    nodes: Vector
    step: float
    log_values: Matrix
    """Shape (m, nodes)."""
    is_resolved: bool

    @property
    def weights(self) -> Vector:
        """Each node's share of the first integral. None is zero, so each has a logarithm."""
        masses = np.exp(self.log_values[0] - self.log_values[0].max())
        return np.maximum(masses / masses.sum(), 1e-300)

    @property
    def log_integrals(self) -> Vector:
        """Shape (m,)."""
        return log_sum_exp(self.log_values) + np.log(self.step)


def lattice(log_integrands: Callable[[Vector], Matrix], low: float, high: float) -> Lattice:
    """Nodes for integrands whose peaks lie near or between ``low`` and ``high``.

    ``log_integrands`` maps G values of a log scale to shape (m, G). Each must vary over about
    half a unit or more, however tall its peaks: true of likelihoods in a log sd.
    """

    def evaluate(ticks: Array, step: float) -> tuple[Matrix, Matrix]:
        """The log integrands, and the same less each one's greatest."""
        with np.errstate(all="ignore"):
            values = np.fmax(log_integrands(ticks * step), -1e300)
        return values, values - values.max(axis=1, keepdims=True)

    step, margin = _FIRST_STEP, _FIRST_MARGIN
    while True:
        ends = max(low - margin, -_MAX_LOG_SCALE), min(high + margin, _MAX_LOG_SCALE)
        ticks: Array = np.arange(int(ends[0] / step), int(ends[1] / step) + 1)
        values, heights = evaluate(ticks, step)
        if heights[:, :: len(ticks) - 1].max() < -NEGLIGIBLE or margin > _MAX_LOG_SCALE:
            break
        margin *= 4

    while True:
        is_live, sharpness = _live(ticks, heights)
        if sharpness < 0.7 and _halves_agree(ticks, heights, step):
            return Lattice(ticks[is_live] * step, step, values[:, is_live], True)
        # Two nodes to an sd are usually enough, and fewer where the peak is all but Gaussian.
        sds = math.sqrt(sharpness)
        parts = min(max(math.ceil(sds * (1.35 if step < 0.013 * sds else 2.0)), 2), _MAX_PARTS)
        if np.count_nonzero(is_live) * parts > _MAX_NODES or step < 1e-9:
            return Lattice(ticks[is_live] * step, step, values[:, is_live], False)
        ticks = np.unique(np.add.outer(ticks[is_live] * parts, np.arange(-parts, parts + 1)))
        step /= parts
        values, heights = evaluate(ticks, step)


def _live(ticks: Array, heights: Matrix) -> tuple[Array, float]:
    """Which nodes may have mass beside them, and the sharpest peak's (step / sd)²."""
    is_live, sharpness = heights.max(axis=0) >= -NEGLIGIBLE, 0.0
    rises = heights[:, 1:] - heights[:, :-1]
    is_rising = rises >= 0
    for row, before in zip(*(is_rising[:, :-1] > is_rising[:, 1:]).nonzero(), strict=True):
        peak, curvature = before + 1, rises[row, before] - rises[row, before + 1]
        # A narrow peak stands above its nearest node by less than the second difference there.
        if heights[row, peak] + curvature >= -NEGLIGIBLE and ticks[peak + 1] - ticks[before] == 2:
            is_live[peak], sharpness = True, max(sharpness, curvature)
    return is_live, sharpness


def _halves_agree(ticks: Array, heights: Matrix, step: float) -> bool:
    """Whether odd and even nodes give one integral. All together have at most the gap squared."""
    masses = np.exp(heights)
    gaps = np.abs(2 * (masses @ (ticks & 1)) / masses.sum(axis=1) - 1)
    # So narrow a peak is Gaussian, and there the error is the gap's fourth power.
    return bool(gaps.max() < (2e-3 if step < 0.01 else 1e-6))


def _quantiles(
    log_density: Callable[[Vector], Vector], grid: Lattice, probabilities: Vector
) -> Vector:
    """Quantiles of the normalised density for which ``grid`` was made."""

    def masses(starts: Vector, widths: Vector) -> tuple[Vector, Vector]:
        """The mass over each interval, and the density at its end."""
        points = starts[:, None] + widths[:, None] * np.append((_GAUSS_NODES + 1) / 2, 1.0)
        heights = np.exp(log_density(points.ravel())).reshape(points.shape)
        return heights[:, :-1] @ _GAUSS_WEIGHTS * widths / 2, heights[:, -1]

    cells, _ = masses(grid.nodes, np.full(len(grid.nodes), grid.step))
    cumulative = np.cumsum(cells)
    wanted = probabilities * cumulative[-1]
    chosen = np.searchsorted(cumulative, wanted)
    wanted = wanted - (cumulative - cells)[chosen]
    widths = grid.step * wanted / cells[chosen]
    for _ in range(20):
        mass, height = masses(grid.nodes[chosen], widths)
        change = (wanted - mass) / height
        widths = np.clip(widths + change, 0, grid.step)
        if np.abs(change).max() < 1e-6 * grid.step:
            break
    return grid.nodes[chosen] + widths


def scale_marginal(
    log_density: Callable[[Vector], Vector], grid: Lattice, interval: float
) -> tuple[float, float, float, float]:
    """The mean, sd and central interval of a scale whose logarithm has this density."""
    weights, scales = grid.weights, np.exp(grid.nodes)
    mean = float(weights @ scales)
    lower, upper = _quantiles(log_density, grid, np.array([1 - interval, 1 + interval]) / 2)
    return mean, math.hypot(*np.sqrt(weights) * (scales - mean)), np.exp(lower), np.exp(upper)


def gauss_rule(nodes: Vector, weights: Vector, size: int) -> tuple[Vector, Vector]:
    """``size`` nodes and weights with the first 2·size − 1 moments of a discrete distribution."""
    offsets = nodes - weights @ nodes
    powers = np.vander(offsets / np.sqrt(weights @ offsets**2), size, increasing=True)
    polynomials = np.linalg.qr(np.sqrt(weights)[:, None] * powers)[0]
    roots, vectors = np.linalg.eigh(polynomials.T @ (offsets[:, None] * polynomials))
    return weights @ nodes + roots, vectors[0] ** 2


def recombined(functions: Matrix, weights: Vector) -> tuple[Array, Vector]:
    """At most m of N nodes, with positive weights that keep the sums of m functions, shaped (N, m).

    Runs of nodes are dropped by non-negative least squares, half at a time (Litterer and Lyons).
    """
    from scipy.optimize import nnls

    kept, size, roots = np.arange(len(weights)), functions.shape[1], np.sqrt(weights[:, None])
    terms = np.linalg.qr(functions * roots)[0] * roots
    while len(kept) > size:
        runs = np.arange(len(kept)) * min(2 * size, len(kept)) // len(kept)
        sums = np.add.reduceat(terms, np.flatnonzero(np.diff(runs, prepend=-1))).T
        lengths = np.linalg.norm(sums, axis=0)
        factors = (nnls(sums / lengths, sums.sum(axis=1), maxiter=100 * size)[0] / lengths)[runs]
        is_kept, weights = factors > 0, weights * factors
        kept, weights, terms = kept[is_kept], weights[is_kept], (terms * factors[:, None])[is_kept]
    return kept, weights
