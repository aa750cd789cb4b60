"""The density of rows, and their memberships, under draws of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.inference.mixture.expectation import normalise
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.frame import Frame
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

type Joint = Callable[[Matrix], Matrix]
"""From rows (n, d) to ln p(row, component), shaped (K, n), in the user's units."""


@dataclass(frozen=True, eq=False)
class Memberships(LabelPredictive):
    """Each row's probabilities of the components. Its density is that of the whole mixture."""

    joint: Joint = field(kw_only=True)
    """Summed over the components, it gives `log_density`."""

    @classmethod
    def of(cls, joint: Joint, values: Matrix) -> "Memberships":
        """Of these rows."""
        scores = joint(values)
        scores -= log_sum_exp(scores, 0)
        return cls(tuple(range(len(scores))), scores.T, joint=joint)

    def log_density(self, response: Matrix) -> Vector:
        return log_sum_exp(self.joint(response), 0)


def log_likelihood(frame: Frame, coefficients: Array, values: Matrix) -> Matrix:
    """Shape (draws, n), from the draws' `Terms.coefficients`."""

    def score(columns: Matrix) -> Matrix:
        return normalise(_scores(frame.shape, coefficients, columns), 1)

    cells = coefficients[..., 0].size + frame.shape.n_features
    return by_blocks(frame, score, values, len(coefficients), cells)


def log_joint(frame: Frame, draws: Components, values: Matrix) -> Matrix:
    """The `Joint`, averaged over the draws."""
    shape, coefficients = frame.shape, draws.terms.coefficients()
    cells = draws.log_weights.size + shape.n_features

    def score(columns: Matrix) -> Matrix:
        return _averaged(_scores(shape, coefficients, columns))

    return by_blocks(frame, score, values, shape.components, cells)


def student_log_joint(frame: Frame, beliefs: Belief, values: Matrix) -> Matrix:
    """The `Joint` with the parameters integrated out, averaged over conjugate beliefs."""
    alpha = beliefs.concentrations
    log_weights = np.log(alpha / alpha[0].sum())[..., None]

    def score(columns: Matrix) -> Matrix:
        return _averaged(beliefs.log_predictive(columns) + log_weights)

    return by_blocks(frame, score, values, frame.shape.components, beliefs.centres.size)


def by_blocks(
    frame: Frame, score: Callable[[Matrix], Matrix], values: Matrix, height: int, cells: int
) -> Matrix:
    """Log densities shaped (height, n), from a ``score`` of columns in standard units.

    ``cells`` is how many numbers it holds for each row.
    """
    result = np.empty((height, len(values)))

    def work(block: slice) -> None:
        np.subtract(score(frame.standard(values[block])), frame.log_volume, out=result[:, block])

    for_each_block(work, row_blocks(len(values), cells, 2 * CELLS_IN_CACHE))
    return result


def replicate(draws: Components, n_rows: int, rng: np.random.Generator) -> Array:
    """New rows in standard units, shaped (draws, n, d)."""
    shape, counts = draws.shape, rng.multinomial(n_rows, np.exp(draws.log_weights))
    roots, ends = shape.spread(draws.roots), counts.cumsum(axis=1)
    rows = np.empty((len(draws), n_rows, shape.dimension))
    places = rng.permuted(np.broadcast_to(np.arange(n_rows), rows.shape[:2]), axis=1)
    for k in range(shape.components):
        # Every draw makes as many rows as the one that needs most, and keeps its own count.
        noise = rng.standard_normal((len(draws), counts[:, k].max(), shape.dimension))
        own = noise @ roots[:, k, 0].mT if shape.spans == 1 else noise * roots[:, None, k, :, 0, 0]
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
