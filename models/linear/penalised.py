"""`Ridge`, `Lasso` and `Lq`: the posterior whose mode is the penalised fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.declaration import declare_noise, new_model, observe
from bayesaudit.models.linear.problem import LinearProblem, SingleOutput
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.priors.noise import Jeffreys
from bayesaudit.numerics.arrays import Vector

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class Penalised(SingleOutput):
    """What every penalty offers, whether or not its posterior has a closed form."""

    @property
    def noise_exponent(self) -> float:
        """The likelihood and the slopes' prior together hold σ to minus this power."""
        return self.n_rows + 2 * len(self.design.columns) / self.model.prior.q

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        raise self.no_prior_draws()


@dataclass(frozen=True, eq=False)
class RidgeProblem(Penalised, LinearProblem):
    """The one penalty whose posterior is conjugate."""


@dataclass(frozen=True, eq=False)
class LqProblem(Penalised):
    """Any other penalty. Its posterior is left to the engines."""

    def to_pymc(self) -> pm.Model:
        """With p(slopes | σ) ∝ σ^(−2k/q) exp(−lam Σ|slopes|^q / 2σ²), and the rest improper."""
        import pymc as pm

        parameters, design, prior = self.parameters, self.design, self.model.prior
        with new_model(self.layout, self.rows) as model:
            noise_sd = declare_noise(parameters, parameters.known_noise or Jeffreys())
            if parameters.is_mean:
                coefficients = pm.Flat("mean")
            else:
                coefficients = pm.Flat("coefficients", dims="coefficient")
                slopes, q = coefficients[int(design.has_intercept) :], np.float64(prior.q)
                sizes = pm.math.maximum(abs(slopes), 1e-300)  # keeps the gradient finite at zero
                penalty = np.float64(prior.lam) * (sizes**q).sum() / (2 * noise_sd**2)
                power = 2 * len(design.columns) / q
                pm.Potential("penalty", -penalty - power * pm.math.log(noise_sd))
            observe(coefficients, noise_sd, design, self.rows)
        return model

    def prior_marginals(self) -> list[Marginal]:
        prior, noise = self.model.prior, self.parameters.known_noise
        slope = Marginal(f"proportional to exp(−{prior.lam:.4g} |w|^{prior.q:g} / 2σ²)", 0.0)
        if noise and prior.lam:
            log_ratio = math.lgamma(3 / prior.q) - math.lgamma(1 / prior.q)
            unit = (2 * noise**2 / prior.lam) ** (1 / prior.q)
            slope = slope._replace(sd=unit * math.exp(log_ratio / 2))
        rows = [slope if prior.lam else FLAT] * len(self.design.columns)
        return [FLAT] * self.design.has_intercept + rows + [Jeffreys().marginal] * (noise is None)

    def log_prior(self, draws: Draws) -> Vector:
        coefficients, sds = self.parameters.split(draws)
        prior, slopes = self.model.prior, coefficients[:, int(self.design.has_intercept) :]
        power = self.noise_exponent - self.n_rows + (self.parameters.known_noise is None)
        penalty = prior.lam * (np.abs(slopes) ** prior.q).sum(axis=1)
        return -power * np.log(sds) - penalty / (2 * sds**2)
