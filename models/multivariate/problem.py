"""What follows from the parameters of a model with several outputs, whatever its noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.inverse_wishart import log_determinant, squared_distances
from bayesaudit.models.distributions.normal_inverse_wishart import log_kernel
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.models.linear.declaration import design_matrix
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.priors.arguments import frozen_numbers, label_order, split_labels
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


@dataclass(frozen=True, eq=False)
class JointPredictive(NumericPredictive):
    """Each output's own distribution, and the density of all together."""

    margins: Sequence[NumericPredictive]
    rows: Rows
    score: Callable[[Rows], Vector]

    def log_density(self, response: Matrix) -> Vector:
        return self.score(replace(self.rows, response=response))

    def moments(self) -> tuple[Matrix, Matrix]:
        means, sds = zip(*(margin.moments() for margin in self.margins), strict=True)
        return np.hstack(means), np.hstack(sds)

    def quantile(self, probability: float) -> Matrix:
        return np.hstack([margin.quantile(probability) for margin in self.margins])

    def statistics(self, interval: float) -> Matrix:
        tables = np.stack([margin.statistics(interval) for margin in self.margins], axis=-1)
        return tables.reshape(len(tables), 4 * len(self.margins))

    def cdf(self, values: Matrix) -> Matrix:
        return np.hstack([margin.cdf(values[:, [at]]) for at, margin in enumerate(self.margins)])


@dataclass(frozen=True, eq=False)
class SeveralOutputs(GaussianProblem):
    """The likelihood, given each draw's coefficients and `noise_roots`."""

    outputs: Outputs

    def noise_roots(self, draws: Draws) -> Array:
        """The Cholesky factor of each draw's noise covariance, shaped (draws, m, m)."""
        count, outputs, _ = self.outputs.coefficients(draws).shape
        known = known_sds(self.model.noise_sd, self.design)
        sds = draws["noise_sd"].reshape(count, -1, 1) if known is None else known[:, None]
        return np.broadcast_to(sds * np.eye(outputs), (count, outputs, outputs))

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        roots, weights = self.noise_roots(draws), row_weights(rows)
        distances = squared_distances(rows.observed - self._expected(draws, rows), roots)
        constant = roots.shape[-1] * (np.log(weights) - LOG_2PI) - log_determinant(roots)[:, None]
        return (constant - weights * distances) / 2

    def total_log_likelihood(self, draws: Draws) -> Vector:
        statistics, roots = self.statistics, self.noise_roots(draws)
        residuals = self.residual_rows(self.outputs.coefficients(draws))
        constant = roots.shape[-1] * (statistics.log_weight - statistics.count * LOG_2PI)
        return constant / 2 + log_kernel(roots, statistics.count, residuals)

    def predictive(self, draws: Draws, rows: Rows) -> JointPredictive:
        coefficients = self.outputs.coefficients(draws)
        sds, weights = np.linalg.norm(self.noise_roots(draws), axis=-1), row_weights(rows)
        shares = np.full(len(sds), 1 / len(sds))

        def components(output: int, block: slice) -> tuple[Matrix, Matrix]:
            features = with_ones(rows.predictors[block], self.design.has_intercept)
            location = features @ coefficients[:, output].T
            return location, sds[:, output] / np.sqrt(weights[block, None])

        def log_density(scored: Rows) -> Vector:
            total = np.empty(len(scored))
            for block in row_blocks(len(scored), sds.size):
                total[block] = log_sum_exp(self.log_likelihood(draws, scored.take(block)), 0)
            return total - np.log(len(sds))

        margins = [
            ScaleMixture(len(rows), partial(components, at), shares) for at in range(sds.shape[1])
        ]
        return JointPredictive(margins, rows, log_density)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        expected = self._expected(draws, rows)
        noise = rng.standard_normal(expected.shape) @ self.noise_roots(draws).mT
        return expected + noise / np.sqrt(row_weights(rows))[:, None]

    def declared_means(self, coefficients: Any) -> Any:
        """Inside a `pm.Model`: the expected responses, from the declared coefficients."""
        if self.outputs.is_mean:
            return coefficients
        return design_matrix(self.design, self.rows) @ coefficients.T

    def _expected(self, draws: Draws, rows: Rows) -> Array:
        features = with_ones(rows.predictors, self.design.has_intercept)
        return features @ self.outputs.coefficients(draws).mT


def known_sds(noise_sd: Any, design: Design) -> Vector | None:
    """One for each output in order, from a model's ``noise_sd``, which may have labels."""
    if noise_sd is None:
        return None
    given, labels = split_labels("noise_sd", noise_sd)
    sds = frozen_numbers("noise_sd", given, 1)
    if labels:
        sds = sds[label_order("noise_sd", labels, design.responses)]
    if np.min(sds) <= 0 or np.size(sds) not in (1, len(design.responses)):
        raise InputError(
            f"noise_sd must be a number above zero, or one for each of {quoted(design.responses)}, "
            f"not {noise_sd!r}."
        )
    return np.full(len(design.responses), sds)


def row_weights(rows: Rows) -> Vector:
    """Each row's weight; 1 where there are none."""
    return np.ones(len(rows)) if rows.weights is None else rows.weights
