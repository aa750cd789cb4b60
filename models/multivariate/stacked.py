"""Several outputs with isotropic noise, or with known noise and a prior that ties them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.inference.linear.methods import solve_exactly
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.multivariate.stacked_posterior import (
    StackedParameters,
    StackedPosterior,
    Stacking,
)
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.multivariate.several import SeveralOutputs
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class StackedProblem(SeveralOutputs):
    stacking: Stacking
    prior: RegressionPrior
    """About the coefficients of the tall regression, whose σ is 1 where the noise is known."""

    @cached_property
    def parameters(self) -> StackedParameters:
        known = None if self.model.noise_sd is None else 1.0
        labels = self.outputs.labels(*self.outputs.names)
        return StackedParameters(labels, known, outputs=self.outputs)

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    @cached_property
    def written(self) -> RegressionPrior:
        """The belief about the coefficients as written."""
        coefficients = self.stacking.as_written(self.prior.coefficients)
        return dataclasses.replace(self.prior, coefficients=coefficients)

    @cached_property
    def exact(self) -> StackedPosterior:
        return StackedPosterior(self.parameters, self.prior, self.statistics, self.stacking)

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        sd = np.linalg.norm(noise_root) / math.sqrt(len(noise_root))
        return self.parameters.draws(coefficients[None], np.array([sd]))

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.multivariate.declaration import declare_stacked

        return declare_stacked(self)

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, **super().solvers()}

    def target(self) -> Target:
        return self.exact.target()

    def sampling_target(self) -> Target:
        return self.exact.target(follows_noise=True)

    @property
    def evidence_convention(self) -> str | None:
        return None if self.prior.is_proper else "Zellner's g with one improper noise"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise self.no_prior_draws()
        return self.parameters.draws(*self.written.sample(rng, size))

    def log_prior(self, draws: Draws) -> Vector:
        return self.written.log_density(*self.parameters.split(draws))

    def widened(self, factor: float) -> StackedProblem:
        return dataclasses.replace(self, prior=self.prior.widened(factor))

    def prior_state(self) -> State:
        return {"coefficients": self.prior.state()}

    def with_prior(self, state: State) -> Self:
        return dataclasses.replace(self, prior=RegressionPrior.restored(state["coefficients"]))
