"""What follows from the parameters of a model with several outputs, whatever its noise."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.data.rows import Rows
from bayesaudit.models.inverse_wishart import log_determinant, squared_distances
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.summarised import Summarised
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.multivariate.joint import JointPredictive
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.scale_mixture import ScaleMixture


@dataclass(frozen=True, eq=False)
class SeveralOutputs(Summarised):
    outputs: Outputs

    @property
    def default_method(self) -> str:
        return "map" if isinstance(self.model.prior, Penalty) else super().default_method

    def noise_roots(self, draws: Draws) -> Array:
        """The Cholesky factor of each draw's noise covariance, shaped (draws, m, m)."""
        count, outputs, _ = self.outputs.coefficients(draws).shape
        known = self.model.noise_sd
        sds = (
            draws["noise_sd"].reshape(count, -1, 1) if known is None else np.reshape(known, (-1, 1))
        )
        return np.broadcast_to(sds * np.eye(outputs), (count, outputs, outputs))

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        roots, weights = self.noise_roots(draws), row_weights(rows)
        distances = squared_distances(rows.observed - self._expected(draws, rows), roots)
        constant = roots.shape[-1] * (np.log(weights) - LOG_2PI) - log_determinant(roots)[:, None]
        return (constant - weights * distances) / 2

    def total_log_likelihood(self, draws: Draws) -> Vector:
        summary, roots = self.summary, self.noise_roots(draws)
        coefficients, width = self.outputs.coefficients(draws), len(self.design.columns)
        levels = coefficients @ self._features(summary.origin[None, :width])[0]
        slopes = coefficients[:, :, int(self.design.has_intercept) :]
        shifted = np.concatenate([(levels - summary.origin[width:])[..., None], slopes], axis=-1)
        residuals = summary.factor[:, width + 1 :] - summary.factor[:, : width + 1] @ shifted.mT
        constant = roots.shape[-1] * (summary.log_weight - summary.count * LOG_2PI)
        squares = squared_distances(residuals, roots).sum(axis=1)
        return (constant - summary.count * log_determinant(roots) - squares) / 2

    def predictive(self, draws: Draws, rows: Rows) -> JointPredictive:
        coefficients = self.outputs.coefficients(draws)
        sds, weights = np.linalg.norm(self.noise_roots(draws), axis=-1), row_weights(rows)
        shares = np.full(len(sds), 1 / len(sds))

        def components(output: int, block: slice) -> tuple[Matrix, Matrix]:
            location = self._features(rows.predictors[block]) @ coefficients[:, output].T
            return location, sds[:, output] / np.sqrt(weights[block, None])

        margins = [
            ScaleMixture(len(rows), partial(components, at), shares) for at in range(sds.shape[1])
        ]
        return JointPredictive(margins, rows, SampledPosterior(self, draws).log_density)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        expected = self._expected(draws, rows)
        noise = rng.standard_normal(expected.shape) @ self.noise_roots(draws).mT
        return expected + noise / np.sqrt(row_weights(rows))[:, None]

    def _features(self, predictors: Matrix) -> Matrix:
        return np.hstack([np.ones((len(predictors), int(self.design.has_intercept))), predictors])

    def _expected(self, draws: Draws, rows: Rows) -> Array:
        return self._features(rows.predictors) @ self.outputs.coefficients(draws).mT


def row_weights(rows: Rows) -> Vector:
    """Each row's weight; 1 where there are none."""
    return np.ones(len(rows)) if rows.weights is None else rows.weights
