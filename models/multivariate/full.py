"""Several outputs whose noise has a full covariance."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.errors import quoted
from bayesaudit.inference.linear.methods import solve_exactly
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.multivariate.full_posterior import FullPosterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant, squared_distances
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.multivariate.matrix_normal import MatrixNormalInverseWishart
from bayesaudit.models.multivariate.several import SeveralOutputs
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class FullProblem(SeveralOutputs):
    prior: MatrixNormalInverseWishart
    convention: str | None = None
    """Set where the rows chose so much of the prior that its evidence is on a scale of its own."""

    @property
    def layout(self) -> Layout:
        return self.outputs.full_layout

    @cached_property
    def exact(self) -> FullPosterior:
        return FullPosterior(self.outputs, self.prior, self.statistics)

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        return self.outputs.full_draws(coefficients[None], noise_root[None])

    def noise_roots(self, draws: Draws) -> Array:
        correlations = draws["noise_correlation"]
        if np.isnan(correlations).any():  # least squares with no rows to spare
            return correlations
        # Keeps the factorisation going where least squares finds the noise singular.
        padding = 1e-15 * len(self.outputs.responses) * np.eye(len(self.outputs.responses))
        return draws["noise_sd"][..., None] * np.linalg.cholesky(correlations + padding)

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.multivariate.declaration import declare_full

        return declare_full(self)

    def findings(self) -> tuple[Finding, ...]:
        found, width, outputs = super().findings(), len(self.design.columns), self.design.responses
        if self.n_rows <= width + len(outputs):
            return found
        every = Dependence.of(self.statistics, width + len(outputs), self.design.has_intercept)
        if repeated := [outputs[at - width] for at in every.columns if at >= width]:
            reason = (
                f"The outputs {quoted(repeated)} follow exactly from each other and the "
                "predictors, so the noise covariance rests on the prior. Consider dropping one."
            )
            return (*found, Finding("caution", reason))
        return found

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, **super().solvers()}

    def target(self) -> Target:
        from bayesaudit.inference.multivariate.full_target import FullTarget

        return FullTarget(self.exact)

    @property
    def evidence_convention(self) -> str | None:
        if self.prior.is_proper:
            return self.convention
        return "Zellner's g with an improper noise covariance"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise self.no_prior_draws()
        coefficients, roots = self.prior.sample(rng, size)
        return self.outputs.full_draws(coefficients.mT, roots)

    def log_prior(self, draws: Draws) -> Vector:
        prior, roots = self.prior, self.noise_roots(draws)
        at_origin = prior.as_written(np.zeros((prior.size, prior.outputs)))
        shifted = prior.as_shifted(self.outputs.coefficients(draws).mT - at_origin)
        misfits = prior.rows[:, : prior.size] @ shifted - prior.rows[:, prior.size :]
        squares = sum(
            squared_distances(each, roots).sum(axis=1) for each in (misfits, prior.scale_factor)
        )
        exponent = prior.df + prior.outputs + len(prior.rows) + 1
        return -(exponent * log_determinant(roots) + squares) / 2 - prior.log_normaliser

    def widened(self, factor: float) -> FullProblem:
        prior = dataclasses.replace(self.prior, rows=self.prior.rows / factor)
        return dataclasses.replace(self, prior=prior)

    def prior_state(self) -> State:
        return fields_of(self.prior) | {"convention": self.convention}

    def with_prior(self, state: State) -> Self:
        convention = state.pop("convention")
        prior = MatrixNormalInverseWishart(**state)
        return dataclasses.replace(self, prior=prior, convention=convention)
