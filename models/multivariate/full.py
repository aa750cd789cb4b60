"""Several outputs whose noise has a full covariance."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.errors import quoted
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.declaration import new_model
from bayesaudit.models.multivariate.centring import Centring
from bayesaudit.models.multivariate.matrix_normal import MatrixNormalInverseWishart
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.problem import SeveralOutputs
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular

if TYPE_CHECKING:
    import pymc as pm

_SQUARE = ("output", "other_output")


@dataclass(frozen=True, eq=False)
class FullProblem(SeveralOutputs):
    """Under a matrix-normal inverse-Wishart prior, and so with an exact posterior."""

    prior: MatrixNormalInverseWishart
    convention: str | None = None
    """Set where the rows chose so much of the prior that its evidence is on a scale of its own."""

    @property
    def layout(self) -> Layout:
        return self.outputs.full_layout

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
        """Each row of responses ~ MvNormal(design · coefficients, noise_covariance)."""
        import pymc as pm
        import pytensor.tensor as pt

        prior, rows = self.prior, self.rows
        with new_model(self.layout, rows) as model:
            if len(prior.scale_factor):
                scale = prior.scale_root @ prior.scale_factor
                covariance = inverse_wishart.declare("noise_covariance", prior.df, scale, _SQUARE)
            else:
                covariance = _jeffreys(prior.outputs)
            sds = pm.Deterministic("noise_sd", pt.sqrt(pt.diagonal(covariance)), dims="output")
            pm.Deterministic("noise_correlation", covariance / pt.outer(sds, sds), dims=_SQUARE)
            root = pt.linalg.cholesky(covariance)
            expected = self.declared_means(_matrix_normal(prior, self.outputs, root))
            chol = root if rows.weights is None else root / np.sqrt(rows.weights)[:, None, None]
            pm.MvNormal(
                "response",
                expected,
                chol=chol,
                observed=rows.observed.copy(),
                dims=("row", "output"),
            )
        return model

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

    @property
    def evidence_convention(self) -> str | None:
        if self.prior.is_proper:
            return self.convention
        return "Zellner's g with an improper noise covariance"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise self.no_prior_draws()
        return self.outputs.full_draws(*self.prior.sample(rng, size))

    def prior_marginals(self) -> list[Marginal]:
        prior, pairs = self.prior, list(zip(*self.outputs.pairs, strict=True))
        if not prior.is_proper:
            flat, count = prior.size - len(prior.rows), len(prior.rows)
            own = [FLAT] * flat + [Marginal("Normal about 0, in units of the noise", 0.0)] * count
            noise = Marginal("of p(Σ) ∝ |Σ|^(−(m + 1)/2) (improper)")
            return own * prior.outputs + [noise] * (prior.outputs + len(pairs))
        df, scale = prior.df - prior.outputs + 1, prior.scale_root @ prior.scale_factor
        sizes = np.sqrt(scale.diagonal())
        spreads = np.linalg.norm(prior.centring.steps_as_written(prior.row_root), axis=1)
        centres, scales = prior.centring.as_written(prior.centre).T, np.outer(sizes, spreads)
        each = zip(centres.flat, scales.flat / np.sqrt(df), strict=True)
        return [
            *(marginals.student_t(df, *own) for own in each),
            *(marginals.root_of_inverse_gamma(df / 2, size**2 / 2) for size in sizes),
            *(marginals.correlation(df + 1, scale[i, j] / sizes[i] / sizes[j]) for i, j in pairs),
        ]

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(self.outputs.coefficients(draws), self.noise_roots(draws))

    def widened(self, factor: float) -> FullProblem:
        prior = dataclasses.replace(self.prior, rows=self.prior.rows / factor)
        return dataclasses.replace(self, prior=prior)

    def prior_state(self) -> State:
        return fields_of(self.prior) | {"convention": self.convention}

    def with_prior(self, state: State) -> Self:
        convention, centring = state.pop("convention"), Centring(**state.pop("centring"))
        prior = MatrixNormalInverseWishart(centring, **state)
        return dataclasses.replace(self, prior=prior, convention=convention)


def _jeffreys(outputs: int) -> Any:
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.distributions.transforms import CholeskyCovTransform

    transform, start = CholeskyCovTransform(outputs), np.eye(outputs)
    covariance = pm.Flat(
        "noise_covariance", dims=_SQUARE, default_transform=transform, initval=start
    )
    log_det = 2 * pt.log(pt.diagonal(pt.linalg.cholesky(covariance))).sum()
    pm.Potential("noise_prior", -(outputs + 1) / 2 * log_det)
    return covariance


def _matrix_normal(prior: MatrixNormalInverseWishart, outputs: Outputs, noise_root: Any) -> Any:
    """Correlated between the outputs as the noise is, and between the columns as the prior says."""
    import pymc as pm
    import pytensor.tensor as pt

    if not len(prior.rows):
        return pm.Flat(outputs.variable, dims=outputs.dims)

    def matrix_normal(name: str, centre: Matrix, row_root: Matrix, dims: tuple[str, ...]) -> Any:
        root = triangular(row_root.T).T
        return pm.MatrixNormal(name, centre.T, rowchol=noise_root, colchol=root, dims=dims)

    if prior.size == len(prior.rows):
        centre = prior.centring.as_written(prior.centre)
        row_root = prior.centring.steps_as_written(prior.row_root)
        if outputs.is_mean:
            return pm.MvNormal("mean", centre[0], chol=row_root[0, 0] * noise_root, dims="output")
        return matrix_normal("coefficients", centre, row_root, outputs.dims)
    pm.modelcontext(None).add_coord("slope", outputs.names[1:])
    row_root = np.linalg.inv(prior.rows[:, 1 : prior.size])
    slopes = matrix_normal(
        "slopes", np.zeros((len(row_root), prior.outputs)), row_root, ("output", "slope")
    )
    both = pt.concatenate([pm.Flat("intercept", dims="output")[:, None], slopes], axis=1)
    return pm.Deterministic("coefficients", both, dims=outputs.dims)
