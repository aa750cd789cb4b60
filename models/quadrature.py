"""Integrals over a log scale, to rounding error.

On a smooth density that dies away at both ends, the trapezoid rule converges faster than any
power of its step. So the work is only to find where the mass is, and a step that resolves it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.logspace import log_sum_exp

NEGLIGIBLE = 36.0
"""Nats below its peak at which an integrand no longer counts in double precision."""

_FIRST_STEP = 0.25
_FIRST_MARGIN = 6.0
_FURTHEST = 320.0  # beyond it, exp(2u) overflows
_MOST_NODES = 20_000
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
    def log_integrals(self) -> Vector:
        """Shape (m,)."""
        return log_sum_exp(self.log_values) + np.log(self.step)


def lattice(log_integrands: Callable[[Vector], Matrix], low: float, high: float) -> Lattice:
    """Nodes for integrands whose peaks lie near or between ``low`` and ``high``.

    ``log_integrands`` maps G values of a log scale to shape (m, G). Each must vary over about
    half a unit or more, however tall its peaks: true of likelihoods in a log sd.
    """

    def evaluate(ticks: Array, step: float) -> Matrix:
        with np.errstate(all="ignore"):
            values = log_integrands(ticks * step)
        return np.fmax(values, -1e300)

    step, margin = _FIRST_STEP, _FIRST_MARGIN
    while True:
        ends = max(low - margin, -_FURTHEST), min(high + margin, _FURTHEST)
        ticks: Array = np.arange(int(ends[0] / step), int(ends[1] / step) + 1)
        values = evaluate(ticks, step)
        floors = values.max(axis=1, keepdims=True) - NEGLIGIBLE
        if not (values[:, [0, -1]] >= floors).any() or margin > _FURTHEST:
            break
        margin *= 4

    while True:
        is_live, sharpness = _live(ticks, values)
        if sharpness < 0.7 and _halves_agree(ticks, values, step):
            return Lattice(ticks[is_live] * step, step, values[:, is_live], True)
        parts = int(np.clip(np.ceil(np.sqrt(sharpness) / 0.75), 2, 24))
        if is_live.sum() * parts > _MOST_NODES or step < 1e-9:
            return Lattice(ticks[is_live] * step, step, values[:, is_live], False)
        ticks = np.unique(np.add.outer(ticks[is_live] * parts, np.arange(-parts, parts + 1)))
        step /= parts
        values = evaluate(ticks, step)


def _live(ticks: Array, values: Matrix) -> tuple[Array, float]:
    """Which nodes may have mass beside them, and the sharpest peak's (step / sd)²."""
    floors = values.max(axis=1, keepdims=True) - NEGLIGIBLE
    rise, fall = values[:, 1:-1] - values[:, :-2], values[:, 1:-1] - values[:, 2:]
    bend = rise + fall
    # A peak narrower than the step can stand far above its nearest node, but not by its bend.
    is_peak = (rise >= 0) & (fall > 0) & (values[:, 1:-1] + bend >= floors)
    is_peak &= ticks[2:] - ticks[:-2] == 2
    is_live = (values >= floors).any(axis=0)
    is_live[1:-1] |= is_peak.any(axis=0)
    return is_live, float(bend[is_peak].max(initial=0.0))


def _halves_agree(ticks: Array, values: Matrix, step: float) -> bool:
    """Whether odd and even nodes give one integral. All together have at most the gap squared."""
    heights = np.exp(values - values.max(axis=1, keepdims=True))
    gaps = np.abs(heights @ (1 - 2 * (ticks % 2))) / heights.sum(axis=1)
    # So narrow a peak is Gaussian, and there the error is the gap's fourth power.
    return bool(gaps.max() < (2e-3 if step < 0.01 else 1e-6))


def quantiles(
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


def gauss_rule(nodes: Vector, weights: Vector, size: int) -> tuple[Vector, Vector]:
    """``size`` nodes and weights with the first 2·size − 1 moments of a discrete distribution."""
    offsets = nodes - weights @ nodes
    powers = np.vander(offsets / np.sqrt(weights @ offsets**2), size, increasing=True)
    polynomials = np.linalg.qr(np.sqrt(weights)[:, None] * powers)[0]
    roots, vectors = np.linalg.eigh(polynomials.T @ (offsets[:, None] * polynomials))
    return weights @ nodes + roots, vectors[0] ** 2
