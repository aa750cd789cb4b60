"""Outputs that are tied by one noise or one prior, solved as a single tall regression."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.leave_one_out import FRAGILE, refitted
from bayesaudit.inference.solution import LeaveOneOut
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.coefficients import Coefficients, with_ones
from bayesaudit.models.linear.noise_posterior import KnownNoise, LatticeNoise
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.several import JointPredictive, row_weights
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


@dataclass(frozen=True, kw_only=True)
class StackedParameters(Parameters):
    """The m·P coefficients, output by output, and one σ."""

    outputs: Outputs

    @property
    def variable(self) -> str:
        return self.outputs.variable

    @cached_property
    def layout(self) -> Layout:
        return self.outputs.layout(*super().layout.variables[1:])

    def draws(self, coefficients: Matrix, noise_sds: Vector) -> Draws:
        noise = {} if self.known_noise else {"noise_sd": noise_sds}
        return self.outputs.draws(coefficients) | noise


@dataclass(frozen=True, eq=False)
class Stacking:
    """How m outputs become one, whose coefficients refer to columns less ``origin``."""

    has_intercept: bool
    origin: Vector
    sds: Vector
    """Each output's noise sd, as a multiple of σ."""

    def statistics(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Of a regression with no intercept: each output's rows in turn, on its own columns."""
        outputs = len(self.sds)
        factor = statistics.factor_about(self.origin)[:, int(not self.has_intercept) :]
        response = (factor[:, -outputs:] / self.sds).T.reshape(-1, 1)
        predictors = np.kron(np.diag(1 / self.sds), factor[:, :-outputs])
        tall = triangular(np.hstack([predictors, response]))
        padded = np.pad(tall, ((1, 0), (1, 0)))
        padded[0, 0] = 1.0
        log_weight = outputs * statistics.log_weight - 2 * statistics.count * np.log(self.sds).sum()
        return SufficientStatistics(
            statistics.count * outputs, np.zeros(tall.shape[1]), padded, float(log_weight)
        )

    def as_written(self, shifted: Coefficients) -> Coefficients:
        """The same coefficients, for the columns as they were given."""
        outputs = len(self.sds)
        both = np.column_stack([shifted.centre, shifted.basis])
        if self.has_intercept:
            by_output = both.reshape(outputs, -1, both.shape[1])
            by_output[:, 0] -= self.origin[:-outputs] @ by_output[:, 1:]
            by_output[:, 0, 0] += self.origin[-outputs:]
        return Coefficients.written(shifted.origin, both[:, 0], both[:, 1:])


@dataclass(frozen=True, eq=False)
class StackedPosterior(ExactPosterior):
    """``statistics`` is that of all the outputs; ``belief`` is about the tall regression."""

    stacking: Stacking

    @cached_property
    def _shifted(self) -> Spectrum:
        return Spectrum.of(self.prior, self.stacking.statistics(self.statistics))

    @cached_property
    def spectrum(self) -> Spectrum:
        written = self.stacking.as_written(self._shifted.coefficients)
        return dataclasses.replace(self._shifted, coefficients=written)

    @cached_property
    def noise(self) -> KnownNoise | LatticeNoise:
        prior = self.prior.noise
        if isinstance(prior, NoisePrior):
            return LatticeNoise(self.spectrum, prior)
        return KnownNoise(self.spectrum, prior)

    def predictive(self, rows: Rows) -> JointPredictive:  # type: ignore[override]
        noise, sds, weights = self.noise, self.stacking.sds, row_weights(rows)
        means, variances = self.spectrum.given(noise.variances, noise.widths)

        def components(output: int, block: slice) -> tuple[Matrix, Matrix]:
            offsets, loadings = (each[:, 0] for each in self._loadings(rows.take(block), [output]))
            level = self.stacking.origin[output - len(sds)]
            own = noise.variances * sds[output] ** 2 / weights[block, None]
            scale = np.sqrt(own + loadings**2 @ variances)
            return offsets[:, None] + loadings @ means + level, scale

        margins = [
            ScaleMixture(
                len(rows), partial(components, at), noise.weights, has_variance=noise.has_variance
            )
            for at in range(len(sds))
        ]
        return JointPredictive(margins, rows, self.log_density)

    def log_density(self, rows: Rows) -> Vector:
        return self._over_all_nodes(rows, self._width)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        """1/p(yᵢ | rest) is the posterior mean of 1/p(yᵢ | rest, σ)."""
        noise, held_out = self.noise, np.empty(len(rows))
        for block in row_blocks(len(rows), self._width):
            each = self._log_densities(rows.take(block), noise.variances, noise.widths, -1)
            each += noise.log_weights
            held_out[block] = scores = -log_sum_exp(each)
            if isinstance(noise, LatticeNoise):  # An outlier moves σ beyond the posterior's nodes.
                held_out[block][noise.is_unsafe(np.exp(each + scores[:, None]))] = np.nan
        if (is_fragile := ~np.isfinite(held_out)).any():
            held_out[is_fragile] = refitted(self, rows, is_fragile)
        return LeaveOneOut(held_out, self.log_density(rows))

    @property
    def _width(self) -> int:
        return len(self.stacking.sds) * max(len(self.spectrum.gains), len(self.noise.weights))

    def _log_densities(
        self, rows: Rows, variances: Vector, widths: Vector | float = 1.0, sign: int = 1
    ) -> Matrix:
        """At each node: ln p(a new row) for sign 1, or −ln p(a fitted row | the others) for −1.

        In units of the noise, both come from the residuals e and the covariance H of the fitted
        values: the first is N(e; I + H), and the second N(e; I − H) with its determinant inverted.
        """
        outputs, (means, z_variances) = (
            len(self.stacking.sds),
            self.spectrum.given(variances, widths),
        )
        offsets, loadings = self._loadings(rows, slice(None))
        scales = np.sqrt(row_weights(rows))[:, None] / self.stacking.sds
        response = rows.observed - self.stacking.origin[-outputs:] - offsets
        errors = (response[..., None] - loadings @ means) * scales[..., None] / np.sqrt(variances)
        loadings *= scales[..., None]
        shares = z_variances / variances
        if self._is_coupled:
            hats = np.einsum("nik,njk,kg->ngij", loadings, loadings, shares, optimize=True)
            leverages, axes = np.linalg.eigh(hats)
            leverages, errors = leverages.mT, np.einsum("ngij,nig->njg", axes, errors)
        else:
            leverages = loadings**2 @ shares
        spreads = np.where(1 + sign * leverages > FRAGILE, 1 + sign * leverages, np.nan)
        squares = (errors**2 / spreads).sum(axis=1) + outputs * (LOG_2PI + np.log(variances))
        log_scales = np.log(scales).sum(axis=1, keepdims=True)
        return sign * (log_scales - squares / 2) - np.log(spreads).sum(axis=1) / 2

    @cached_property
    def _is_coupled(self) -> bool:
        """Whether some z moves the coefficients of more than one output under the prior."""
        basis = self.prior.coefficients.basis
        moves = basis.reshape(len(self.stacking.sds), -1, basis.shape[1]).any(axis=1)
        return bool((moves.sum(axis=0) > 1).any())

    def _loadings(self, rows: Rows, outputs: slice | list[int]) -> tuple[Matrix, Array]:
        """a, shaped (n, m), and B, (n, m, K): the fitted values about the origin are a + B·z."""
        stacking, shifted, count = self.stacking, self._shifted.coefficients, len(self.stacking.sds)
        features = with_ones(rows.predictors - stacking.origin[:-count], stacking.has_intercept)
        basis = shifted.basis.reshape(count, features.shape[1], -1)[outputs]
        centre = shifted.centre.reshape(count, -1)[outputs]
        return features @ centre.T, (features @ basis).swapaxes(0, 1)
