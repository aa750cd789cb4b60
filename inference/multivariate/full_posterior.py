"""The exact posterior under a full noise covariance."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesaudit.data.collinearity import ROUNDING
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.leave_one_out import FRAGILE, refitted
from bayesaudit.inference.linear.point_null import flat_prior_error
from bayesaudit.inference.multivariate.correlation import Correlations
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Marginals, Posterior
from bayesaudit.models.distributions.inverse_gamma import inverse_gamma_marginal
from bayesaudit.models.distributions.inverse_wishart import squared_distances
from bayesaudit.models.distributions.normal_inverse_wishart import log_predictive, without_row
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.multivariate.matrix_normal import MatrixNormalInverseWishart
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.problem import JointPredictive, row_weights
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class FullPosterior(Posterior):
    """Student-t coefficients and predictive; inverse-gamma noise variances."""

    outputs: Outputs
    prior: MatrixNormalInverseWishart
    statistics: SufficientStatistics
    method = "closed form"

    @cached_property
    def conjugate(self) -> MatrixNormalInverseWishart:
        """The posterior, checked to be proper."""
        posterior = self.prior.updated(self.statistics)
        if self.prior.is_proper:
            return posterior
        factor = np.vstack(
            [posterior.rows, np.pad(posterior.scale_factor, ((0, 0), (posterior.size, 0)))]
        )
        is_lost = np.diagonal(factor) <= ROUNDING * np.linalg.norm(factor, axis=0)[: len(factor)]
        if not posterior.is_proper or posterior.df <= posterior.outputs - 1 or is_lost.any():
            raise InputError(
                f"Under this improper prior, {self.statistics.count} rows leave the noise "
                f"covariance of {quoted(self.outputs.responses)} or a coefficient undetermined: "
                "the rows are too few, or an output is fitted perfectly or repeats the others. "
                "Use the default."
            )
        return posterior

    @property
    def log_evidence(self) -> float:
        statistics, outputs = self.statistics, self.prior.outputs
        constant = outputs * (statistics.log_weight - statistics.count * LOG_2PI) / 2
        return constant + self.conjugate.log_normaliser - self.prior.log_normaliser

    @property
    def df(self) -> float:
        """Of every Student-t."""
        return self.conjugate.df - self.conjugate.outputs + 1

    @cached_property
    def _noise_scales(self) -> Vector:
        return np.linalg.norm(self.conjugate.scale_root, axis=1) / math.sqrt(self.df)

    def marginals(self, interval: float) -> Marginals:
        half = self.df / 2
        coefficients = self._coefficient_marginals(slice(None)).statistics(interval)
        sds = [inverse_gamma_marginal(half, half * sd**2, interval) for sd in self._noise_scales]
        return Marginals(*np.vstack([coefficients, sds, self._correlations.summarised(interval)]).T)

    def marginal_density(self, position: int, values: Vector) -> Vector:
        from scipy.stats import invgamma

        outputs, size = self.outputs.shape
        if (output := position - outputs * size) < 0:
            mixture = self._coefficient_marginals(np.full(len(values), position))
            return np.exp(mixture.log_density(values[:, None]))
        if output >= outputs:
            return self._correlations.density(output - outputs, values)
        scale = self.df / 2 * self._noise_scales[output] ** 2
        return 2 * np.maximum(values, 0) * invgamma.pdf(values**2, self.df / 2, scale=scale)

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        """For one contrast of the coefficients in one contrast of the outputs, given Σ."""
        table, rest = np.split(weights, [math.prod(self.outputs.shape)])
        table = table.reshape(self.outputs.shape)
        if rest.any() or np.linalg.matrix_rank(table) > 1:
            return None
        along = table[np.abs(table).sum(axis=1).argmax()]
        across, prior, own = table @ along / (along @ along), self.prior, self.conjugate
        flat, centring = prior.size - len(prior.rows), own.centring
        if along[:flat].any():
            raise flat_prior_error()
        steps, gaps, spreads = along @ centring.steps_as_written(np.eye(prior.size)), [], []
        for each, first in ((prior, flat), (own, 0)):
            loadings = np.linalg.solve(each.rows[:, first : each.size].T, steps[first:])
            origin = along @ centring.as_written(np.zeros((each.size, each.outputs)))
            gaps.append(value - (origin + loadings @ each.rows[:, each.size :]) @ across)
            spreads.append(loadings @ loadings)
        excess = gaps[1] ** 2 / spreads[1] - gaps[0] ** 2 / spreads[0]
        growth = math.log1p(excess / np.square(own.scale_factor @ across).sum())
        return Evidence((math.log(spreads[0] / spreads[1]) - self.df * growth) / 2, 0.0, "exact")

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return self.outputs.full_draws(*self.conjugate.sample(rng, size))

    def predictive(self, rows: Rows) -> JointPredictive:
        fitted, leverages = self._fitted(rows)
        location = fitted + self.conjugate.centring.responses
        spread = np.sqrt(1 / row_weights(rows) + leverages)

        def components(output: int, block: slice) -> tuple[Matrix, Matrix]:
            return location[block, output, None], spread[block, None] * self._noise_scales[output]

        margins = [
            ScaleMixture(len(rows), partial(components, output), np.ones(1), self.df)
            for output in range(fitted.shape[1])
        ]
        return JointPredictive(margins, rows, self.log_density)

    def combinations(self, weights: Matrix) -> ScaleMixture | None:
        """A Student-t where the weights are a row of the design times a mix of the outputs."""
        conjugate, centring = self.conjugate, self.conjugate.centring
        both = weights.reshape(len(weights), *self.outputs.shape)
        row = both[np.arange(len(both)), np.abs(both).sum(axis=2).argmax(axis=1)]
        mix = np.vecdot(both, row[:, None]) / np.vecdot(row, row).clip(min=1e-300)[:, None]
        if not np.allclose(mix[..., None] * row[:, None], both, rtol=1e-12, atol=0):
            return None
        location = np.vecdot(row @ centring.as_written(conjugate.centre), mix)[:, None]
        scale = np.linalg.norm(row @ centring.steps_as_written(conjugate.row_root), axis=1)
        scale *= np.linalg.norm(mix @ conjugate.scale_root, axis=1) / math.sqrt(self.df)
        return ScaleMixture(
            len(weights), lambda block: (location[block], scale[block, None]), np.ones(1), self.df
        )

    def log_density(self, rows: Rows) -> Vector:
        distances, leverages = self._distances(rows)
        return self._student(distances, 1 / row_weights(rows) + leverages)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        (distances, leverages), weights = self._distances(rows), row_weights(rows)
        complements = 1 - weights * leverages
        with np.errstate(all="ignore"):
            left_out, kept = without_row(distances, weights, 1 / complements)
            held_out = self._student(left_out, 1 / weights / complements, 1) - np.log(kept) / 2
        if (is_fragile := ~((complements > FRAGILE) & (kept > FRAGILE) & (self.df > 1))).any():
            held_out[is_fragile] = refitted(self, rows, is_fragile)
        return LeaveOneOut(held_out, self._student(distances, 1 / weights + leverages))

    def _student(self, distances: Vector, spreads: Vector, fewer_rows: int = 0) -> Vector:
        own = self.conjugate
        return log_predictive(
            distances, spreads, own.df - fewer_rows, own.log_det_scale, own.outputs
        )

    def _distances(self, rows: Rows) -> tuple[Vector, Vector]:
        fitted, leverages = self._fitted(rows)
        residuals = (rows.observed - self.conjugate.centring.responses) - fitted
        return squared_distances(residuals, self.conjugate.scale_root), leverages

    def _fitted(self, rows: Rows) -> tuple[Matrix, Vector]:
        """Means about the origin, shaped (n, m), and their variances as multiples of Σ."""
        conjugate = self.conjugate
        centre, row_root = conjugate.centre, conjugate.row_root
        fitted, leverages = np.empty((len(rows), conjugate.outputs)), np.empty(len(rows))

        def fill(block: slice) -> None:
            features = conjugate.centring.features(rows.take(block))
            fitted[block], loadings = features @ centre, features @ row_root
            leverages[block] = np.vecdot(loadings, loadings)

        for_each_block(fill, row_blocks(len(rows), conjugate.size))
        return fitted, leverages

    def _coefficient_marginals(self, which: slice | Vector) -> ScaleMixture:
        conjugate, centring = self.conjugate, self.conjugate.centring
        spreads = np.linalg.norm(centring.steps_as_written(conjugate.row_root), axis=1)
        both = centring.as_written(conjugate.centre).T, np.outer(self._noise_scales, spreads)
        location, scale = (each.reshape(-1, 1)[which] for each in both)  # type: ignore[index]
        return ScaleMixture(
            len(location), lambda block: (location[block], scale[block]), np.ones(1), self.df
        )

    @property
    def _correlations(self) -> Correlations:
        root = self.conjugate.scale_root
        units = root / np.linalg.norm(root, axis=1, keepdims=True)
        first, second = (units[side] for side in self.outputs.pairs)
        # artanh(u·v) for unit vectors, in a form that keeps its digits near ±1.
        ratios = np.linalg.norm(first + second, axis=1) / np.linalg.norm(first - second, axis=1)
        return Correlations(np.log(ratios), self.df + 1)
