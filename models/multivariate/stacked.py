"""Several outputs with isotropic noise, or with known noise and a prior that ties them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.declaration import new_model, normal
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate.centring import Centring
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.problem import SeveralOutputs, row_weights
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular

if TYPE_CHECKING:
    import pymc as pm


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
    """How m outputs become one, whose coefficients refer to the columns after ``centring``."""

    centring: Centring
    sds: Vector
    """Each output's noise sd, as a multiple of σ."""

    def statistics(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Of a regression with no intercept: each output's rows in turn, on its own columns."""
        outputs, factor = len(self.sds), self.centring.factor(statistics)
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
        outputs, basis = len(self.sds), shifted.basis
        centre = self.centring.as_written(shifted.centre.reshape(outputs, -1).T).T
        steps = self.centring.steps_as_written(basis.reshape(outputs, -1, basis.shape[1]))
        return Coefficients.written(shifted.origin, centre.ravel(), steps.reshape(basis.shape))

    def prior(self, parts: Sequence[LinearProblem], joint_cov: Matrix | None) -> RegressionPrior:
        """The outputs' priors as one, flat directions first; or with a cov that ties them."""
        first, count, size = parts[0].prior, len(parts), len(parts[0].parameters.names)
        centres, bases = zip(*(part.prior.coefficients.shifted for part in parts), strict=True)
        if joint_cov is None:
            blocks = np.zeros((count, size, count, size))
            blocks[np.arange(count), :, np.arange(count)] = bases
            is_proper = np.tile(np.arange(size) >= first.n_flat, count)
            basis = blocks.reshape(count * size, -1)[:, np.argsort(is_proper, kind="stable")]
        else:
            root = np.linalg.cholesky(joint_cov).reshape(count, size, -1)
            basis = self.centring.centred_steps(root).reshape(joint_cov.shape)
        joint = Coefficients.written(np.zeros(count * size + 1), np.concatenate(centres), basis)
        return dataclasses.replace(first, coefficients=joint, n_flat=first.n_flat * count)


@dataclass(frozen=True, eq=False)
class StackedProblem(SeveralOutputs):
    """Solved as one tall regression."""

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
        """The prior about the coefficients as written."""
        coefficients = self.stacking.as_written(self.prior.coefficients)
        return dataclasses.replace(self.prior, coefficients=coefficients)

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        sd = np.linalg.norm(noise_root) / math.sqrt(len(noise_root))
        return self.parameters.draws(coefficients[None], np.array([sd]))

    def to_pymc(self) -> pm.Model:
        """Each response ~ Normal(design · its coefficients, noise_sd)."""
        import pymc as pm

        noise, rows = self.prior.noise, self.rows
        with new_model(self.layout, rows) as model:
            noise_sd = noise.declare() if isinstance(noise, NoisePrior) else 1.0
            means = self.declared_means(self._declare_coefficients(model, noise_sd))
            sds = noise_sd * self.stacking.sds / np.sqrt(row_weights(rows))[:, None]
            pm.Normal("response", means, sds, observed=rows.observed.copy(), dims=("row", "output"))
        return model

    def _declare_coefficients(self, model: pm.Model, noise_sd: Any) -> Any:
        import pymc as pm

        prior, outputs, (count, size) = self.written, self.outputs, self.outputs.shape
        is_flat = np.tile(np.arange(size) < prior.n_flat / count, count)
        flat, proper = np.flatnonzero(is_flat), np.flatnonzero(~is_flat)
        labels, values = np.array(self.parameters.names), pm.math.zeros(len(is_flat))
        if len(flat):
            model.add_coord("unpenalised", labels[flat])
            values = values[flat].set(pm.Flat("flat", dims="unpenalised"))
        if len(proper):
            model.add_coord("stacked", labels[proper])
            centre, widths = prior.coefficients.centre[proper], prior.widths
            root = prior.coefficients.basis[proper, prior.n_flat :]
            if len(widths) == 1:
                scale = noise_sd if prior.scales_with_noise else 1.0
                own = normal("stacked_coefficients", centre, root, scale, "stacked")
            else:
                lower = triangular(root.T).T
                own = widths.declare("stacked_coefficients", centre, lower, dims="stacked")
            values = values[proper].set(own)
        shaped = values.reshape(outputs.shape[: len(outputs.dims)])
        return pm.Deterministic(outputs.variable, shaped, dims=outputs.dims)

    @property
    def evidence_convention(self) -> str | None:
        return None if self.prior.is_proper else "Zellner's g with one improper noise"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise self.no_prior_draws()
        return self.parameters.draws(*self.written.sample(rng, size))

    def prior_marginals(self) -> list[Marginal]:
        return self.written.marginals(with_noise=self.parameters.known_noise is None)

    def log_prior(self, draws: Draws) -> Vector:
        return self.written.log_density(*self.parameters.split(draws))

    def widened(self, factor: float) -> StackedProblem:
        return dataclasses.replace(self, prior=self.prior.widened(factor))

    def prior_state(self) -> State:
        return {"coefficients": self.prior.state()}

    def with_prior(self, state: State) -> Self:
        return dataclasses.replace(self, prior=RegressionPrior.restored(state["coefficients"]))
