"""Variational Bayes with closed-form updates: q(coefficients) q(σ), and one for any width or α."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.errors import check_count, check_positive
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.hierarchical_posterior import HierarchicalPosterior
from bayesaudit.inference.solution import Evidence, Marginals, Posterior, Solution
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
from bayesaudit.numerics.standard_normal import normal_quantile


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
        reach = normal_quantile((1 + interval) / 2) * sd
        table = np.column_stack([mean, sd, mean - reach, mean + reach])
        if self.parameters.known_noise is None:
            table = np.vstack([table, self._noise.marginal(interval)])
        return Marginals(*table.T)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        points = rng.normal(self.means, np.sqrt(self.variances), (size, len(self.means)))
        return self.parameters.draws(self.coefficients.at(points), self._noise.sample(rng, size))

    def predictive(self, rows: Rows) -> ScaleMixture:
        nodes = self._noise_nodes

        def components(block: slice) -> tuple[Matrix, Matrix]:
            offsets, loadings = self.coefficients.fitted(rows.predictors[block])
            weights = 1.0 if rows.weights is None else rows.weights[block, None]
            scale = np.sqrt((loadings**2 @ self.variances)[:, None] + nodes.variances / weights)
            location = offsets + loadings @ self.means + self.coefficients.origin[-1]
            return np.broadcast_to(location[:, None], scale.shape), scale

        return ScaleMixture(len(rows), components, nodes.weights, has_variance=nodes.has_variance)


def ascend[Fitted: MeanField](
    start: Fitted, advance: Callable[[Fitted], Fitted], max_iter: int, tol: float
) -> Solution:
    """Update the factors in turn, until the ELBO gains less than ``tol`` nats."""
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    current, path, converged = start, [start.elbo], False
    while len(path) < max_iter and not converged:
        current = advance(current)
        path.append(current.elbo)
        converged = path[-1] - path[-2] < tol
    finding = Finding("trust", f"The ELBO converged in {len(path)} iterations.")
    if not converged:
        reason = f"It stopped after {max_iter} iterations, before converging. Raise max_iter."
        finding = Finding("reject", reason)
    evidence = Evidence(path[-1], 0.0, "ELBO, a lower bound", is_bound=True)
    return Solution(current, evidence, (finding,), objective_path=np.array(path))


def mean_field(posterior: ExactPosterior, max_iter: int, tol: float) -> Solution:
    """The coefficients keep their correlations, and lose their tie to σ."""
    spectrum, noise = posterior.spectrum, posterior.prior.noise
    widths, size = spectrum.widths, len(spectrum.gains)

    def by_width(fitted: MeanField) -> Vector:
        """The log of the best q(width), plus a constant."""
        return widths.log_joint(float(fitted.means @ fitted.means + fitted.variances.sum()), size)

    def step(variance: float, width: float) -> MeanField:
        fitted = MeanField.step(posterior.parameters, spectrum.at_width(width), noise, variance)
        # Exchange the prior at one width for its sum over the best q(width).
        at_one = (fitted.means @ fitted.means + fitted.variances.sum()) / (2 * width**2)
        change = log_sum_exp(by_width(fitted)) + at_one + size * math.log(width)
        return replace(fitted, log_constant=fitted.log_constant + float(change) * (len(widths) > 1))

    def advance(last: MeanField) -> MeanField:
        odds = np.exp((heights := by_width(last)) - heights.max())
        return step(last.noise_variance, math.sqrt(odds.sum() / (odds @ widths.values**-2)))

    # The ELBO can have a peak at each width.
    variance = rough_variance(spectrum, noise)
    start = max((step(variance, width) for width in widths.values), key=lambda each: each.elbo)
    return ascend(start, advance, max_iter, tol)


@dataclass(frozen=True, eq=False)
class HierarchicalMeanField(MeanField):
    """With the third factor: q(α) is Gamma(shape, rate)."""

    shape: float
    rate: float

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        draws = super().sample(rng, size)
        return {**draws, "precision": rng.gamma(self.shape, 1 / self.rate, size)}


def hierarchical_mean_field(
    posterior: HierarchicalPosterior, max_iter: int, tol: float
) -> Solution:
    """Bishop's variational linear regression (section 10.3), with the noise unknown too."""
    prior, noise, first = posterior.hyper_prior, posterior.unit.noise, posterior.unit.n_flat
    half_width = (len(posterior.parameters.names) - first) / 2
    shape = prior.shape + half_width

    def step(precision: float, variance: float) -> HierarchicalMeanField:
        spectrum = posterior.given(-math.log(precision) / 2).spectrum
        fitted = MeanField.step(posterior.parameters, spectrum, noise, variance)
        size = float(np.square(fitted.moments)[:, first:].sum()) / 2
        rate = prior.scale + size
        # Exchange the slopes' prior at one precision for its integral over the best q(α).
        at_one = half_width * math.log(precision) - precision * size
        integrated = prior.log_constant + math.lgamma(shape) - shape * math.log(rate)
        fields = {each.name: getattr(fitted, each.name) for each in dataclasses.fields(fitted)}
        fields["log_constant"] += integrated - at_one
        return HierarchicalMeanField(**fields, shape=shape, rate=rate)

    spectrum = posterior.unit_spectrum
    variance = rough_variance(spectrum, noise)
    start = step(math.exp(-2 * posterior.peak_given(variance)), variance)
    return ascend(start, lambda last: step(shape / last.rate, last.noise_variance), max_iter, tol)
