"""Outputs that are tied by one noise or one prior, solved as a single tall regression."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.leave_one_out import FRAGILE, refitted
from bayesaudit.inference.solution import LeaveOneOut
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.linear.noise_posterior import KnownNoise, LatticeNoise
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.multivariate.problem import JointPredictive, row_weights
from bayesaudit.models.multivariate.stacked import Stacking
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


@dataclass(frozen=True, eq=False)
class StackedPosterior(ExactPosterior):
    """``statistics`` are those of all the outputs; ``prior`` is about the tall regression."""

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
            level = self.stacking.centring.responses[output]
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
        outputs = len(self.stacking.sds)
        means, z_variances = self.spectrum.given(variances, widths)
        offsets, loadings = self._loadings(rows, slice(None))
        scales = np.sqrt(row_weights(rows))[:, None] / self.stacking.sds
        response = rows.observed - self.stacking.centring.responses - offsets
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
        shifted, count = self._shifted.coefficients, len(self.stacking.sds)
        features = self.stacking.centring.features(rows)
        basis = shifted.basis.reshape(count, features.shape[1], -1)[outputs]
        centre = shifted.centre.reshape(count, -1)[outputs]
        return features @ centre.T, (features @ basis).swapaxes(0, 1)
