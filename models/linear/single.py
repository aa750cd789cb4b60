"""A regression with one output: what follows from its parameters, whatever the prior."""

from dataclasses import dataclass

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.summarised import Summarised
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class SingleOutput(Summarised):
    parameters: Parameters

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        return self.parameters.draws(coefficients, noise_root[0])

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        expected, sds = self._expected(draws, rows)
        # In place, since draws × rows is large.
        expected -= rows.observed[:, 0]
        np.square(expected, out=expected)
        expected *= -0.5 / sds**2
        expected -= np.log(sds) + LOG_2PI / 2
        return expected

    def total_log_likelihood(self, draws: Draws) -> Vector:
        coefficients, sds = self.parameters.split(draws)
        summary, squares = (
            self.summary,
            (self.residual_rows(coefficients[:, None]) ** 2).sum((1, 2)),
        )
        constant = summary.log_weight - summary.count * LOG_2PI
        return (constant - squares / sds**2) / 2 - summary.count * np.log(sds)

    def predictive(self, draws: Draws, rows: Rows) -> ScaleMixture:
        size = len(draws[self.parameters.variable])

        def components(block: slice) -> tuple[Matrix, Matrix]:
            expected, sds = self._expected(draws, rows.take(block))
            return expected.T, sds.T

        return ScaleMixture(len(rows), components, np.full(size, 1 / size))

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        expected, sds = self._expected(draws, rows)
        noise = rng.standard_normal(expected.shape)
        noise *= sds
        return np.add(expected, noise, out=noise)[:, :, None]

    def _expected(self, draws: Draws, rows: Rows) -> tuple[Matrix, Matrix]:
        """The rows' means, shaped (draws, n), and sds that broadcast to them."""
        coefficients, sds = self.parameters.split(draws)
        expected = coefficients[:, int(self.design.has_intercept) :] @ rows.predictors.T
        if self.design.has_intercept:
            expected += coefficients[:, :1]
        return expected, sds[:, None] / (1.0 if rows.weights is None else np.sqrt(rows.weights))
