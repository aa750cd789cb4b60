"""A `RowLikelihood` along a line in η, integrated under a normal: ∫ N(t) Π L(a + b·t) dt.

Adaptive Gauss–Hermite quadrature serves where the integrand is bell-shaped, however narrow. Where
it is not, as where separable classes cut a wide Gaussian off, Clenshaw–Curtis panels are bisected.
Each rule's error is judged by the last terms of its own polynomial expansion.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.elementary import exp
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import call_kernel, packed

_NODES = 16
_MAX_MOVES, _MAX_DEPTH, _MAX_PANELS = 100, 60, 1000
_REACH = 8.0
"""No mass lies further than this beyond both the mode and zero."""

type _Work = tuple[int, Vector, Vector, Vector, Vector, Vector, Vector]
"""The kernel's address, point, results and data; and the rows' a, b and frequencies."""


def _hermite_rule() -> Matrix:
    nodes, weights = hermite_e.hermegauss(_NODES)
    norms = np.sqrt([math.factorial(_NODES - 2), math.factorial(_NODES - 1)])
    last = hermite_e.hermevander(nodes, _NODES - 1)[:, -2:] / norms
    return np.vstack([nodes, weights * np.exp(nodes**2 / 2), last.T])


def _chebyshev_rule() -> Matrix:
    nodes = chebyshev.chebpts2(_NODES)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    weights = chebyshev.chebval(1, chebyshev.chebint(to_coefficients, lbnd=-1))
    return np.vstack([nodes, weights, to_coefficients[-2:] / weights])


_HERMITE, _CHEBYSHEV = _hermite_rule(), _chebyshev_rule()
"""The nodes, the weights, and what takes the nodes' masses to the last two coefficients."""
_compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


def line_integrals(
    likelihood: RowLikelihood,
    rows: Positions,
    shapes: Matrix,
    line: tuple[Matrix, Matrix],
    guess: tuple[Vector, Vector],
    tolerance: float,
) -> Matrix:
    """Shape (3, B): the log of each of B integrals, and the mean and the variance of t under it.

    ``line`` is a and b, each (B, m), for the m ``rows`` whose likelihoods are multiplied, each to
    the power of its frequency. ``rows`` is (B, m) and ``shapes`` (B, s), or either has one row for
    all. ``guess`` is a mean and an sd for t, which bear only on speed. ``tolerance`` bounds the
    last coefficients, so the relative error is far smaller.
    """
    count, width = line[0].shape
    found, ones = np.empty((count, 3)), np.ones(width * _NODES)
    table = np.array([likelihood.response, likelihood.sizes, likelihood.frequencies], dtype=float)

    def fill(block: slice) -> None:
        own = (each if len(each) == 1 else each[block] for each in (rows, shapes))
        arrays = map(np.ascontiguousarray, (*own, *(each[block] for each in (*line, *guess))))
        data = packed(ones, ones, ones, 0.0)
        found[block] = _integrals(likelihood.kernel.address, data, table, *arrays, tolerance)

    for_each_block(fill, row_blocks(count, width * _NODES))
    found[:, 0] += (likelihood.frequencies * likelihood.constants)[rows].sum(axis=1) - LOG_2PI / 2
    return found.T


@_compiled
def _log_integrand(work: _Work, rule: Matrix, centre: float, scale: float, out: Vector) -> None:
    """At the rule's nodes. One call of the kernel takes every row at every node."""
    address, point, results, data, a, b, frequencies = work
    for node in range(_NODES):
        t = centre + scale * rule[0, node]
        out[node] = -0.5 * t * t
    for row in range(len(a)):
        for node in range(_NODES):
            point[row * _NODES + node] = a[row] + b[row] * (centre + scale * rule[0, node])
    call_kernel(address, point, results, data)
    for row in range(len(a)):
        for node in range(_NODES):
            out[node] += frequencies[row] * results[len(point) + row * _NODES + node]
    for node in range(_NODES):
        out[node] = out[node] if out[node] > -1e300 else -1e300


@_compiled
def _sums(rule: Matrix, values: Vector, top: float) -> tuple[float, float, float, float]:
    """The first three moments of exp(values − top) in the rule's own variable, and their error."""
    mass, first, second, even, odd = 0.0, 0.0, 0.0, 0.0, 0.0
    for node in range(_NODES):
        own = rule[1, node] * exp(values[node] - top)
        mass += own
        first += own * rule[0, node]
        second += own * rule[0, node] ** 2
        even += own * rule[2, node]
        odd += own * rule[3, node]
    return mass, first, second, abs(even) + abs(odd)


@_compiled
def _by_panels(
    work: _Work, mode: float, top: float, tolerance: float, values: Vector
) -> tuple[float, float, float]:
    """Panels end at the mode, and have nodes at their ends, so none can hide a peak or a step."""
    near, far = np.empty(_MAX_DEPTH + 2), np.empty(_MAX_DEPTH + 2)
    near[0] = near[1] = mode
    far[0], far[1] = min(mode, 0.0) - _REACH, max(mode, 0.0) + _REACH
    mass, first, second, waiting, done = 0.0, 0.0, 0.0, 2, 0
    while waiting:
        at, done = waiting - 1, done + 1
        centre, half = (near[at] + far[at]) / 2, abs(far[at] - near[at]) / 2
        _log_integrand(work, _CHEBYSHEV, centre, half, values)
        highest = max(values.max(), top)
        fall = math.exp(top - highest)
        mass, first, second, top = mass * fall, first * fall, second * fall, highest
        own, by_x, by_square, error = _sums(_CHEBYSHEV, values, top)
        is_rough = error * half > tolerance * (mass + own * half)
        if is_rough and at < _MAX_DEPTH and done < _MAX_PANELS:
            # The nearer half goes first, so that the rest is judged against the bulk.
            near[at + 1], far[at + 1], near[at], waiting = near[at], centre, centre, waiting + 1
            continue
        shift, waiting = centre - mode, waiting - 1
        mass += half * own
        first += half * (shift * own + half * by_x)
        second += half * (shift * (shift * own + 2 * half * by_x) + half * half * by_square)
    return top + math.log(mass), mode + first / mass, second / mass - (first / mass) ** 2


@_compiled
def _integral(
    work: _Work, centre: float, scale: float, tolerance: float, values: Vector
) -> tuple[float, float, float]:
    mode, top, is_matched = centre, -math.inf, False
    for _ in range(_MAX_MOVES):
        _log_integrand(work, _HERMITE, centre, scale, values)
        best = values.argmax()
        peak = centre + scale * _HERMITE[0, best]
        if values[best] > top:
            mode, top = peak, values[best]
        if best == 0 or best == _NODES - 1:
            centre, scale = peak, 2 * scale
            continue
        if not is_matched and 2 * values[best] - values[best - 1] - values[best + 1] > 4:
            centre, scale = peak, scale / 3  # The peak is narrower than the nodes' spacing.
            continue
        mass, first, second, error = _sums(_HERMITE, values, values[best])
        mean = centre + scale * first / mass
        variance = scale**2 * (second / mass - (first / mass) ** 2)
        if error < tolerance * mass:
            return values[best] + math.log(mass * scale), mean, variance
        if is_matched:
            break
        centre, scale, is_matched = mean, math.sqrt(variance), True
    return _by_panels(work, mode, top, tolerance / 100, values)


@_compiled
def _integrals(
    address: int,
    data: Vector,
    table: Matrix,
    rows: Positions,
    shapes: Matrix,
    a: Matrix,
    b: Matrix,
    centres: Vector,
    scales: Vector,
    tolerance: float,
) -> Matrix:
    width, size = a.shape[1], a.shape[1] * _NODES
    found, values, frequencies = np.empty((len(a), 3)), np.empty(_NODES), np.empty(width)
    point, results = np.empty(size + shapes.shape[1]), np.empty(2 * size + shapes.shape[1])
    responses, sizes = data[int(data[0]) :], data[int(data[1]) :]
    for at in range(len(a)):
        for row in range(width if at < len(rows) else 0):
            response, own_size, frequencies[row] = table[:, rows[at, row]]
            for node in range(row * _NODES, (row + 1) * _NODES):
                responses[node], sizes[node] = response, own_size
        for shape in range(shapes.shape[1] if at < len(shapes) else 0):
            point[size + shape] = shapes[at, shape]
        work = address, point, results, data, a[at], b[at], frequencies
        found[at, 0], found[at, 1], found[at, 2] = _integral(
            work, centres[at], scales[at], tolerance, values
        )
    return found
