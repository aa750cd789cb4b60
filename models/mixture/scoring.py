"""The density of rows, and their memberships, under draws of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.blocks import for_each_block, row_blocks
from bayesaudit.models.logspace import log_sum_exp
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.expectation import normalise
from bayesaudit.models.mixture.frame import Frame
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.models.predictive import LabelPredictive

type Joint = Callable[[Matrix], Matrix]
"""From rows (n, d) to ln p(row, component), shaped (n, K), in the user's units."""


@dataclass(frozen=True, eq=False)
class Memberships(LabelPredictive):
    """Each row's probabilities of the components. Its density is that of the whole mixture."""

    joint: Joint = field(kw_only=True)
    """Summed over the components, it gives `log_density`."""

    @classmethod
    def of(cls, joint: Joint, values: Matrix) -> "Memberships":
        """Of these rows."""
        scores = joint(values)
        scores -= log_sum_exp(scores)[:, None]
        return cls(tuple(range(scores.shape[1])), scores, joint=joint)

    def log_density(self, response: Matrix) -> Vector:
        return log_sum_exp(self.joint(response))


def log_likelihood(frame: Frame, coefficients: Array, values: Matrix) -> Matrix:
    """Shape (draws, n), from the draws' `Terms.coefficients`."""
    result = np.empty((len(coefficients), len(values)))

    def keep(block: slice, scores: Array) -> None:
        result[:, block] = normalise(scores, 1) - frame.log_volume

    _score(frame, coefficients, values, keep)
    return result


def log_joint(frame: Frame, draws: Components, values: Matrix) -> Matrix:
    """The `Joint`, averaged over the draws."""
    result = np.empty((len(values), frame.shape.components))

    def keep(block: slice, scores: Array) -> None:
        result[block] = (log_sum_exp(scores, 0) if len(scores) > 1 else scores[0]).T

    _score(frame, draws.terms.coefficients(), values, keep)
    return result - (np.log(len(draws)) + frame.log_volume)


def student_log_joint(frame: Frame, beliefs: Belief, values: Matrix) -> Matrix:
    """The `Joint` with the parameters integrated out, averaged over conjugate beliefs."""
    result, alpha = np.empty((len(values), frame.shape.components)), beliefs.concentrations
    log_weights = np.log(alpha / alpha.sum())[..., None] - frame.log_volume

    def work(block: slice) -> None:
        scores = beliefs.log_predictive(frame.standard(values[block]).T) + log_weights
        result[block] = log_sum_exp(scores, 0).T

    for_each_block(work, row_blocks(len(values), beliefs.centres.size))
    return result


def replicate(shape: Shape, draws: Components, n_rows: int, rng: np.random.Generator) -> Array:
    """New rows in standard units, shaped (draws, n, d)."""
    edges = np.cumsum(np.exp(draws.log_weights), axis=1)[:, None, :-1]
    labels = (rng.random((len(draws), n_rows, 1)) > edges).sum(axis=2)
    noise = rng.standard_normal((len(draws), n_rows, shape.dimension))
    roots, rows = shape.spread(draws.roots), np.empty_like(noise)
    for k in range(shape.components):
        own = noise @ roots[:, k, 0].mT if shape.spans == 1 else noise * roots[:, None, k, :, 0, 0]
        own += draws.means[:, None, k]
        np.copyto(rows, own, where=labels[..., None] == k)
    return rows


def _score(
    frame: Frame, coefficients: Array, values: Matrix, keep: Callable[[slice, Array], None]
) -> None:
    """Hand ``keep`` each block's ln w + ln N, shaped (draws, K, rows)."""
    shape = frame.shape
    stacked = coefficients.reshape(-1, shape.n_features)

    def work(block: slice) -> None:
        scores = stacked @ shape.features(frame.standard(values[block]))
        keep(block, scores.reshape(len(coefficients), shape.components, -1))

    for_each_block(work, row_blocks(len(values), len(stacked) + shape.n_features))
