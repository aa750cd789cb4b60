"""A regression with one output, and its case of a fixed Gaussian or flat prior."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.linear.declaration import declare
from bayesaudit.models.linear.noise_posterior import NoisePosterior, noise_posterior
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior, check_independent
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.gaussian import Flat, ZellnerG
from bayesaudit.models.priors.jzs import JZS
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class SingleOutput(GaussianProblem):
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
        squares = (self.residual_rows(coefficients[:, None]) ** 2).sum((1, 2))
        constant = self.statistics.log_weight - self.n_rows * LOG_2PI
        return (constant - squares / sds**2) / 2 - self.n_rows * np.log(sds)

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

    def checked_spectrum(self, prior: RegressionPrior) -> Spectrum:
        """The rows' spectrum under a prior; `InputError` if they would leave the noise at zero."""
        statistics, spectrum = self.statistics, Spectrum.of(prior, self.statistics)
        spread = float(np.linalg.norm(statistics.centred[:, -1]))
        rounding = 2e-14 * spread + 4e-16 * abs(statistics.mean[-1]) * statistics.factor[0, 0]
        is_perfect = spectrum.count > spectrum.rank and math.sqrt(spectrum.residual) <= rounding
        if is_perfect and prior.noise_can_vanish and not (prior.scales_with_noise and spread > 0):
            raise InputError(
                f"'{self.design.responses[0]}' is constant or fitted perfectly, so the noise "
                "would be zero. Check that no predictor is a copy of it. Otherwise give "
                "noise_sd, or a prior with InverseGamma noise."
            )
        return spectrum

    def convention_of(self, prior: RegressionPrior) -> str | None:
        """The `Evidence.convention` of a g-prior."""
        name = {ZellnerG: "Zellner's g", JZS: "JZS"}.get(type(self.model.prior))
        improper = ["intercept"] * prior.n_flat + ["noise"] * prior.noise_can_vanish
        return f"{name} with an improper {' and '.join(improper)}" if name and improper else None

    def _expected(self, draws: Draws, rows: Rows) -> tuple[Matrix, Matrix]:
        """The rows' means, shaped (draws, n), and sds that broadcast to them."""
        coefficients, sds = self.parameters.split(draws)
        expected = coefficients[:, int(self.design.has_intercept) :] @ rows.predictors.T
        if self.design.has_intercept:
            expected += coefficients[:, :1]
        return expected, sds[:, None] / (1.0 if rows.weights is None else np.sqrt(rows.weights))


@dataclass(frozen=True, eq=False)
class LinearProblem(SingleOutput):
    """Under one fixed `RegressionPrior`, and so with an exact posterior."""

    prior: RegressionPrior

    @cached_property
    def spectrum(self) -> Spectrum:
        """`InputError` if there is no posterior."""
        if isinstance(self.model.prior, Flat):
            check_independent("Flat", self.design, self.statistics)
        return self.checked_spectrum(self.prior)

    @cached_property
    def noise_posterior(self) -> NoisePosterior:
        """With the evidence. Other priors are defined from it, such as that of several outputs."""
        return noise_posterior(self.spectrum, self.prior.noise)

    def to_pymc(self) -> pm.Model:
        return declare(self.parameters, self.prior, self.design, self.rows)

    def findings(self) -> tuple[Finding, ...]:
        found = list(super().findings())
        if (count := self.pseudo_observations) is not None:
            centre = self.prior.coefficients.centre[0]
            found.append(Finding("trust", f"The prior counts as {count:.3g} rows at {centre:.6g}."))
        return tuple(found)

    @property
    def pseudo_observations(self) -> float | None:
        """σ²/σ₀² for a Gaussian mean, where that is one number."""
        prior, sd = self.prior, self.parameters.known_noise
        ratio = 1.0 if prior.scales_with_noise else sd
        if not self.parameters.is_mean or prior.n_flat or ratio is None:
            return None
        return float((ratio / prior.coefficients.basis[0, 0]) ** 2)

    @property
    def evidence_convention(self) -> str | None:
        return self.convention_of(self.prior)

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise self.no_prior_draws()
        return self.parameters.draws(*self.prior.sample(rng, size))

    def prior_marginals(self) -> list[Marginal]:
        return self.prior.marginals(with_noise=self.parameters.known_noise is None)

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(*self.parameters.split(draws))

    def widened(self, factor: float) -> LinearProblem:
        return dataclasses.replace(self, prior=self.prior.widened(factor))

    def prior_state(self) -> State:
        return {"coefficients": self.prior.state()}

    def with_prior(self, state: State) -> Self:
        return dataclasses.replace(self, prior=RegressionPrior.restored(state["coefficients"]))
