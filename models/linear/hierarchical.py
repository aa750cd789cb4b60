"""`Hierarchical`: the slopes' shared precision α has a Gamma prior, and is integrated out."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.models.distributions.scale_mixture import standard_log_density
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.linear.base import GaussianModel
from bayesaudit.models.linear.declaration import declare_noise, new_model, observe
from bayesaudit.models.linear.prior import RegressionPrior, default_scales, flat_intercept
from bayesaudit.models.linear.problem import SingleOutput
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.default import LEVEL_SD
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.priors.noise import InverseGamma, log_sd_density
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class HierarchicalProblem(SingleOutput):
    """The fields are those of `HierarchicalPosterior`."""

    unit: RegressionPrior
    level_sd: float
    hyper_prior: InverseGamma

    @classmethod
    def of(
        cls, model: GaussianModel, design: Design, statistics: SufficientStatistics
    ) -> HierarchicalProblem:
        """With the default prior on the intercept and the noise."""
        scale, noise = default_scales(model.noise_sd, design, statistics)
        first = int(design.has_intercept)
        coefficients = flat_intercept(first, statistics, np.ones(len(design.columns)))
        unit = RegressionPrior(coefficients, noise, first)
        hyper_prior = InverseGamma(model.prior.shape, model.prior.rate)
        parameters = model.parameters(design)
        return cls(model, design, statistics, parameters, unit, LEVEL_SD * scale, hyper_prior)

    @cached_property
    def layout(self) -> Layout:
        plain = self.parameters.layout
        return Layout((*plain.variables, Variable("precision", (), shown=())), plain.coords)

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        return {**super().point(coefficients, noise_root), "precision": np.full(1, np.nan)}

    def to_pymc(self) -> pm.Model:
        import pymc as pm

        unit, prior, rows = self.unit.coefficients, self.hyper_prior, self.rows
        with new_model(self.layout, rows) as model:
            noise_sd = declare_noise(self.parameters, self.unit.noise)
            precision = pm.Gamma("precision", np.float64(prior.shape), np.float64(prior.scale))
            sds = pm.math.ones(len(self.design.columns)) * precision**-0.5
            if self.design.has_intercept:
                sds = pm.math.concatenate([np.array([self.level_sd]), sds])
            centred = pm.Normal("centred_coefficients", unit.centre, sds, dims="coefficient")
            values = pm.Deterministic("coefficients", unit.basis @ centred, dims="coefficient")
            observe(values, noise_sd, self.design, rows)
        return model

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        unit, first = self.unit.coefficients, self.unit.n_flat
        slope_sds = self.hyper_prior.sample(rng, size)
        points = rng.standard_normal((size, len(self.parameters.names)))
        points[:, :first] *= self.level_sd
        points[:, first:] *= slope_sds[:, None]
        draws = self.parameters.draws(unit.at(points), self.unit.sample(rng, size)[1])
        return {**draws, "precision": slope_sds**-2}

    def prior_marginals(self) -> list[Marginal]:
        unit, first, hyper = self.unit.coefficients, self.unit.n_flat, self.hyper_prior
        rows = self.unit.marginals(with_noise=self.parameters.known_noise is None)
        slope = marginals.student_t(2 * hyper.shape, 0.0, math.sqrt(hyper.scale / hyper.shape))
        rows[first : len(unit.centre)] = [slope] * len(self.design.columns)
        if first:
            words = marginals.normal(unit.centre[0], self.level_sd).distribution
            reach = float(np.linalg.norm(unit.basis[0, 1:]))
            sd = math.hypot(self.level_sd, reach and reach * slope.sd)
            rows[0] = Marginal(f"{words} at the predictors' means", unit.centre[0], sd)
        return rows

    def log_prior(self, draws: Draws) -> Vector:
        coefficients, sds = self.parameters.split(draws)
        unit, precision = self.unit.coefficients, draws["precision"]
        log_sds = np.outer(-np.log(precision) / 2, np.ones(len(unit.centre)))
        hyper = log_sd_density(self.hyper_prior.form, log_sds[:, -1])[0] - np.log(2 * precision)
        log_sds[:, : self.unit.n_flat] = math.log(self.level_sd)
        points = (coefficients - unit.centre) @ unit.inverse[0].T / np.exp(log_sds)
        each = standard_log_density(points, math.inf) - log_sds
        return each.sum(axis=1) + hyper + self.unit.log_noise_density(sds)

    def widened(self, factor: float) -> HierarchicalProblem:
        hyper_prior = InverseGamma(self.hyper_prior.shape, self.hyper_prior.scale * factor**2)
        return dataclasses.replace(self, level_sd=self.level_sd * factor, hyper_prior=hyper_prior)

    def prior_state(self) -> State:
        return {"intercept_sd": self.level_sd, "noise": self.unit.noise}

    def with_prior(self, state: State) -> Self:
        unit = dataclasses.replace(self.unit, noise=state["noise"])
        return dataclasses.replace(self, unit=unit, level_sd=state["intercept_sd"])
