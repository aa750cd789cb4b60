"""`Hierarchical`: the slopes' shared precision α has a Gamma prior, and is integrated out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.inference.linear.hierarchical_posterior import HierarchicalPosterior
from bayesaudit.inference.linear.mean_field import (
    MAX_ITER,
    TOLERANCE,
    Factorised,
    ascend,
    rough_variance,
)
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.scale_mixture import standard_log_density
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.linear.prior import Belief, default_scales, flat_intercept
from bayesaudit.models.linear.problem import check_noise, check_peak, solve_exactly
from bayesaudit.models.linear.single import SingleOutput
from bayesaudit.models.priors.default import LEVEL_SD
from bayesaudit.models.priors.noise import InverseGamma, log_sd_density
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.models.linear.model import GaussianModel


@dataclass(frozen=True, eq=False)
class HierarchicalProblem(SingleOutput):
    """The fields are those of `HierarchicalPosterior`."""

    unit: Belief
    level_sd: float
    hyper_prior: InverseGamma

    @classmethod
    def of(
        cls, model: GaussianModel, design: Design, summary: SufficientStatistics
    ) -> HierarchicalProblem:
        """With the default prior on the intercept and the noise."""
        scale, noise = default_scales(model.noise_sd, design, summary)
        first = int(design.has_intercept)
        coefficients = flat_intercept(first, summary, np.ones(len(design.columns)))
        unit = Belief(coefficients, noise, first)
        hyper_prior = InverseGamma(model.prior.shape, model.prior.rate)
        parameters = model.parameters(design)
        return cls(model, design, summary, parameters, unit, LEVEL_SD * scale, hyper_prior)

    @cached_property
    def layout(self) -> Layout:
        plain = self.parameters.layout
        return Layout((*plain.variables, Variable("precision", (), shown=())), plain.coords)

    @cached_property
    def exact(self) -> HierarchicalPosterior:
        """The exact posterior, once it is known to exist."""
        posterior = HierarchicalPosterior(
            self.parameters, self.unit, self.level_sd, self.hyper_prior, self.summary
        )
        check_noise(self, self.unit, posterior.unit_spectrum)
        return posterior

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        return {**super().point(coefficients, noise_root), "precision": np.full(1, np.nan)}

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.linear.declaration import declare_hierarchical

        return declare_hierarchical(self)

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return (*super().audited_methods, "vb")

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, "vb": _solve_factorised, **super().solvers()}

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """The exact posterior means of α, and of γ, the number of well-determined slopes."""
        exact = self.exact
        counts = [part.effective_parameters for part in exact.parts]
        return {
            "precision": float(exact.weights @ np.exp(-2 * exact.grid.nodes)),
            "effective_parameters": float(exact.weights @ counts),
        }

    def target(self) -> Target:
        from bayesaudit.inference.linear.hierarchical_target import HierarchicalTarget

        return HierarchicalTarget(self.exact, follows_scales=False)

    def sampling_target(self) -> Target:
        from bayesaudit.inference.linear.hierarchical_target import HierarchicalTarget

        return HierarchicalTarget(self.exact, follows_scales=True)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        check_peak(method, self.unit, self.exact.unit_spectrum)
        return solution

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        unit, first = self.unit.coefficients, self.unit.n_flat
        slope_sds = self.hyper_prior.sample(rng, size)
        points = rng.standard_normal((size, len(self.parameters.names)))
        points[:, :first] *= self.level_sd
        points[:, first:] *= slope_sds[:, None]
        draws = self.parameters.draws(unit.at(points), self.unit.sample(rng, size)[1])
        return {**draws, "precision": slope_sds**-2}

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


@dataclass(frozen=True, eq=False)
class FactorisedHierarchy(Factorised):
    """With the third factor: q(α) is Gamma(shape, rate)."""

    shape: float
    rate: float

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        draws = super().sample(rng, size)
        return {**draws, "precision": rng.gamma(self.shape, 1 / self.rate, size)}


def _solve_factorised(
    problem: HierarchicalProblem,
    rng: np.random.Generator,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOLERANCE,
) -> Solution:
    """Bishop's variational linear regression (section 10.3), with the noise unknown too."""
    prior, noise, first = problem.hyper_prior, problem.unit.noise, problem.unit.n_flat
    half_width = len(problem.design.columns) / 2
    shape = prior.shape + half_width

    def step(precision: float, variance: float) -> FactorisedHierarchy:
        spectrum = problem.exact.given(-math.log(precision) / 2).spectrum
        fitted = Factorised.step(problem.parameters, spectrum, noise, variance)
        size = float(np.square(fitted.moments)[:, first:].sum()) / 2
        rate = prior.scale + size
        # Exchange the slopes' prior at one precision for its integral over the best q(α).
        at_one = half_width * math.log(precision) - precision * size
        integrated = prior.log_constant + math.lgamma(shape) - shape * math.log(rate)
        fields = {each.name: getattr(fitted, each.name) for each in dataclasses.fields(fitted)}
        fields["log_constant"] += integrated - at_one
        return FactorisedHierarchy(**fields, shape=shape, rate=rate)

    spectrum = problem.exact.unit_spectrum
    variance = rough_variance(spectrum, noise)
    start = step(math.exp(-2 * problem.exact.peak_given(variance)), variance)
    return ascend(start, lambda last: step(shape / last.rate, last.noise_variance), max_iter, tol)
