"""Rows under given parameters: responsibilities, the E-step, densities and simulation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.mixture.components import Components, StandardUnits, Terms
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, map_shares, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

type Expectations = tuple[Vector, Array]
"""Each run's log likelihood (runs,), and its weighted sums of features (runs, K, features)."""
type EStep = Callable[[Array], Expectations]
"""From `Terms.coefficients`, shaped (runs, K, features)."""

_NEGLIGIBLE = -100.0
"""Smaller log responsibilities change nothing, and their subnormal products are slow."""
_MIN_ROWS = 384

type Joint = Callable[[Matrix], Matrix]
"""From rows (n, d) to ln p(row, component), shaped (K, n), in the user's units."""


def responsibilities(terms: Terms, columns: Matrix) -> Array:
    """Each component's share of each row, shaped (..., K, n), for rows shaped (d, n)."""
    shape, coefficients = terms.shape, terms.coefficients()
    blocks = row_blocks(columns.shape[1], shape.n_features)
    scores = [coefficients @ shape.features(columns[:, each]) for each in blocks]
    shares = np.concatenate(scores, axis=-1)
    normalise(shares, -2)
    return shares


def normalise(scores: Array, axis: int) -> Array:
    """Turn log scores into probabilities along an axis, in place. Returns the log normalisers."""
    largest = scores.max(axis=axis, keepdims=True)
    scores -= largest
    np.exp(scores.clip(_NEGLIGIBLE, 0.0, out=scores), out=scores)
    total = scores.sum(axis=axis, keepdims=True)
    scores *= 1 / total
    return (np.log(total) + largest).squeeze(axis)


def expect(shape: Shape, columns: Matrix, coefficients: Array) -> Expectations:
    """The E-step on rows shaped (d, n): two matrix products on each block of their features."""
    runs, count, width = coefficients.shape
    stacked = coefficients.reshape(-1, width)

    def work(blocks: Sequence[slice]) -> Expectations:
        log_likelihood, totals = np.zeros(runs), np.zeros(stacked.shape)
        for block in blocks:
            features = shape.features(columns[:, block])
            scores = stacked @ features
            log_likelihood += normalise(scores.reshape(runs, count, -1), 1).sum(axis=1)
            totals += scores @ features.T
        return log_likelihood, totals.reshape(coefficients.shape)

    # NumPy's loops run along the rows, and short ones cost more than leaving the cache does.
    cost = min(len(stacked) + width // 4, CELLS_IN_CACHE // _MIN_ROWS + width // 16)
    return reduce(added, map_shares(work, row_blocks(columns.shape[1], cost, CELLS_IN_CACHE)))


def added(first: Expectations, second: Expectations) -> Expectations:
    """Those of two sets of rows together."""
    return first[0] + second[0], first[1] + second[1]


@dataclass(frozen=True, eq=False)
class Memberships(LabelPredictive):
    """Each row's probabilities of the components. Its density is that of the whole mixture."""

    joint: Joint = field(kw_only=True)
    """Summed over the components, it gives `log_density`."""

    @classmethod
    def of(cls, joint: Joint, values: Matrix) -> Memberships:
        """Of these rows."""
        scores = joint(values)
        scores -= log_sum_exp(scores, 0)
        return cls(tuple(range(len(scores))), scores.T, joint=joint)

    def log_density(self, response: Matrix) -> Vector:
        return log_sum_exp(self.joint(response), 0)


def log_densities(units: StandardUnits, coefficients: Array, values: Matrix) -> Matrix:
    """Shape (draws, n), from the draws' `Terms.coefficients`."""

    def score(columns: Matrix) -> Matrix:
        return normalise(_scores(units.shape, coefficients, columns), 1)

    cells = coefficients[..., 0].size + units.shape.n_features
    return by_blocks(units, score, values, len(coefficients), cells)


def log_joint(units: StandardUnits, draws: Components, values: Matrix) -> Matrix:
    """The `Joint`, averaged over the draws."""
    shape, coefficients = units.shape, draws.terms.coefficients()
    cells = draws.log_weights.size + shape.n_features

    def score(columns: Matrix) -> Matrix:
        return _averaged(_scores(shape, coefficients, columns))

    return by_blocks(units, score, values, shape.components, cells)


def student_log_joint(units: StandardUnits, conditionals: DirichletNIW, values: Matrix) -> Matrix:
    """The `Joint` with the parameters integrated out, averaged over conjugate conditionals."""
    alpha = conditionals.concentrations
    log_weights = np.log(alpha / alpha[0].sum())[..., None]

    def score(columns: Matrix) -> Matrix:
        return _averaged(conditionals.log_predictive(columns) + log_weights)

    return by_blocks(units, score, values, units.shape.components, conditionals.centres.size)


def by_blocks(
    units: StandardUnits,
    score: Callable[[Matrix], Matrix],
    values: Matrix,
    n_outputs: int,
    cells: int,
) -> Matrix:
    """Log densities shaped (n_outputs, n), from a ``score`` of columns in standard units.

    ``cells`` is how many numbers it holds for each row.
    """
    result = np.empty((n_outputs, len(values)))

    def work(block: slice) -> None:
        np.subtract(score(units.standard(values[block])), units.log_volume, out=result[:, block])

    for_each_block(work, row_blocks(len(values), cells, 2 * CELLS_IN_CACHE))
    return result


def simulate(draws: Components, n_rows: int, rng: np.random.Generator) -> Array:
    """New rows in standard units, shaped (draws, n, d)."""
    shape, counts = draws.shape, rng.multinomial(n_rows, np.exp(draws.log_weights))
    factors, ends = shape.spread(draws.cholesky_factors), counts.cumsum(axis=1)
    rows = np.empty((len(draws), n_rows, shape.dimension))
    places = rng.permuted(np.broadcast_to(np.arange(n_rows), rows.shape[:2]), axis=1)
    for k in range(shape.components):
        # Every draw makes as many rows as the one that needs most, and keeps its own count.
        noise = rng.standard_normal((len(draws), counts[:, k].max(), shape.dimension))
        factor = factors[:, k]
        own = noise @ factor[:, 0].mT if shape.spans == 1 else noise * factor[:, None, :, 0, 0]
        own += draws.means[:, None, k]
        draw, row = np.nonzero(np.arange(own.shape[1]) < counts[:, k, None])
        rows[draw, places[draw, ends[draw, k] - 1 - row]] = own[draw, row]
    return rows


def _scores(shape: Shape, coefficients: Array, columns: Matrix) -> Array:
    """ln w + ln N, shaped (draws, K, rows), by one matrix product."""
    scores = coefficients.reshape(-1, shape.n_features) @ shape.features(columns)
    return scores.reshape(len(coefficients), shape.components, -1)


def _averaged(scores: Array) -> Matrix:
    return log_sum_exp(scores, 0) - np.log(len(scores)) if len(scores) > 1 else scores[0]
