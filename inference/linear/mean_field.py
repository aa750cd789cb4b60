"""Variational Bayes with closed-form updates: q(coefficients) q(σ), and one for any width or α."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.errors import check_count, check_positive
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.hierarchical_posterior import HierarchicalPosterior
from bayesaudit.inference.solution import Evidence, Marginals, Posterior, Solution
from bayesaudit.models.distributions.predictive import probit
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.noise_posterior import (
    KnownNoise,
    LatticeNoise,
    NoisePosterior,
    noise_posterior,
    rough_variance,
)
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


@dataclass(frozen=True, eq=False)
class MeanField(Posterior):
    """z is N(means, variances), and apart from it q(σ) ∝ p(σ) σ^(−count) exp(−squares / 2σ²)."""

    parameters: Parameters
    coefficients: Coefficients
    means: Vector
    variances: Vector
    noise_prior: NoisePrior | float
    count: int
    squares: float
    log_constant: float
    """The ELBO, less the log normaliser of q(σ)."""
    precision: tuple[float, float] | None = None
    """Under `Hierarchical`, the shape and rate of the Gamma q(α)."""

    @classmethod
    def step(
        cls, parameters: Parameters, spectrum: Spectrum, noise: NoisePrior | float, variance: float
    ) -> MeanField:
        """The best q(z) where 1/E[σ⁻²] is ``variance``, and then the best q(σ)."""
        means, variances = (part[:, 0] for part in spectrum.given(np.array([variance])))
        misfits = spectrum.signals - spectrum.gains * means
        squares = spectrum.residual + float(misfits @ misfits + spectrum.gains**2 @ variances)
        prior_variances = spectrum.prior_variances[spectrum.n_flat :]
        sizes = (means**2 + variances)[spectrum.n_flat :] / prior_variances
        count = spectrum.count
        constant = spectrum.log_constant + (np.log(variances) + 1 + LOG_2PI).sum() / 2
        constant -= np.log(prior_variances).sum() / 2
        if spectrum.scales_with_noise:
            count, squares = count + len(sizes), squares + sizes.sum()
        else:
            constant -= (sizes + LOG_2PI).sum() / 2
        return cls(
            parameters, spectrum.coefficients, means, variances, noise, count, squares, constant
        )

    @cached_property
    def _noise_alone(self) -> Spectrum:
        """q(σ) is the posterior of a model with no coefficients."""
        nothing = np.zeros(0)
        return Spectrum(
            self.coefficients, nothing, nothing, self.squares, self.count, 0, 0, False, 0.0
        )

    @cached_property
    def _noise(self) -> NoisePosterior:
        return noise_posterior(self._noise_alone, self.noise_prior)

    @cached_property
    def _noise_nodes(self) -> LatticeNoise | KnownNoise:
        """The same on a lattice even if it is conjugate, as a Gaussian plus a t is no t."""
        if isinstance(self._noise, LatticeNoise | KnownNoise):
            return self._noise
        assert isinstance(self.noise_prior, NoisePrior)
        return LatticeNoise(self._noise_alone, self.noise_prior)

    @property
    def elbo(self) -> float:
        """The lower bound on the log evidence."""
        return float(self.log_constant + self._noise.log_evidence)

    @property
    def noise_variance(self) -> float:
        """1/E[σ⁻²]."""
        return float(1 / (self._noise.weights @ (1 / self._noise.variances)))

    @cached_property
    def moments(self) -> tuple[Vector, Vector]:
        """The means and sds of the coefficients as written."""
        basis = self.coefficients.basis
        variances = np.einsum("ij,ij,j->i", basis, basis, self.variances)
        return self.coefficients.centre + basis @ self.means, np.sqrt(variances)

    def marginals(self, interval: float) -> Marginals:
        mean, sd = self.moments
        reach = probit(np.array((1 + interval) / 2)) * sd
        table = np.column_stack([mean, sd, mean - reach, mean + reach])
        if self.parameters.known_noise is None:
            table = np.vstack([table, self._noise.marginal(interval)])
        return Marginals(*table.T)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        points = rng.normal(self.means, np.sqrt(self.variances), (size, len(self.means)))
        draws = self.parameters.draws(self.coefficients.at(points), self._noise.sample(rng, size))
        if self.precision:
            shape, rate = self.precision
            return {**draws, "precision": rng.gamma(shape, 1 / rate, size)}
        return draws

    def combinations(self, weights: Matrix) -> ScaleMixture:
        def components(block: slice) -> tuple[Matrix, Matrix]:
            loadings = weights[block] @ self.coefficients.basis
            location = weights[block] @ self.moments[0]
            return location[:, None], np.sqrt(loadings**2 @ self.variances)[:, None]

        return ScaleMixture(len(weights), components, np.ones(1))

    def predictive(self, rows: Rows) -> ScaleMixture:
        nodes = self._noise_nodes

        def components(block: slice) -> tuple[Matrix, Matrix]:
            offsets, loadings = self.coefficients.fitted(rows.predictors[block])
            weights = 1.0 if rows.weights is None else rows.weights[block, None]
            scale = np.sqrt((loadings**2 @ self.variances)[:, None] + nodes.variances / weights)
            location = offsets + loadings @ self.means + self.coefficients.origin[-1]
            return np.broadcast_to(location[:, None], scale.shape), scale

        return ScaleMixture(len(rows), components, nodes.weights, has_variance=nodes.has_variance)


def mean_field(posterior: ExactPosterior, max_iter: int, tol: float) -> Solution:
    """The coefficients keep their correlations, and lose their tie to σ."""
    spectrum, noise = posterior.spectrum, posterior.prior.noise
    widths, size = spectrum.widths, len(spectrum.gains)

    def step(variance: float, width: float) -> tuple[MeanField, float]:
        fitted = MeanField.step(posterior.parameters, spectrum.at_width(width), noise, variance)
        if len(widths) == 1:
            return fitted, width
        squares = float(fitted.means @ fitted.means + fitted.variances.sum())
        heights = widths.log_joint(squares, size)
        total = float(log_sum_exp(heights))
        precision = float(np.exp(heights - total) @ widths.values**-2)
        return _exchanged(fitted, width, squares, size, total), precision**-0.5

    return _ascend(step, rough_variance(spectrum, noise), widths.values, max_iter, tol)


def hierarchical_mean_field(
    posterior: HierarchicalPosterior, max_iter: int, tol: float
) -> Solution:
    """Bishop's variational linear regression (section 10.3), with the noise unknown too."""
    prior, noise, first = posterior.hyper_prior, posterior.unit.noise, posterior.unit.n_flat
    size = len(posterior.parameters.names) - first

    def step(variance: float, width: float) -> tuple[MeanField, float]:
        spectrum = posterior.given(math.log(width)).spectrum
        fitted = MeanField.step(posterior.parameters, spectrum, noise, variance)
        squares = float(np.square(fitted.moments)[:, first:].sum())
        shape, rate = prior.shape + size / 2, prior.scale + squares / 2
        total = prior.log_constant + math.lgamma(shape) - shape * math.log(rate)
        fitted = replace(_exchanged(fitted, width, squares, size, total), precision=(shape, rate))
        return fitted, math.sqrt(rate / shape)

    variance = rough_variance(posterior.unit_spectrum, noise)
    return _ascend(step, variance, [posterior.rough_width], max_iter, tol)


def _exchanged(
    fitted: MeanField, width: float, squares: float, size: int, total: float
) -> MeanField:
    """The ELBO with the log prior at one width replaced by ``total``, that under the best q(width).

    ``size`` coordinates share the width, and ``squares`` is their expected sum of squares.
    """
    at_one = -squares / (2 * width**2) - size * math.log(width)
    return replace(fitted, log_constant=fitted.log_constant + total - at_one)


def _ascend(
    step: Callable[[float, float], tuple[MeanField, float]],
    variance: float,
    widths: Iterable[float],
    max_iter: int,
    tol: float,
) -> Solution:
    """Coordinate ascent, until the ELBO gains less than ``tol`` nats.

    ``step`` takes 1/E[σ⁻²] and E[width⁻²]^−½, and gives the best factors and the next such width.
    """
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    # The ELBO can have a peak at each width.
    current, width = max((step(variance, each) for each in widths), key=lambda pair: pair[0].elbo)
    path, converged = [current.elbo], False
    while len(path) < max_iter and not converged:
        current, width = step(current.noise_variance, width)
        path.append(current.elbo)
        converged = path[-1] - path[-2] < tol
    finding = Finding("trust", f"The ELBO converged in {len(path)} iterations.")
    if not converged:
        reason = f"It stopped after {max_iter} iterations, before converging. Raise max_iter."
        finding = Finding("reject", reason)
    evidence = Evidence(path[-1], 0.0, "ELBO, a lower bound", is_bound=True)
    return Solution(current, evidence, (finding,), objective_path=np.array(path))
